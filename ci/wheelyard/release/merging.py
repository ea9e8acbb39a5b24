"""Makes the merged wheels that the plan asks for."""

from pathlib import Path

from wheelyard.plan.matrix import Plan
from wheelyard.release.stock import Slot, Stock
from wheelyard.variants.merge import merge_wheels
from wheelyard.wheel.distribution import Distribution

MERGED = "merged"


def merge_stock(plan: Plan, stock: Stock, folder: Path) -> list[Distribution]:
    """Puts each merged wheel in the place of its parts, where all of those are there."""
    made = []
    for package in plan.packages:
        for cells in plan.merges:
            slots = [
                slot
                for slot in stock.found
                if slot.package == package and slot.cell in cells and not slot.is_sdist
            ]
            if any(
                slot.package == package and slot.cell in cells and not slot.is_sdist
                for slot in stock.missing
            ):
                stock.unmerged |= {slot: stock.found.pop(slot) for slot in slots}
                continue
            for parts, served in _sets(stock, slots).items():
                if len(parts) > 1:
                    made.append(
                        Distribution.read(merge_wheels([each.path for each in parts], folder))
                    )
                    stock.found |= dict.fromkeys(served, made[-1])
    return made


def _sets(stock: Stock, slots: list[Slot]) -> dict[frozenset[Distribution], list[Slot]]:
    """The wheels of each Python. An abi3 wheel that is merged for one Python is so for all."""
    parts = {
        slot: frozenset(
            stock.found[each]
            for each in slots
            if each.cell and slot.cell and each.cell.python == slot.cell.python
        )
        for slot in slots
    }
    sets: dict[frozenset[Distribution], list[Slot]] = {}
    for slot, own in parts.items():
        sets.setdefault(max((each for each in parts.values() if own <= each), key=len), []).append(
            slot
        )
    return sets

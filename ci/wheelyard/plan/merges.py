"""Which cells are merged into one wheel."""

from collections.abc import Sequence

from wheelyard.errors import SettingsError, nearest
from wheelyard.plan.cells import Cell
from wheelyard.plan.model import MergeSettings
from wheelyard.plan.settings import words
from wheelyard.plan.targets import Target, merged_label, require_short
from wheelyard.plan.versions import Torch


def plan_merges(
    tables: Sequence[MergeSettings], cells: Sequence[Cell]
) -> tuple[frozenset[Cell], ...]:
    merges: list[frozenset[Cell]] = []
    for table in tables:
        chosen = _chosen(table, cells)
        if len({(cell.target, cell.torch) for cell in chosen}) < 2:
            raise SettingsError("A merge needs two targets, or two versions of torch.")
        if twice := [cell for other in merges for cell in other & chosen]:
            raise SettingsError(f"{min(map(str, twice))} is in two merges.")
        require_short(merged_label(str(cell.labels[0]) for cell in chosen))
        for platform in sorted({cell.platform for cell in chosen}):
            merges.append(frozenset(cell for cell in chosen if cell.platform == platform))
    return tuple(merges)


def _chosen(table: MergeSettings, cells: Sequence[Cell]) -> frozenset[Cell]:
    targets, known = set(map(Target.parse, words(table.targets))), {cell.target for cell in cells}
    for unknown in sorted(targets - known):
        raise SettingsError(
            f"merge names {unknown}, which is no target.", nearest(str(unknown), map(str, known))
        )
    chosen = [cell for cell in cells if cell.target in targets]
    if table.torch is None:
        return frozenset(chosen)
    minors = {Torch(Torch.parse(each).minor) for each in words(table.torch)}
    for absent in sorted(minors - {Torch(cell.torch.minor) for cell in chosen if cell.torch}):
        raise SettingsError(f"merge names torch {absent}, which none of its targets is built for.")
    return frozenset(cell for cell in chosen if cell.torch and Torch(cell.torch.minor) in minors)

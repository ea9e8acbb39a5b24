"""Builds and tests what a release, or a test session, lacks."""

from collections.abc import Sequence
from pathlib import Path

from wheelyard.audit.expectations import expectations_for
from wheelyard.audit.wheel import audit_wheel
from wheelyard.build.pure import build_portable, build_sdist
from wheelyard.build.report import print_summary
from wheelyard.build.schedule import build_package, raise_failures
from wheelyard.errors import CheckError, ToolchainError
from wheelyard.files import copy_whole
from wheelyard.plan.cells import Cell
from wheelyard.plan.compatibility import listed
from wheelyard.plan.matrix import Plan
from wheelyard.plan.shards import Shard
from wheelyard.release.merging import MERGED, merge_stock
from wheelyard.release.results import misses_table
from wheelyard.release.stock import Slot, Stock, package_of, plan_slots, read_files
from wheelyard.source.snapshot import Snapshot, take_snapshot
from wheelyard.testing.report import Results
from wheelyard.testing.runner import run_tests
from wheelyard.toolchain.cache import Cache


def build_missing(plan: Plan, snapshot: Snapshot, slots: Sequence[Slot], private: Path) -> None:
    """Builds into `dist/`, and into `private`, which no other build writes to."""
    for package in plan.packages:
        own = [slot for slot in slots if slot.package == package]
        if own and not package.is_per_cell:
            build_portable(plan, snapshot, package, private)
        if cells := [slot.cell for slot in own if slot.cell and not slot.is_sdist]:
            outcomes = build_package(
                plan, snapshot, package, cells, plain=plan.settings.plain, private=private
            )
            print_summary(outcomes, [])
            raise_failures(outcomes)
        for slot in own:
            if slot.cell and slot.is_sdist:
                build_sdist(plan, snapshot, package, slot.cell, private)


def run_test_session(plan: Plan, session: str, shard: Shard | None = None) -> None:
    """On the newest wheels in `dist/`, merged as for a release if all parts are there."""
    cells = [cell for cell in plan.select(session) if not cell.test_obstacle]
    if not cells:
        raise ToolchainError(
            f"{session} cannot be tested here: {plan.select(session)[0].test_obstacle}."
        )
    partners = {cell for merged in plan.merges if merged.intersection(cells) for cell in merged}
    cache = Cache.from_environment()
    with take_snapshot(plan, cache) as snapshot, cache.work_folder() as folder:
        stock = _newest(
            plan, [cell for cell in plan.cells if cell in {*cells, *partners}], snapshot.tree
        )
        stock.hold(folder / "held")
        for slot in stock.missing:
            if not slot.cell:
                stock.found[slot] = build_portable(plan, snapshot, slot.package, folder / "built")
            elif slot.cell in cells:
                raise CheckError(f"dist/ lacks {slot}.", f"Run `nox -s build-{session}` first.")
        for wheel in merge_stock(plan, stock, folder / MERGED):
            copy_whole(wheel.path, plan.dist / MERGED / wheel.name)
        if stock.unmerged:
            print("dist/ lacks other parts of the merged wheel, so a release will test it again.")
        stock.found |= stock.unmerged
        results = []
        for cell in cells:
            wheels, shards = stock.wheels_for(cell), [shard] if shard else []
            reports = run_tests(plan, cell, wheels, snapshot.project, snapshot.tree, shards)
            results.append(
                Results(cell, reports[0].shard.count, {each.shard: each for each in reports})
            )
    if table := misses_table(results):
        print(f"\n{table}\n")
    for each in results:
        if each.disagree or any(report.failure for report in each.reports.values()):
            raise CheckError(each.problem or "")


def run_merge_session(plan: Plan, *, if_complete: bool = False) -> None:
    cells = [cell for cell in plan.cells if any(cell in merged for merged in plan.merges)]
    stock = _newest(plan, cells, None)
    if (missing := [slot for slot in stock.missing if slot.cell]) and not if_complete:
        raise CheckError(f"dist/ lacks {listed(missing)}.", "Run `nox -s build` first.")
    for wheel in merge_stock(plan, stock, plan.dist / MERGED):
        try:
            audit_wheel(wheel.path, expectations_for(plan, wheel.version.local)).passed_wheel()
        except CheckError:
            wheel.path.unlink()
            raise
        print(f"{wheel.path} is merged, and passed its audit.")


def _newest(plan: Plan, cells: Sequence[Cell], source: str | None) -> Stock:
    """Wheels from `source` come first. A package that is built once must be from there."""
    files = sorted(read_files(plan.dist), key=lambda file: -file.path.stat().st_mtime)
    stock = Stock()
    slots = [slot for slot in plan_slots(plan, cells) if not slot.is_sdist]
    for slot in slots:
        fitting = [
            file
            for file in files
            if package_of(plan, file.project) == slot.package and slot.takes(file)
        ]
        current = [file for file in fitting if source and file.tree == source]
        if current or (fitting and slot.cell):
            stock.found[slot] = (current or fitting)[0]
        else:
            stock.missing.append(slot)
    return stock

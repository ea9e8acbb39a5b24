"""Commands for the wheels that lie in `dist/`: test them, merge them, and report on their tests."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wheelyard.audit.expectations import expectations_for
from wheelyard.audit.wheel import audit_wheel
from wheelyard.build.pure import build_portable
from wheelyard.errors import CheckError, ToolchainError
from wheelyard.files import copy_whole
from wheelyard.plan.cells import Cell
from wheelyard.plan.compatibility import listed
from wheelyard.plan.files import expected_files
from wheelyard.plan.matrix import Plan, Scope
from wheelyard.plan.shards import Shard
from wheelyard.release.inventory import Inventory, fits, package_of, read_files
from wheelyard.release.notes import check_misses, misses_table
from wheelyard.release.staging import MERGED, Stage
from wheelyard.source.snapshot import take_snapshot
from wheelyard.testing.report import Results, read_reports
from wheelyard.testing.runner import run_tests
from wheelyard.toolchain.cache import Cache
from wheelyard.wheel.distribution import Distribution


def run_test_session(plan: Plan, session: str, shard: Shard | None = None) -> None:
    """Tests the newest wheels in `dist/`, merged as for a release if all parts are there."""
    cells = [cell for cell in plan.select(session) if not cell.test_obstacle]
    if not cells:
        raise ToolchainError(
            f"{session} cannot be tested here: {plan.select(session)[0].test_obstacle}."
        )
    partners = {cell for merged in plan.merges if merged.intersection(cells) for cell in merged}
    chosen = [cell for cell in plan.cells if cell in {*cells, *partners}]
    cache = Cache.from_environment()
    with take_snapshot(plan, cache) as snapshot, cache.work_folder() as folder:
        stage = Stage(plan, folder)
        inventory = stage.hold(_newest(plan, chosen, snapshot.tree))
        found = dict(inventory.found)
        for each in inventory.missing:
            if not each.cell:
                found[each] = build_portable(plan, snapshot, each.package, stage.built)
            elif each.cell in cells:
                raise CheckError(f"dist/ lacks {each}.", f"Run `nox -s build-{session}` first.")
        inventory = replace(inventory, found=found).merged(stage.merge)
        for wheel in _merged_in(inventory):
            copy_whole(wheel.path, plan.dist / MERGED / wheel.name)
        parts = [part for each in inventory.unmerged for part in each.parts if part in found]
        if parts:
            print("dist/ lacks other parts of the merged wheel, so a release will test it again.")
        inventory = replace(inventory, expected=[*inventory.expected, *parts])
        results = []
        for cell in cells:
            wheels, shards = inventory.wheels_for(cell), [shard] if shard else []
            reports = run_tests(plan, cell, wheels, snapshot.project, snapshot.tree, shards)
            results.append(
                Results(cell, reports[0].shard.count, {each.shard: each for each in reports})
            )
    if table := misses_table(results):
        print(f"\n{table}\n")
    for result in results:
        if result.disagree or any(report.failure for report in result.reports.values()):
            raise CheckError(result.problem or "")


def run_merge_session(plan: Plan, *, if_complete: bool = False) -> None:
    cells = [cell for cell in plan.cells if any(cell in merged for merged in plan.merges)]
    inventory = _newest(plan, cells, None)
    if (missing := [each for each in inventory.missing if each.cell]) and not if_complete:
        raise CheckError(f"dist/ lacks {listed(missing)}.", "Run `nox -s build` first.")
    for wheel in _merged_in(inventory.merged(Stage(plan, plan.dist).merge)):
        try:
            audit_wheel(wheel.path, expectations_for(plan, wheel.version.local)).passed_wheel()
        except CheckError:
            wheel.path.unlink()
            raise
        print(f"{wheel.path} is merged, and passed its audit.")


def _merged_in(inventory: Inventory) -> list[Distribution]:
    parts = {inventory.found.get(each) for each in inventory.parts}
    return [each for each in dict.fromkeys(inventory.ready.values()) if each not in parts]


def _newest(plan: Plan, cells: Sequence[Cell], tree: str | None) -> Inventory:
    """Wheels of this git tree come first. A package that is built once must be of it."""
    files = sorted(read_files(plan.dist), key=lambda file: -file.path.stat().st_mtime)
    packages = {file: package_of(plan, file.project) for file in files}
    planned = expected_files(replace(plan, scope=Scope(cells=tuple(cells))))
    inventory, found = Inventory([each for each in planned if not each.is_sdist], {}), {}
    for part in inventory.parts:
        fitting = [file for file in files if packages[file] == part.package and fits(file, part)]
        current = [file for file in fitting if tree and file.tree == tree]
        if current or (fitting and part.cell):
            found[part] = (current or fitting)[0]
    return replace(inventory, found=found)


def show_results(plan: Plan, folder: Path | None) -> None:
    """Reports on the wheels of each cell that were tested last."""
    reports = read_reports([folder or plan.dist])
    newest = {each.cell: each for each in reports}
    results = [
        Results.among(reports, cell, last.wheels, last.source)
        for cell in plan.cells
        if (last := newest.get(str(cell)))
    ]
    if not results:
        raise CheckError(f"{folder or plan.dist} has no test report.", "Run a test session first.")
    for each in results:
        print(f"{each.cell}: {each.passing or 'not passed'}")
    check_misses(results)
    print(f"\n{misses_table(results) or 'These tests compiled no module.'}")
    if problems := [each.problem for each in results if each.problem]:
        raise CheckError("\n".join(problems))

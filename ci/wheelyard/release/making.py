"""Builds and tests what a release, or a test session, lacks."""

from collections.abc import Sequence

from wheelyard.builders.matrix import build_package, raise_failures
from wheelyard.builders.pure import build_pure, build_sdist
from wheelyard.builders.report import print_summary
from wheelyard.builders.source import Snapshot, take_snapshot
from wheelyard.errors import CheckError, ToolchainError
from wheelyard.plan.compatibility import listed
from wheelyard.plan.matrix import DIST, Plan
from wheelyard.release.stock import Slot, Stock, package_of, plan_slots, read_files
from wheelyard.testing.running import run_tests
from wheelyard.toolchain.cache import Cache


def build_missing(plan: Plan, snapshot: Snapshot, slots: Sequence[Slot]) -> None:
    for package in plan.packages:
        own = [slot for slot in slots if slot.package == package]
        if own and package.is_pure:
            build_pure(plan, snapshot, package)
        if cells := [slot.cell for slot in own if slot.cell and not slot.is_sdist]:
            outcomes = build_package(plan, snapshot, package, cells, plain=plan.settings.plain)
            print_summary(outcomes, [])
            raise_failures(outcomes)
        for slot in own:
            if slot.cell and slot.is_sdist:
                build_sdist(plan, snapshot, package, slot.cell)


def run_test_session(plan: Plan, session: str) -> None:
    """On the newest wheels in `dist/`, whatever they were built from."""
    cells = plan.select(session)
    if obstacle := cells[0].obstacle:
        raise ToolchainError(f"{session} cannot be tested here: {obstacle}.")
    files = sorted(read_files(plan.root / DIST), key=lambda file: -file.path.stat().st_mtime)
    stock = Stock()
    with take_snapshot(plan, Cache.from_environment()) as snapshot:
        for slot in plan_slots(plan, cells):
            if slot.is_sdist:
                continue
            fitting = [
                file
                for file in files
                if package_of(plan, file) == slot.package and slot.takes(file)
            ]
            current = [
                file for file in fitting if snapshot.source and file.source == snapshot.source
            ]
            if not slot.cell:
                stock.found[slot] = (
                    current[0] if current else build_pure(plan, snapshot, slot.package)
                )
            elif fitting:
                stock.found[slot] = (current or fitting)[0]
            else:
                raise CheckError(f"dist/ lacks {slot}.", f"Run `nox -s build-{session}` first.")
        reports = [
            run_tests(plan, cell, stock.wheels_for(cell), snapshot.project, snapshot.source)
            for cell in cells
        ]
    if failed := [report.cell for report in reports if report.failure]:
        raise CheckError(f"The tests failed for {listed(failed)}.")

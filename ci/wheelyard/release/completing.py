"""Builds and tests what a release lacks, from one copy of its commit."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from wheelyard.errors import CheckError
from wheelyard.plan.cells import Cell
from wheelyard.plan.compatibility import listed
from wheelyard.plan.sources import Commit
from wheelyard.release.making import build_missing
from wheelyard.release.state import BUILT, Release
from wheelyard.release.stock import Slot, Stock
from wheelyard.source.snapshot import Snapshot, take_snapshot
from wheelyard.testing.report import Results, hashes_of
from wheelyard.testing.runner import run_tests
from wheelyard.toolchain.cache import Cache


def run_remaining_tests(
    release: Release, snapshot: Snapshot, stock: Stock, results: Mapping[Cell, Results]
) -> dict[Cell, Results]:
    """Returns the results as values, since another run may replace the reports in `dist/`."""
    passed = {}
    for cell, before in results.items():
        reports, wheels = [*before.reports.values()], stock.wheels_for(cell)
        if before.remaining:
            reports += run_tests(
                release.plan, cell, wheels, snapshot.project, release.source, before.remaining
            )
        passed[cell] = Results.among(reports, cell, hashes_of(wheels), release.source)
        if problem := passed[cell].problem:
            raise CheckError(f"{problem} Nothing was published.")
    return passed


def snapshot_of(release: Release) -> AbstractContextManager[Snapshot]:
    commit = Commit(release.plan.root, release.commit, release.tag)
    return take_snapshot(release.plan, Cache.from_environment(), commit)


def build_slots(release: Release, snapshot: Snapshot, slots: Sequence[Slot], folder: Path) -> Stock:
    """Returns the new stock."""
    build_missing(release.plan, snapshot, slots, folder / BUILT)
    stock = release.restock(folder)
    if missing := [each for each in map(str, stock.missing) if each in map(str, slots)]:
        raise CheckError(
            f"The build did not make {listed(missing)} with the version {release.version}."
            + "".join(f" It made {each.name}." for each in (*stock.stale, *stock.stray)),
            "Check the package's name in the settings, and where its build takes the version from.",
        )
    return stock

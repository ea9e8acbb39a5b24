"""Builds and tests what a release lacks, from one copy of its commit."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from wheelyard.builders.source import Snapshot, take_snapshot
from wheelyard.errors import CheckError
from wheelyard.plan.compatibility import listed
from wheelyard.release.making import build_missing
from wheelyard.release.state import Release
from wheelyard.release.stock import Slot, Stock
from wheelyard.testing.running import run_tests
from wheelyard.toolchain.cache import Cache


def complete(
    release: Release, stock: Stock, folder: Path, once_built: Callable[[Stock], None]
) -> None:
    """`once_built` gets the new stock before the tests, which take longer than any other check."""
    if not stock.missing and all(release.reports(stock).values()):
        return
    with snapshot_of(release) as snapshot:
        if stock.missing:
            stock = build_slots(release, snapshot, stock.missing, folder)
            once_built(stock)
        for cell, results in release.results(stock).items():
            if shards := results.remaining:
                run_tests(
                    release.plan,
                    cell,
                    stock.wheels_for(cell),
                    snapshot.project,
                    release.source,
                    shards,
                )
                if problem := release.results(stock)[cell].problem:
                    raise CheckError(f"{problem} Nothing was published.")


@contextmanager
def snapshot_of(release: Release) -> Iterator[Snapshot]:
    with take_snapshot(release.plan, Cache.from_environment(), release.folders) as snapshot:
        if snapshot.source != release.source:
            raise CheckError("The checkout has just changed.", "Run the same command again.")
        yield snapshot


def build_slots(release: Release, snapshot: Snapshot, slots: Sequence[Slot], folder: Path) -> Stock:
    """Returns the new stock."""
    build_missing(release.plan, snapshot, slots)
    stock = release.stock(folder)
    if missing := [each for each in map(str, stock.missing) if each in map(str, slots)]:
        raise CheckError(
            f"The build did not make {listed(missing)} with the version {release.version}."
            + "".join(f" It made {each.name}." for each in stock.stray),
            "Check the package's name in the settings, and where its build takes the version from.",
        )
    return stock

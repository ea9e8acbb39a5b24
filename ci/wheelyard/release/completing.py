"""Builds and tests what a release lacks, from one copy of its commit."""

from collections.abc import Callable
from pathlib import Path

from wheelyard.builders.source import take_snapshot
from wheelyard.errors import CheckError
from wheelyard.plan.compatibility import listed
from wheelyard.release.making import build_missing
from wheelyard.release.state import Release
from wheelyard.release.stock import Stock
from wheelyard.testing.running import run_tests
from wheelyard.toolchain.cache import Cache


def complete(
    release: Release,
    stock: Stock,
    folder: Path,
    once_built: Callable[[Stock], None] = lambda _: None,
) -> None:
    """`once_built` gets the new stock before the tests, which take longer than any other check."""
    plan = release.plan
    if not stock.missing and all(release.reports(stock).values()):
        return
    with take_snapshot(plan, Cache.from_environment(), release.folders) as snapshot:
        if snapshot.source != release.source:
            raise CheckError("The checkout has just changed.", "Run the same command again.")
        if stock.missing:
            build_missing(plan, snapshot, stock.missing)
            stock = release.stock(folder)
            if stock.missing:
                raise CheckError(
                    f"The build did not make {listed(stock.missing)} with the version "
                    f"{release.version}."
                    + "".join(f" It made {each.name}." for each in stock.stray),
                    "Check the package's name in the settings, and where its build takes the "
                    "version from.",
                )
            once_built(stock)
        for cell in [cell for cell, report in release.reports(stock).items() if not report]:
            if run_tests(
                plan, cell, stock.wheels_for(cell), snapshot.project, release.source
            ).failure:
                raise CheckError(f"The tests failed for {cell}. Nothing was published.")

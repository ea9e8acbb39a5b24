"""A release as it stands: its version and commit, and the files and reports that are there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import msgspec
from packaging.version import Version

from wheelyard.errors import CheckError, SettingsError, nearest
from wheelyard.plan.cells import Cell
from wheelyard.plan.compatibility import listed
from wheelyard.plan.matrix import Plan
from wheelyard.plan.model import DestinationSettings, IndexSettings
from wheelyard.plan.packages import TESTPYPI, Place
from wheelyard.plan.settings import words
from wheelyard.plan.targets import Target
from wheelyard.release.merging import MERGED, merge_stock
from wheelyard.release.outlets import tag_for
from wheelyard.release.stock import Stock, read_files, take_stock
from wheelyard.source.repository import Repository
from wheelyard.source.versions import current_version
from wheelyard.testing.report import Report, Results, hashes_of, read_reports
from wheelyard.wheel.distribution import Distribution

BUILT = "built"
_HELD = "held"


@dataclass(frozen=True)
class Release:
    plan: Plan
    repository: Repository
    version: Version
    commit: str
    source: str
    """That commit's tree."""
    cells: Sequence[Cell]
    elsewhere: Path | None
    """The folder of wheels that other machines built."""

    @classmethod
    def inspect(cls, plan: Plan, cells: Sequence[Cell], elsewhere: Path | None) -> Self:
        repository = Repository(plan)
        version = current_version(plan)
        # Once there is a tag, the release is of that commit, wherever the branch has gone since.
        commit = repository.tagged_commit(tag_for(plan, version)) or repository.git(
            "rev-parse", "HEAD"
        )
        source = repository.git("rev-parse", f"{commit}^{{tree}}")
        if elsewhere and not elsewhere.is_dir():
            raise SettingsError(f"{elsewhere} is not a folder.")
        return cls(plan, repository, version, commit, source, cells, elsewhere)

    @property
    def tag(self) -> str:
        return tag_for(self.plan, self.version)

    @property
    def folders(self) -> list[Path]:
        return [self.plan.dist, *filter(None, [self.elsewhere])]

    def stock(self, folder: Path, *, hold: bool = True) -> Stock:
        """`folder` takes the merged wheels, and with `hold`, a private copy of every other file."""
        given = read_files(self.elsewhere, deep=True) if self.elsewhere else []
        own = [each for each in read_files(self.plan.dist) if each not in given]
        if self.elsewhere:  # dist/ adds only what is built here in any case
            own = [each for each in own if (each.tree, each.version) == (self.source, self.version)]
        stock = self._stock_of([*given, *own], vouched_for=given)
        if hold:
            stock.hold(folder / _HELD)
        merge_stock(self.plan, stock, folder / MERGED)
        return stock

    def restock(self, folder: Path) -> Stock:
        """Returns what this run has held and built, whatever has become of `dist/` meanwhile."""
        built, held = read_files(folder / BUILT), read_files(folder / _HELD)
        files = {each.name: each for each in (*held, *built)}
        stock = self._stock_of([*files.values()], vouched_for=held)
        merge_stock(self.plan, stock, folder / MERGED)
        return stock

    def _stock_of(
        self, files: Sequence[Distribution], vouched_for: Sequence[Distribution]
    ) -> Stock:
        return take_stock(
            self.plan, self.cells, files, self.version, self.source, vouched_for=vouched_for
        )

    def results(self, stock: Stock) -> dict[Cell, Results]:
        """For each cell that has or needs them. Where nothing can be built, only a command does."""
        found = read_reports(self.folders)
        every = (
            Results.among(found, cell, hashes_of(stock.wheels_for(cell)), self.source)
            for cell in self.cells
        )
        return {
            each.cell: each
            for each in every
            if each.reports
            or each.cell.options.test_command
            or not (each.cell.obstacle or each.cell.test_obstacle)
        }

    def reports(self, stock: Stock) -> dict[Cell, Report | None]:
        return {cell: each.passing for cell, each in self.results(stock).items()}

    def check_wheels(self, stock: Stock) -> None:
        """That what is missing can be made here, and that nothing is there by mistake."""
        if stock.stray:
            raise CheckError(
                f"These are no files of {self.version}'s plan: "
                f"{listed(each.path for each in stock.stray)}.",
                "Remove them, or correct the settings. `invoke plan` lists what is expected.",
            )
        if self.elsewhere and stock.stale:
            raise CheckError(
                f"These were not built from {self.commit[:10]}, as {self.version}: "
                f"{listed(each.path for each in stock.stale)}.",
                "Build them again from that commit, with no changes in the working tree.",
            )
        lacking = [
            slot
            for slot in stock.missing
            if slot.cell and (slot.cell.obstacle or (self.elsewhere and not slot.is_sdist))
        ]
        if lacking:
            raise CheckError(
                f"{self.folders[-1]} lacks {listed(lacking)}, which will not be built here.",
                "Add what is missing, or leave its target out with --only.",
            )

    def check_files(self, stock: Stock) -> None:
        """The wheels, and that each cell is tested or can be."""
        self.check_wheels(stock)
        # Testing again here, perhaps without a GPU, must not overrule another machine's failure.
        for report in read_reports(self.folders[1:]):
            if (
                report.failure
                and report.source == self.source
                and report.cell in map(str, self.cells)
            ):
                raise CheckError(
                    f"The tests failed for {report.shard.of(report.cell)} on another machine. "
                    f"{report.failure}",
                    "Nothing was published.",
                )
        for results in self.results(stock).values() if self.elsewhere else ():
            # A shard that died there must not be made up for here.
            if results.count > 1 and results.problem:
                raise CheckError(results.problem, "Nothing was published.")
        untested = [cell for cell, report in self.reports(stock).items() if not report]
        if impossible := [cell for cell in untested if cell.test_obstacle]:
            raise CheckError(
                f"There is no passing test report for {listed(impossible)}, which cannot be tested "
                "here.",
                'Add the reports, or set test-command = "" for that target.',
            )
        if (stock.missing or untested) and self.repository.git.resolve(
            "HEAD^{tree}"
        ) != self.source:
            raise CheckError(
                f"{self.tag} is on {self.commit[:10]}, which is not what is checked out.",
                "For a new release, run `invoke bump`. To finish that one, run `git switch "
                f"--detach {self.tag}`.",
            )

    def check_routes(self) -> None:
        """That every planned wheel has somewhere to go."""
        if not any(package.places for package in self.plan.packages):
            raise SettingsError(
                "No package has a destination"
                + " that takes nightlies" * bool(self.plan.nightly)
                + ".",
                "Name one in publish.",
            )
        kinds = {place.name: place.kind for place in self.plan.places}
        for package in self.plan.packages:
            own = {kinds[name] for name in package.places}
            if "pypi" in own and package.is_per_cell and not self.plan.default_target:
                raise SettingsError(
                    f"PyPI takes the wheels of one target of {package}.",
                    "Name it in default-target.",
                )
            merged = {
                cell
                for cells in self.plan.merges
                if self.plan.default_target in {each.target for each in cells}
                for cell in cells
            }
            homeless = {
                str(cell.target)
                for cell in {*self.cells} - merged
                if cell.target != self.plan.default_target
            }
            if own == {"pypi"} and package.is_per_cell and homeless:
                raise SettingsError(
                    f"PyPI takes only the default target, so {listed(sorted(homeless))} of "
                    f"{package} would go nowhere.",
                    "Add a github or folder destination, or pass --only.",
                )


def chosen_cells(plan: Plan, only: str | None) -> Sequence[Cell]:
    known = {cell.target for cell in plan.cells}
    targets = set(map(Target.parse, words([only]))) if only else known
    if not targets:
        raise SettingsError(f"--only {only!r} names no target.", nearest("", map(str, known)))
    for unknown in sorted(targets - known):
        raise SettingsError(
            f"{unknown} is not one of the targets.", nearest(str(unknown), map(str, known))
        )
    for merged in ({cell.target for cell in cells} for cells in plan.merges):
        if merged & targets and merged - targets:
            raise SettingsError(
                f"{listed(sorted(merged))} are merged into one wheel.", "Name them all in --only."
            )
    return [cell for cell in plan.cells if cell.target in targets]


def for_testpypi(plan: Plan) -> tuple[Plan, str]:
    """Returns the plan with TestPyPI in the place of PyPI, and the targets that would go there."""
    named = next((each for each in plan.places if each.name == TESTPYPI), None)
    place = named or Place(TESTPYPI, "pypi", DestinationSettings())
    if place.kind != "pypi":
        raise SettingsError(f'For a trial, destinations.{TESTPYPI} must be of kind = "pypi".')
    public = {each.name for each in plan.places if each.kind == "pypi" and each.is_public}
    packages = tuple(
        replace(each, places=(place.name,) if public.intersection(each.places) else ())
        for each in plan.packages
    )
    if not any(each.places for each in packages):
        raise SettingsError(
            "A trial uploads what a release would send to PyPI, and that is nothing.",
            "To publish there, add [tool.wheelyard.destinations.pypi].",
        )
    settings = msgspec.structs.replace(plan.settings, index=IndexSettings(), remote=None)
    default = [cell for cell in plan.cells if cell.target == plan.default_target]
    merged = [cell for cells in plan.merges if cells.intersection(default) for cell in cells]
    targets = ",".join({str(cell.target) for cell in (*default, *merged)})
    return replace(plan, settings=settings, places=(place,), packages=packages), targets

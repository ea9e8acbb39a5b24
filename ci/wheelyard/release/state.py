"""A release as it stands, and the steps that remain. Reading it changes nothing."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from packaging.version import Version

from wheelyard.errors import PublishError, SettingsError
from wheelyard.index.manifest import Record, records_of
from wheelyard.index.store import Index, open_index
from wheelyard.plan.cells import Cell
from wheelyard.plan.compatibility import listed
from wheelyard.plan.destinations import Destination
from wheelyard.plan.matrix import Plan, Step
from wheelyard.plan.shards import Shard
from wheelyard.release.destinations import open_clients
from wheelyard.release.destinations.base import Client, Upload
from wheelyard.release.inventory import Inventory, package_of, read_files, take_inventory
from wheelyard.source.repository import Repository
from wheelyard.source.versions import current_version
from wheelyard.testing.report import Report, Results, hashes_of, read_reports


@dataclass(frozen=True)
class Release:
    """This says what is released, and has the means to reach where it goes."""

    plan: Plan
    repository: Repository
    version: Version
    commit: str
    tree: str
    given: Path | None
    """This folder has the wheels that other machines built."""
    clients: Mapping[Destination, Client]
    index: Index

    @classmethod
    def of(cls, plan: Plan, given: Path | None = None) -> Self:
        repository, version = Repository(plan), current_version(plan)
        # Once there is a tag, the release is of that commit, wherever the branch has gone since.
        commit = repository.tagged_commit(plan.tag_of(version))
        commit = commit or repository.git("rev-parse", "HEAD")
        tree = repository.git("rev-parse", f"{commit}^{{tree}}")
        clients = open_clients(plan, version)
        return cls(plan, repository, version, commit, tree, given, clients, open_index(plan))

    @property
    def tag(self) -> str:
        return self.plan.tag_of(self.version)

    @property
    def folders(self) -> list[Path]:
        return [self.plan.dist, *filter(None, [self.given])]

    @property
    def hosts(self) -> list[Destination]:
        """These are the destinations that the index links to."""
        return [each.host for each in self.plan.packages if each.host]

    def does(self, step: Step) -> bool:
        return step in self.plan.scope.steps


@dataclass(frozen=True)
class Holdings:
    """This is what one destination has of the release."""

    destination: Destination
    hashes: Mapping[str, str] = field(default_factory=dict)
    is_draft: bool = False
    may_replace: bool = False
    error: PublishError | None = None
    """This is why it could not be read."""

    @classmethod
    def read(cls, client: Client, projects: Collection[str]) -> Self:
        try:
            return cls(
                client.destination, client.held(projects), client.is_draft(), client.may_replace()
            )
        except PublishError as error:
            return cls(client.destination, error=error)

    def lacking(self, uploads: Sequence[Upload]) -> list[Upload]:
        """A name that it has published with other bytes is an error."""
        if self.error:
            raise self.error
        lacking = [each for each in uploads if self.hashes.get(each.name) != each.sha256]
        taken = [each.name for each in lacking if each.name in self.hashes]
        if taken and not self.may_replace:
            raise PublishError(
                f"{self.destination} has {'a draft with' if self.is_draft else 'published'} "
                f"other bytes as {listed(taken)}.",
                "Published files never change. Put back the files that were released, or run "
                "`invoke bump`.",
            )
        return lacking


@dataclass(frozen=True)
class Published:
    """This is the part of the state that others can see, and change."""

    is_tagged: bool = False
    is_pushed: bool = False
    records: Sequence[Record] = ()
    """These are all of the index, of any version and project."""
    listed: Sequence[Record] = ()
    """These are the release's own wheels among them."""
    holdings: Mapping[Destination, Holdings] = field(default_factory=dict)

    @classmethod
    def read(cls, release: Release, inventory: Inventory) -> Self:
        if not release.does(Step.UPLOAD):
            return cls()
        repository, records = release.repository, release.index.records()
        own = [
            each
            for each in records_of(records, release.version)
            if each.targets and package_of(release.plan, each.project)
        ]
        projects = {*inventory.projects, *(each.project for each in own)}
        return cls(
            is_tagged=bool(repository.tagged_commit(release.tag)),
            is_pushed=release.tag in repository.pushed_tags(),
            records=records,
            listed=own,
            holdings={to: Holdings.read(each, projects) for to, each in release.clients.items()},
        )


@dataclass(frozen=True)
class ReleaseState:
    release: Release
    inventory: Inventory
    reports: Sequence[Report]
    """The newest comes last."""
    given_reports: Sequence[Report]
    published: Published

    @classmethod
    def read(cls, release: Release) -> Self:
        plan, version, tree = release.plan, release.version, release.tree
        if release.given and not release.given.is_dir():
            raise SettingsError(f"{release.given} is not a folder.")
        given = read_files(release.given, deep=True) if release.given else []
        own = [each for each in read_files(plan.dist) if each not in given]
        if release.given:  # dist/ adds only what is built here in any case
            own = [each for each in own if (each.tree, each.version) == (tree, version)]
        inventory = take_inventory(plan, [*given, *own], version, tree, vouched_for=given)
        reports = read_reports(release.folders), read_reports(release.folders[1:])
        return cls(release, inventory, *reports, Published.read(release, inventory))

    @property
    def remaining(self) -> list[Step]:
        """The later steps always remain, since each confirms or finishes what a run has left."""
        is_built = not self.inventory.missing
        done = {Step.BUILD: is_built, Step.TEST: is_built and not self.untested}
        return [each for each in self.release.plan.scope.steps if not done.get(each)]

    @cached_property
    def results(self) -> dict[Cell, Results]:
        """Where nothing can be built or tested, only a cell with a test command needs them."""
        plan = self.release.plan
        named = {cell for cell, _ in plan.scope.shards or ()}
        every = (
            Results.among(self.reports, cell, self._hashes_for(cell), self.release.tree)
            for cell in plan.chosen_cells
        )
        return {
            each.cell: each
            for each in every
            if each.reports
            or each.cell in named
            or each.cell.options.test_command
            or not (each.cell.obstacle or each.cell.test_obstacle)
        }

    @property
    def untested(self) -> dict[Cell, list[Shard]]:
        """These are the shards, of those in the plan's scope, that have not passed."""
        scope = self.release.plan.scope.shards
        shards = {
            cell: [each for each in results.remaining if scope is None or (cell, each) in scope]
            for cell, results in self.results.items()
        }
        return {cell: each for cell, each in shards.items() if each}

    def _hashes_for(self, cell: Cell) -> dict[str, str]:
        """A merged wheel has no hash until it is made, so the last report's stands in for it."""
        inventory, own = self.inventory, (str(cell), self.release.tree)
        hashes = hashes_of(inventory.wheels_for(cell))
        last = next((each for each in self.reports[::-1] if (each.cell, each.source) == own), None)
        for wheel in inventory.unmerged:
            if last and cell in wheel.cells and {*wheel.parts} <= inventory.found.keys():
                hashes |= {
                    name: each for name, each in last.wheels.items() if wheel.is_among([name])
                }
        return hashes

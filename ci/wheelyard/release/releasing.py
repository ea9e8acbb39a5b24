"""`invoke release`: check everything, then publish in an order that can be resumed anywhere."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from wheelyard.console import confirm
from wheelyard.errors import CheckError, PublishError, SettingsError
from wheelyard.index.manifest import Record, records_of, with_records
from wheelyard.index.store import Change, FolderIndex, GitIndex
from wheelyard.plan.cells import Cell
from wheelyard.plan.matrix import Plan
from wheelyard.plan.tags import is_nightly
from wheelyard.release.completing import build_slots, run_remaining_tests, snapshot_of
from wheelyard.release.destinations.base import Destination, Upload
from wheelyard.release.listing import checks_of, make_records
from wheelyard.release.outlets import index_root, open_destinations, open_index
from wheelyard.release.results import check_misses, misses_table
from wheelyard.release.safekeeping import Ledger, keep_from_git_clean
from wheelyard.release.shipment import Parcel, Shipment
from wheelyard.release.state import Release, chosen_cells, for_testpypi
from wheelyard.release.status import print_status
from wheelyard.release.stock import Stock
from wheelyard.release.summary import summary
from wheelyard.source.changelog import find_changelog, section
from wheelyard.source.repository import Repository
from wheelyard.source.snapshot import Snapshot
from wheelyard.testing.report import Report, Results
from wheelyard.toolchain.cache import Cache


def run_release(
    plan: Plan,
    only: str | None,
    elsewhere: Path | None,
    *,
    dry_run: bool,
    yes: bool,
    is_trial: bool = False,
) -> None:
    if is_trial:
        plan, only = for_testpypi(plan)
    with nullcontext() if dry_run else Repository(plan).releasing():
        release_in_turn(plan, only, elsewhere, dry_run=dry_run, yes=yes, is_trial=is_trial)


def release_in_turn(
    plan: Plan,
    only: str | None,
    elsewhere: Path | None,
    *,
    dry_run: bool,
    yes: bool,
    is_trial: bool = False,
) -> None:
    """The caller holds the repository's lock for releases, unless this is a dry run."""
    release = Release.inspect(plan, chosen_cells(plan, only), elsewhere)
    cache = Cache.from_environment()
    with cache.in_use(), cache.work_folder() as folder, ExitStack() as stack:
        shipment = Shipment(plan, open_destinations(plan, release.version), folder)
        stock = release.stock(folder, hold=not dry_run)
        run = _Run(release, shipment, open_index(plan), stock, release.results(stock))
        shipment.pack(stock)
        print_status(release, stock, shipment)
        run.preflight(with_tag=not is_trial)
        # Taken before the question, since LFS content or a submodule may be missing.
        snapshot = None if run.is_complete else stack.enter_context(snapshot_of(release))
        if dry_run:
            print("The checks that need no build have passed. Nothing was changed.")
            return
        if not yes:
            _confirm(release)
        if snapshot:
            run.complete(snapshot, folder)
        if not is_trial:
            run.tag()
        run.publish()
        run.report()


def _confirm(release: Release) -> None:
    if not sys.stdin.isatty():
        raise SettingsError(
            "There is no terminal to ask on.", "Pass --yes to release without being asked."
        )
    if not confirm(f"Release {release.version}?", default=False):
        raise CheckError("Nothing was released.")


@dataclass
class _Run:
    release: Release
    shipment: Shipment
    index: FolderIndex | GitIndex
    stock: Stock
    results: Mapping[Cell, Results]

    @property
    def is_complete(self) -> bool:
        return not self.stock.missing and all(self._reports.values())

    @property
    def _reports(self) -> dict[Cell, Report | None]:
        return {cell: each.passing for cell, each in self.results.items()}

    @property
    def _destinations(self) -> list[Destination]:
        return list(self.shipment.destinations.values())

    @property
    def _hosts(self) -> list[Destination]:
        """These are the destinations that the index links to."""
        return list(filter(None, map(self.shipment.host, self.release.plan.packages)))

    @property
    def _projects(self) -> set[str]:
        return {each.project for each in self.stock.files}

    @property
    def _records(self) -> list[Record]:
        return make_records(self.shipment, self._reports, index_root(self.index))

    @property
    def _ledger(self) -> Ledger | None:
        """Nightlies have none, since their index is meant to lose them."""
        is_kept = self._hosts and not self.release.plan.nightly
        return Ledger(self.release.repository, self.index) if is_kept else None

    def _addition(self, before: list[Record]) -> Change:
        """Returns the change that lists this release in the index."""
        records = self._records
        hashless = {each.name for each in before if not each.sha256} & {
            each.name for each in records
        }
        served = self.index.served_as(hashless) if hashless else {}
        return partial(with_records, new=records, served=served, related=self._projects)

    def preflight(self, *, with_tag: bool) -> None:
        release, repository = self.release, self.release.repository
        repository.require_clean(release.folders)
        repository.require_forwards(release.version, release.commit)
        release.check_routes()
        if with_tag:
            repository.check_tagging(release.tag, release.commit)
        find_changelog(release.plan)  # which fails if the settings name one that is missing
        release.check_files(self.stock)
        check_misses(self.results.values())
        for destination in self._destinations:
            destination.check_access()
            if url := repository.push_url:
                destination.check_remote(url)
        if self._hosts:
            self._check_index()
        self._check_shipment()

    def _check_index(self) -> None:
        release = self.release
        if is_nightly(release.version) and not release.plan.nightly:
            raise SettingsError(
                f"{release.version} is the version of a nightly, which no stable channel takes.",
                "Run `invoke nightly`, which adds the date itself.",
            )
        for host in self._hosts:
            host.base_url(index_root(self.index))  # which fails if the index cannot link there
        self.index.check_access()
        if ledger := self._ledger:
            ledger.require_whole(self.index.records(), release.tag)

    def _check_shipment(self) -> None:
        self.shipment.check_sizes()
        if not self.stock.missing:
            self.shipment.check_companions(self._projects)
            if self.release.plan.nightly:
                self.shipment.check_pins(self._projects)
        self.shipment.audit()
        for destination in self._destinations:
            destination.check_room(self.shipment.pending(destination))
        before = self.index.records()
        self._addition(before)(before)

    def complete(self, snapshot: Snapshot, folder: Path) -> None:
        """The new files are checked before their tests, which take longer than any other check."""
        if self.stock.missing:
            self.stock = build_slots(self.release, snapshot, self.stock.missing, folder)
            self.results = self.release.results(self.stock)
            self.shipment.pack(self.stock)
            self._check_shipment()
        self.results = run_remaining_tests(self.release, snapshot, self.stock, self.results)
        check_misses(self.results.values())

    def tag(self) -> None:
        release = self.release
        release.repository.tag(release.tag, release.commit)
        release.repository.push_tag(release.tag)
        for destination in self._destinations:
            destination.check_tag(release.commit)

    def publish(self) -> None:
        records, before = self._records, self.index.records()
        # The index comes last, so a release that it lists in full has been verified.
        is_verified = bool(records) and {each.sha256 for each in records} <= {
            each.sha256 for each in before if each.checks
        }
        self._protect_folders()
        for destination in self._destinations:
            for upload in self.shipment.pending(destination):
                print(f"Uploading {upload.name} to {destination}.", flush=True)
                destination.upload(upload)
                is_verified = False
        notes = self._notes(self._addition(before)(before))
        for destination in self._destinations:
            destination.publish(notes)
            for upload in () if is_verified else self.shipment.uploads(destination):
                _verify(destination, upload)
        if records:
            self._list(self._addition(before))

    def _protect_folders(self) -> None:
        plan = self.release.plan
        places = [each.place for each in self._destinations if each.place.kind == "folder"]
        folders = [each.folder_in(plan.root) for each in places]
        if self._hosts and isinstance(self.index, FolderIndex):
            folders.append(plan.index_folder)
        for folder in folders:
            keep_from_git_clean(folder, plan.root)

    def _list(self, change: Change) -> None:
        for note in self.index.update(change, f"Release {self.release.version}"):
            print(note)
        if not self.index.is_current(change):
            raise PublishError(
                f"{self.index} lacks what was just written.", "Run the release again."
            )
        if ledger := self._ledger:
            ledger.add(self.release.tag, self.release.commit)

    def _summary(self, records: list[Record], url: str | None, parcels: Sequence[Parcel]) -> str:
        projects = {each.file.project for each in parcels}
        own = [
            each
            for each in records_of(records, self.release.version)
            if each.targets and each.project in projects
        ]
        return summary(own, url, self.release.plan.settings.compatibility, self._on_pypi(parcels))

    def _on_pypi(self, parcels: Sequence[Parcel]) -> Iterator[str]:
        for parcel in parcels:
            if parcel.destination.place.kind == "pypi" and parcel.file.is_wheel:
                build = f" is the {parcel.label} build" if parcel.label else ""
                checks = checks_of(self.stock.found[parcel.slot], self._reports)
                yield f"On {parcel.destination}: `{parcel.file.name}`{build}. {checks}"

    def _notes(self, records: list[Record]) -> str:
        text, release = "", self.release
        if changelog := find_changelog(release.plan):
            path = f"{release.commit}:./{changelog.relative_to(release.plan.root).as_posix()}"
            text = section(
                os.fsencode(release.repository.git.ask("show", path) or "").decode(
                    "utf-8-sig", "replace"
                ),
                release.version,
            )
        # Everyone reads the notes, so they name no private package or repository.
        public = [each for each in self.shipment.parcels if each.destination.place.is_public]
        return f"{text}\n\n{self._summary(records, self.index.renderer.url, public)}".strip()

    def report(self) -> None:
        root = index_root(self.index)
        url = self.index.renderer.url or (root.resolve().as_uri() if root else None)
        wheels = self._summary(self.index.records(), url, self.shipment.parcels)
        text = f"## Released {self.release.version}\n\n{wheels}\n"
        if table := misses_table(self.results.values()):
            text += f"\n{table}\n"
        print(f"\n{text}", end="")
        if path := os.environ.get("GITHUB_STEP_SUMMARY"):
            with Path(path).open("a", encoding="utf-8", errors="replace") as file:
                file.write(text)


def _verify(destination: Destination, upload: Upload) -> None:
    if (served := destination.served_sha256(upload)) != upload.sha256:
        raise PublishError(
            f"{destination} {'serves other bytes as' if served else 'does not serve'} "
            f"{upload.name}.",
            "The index has not been changed. Run the release again once that is mended.",
        )

"""`invoke release`: check everything, then publish in an order that can be resumed anywhere."""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from wheelyard.console import confirm
from wheelyard.errors import CheckError, PublishError, SettingsError
from wheelyard.index.manifest import Record, with_records
from wheelyard.index.store import Change, FolderIndex, GitIndex
from wheelyard.plan.matrix import Plan
from wheelyard.release.changelog import find_changelog, section
from wheelyard.release.completing import complete
from wheelyard.release.destinations.base import Destination, Upload
from wheelyard.release.listing import checks_of, make_records
from wheelyard.release.outlets import index_root, open_destinations, open_index
from wheelyard.release.results import check_misses, misses_table
from wheelyard.release.shipment import Shipment
from wheelyard.release.state import Release, chosen_cells, for_testpypi
from wheelyard.release.status import print_status
from wheelyard.release.stock import Stock
from wheelyard.release.summary import records_of, summary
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
    release, cache = (
        Release.inspect(plan, chosen_cells(plan, only), elsewhere),
        Cache.from_environment(),
    )
    with cache.in_use(), cache.work_folder() as folder:
        shipment = Shipment(plan, open_destinations(plan, release.version), folder)
        run = _Run(release, shipment, open_index(plan), release.stock(folder))
        shipment.pack(run.stock)
        print_status(release, run.stock, shipment)
        run.preflight()
        if dry_run:
            print("The checks that need no build have passed. Nothing was changed.")
            return
        if not yes:
            _confirm(release)
        complete(release, run.stock, folder, run.take)
        check_misses(release.results(run.stock).values())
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

    @property
    def _destinations(self) -> list[Destination]:
        return list(self.shipment.destinations.values())

    @property
    def _projects(self) -> set[str]:
        return {each.project for each in self.stock.files}

    @property
    def _records(self) -> list[Record]:
        return make_records(self.shipment, self.release.reports(self.stock), index_root(self.index))

    def preflight(self) -> None:
        release, repository = self.release, self.release.repository
        repository.require_clean(release.folders)
        repository.require_forwards(release.version, release.commit)
        if (pushed := repository.pushed_tags().get(release.tag)) not in (None, release.commit):
            raise CheckError(
                f"On {repository.remote}, {release.tag} is on another commit, {pushed:.10}.",
                "Run `git fetch --tags` to finish that release, or `invoke bump` for a new one.",
            )
        if not repository.tagged_commit(release.tag):
            repository.git("var", "GIT_COMMITTER_IDENT")  # an annotated tag needs it
        release.check_routes()
        release.check_files(self.stock)
        check_misses(release.results(self.stock).values())
        for destination in self._destinations:
            destination.check_access()
        for host in filter(None, map(self.shipment.host, release.plan.packages)):
            host.base_url(index_root(self.index))  # which fails if the index cannot link there
        if isinstance(self.index, GitIndex):
            self.index.check_access()
        self._check_shipment()

    def _check_shipment(self) -> None:
        self.shipment.check_sizes()
        if not self.stock.missing:
            self.shipment.check_companions(self._projects)
        self.shipment.audit()
        for destination in self._destinations:
            destination.check_room(self.shipment.pending(destination))
        with_records(self.index.records(), self._records)

    def take(self, stock: Stock) -> None:
        self.stock = stock
        self.shipment.pack(stock)
        self._check_shipment()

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
            each.sha256 for each in before
        }
        for destination in self._destinations:
            for upload in self.shipment.pending(destination):
                print(f"Uploading {upload.name} to {destination}.", flush=True)
                destination.upload(upload)
                is_verified = False
        notes = self._notes(with_records(before, records))
        for destination in self._destinations:
            destination.publish(notes)
            for upload in () if is_verified else self.shipment.uploads(destination):
                _verify(destination, upload)
        if records:
            self._list(partial(with_records, new=records))

    def _list(self, change: Change) -> None:
        for note in self.index.update(change, f"Release {self.release.version}"):
            print(note)
        if not self.index.is_current(change):
            raise PublishError(
                f"{self.index} lacks what was just written.", "Run the release again."
            )

    def _summary(self, records: list[Record], url: str | None) -> str:
        tables = self.release.plan.settings.compatibility
        own = [
            each
            for each in records_of(records, self.release.version)
            if each.project in self._projects
        ]
        return summary(own, url, tables, self._on_pypi())

    def _on_pypi(self) -> Iterator[str]:
        reports = self.release.reports(self.stock)
        for parcel in self.shipment.parcels:
            if parcel.destination.place.kind == "pypi" and parcel.file.is_wheel:
                build = f" is the {parcel.label} build" if parcel.label else ""
                checks = checks_of(self.stock.found[parcel.slot], reports)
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
        return f"{text}\n\n{self._summary(records, self.index.site.url)}".strip()

    def report(self) -> None:
        root = index_root(self.index)
        url = self.index.site.url or (root.resolve().as_uri() if root else None)
        text = f"## Released {self.release.version}\n\n{self._summary(self.index.records(), url)}\n"
        if table := misses_table(self.release.results(self.stock).values()):
            text += f"\n{table}\n"
        print(f"\n{text}", end="")
        if path := os.environ.get("GITHUB_STEP_SUMMARY"):
            with Path(path).open("a", encoding="utf-8") as file:
                file.write(text)


def _verify(destination: Destination, upload: Upload) -> None:
    if (served := destination.served_sha256(upload)) != upload.sha256:
        raise PublishError(
            f"{destination} {'serves other bytes as' if served else 'does not serve'} "
            f"{upload.name}.",
            "The index has not been changed. Run the release again once that is mended.",
        )

"""The one sequence of a release, a nightly, a trial and a CI job. It can be resumed anywhere."""

import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from wheelyard.build.pure import build_portable, build_sdist
from wheelyard.build.report import print_summary
from wheelyard.build.schedule import build_package, raise_failures
from wheelyard.console import confirm
from wheelyard.errors import CheckError, PublishError, SettingsError
from wheelyard.plan.compatibility import listed
from wheelyard.plan.files import ExpectedFile
from wheelyard.plan.matrix import Plan, Step
from wheelyard.plan.sources import Commit
from wheelyard.release.checks import check_deliveries, preflight
from wheelyard.release.destinations.base import Client, Upload
from wheelyard.release.inventory import read_files, take_inventory
from wheelyard.release.nightly import is_due, prune
from wheelyard.release.notes import check_misses, closing_summary, index_change, release_notes
from wheelyard.release.safekeeping import Ledger, keep_from_git_clean
from wheelyard.release.staging import Stage, uploads_to
from wheelyard.release.state import Holdings, Published, Release, ReleaseState
from wheelyard.release.status import print_status
from wheelyard.source.repository import Repository
from wheelyard.source.snapshot import Snapshot, take_snapshot
from wheelyard.testing.runner import run_tests
from wheelyard.toolchain.cache import Cache


def run_release(
    plan: Plan, given: Path | None = None, *, dry_run: bool = False, yes: bool = True
) -> None:
    """`given` has the wheels and test reports that other machines made."""
    publishes = Step.UPLOAD in plan.scope.steps
    with Repository(plan).releasing() if publishes and not dry_run else nullcontext():
        release = Release.of(plan, given)
        is_nightly = bool(plan.nightly) and publishes
        if not is_nightly or _is_due(release):
            _run(ReleaseState.read(release), dry_run=dry_run, yes=yes)
        elif not dry_run:  # a run may have been killed between the manifest and the pages
            release.index.update(lambda records: records, "Finish the nightly's pages")
        if is_nightly and not dry_run:
            prune(release)


def _is_due(release: Release) -> bool:
    release.repository.require_clean(release.folders)
    return is_due(release.plan, release.index)


def _run(state: ReleaseState, *, dry_run: bool, yes: bool) -> None:
    release, cache = state.release, Cache.from_environment()
    with cache.in_use(), cache.work_folder() as folder, ExitStack() as stack:
        stage = Stage(release.plan, folder)
        inventory = state.inventory if dry_run else stage.hold(state.inventory)
        state = replace(state, inventory=inventory.merged(stage.merge))
        if release.does(Step.UPLOAD):
            print_status(state)
        preflight(state)
        if release.does(Step.UPLOAD):
            check_deliveries(state, stage)
        steps, snapshot = state.remaining, None
        if {Step.BUILD, Step.TEST}.intersection(steps):
            # It is taken before the question, since LFS content or a submodule may be missing.
            commit = Commit(release.plan.root, release.commit, release.tag)
            snapshot = stack.enter_context(take_snapshot(release.plan, cache, commit))
        if dry_run:
            print("The checks that need no build have passed. Nothing was changed.")
            return
        if not yes:
            _confirm(release)
        run = _Run(release, stage, snapshot)
        actions = dict(
            zip(Step, (run.build, run.test, run.tag, run.upload, run.index), strict=True)
        )
        for step in steps:
            state = actions[step](state)


def _confirm(release: Release) -> None:
    if not sys.stdin.isatty():
        raise SettingsError(
            "There is no terminal to ask on.", "Pass --yes to release without being asked."
        )
    if not confirm(f"Release {release.version}?", default=False):
        raise CheckError("Nothing was released.")


@dataclass(frozen=True)
class _Run:
    """Each step returns the state that follows it."""

    release: Release
    stage: Stage
    snapshot: Snapshot | None

    def build(self, state: ReleaseState) -> ReleaseState:
        """The new files are checked before their tests, which take longer than any other check."""
        assert self.snapshot
        release, before = self.release, state.inventory
        build_files(release.plan, self.snapshot, before.missing, self.stage.built)
        # These are this run's own copies, whatever has become of dist/ meanwhile.
        held = [before.found[each] for each in before.parts if each in before.found]
        files = {each.name: each for each in (*held, *read_files(self.stage.built))}
        inventory = take_inventory(
            release.plan, [*files.values()], release.version, release.tree, vouched_for=held
        )
        if inventory.missing:
            raise CheckError(
                f"The build did not make {listed(inventory.missing)} with the version "
                f"{release.version}."
                + "".join(
                    f" It made {each.name}." for each in (*inventory.stale, *inventory.stray)
                ),
                "Check the package's name in the settings, and where its build takes the version "
                "from.",
            )
        inventory = inventory.merged(self.stage.merge)
        # Only now may the name of the main package be known, by which an index is asked.
        state = replace(state, inventory=inventory, published=Published.read(release, inventory))
        if release.does(Step.UPLOAD):
            check_deliveries(state, self.stage)
        return state

    def test(self, state: ReleaseState) -> ReleaseState:
        """The reports are kept as values, since another run may replace those in `dist/`."""
        assert self.snapshot
        release, failed = self.release, []
        publishes = release.does(Step.UPLOAD)
        for cell, shards in state.untested.items():
            if cell.test_obstacle:
                raise CheckError(f"{cell} cannot be tested here: {cell.test_obstacle}.")
            wheels = state.inventory.wheels_for(cell)
            new = run_tests(release.plan, cell, wheels, self.snapshot.project, release.tree, shards)
            state = replace(state, reports=[*state.reports, *new])
            if publishes and (problem := state.results[cell].problem):
                raise CheckError(f"{problem} Nothing was published.")
            failed += [each.shard.of(cell) for each in new if each.failure]
        if failed:
            raise CheckError(f"The tests failed for {listed(failed)}.")
        if publishes:
            check_misses(state.results.values())
        return state

    def tag(self, state: ReleaseState) -> ReleaseState:
        self.release.repository.tag(self.release.tag, self.release.commit)
        self.release.repository.push_tag(self.release.tag)
        return state

    def upload(self, state: ReleaseState) -> ReleaseState:
        """Others may have published since the state was read, so it looks again before it acts."""
        release, deliveries = self.release, self.stage.deliveries(state.inventory)
        for client in release.clients.values():
            client.check_tag(release.commit)
        folders = [each.folder_in(release.plan.root) for each in release.clients]
        folders += [release.plan.index_folder] * bool(release.hosts and release.index.folder)
        for folder in filter(None, folders):
            keep_from_git_clean(folder, release.plan.root)
        uploaded = []
        for destination, client in release.clients.items():
            holdings = Holdings.read(client, state.inventory.projects)
            for upload in holdings.lacking(uploads_to(destination, deliveries)):
                print(f"Uploading {upload.name} to {destination}.", flush=True)
                client.upload(upload)
                uploaded.append(upload)
        state = replace(state, published=replace(state.published, records=release.index.records()))
        # The index comes last, so a release that it lists in full has been verified.
        indexed = {
            each.file.sha256 for each in deliveries if each.is_indexed and each.file.is_wheel
        }
        checked = {each.sha256 for each in state.published.records if each.checks}
        is_verified = bool(indexed) and indexed <= checked and not uploaded
        notes = release_notes(state, self.stage)
        for destination, client in release.clients.items():
            client.publish(notes)
            for upload in () if is_verified else uploads_to(destination, deliveries):
                _verify(client, upload)
        return state

    def index(self, state: ReleaseState) -> ReleaseState:
        release = self.release
        if any(each.is_indexed for each in self.stage.deliveries(state.inventory)):
            change = index_change(state, self.stage)
            for note in release.index.update(change, f"Release {release.version}"):
                print(note)
            if not release.index.is_current(change):
                raise PublishError(
                    f"{release.index} lacks what was just written.", "Run the release again."
                )
            if ledger := Ledger.of(release):
                ledger.add(release.tag, release.commit)
        text = closing_summary(state, self.stage)
        print(f"\n{text}", end="")
        if path := os.environ.get("GITHUB_STEP_SUMMARY"):
            with Path(path).open("a", encoding="utf-8", errors="replace") as file:
                file.write(text)
        return state


def build_files(
    plan: Plan, snapshot: Snapshot, files: Sequence[ExpectedFile], private: Path
) -> None:
    """Builds into `dist/`, and into `private`, which no other build writes to."""
    for package in plan.packages:
        own = [each for each in files if each.package == package]
        if own and not package.is_per_cell:
            build_portable(plan, snapshot, package, private)
        wanted = {each.cell for each in own if not each.is_sdist}
        if cells := [cell for cell in plan.cells if cell in wanted]:
            outcomes = build_package(
                plan, snapshot, package, cells, plain=plan.settings.plain, private=private
            )
            print_summary(outcomes, [])
            raise_failures(outcomes)
        for each in own:
            if each.cell and each.is_sdist:
                build_sdist(plan, snapshot, package, each.cell, private)


def _verify(client: Client, upload: Upload) -> None:
    if (served := client.served_sha256(upload)) != upload.sha256:
        raise PublishError(
            f"{client} {'serves other bytes as' if served else 'does not serve'} {upload.name}.",
            "The index has not been changed. Run the release again once that is mended.",
        )

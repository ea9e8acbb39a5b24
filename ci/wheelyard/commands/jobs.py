"""`invoke jobs` and `invoke job`: a release's builds and tests, spread over machines."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from wheelyard.errors import CheckError, SettingsError, nearest
from wheelyard.git import Git
from wheelyard.plan.compatibility import listed
from wheelyard.plan.jobs import CiJob, CiTestJob, plan_jobs, plan_test_jobs
from wheelyard.plan.matrix import Plan
from wheelyard.plan.tags import nightly_of, tag_of
from wheelyard.release.completing import build_slots, snapshot_of
from wheelyard.release.nightly import is_due
from wheelyard.release.outlets import open_index
from wheelyard.release.state import Release
from wheelyard.release.stock import Stock
from wheelyard.source.repository import Repository, is_claimed
from wheelyard.source.versions import current_version
from wheelyard.testing.report import Results, hashes_of, read_reports
from wheelyard.testing.runner import run_tests
from wheelyard.toolchain.cache import Cache


def jobs_as_json(plan: Plan, *, tests: bool, event: str = "", tag: str = "") -> str:
    if reason := _reason_to_skip(plan, event, tag):
        print(reason, file=sys.stderr)
        return "[]"
    if plan.nightly and not is_due(plan, plan.cells):
        return "[]"
    jobs: Sequence[CiJob | CiTestJob] = plan_test_jobs(plan) if tests else plan_jobs(plan)
    return json.dumps(
        [
            {"name": job.name, "runner": job.runner}
            | ({"after": job.after.name} if isinstance(job, CiTestJob) else {})
            for job in jobs
        ]
    )


def _reason_to_skip(plan: Plan, event: str, tag: str) -> str | None:
    if tag and is_claimed(Git(plan.root), tag):
        return f"{tag} comes from `invoke release` on another machine."
    if tag and tag != tag_of(version := current_version(plan)):
        raise SettingsError(
            f"The tag is {tag}, but the version is {version}.", "Make tags with `invoke tag`."
        )
    if event == "version-change":
        if not plan.settings.release_on_version_change:
            return "release-on-version-change is not set."
        if Repository(plan).tagged_commit(own := tag_of(current_version(plan))):
            return f"{own} is already a tag."
    # An index in a folder is gone with the machine that wrote it, so only the tag can tell.
    if event == "schedule" and not plan.settings.index.git and not open_index(plan).records():
        repository = Repository(plan)
        commit = repository.git("rev-parse", "HEAD")
        for name, tagged in repository.all_tags().items():
            if tagged == commit and nightly_of(name):
                return f"{commit[:10]} is already out, as {name}."
    return None


def run_job(plan: Plan, name: str) -> None:
    """Whatever `dist/` already has from this commit is not built or tested again."""
    every: list[CiJob | CiTestJob] = [*plan_jobs(plan), *plan_test_jobs(plan)]
    jobs = {job.name: job for job in every}
    if not (job := jobs.get(name)):
        raise SettingsError(f"There is no job {name!r}.", nearest(name, jobs))
    cells = job.cells if isinstance(job, CiJob) else job.after.cells
    release, cache = Release.inspect(plan, cells, None), Cache.from_environment()
    release.repository.require_clean()
    with cache.in_use(), cache.work_folder() as folder:
        stock = release.stock(folder)
        if isinstance(job, CiJob):
            _build(release, stock, folder)
        else:
            _test(release, stock, job)
    print(f"dist/ has the {'wheels' if isinstance(job, CiJob) else 'test reports'} of {name}.")


def _build(release: Release, stock: Stock, folder: Path) -> None:
    stock.missing = [slot for slot in stock.missing if bool(slot.cell) == bool(release.cells)]
    release.check_wheels(stock)
    if stock.missing:
        with snapshot_of(release) as snapshot:
            build_slots(release, snapshot, stock.missing, folder)


def _test(release: Release, stock: Stock, job: CiTestJob) -> None:
    if lacking := [slot for slot in stock.missing if not slot.is_sdist]:
        raise CheckError(
            f"dist/ lacks {listed(lacking)}.", "Put the build jobs' files there first."
        )
    found, failed = read_reports(release.folders), []
    with snapshot_of(release) as snapshot:
        for cell, shard in job.shards:
            if cell.test_obstacle:
                raise CheckError(f"{cell} cannot be tested here: {cell.test_obstacle}.")
            wheels = stock.wheels_for(cell)
            if shard in Results.among(found, cell, hashes_of(wheels), release.source).remaining:
                (report,) = run_tests(
                    release.plan, cell, wheels, snapshot.project, release.source, [shard]
                )
                failed += [shard.of(cell)] if report.failure else []
    if failed:
        raise CheckError(f"The tests failed for {listed(failed)}.")

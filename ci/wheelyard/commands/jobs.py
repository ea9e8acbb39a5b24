"""`invoke jobs` and `invoke job`: a release's builds and tests, spread over machines."""

import json
import sys
from collections.abc import Sequence
from dataclasses import replace

from wheelyard.errors import SettingsError, nearest
from wheelyard.git import Git
from wheelyard.index.store import open_index
from wheelyard.plan.jobs import CiJob, CiTestJob, plan_jobs, plan_test_jobs
from wheelyard.plan.matrix import Plan, Scope, Step
from wheelyard.plan.tags import nightly_of, tag_of
from wheelyard.release.nightly import is_due
from wheelyard.release.steps import run_release
from wheelyard.source.repository import Repository, is_claimed
from wheelyard.source.versions import current_version


def jobs_as_json(plan: Plan, *, tests: bool, event: str = "", tag: str = "") -> str:
    if reason := _reason_to_skip(plan, event, tag):
        print(reason, file=sys.stderr)
        return "[]"
    if plan.nightly and not is_due(plan, open_index(plan)):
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
    if isinstance(job, CiJob):
        packages = tuple(each for each in plan.packages if each.is_per_cell == bool(job.cells))
        scope, made = Scope((Step.BUILD,), job.cells, packages), "wheels"
    else:
        scope, made = Scope((Step.TEST,), job.after.cells, shards=job.shards), "test reports"
    run_release(replace(plan, scope=scope))
    print(f"dist/ has the {made} of {name}.")

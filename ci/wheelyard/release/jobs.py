"""`invoke jobs` and `invoke job`: a release's builds and tests, spread over machines."""

import json
from dataclasses import replace

from wheelyard.errors import SettingsError, nearest
from wheelyard.index.hosting import tag_of
from wheelyard.plan.jobs import plan_jobs
from wheelyard.plan.matrix import Plan
from wheelyard.release.completing import complete
from wheelyard.release.repository import Repository
from wheelyard.release.state import Release
from wheelyard.toolchain.cache import Cache


def jobs_as_json(plan: Plan, *, for_version_change: bool, tag: str = "") -> str:
    """A change of the version starts a release only if the settings ask, and it is not yet out."""
    if tag and tag != tag_of(version := Repository(plan).version()):
        raise SettingsError(
            f"The tag is {tag}, but the version is {version}.",
            "Make tags with `invoke tag`.",
        )
    if for_version_change:
        repository = Repository(plan)
        if not plan.settings.release_on_version_change or repository.tagged_commit(
            repository.version()
        ):
            return "[]"
    return json.dumps([{"name": job.name, "runner": job.runner} for job in plan_jobs(plan)])


def run_job(plan: Plan, name: str) -> None:
    """Whatever `dist/` already has from this commit is not built or tested again."""
    jobs = {job.name: job for job in plan_jobs(plan)}
    if name not in jobs:
        raise SettingsError(f"There is no job {name!r}.", nearest(name, jobs))
    if jobs[name].cells[0].platform.is_windows:  # whose line endings would make other bytes
        plan = replace(plan, packages=tuple(each for each in plan.packages if not each.is_pure))
    release, cache = Release.inspect(plan, jobs[name].cells, None), Cache.from_environment()
    release.repository.require_clean()
    with cache.in_use(), cache.work_folder() as folder:
        stock = release.stock(folder)
        release.check_files(stock)
        complete(release, stock, folder)
    print(f"dist/ has the wheels and test reports of {name}.")

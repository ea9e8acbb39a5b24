"""invoke tasks. A project's tasks.py imports `ns`."""

from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from invoke.collection import Collection
from invoke.context import Context
from invoke.tasks import task

from wheelyard.errors import SettingsError, exit_on_error
from wheelyard.files import typed_path

if TYPE_CHECKING:
    from wheelyard.plan.matrix import Plan


_ONLY = "Only these targets, such as cpu,cu121"
_WHEELS = "A folder of wheels and test reports that other machines made"
_NIGHTLY = "For the nightly of this date, rather than a release"
_RELEASE = {
    "dry-run": "Check, and change nothing",
    "yes": "Do not ask",
    "only": _ONLY,
    "wheels": _WHEELS,
    "remote": "The git remote to push the tag to, if the settings name none",
}


def _root() -> Path:
    # invoke looks upwards for tasks.py, but stays in the folder that it was started in.
    here = Path.cwd()
    found = (
        each
        for each in (here, *here.parents)
        for name in ("tasks.py", "tasks/__init__.py", "wheelyard_tasks.py")
        if (each / name).exists()
    )
    return next(found, here)


def _plan(nightly: str = "", builder: str | None = None, remote: str | None = None) -> "Plan":
    """`nightly` is the date of one."""
    from wheelyard.plan.matrix import load_plan

    plan = load_plan(_root(), builder=builder)
    if remote and not plan.settings.remote:
        from msgspec import structs

        plan = replace(plan, settings=structs.replace(plan.settings, remote=remote))
    if not nightly:
        return plan
    from wheelyard.release.plans import nightly_plan

    return nightly_plan(plan, nightly)


def _path(text: str | None) -> Path | None:
    return typed_path(text, Path.cwd()).resolve() if text else None


@task
def plan(_: Context) -> None:
    """List the cells, and every file of a release with its destinations."""
    from wheelyard.commands.plan import print_plan

    with exit_on_error():
        print_plan(_plan())


@task
def lock(_: Context) -> None:
    """Write the exact versions of all toolchains and build requirements to wheelyard.lock."""
    from wheelyard.commands.lock import lock_plan

    with exit_on_error():
        print(f"Wrote {lock_plan(_plan())}")


@task(help={"session": "A Python and target, such as 3.12-cu121"})
def compare(_: Context, session: str) -> None:
    """Build with and without shortcuts, and compare every kernel and symbol."""
    from wheelyard.commands.compare import compare_session

    with exit_on_error():
        compare_session(_plan(), session)


@task(help={"version": "major, minor, patch, rc, post, or an exact version"})
def bump(_: Context, version: str) -> None:
    """Set the version of every package, date the changelog, and commit."""
    from wheelyard.source.bump import bump

    with exit_on_error():
        bump(_plan(), version)


@task
def tag(_: Context) -> None:
    """Make the annotated tag of the current version."""
    from wheelyard.source.bump import tag

    with exit_on_error():
        tag(_plan())


@task(help={"only": _ONLY, "wheels": _WHEELS})
def status(_: Context, only: str | None = None, wheels: str | None = None) -> None:
    """Say what is done of the current version's release, and what remains."""
    from wheelyard.release.plans import partial_plan
    from wheelyard.release.state import Release, ReleaseState
    from wheelyard.release.status import print_status

    with exit_on_error():
        print_status(ReleaseState.read(Release.of(partial_plan(_plan(), only), _path(wheels))))


@task(help=_RELEASE | {"testpypi": "A trial: only to TestPyPI, with no tag and no index"})
def release(
    _: Context,
    dry_run: bool = False,
    yes: bool = False,
    only: str | None = None,
    wheels: str | None = None,
    testpypi: bool = False,
    remote: str | None = None,
) -> None:
    """Build, check, tag, upload and index the current version, or finish doing so."""
    from wheelyard.release.plans import partial_plan, trial_plan
    from wheelyard.release.steps import run_release

    with exit_on_error():
        plan = _plan(remote=remote)
        plan = trial_plan(plan) if testpypi else partial_plan(plan, only)
        run_release(plan, _path(wheels), dry_run=dry_run, yes=yes)


@task(help=_RELEASE | {"date": "YYYYMMDD; by default today, in UTC"})
def nightly(
    _: Context,
    date: str | None = None,
    dry_run: bool = False,
    yes: bool = False,
    only: str | None = None,
    wheels: str | None = None,
    remote: str | None = None,
) -> None:
    """Release this commit as X.Y.Z.devYYYYMMDD, to the nightly channels."""
    from wheelyard.release.plans import nightly_plan, partial_plan
    from wheelyard.release.steps import run_release

    with exit_on_error():
        plan = partial_plan(nightly_plan(_plan(remote=remote), date), only)
        run_release(plan, _path(wheels), dry_run=dry_run, yes=yes)


@task(help={"wheels": _WHEELS})
def report(_: Context, wheels: str | None = None) -> None:
    """Merge the shards' test reports, with the modules that had to be compiled."""
    from wheelyard.commands.dist import show_results

    with exit_on_error():
        show_results(_plan(), _path(wheels))


@task(
    auto_shortflags=False,
    help={
        "wheels": "The folder of wheels; by default the project's dist",
        "out": "The index's folder; by default the project's releases",
        "base-url": "Where the wheels are served; may hold {tag}. By default they go to --out",
        "cuda": "Only this channel, such as 130",
        "rocm": "Only this channel, such as 700",
        "musa": "Only this channel, such as 43",
        "target": "Only this channel, such as xpu or cu130",
        "default-target": "The channel of unlabelled wheels, if not the one in the settings",
        "verify": "Ask --base-url whether it has the wheels",
    },
)
def index(
    _: Context,
    wheels: str | None = None,
    out: str | None = None,
    base_url: str | None = None,
    cuda: str | None = None,
    rocm: str | None = None,
    musa: str | None = None,
    target: str | None = None,
    default_target: str | None = None,
    verify: bool = True,
) -> None:
    """Add a folder of wheels to an index, with a channel for each label."""
    from wheelyard.commands.index import index_folder

    picked = {"cu": cuda, "rocm": rocm, "musa": musa, "": target}
    with exit_on_error():
        index_folder(
            _root(), _path(wheels), _path(out), base_url, picked, default_target, verify=verify
        )


@task(
    help={
        "version": "Such as 1.2.0, or a nightly's",
        "reason": "What pip tells those who still ask for it",
        "undo": "Offer it again",
        "project": "Only this one, rather than all of this repository's packages",
        "out": "The index's folder, if not the one in the settings",
    }
)
def yank(
    _: Context,
    version: str,
    reason: str | None = None,
    undo: bool = False,
    out: str | None = None,
    project: str | None = None,
) -> None:
    """Have installers pass over a version, unless it is pinned."""
    from wheelyard.commands.index import yank

    with exit_on_error():
        yank(_plan(), version, reason, undo=undo, out=_path(out), project=project)


@task(
    help={
        "event": "version-change or schedule, for which there may be nothing to do",
        "tag": "The pushed tag, which must be the version's",
        "tests": "The test jobs, rather than the build jobs",
        "nightly": _NIGHTLY,
    }
)
def jobs(
    _: Context, event: str = "", tag: str = "", tests: bool = False, nightly: str = ""
) -> None:
    """Print the CI jobs of a release, as JSON."""
    from wheelyard.commands.jobs import jobs_as_json

    with exit_on_error():
        print(jobs_as_json(_plan(nightly), tests=tests, event=event, tag=tag))


@task(
    help={
        "name": "As `invoke jobs` prints it",
        "builder": "local or cibuildwheel",
        "nightly": _NIGHTLY,
    }
)
def job(_: Context, name: str, builder: str | None = None, nightly: str = "") -> None:
    """Do one CI job's builds or tests, into dist/."""
    from wheelyard.commands.jobs import run_job
    from wheelyard.plan.builders import CIBUILDWHEEL, LOCAL

    with exit_on_error():
        if builder not in (None, "", LOCAL, CIBUILDWHEEL):
            raise SettingsError(f"{builder!r} is no builder.", "Choose local or cibuildwheel.")
        run_job(_plan(nightly, builder), name)


ns = Collection(
    plan, lock, compare, bump, tag, status, release, nightly, report, index, yank, jobs, job
)


def beside(own: dict[str, Any]) -> Collection:
    """For a tasks.py with its own tasks. All are under `wheelyard.`, and by a name that is free."""
    module = ModuleType("tasks")
    vars(module).update(own)
    together = Collection.from_module(module)
    for name in ns.tasks.keys() - {*together.tasks, *together.collections}:
        together.add_task(ns[name])
    together.add_collection(ns, name="wheelyard")
    return together

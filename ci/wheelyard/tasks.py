"""invoke tasks. A project's tasks.py imports `ns`."""

from pathlib import Path
from typing import TYPE_CHECKING

from invoke.collection import Collection
from invoke.context import Context
from invoke.tasks import task

from wheelyard.errors import exit_on_error

if TYPE_CHECKING:
    from wheelyard.plan.matrix import Plan


def _plan() -> "Plan":
    from wheelyard.plan.matrix import load_plan

    # invoke looks upwards for tasks.py, but stays in the folder that it was started in.
    here = Path.cwd()
    return load_plan(
        next((each for each in (here, *here.parents) if (each / "tasks.py").exists()), here)
    )


@task
def plan(_: Context) -> None:
    """List the cells and the file that each is expected to make."""
    from wheelyard.builders.overview import print_plan

    with exit_on_error():
        print_plan(_plan())


@task
def lock(_: Context) -> None:
    """Write the exact versions of all toolchains and build requirements to wheelyard.lock."""
    from wheelyard.builders.locking import lock_plan

    with exit_on_error():
        print(f"Wrote {lock_plan(_plan())}")


@task(help={"session": "A Python and target, such as 3.12-cu121"})
def compare(_: Context, session: str) -> None:
    """Build with and without shortcuts, and compare every kernel and symbol."""
    from wheelyard.builders.compare import compare_session

    with exit_on_error():
        compare_session(_plan(), session)


ns = Collection(plan, lock, compare)

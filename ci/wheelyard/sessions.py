"""nox sessions: `build`, and `build-` and `test-<python>-<target>` for each pair in the plan."""

import argparse
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import nox
import nox.registry

from wheelyard.errors import SettingsError, WheelyardError, exit_on_error
from wheelyard.plan.builders import CIBUILDWHEEL, LOCAL
from wheelyard.plan.matrix import Plan, load_plan
from wheelyard.plan.shards import Shard
from wheelyard.plan.targets import LIKE_A_TARGET


def register() -> None:
    """Call this in noxfile.py. None of the sessions runs under a bare `nox`."""
    with exit_on_error():
        plan = load_plan(Path.cwd())  # nox runs the noxfile from its own folder
        for word in sys.argv[1:]:
            # nox would only say that it has no such session.
            if re.fullmatch(rf"(build|test)-3\.\d+t?-({LIKE_A_TARGET})", word):
                plan.select(word)
    _add("build", "Build every cell that this machine can", partial(_build, plan, None))
    if plan.merges:
        _add("merge", "Merge the wheels in dist/ as the settings say", partial(_merge, plan))
    for name in plan.sessions:
        torches = ", ".join({str(cell.torch): None for cell in plan.select(name) if cell.torch})
        beside = f"torch {torches}" if torches else "no torch"
        _add(f"build-{name}", f"Build with {beside}", partial(_build, plan, name))
    for name in plan.sessions:
        _add(
            f"test-{name}", "Install the wheels in dist/ and test them", partial(_test, plan, name)
        )


def _with_options(
    plan: Plan, parser: argparse.ArgumentParser, words: list[str]
) -> tuple[Plan, argparse.Namespace]:
    parser.add_argument("--platform", help="such as linux-aarch64, in place of the settings' own")
    options = parser.parse_args(words)
    builder = getattr(options, "builder", None)
    return load_plan(plan.root, builder=builder, platform=options.platform), options


def _build(plan: Plan, name: str | None, parser: argparse.ArgumentParser, words: list[str]) -> None:
    from wheelyard.build.pure import build_all_portable
    from wheelyard.build.schedule import build_session
    from wheelyard.commands.dist import run_merge_session

    parser.add_argument("--plain", action="store_true", help="share, narrow and cache nothing")
    parser.add_argument("--builder", choices=[LOCAL, CIBUILDWHEEL])
    plan, options = _with_options(plan, parser, words)
    has_cells = any(package.is_per_cell for package in plan.packages)
    if has_cells:
        build_session(plan, name, plain=options.plain)
    if not name or not has_cells:
        build_all_portable(plan)
    if plan.merges and not name:
        run_merge_session(plan, if_complete=True)


def _merge(plan: Plan, parser: argparse.ArgumentParser, words: list[str]) -> None:
    from wheelyard.commands.dist import run_merge_session

    parser.parse_args(words)
    run_merge_session(plan)


def _test(plan: Plan, name: str, parser: argparse.ArgumentParser, words: list[str]) -> None:
    from wheelyard.commands.dist import run_test_session

    parser.add_argument("--shard", help="run one part of the tests, such as 2/5")
    plan, options = _with_options(plan, parser, words)
    run_test_session(plan, name, None if options.shard is None else Shard.parse(options.shard))


def _add(
    name: str, description: str, work: Callable[[argparse.ArgumentParser, list[str]], None]
) -> None:
    def run(session: nox.Session) -> None:
        try:
            work(argparse.ArgumentParser(prog=f"nox -s {name} --"), session.posargs)
        except (WheelyardError, OSError) as error:
            if isinstance(error, SettingsError):
                with exit_on_error():
                    raise
            session.error(str(error))  # nox then goes on to any other session

    if name in nox.registry.get():  # the project's own
        name += "-wheels"
    run.__doc__ = description
    nox.session(name=name, python=False, default=False)(run)

"""nox sessions: `build`, and `build-<python>-<target>` for each pair in the plan."""

import argparse
import re
import sys
from pathlib import Path

import nox

from wheelyard.errors import SettingsError, WheelyardError, exit_on_error
from wheelyard.plan.matrix import Plan, load_plan


def register() -> None:
    """Call this in noxfile.py. None of the sessions runs under a bare `nox`."""
    with exit_on_error():
        plan = load_plan(Path.cwd())  # nox runs the noxfile from its own folder
        for word in sys.argv[1:]:
            # nox would only say that it has no such session.
            if re.fullmatch(r"build-3\.\d+t?-(cpu|(cu|rocm|musa)[\d.]+)", word):
                plan.select(word)
    _add(plan, None, "Build every cell that this machine can")
    for name in plan.sessions:
        torches = ", ".join(str(cell.torch) for cell in plan.select(name) if cell.torch)
        _add(plan, name, f"Build for torch {torches}" if torches else "Build without torch")


def _add(plan: Plan, name: str | None, description: str) -> None:
    def build(session: nox.Session) -> None:
        from wheelyard.builders.matrix import build_session

        parser = argparse.ArgumentParser(prog=f"nox -s {session.name} --")
        parser.add_argument("--plain", action="store_true", help="share, narrow and cache nothing")
        options = parser.parse_args(session.posargs)
        try:
            build_session(plan, name, plain=options.plain)
        except (WheelyardError, OSError) as error:
            if isinstance(error, SettingsError):
                with exit_on_error():
                    raise
            session.error(str(error))  # nox then goes on to any other session

    build.__doc__ = description
    nox.session(name=f"build-{name}" if name else "build", python=False, default=False)(build)

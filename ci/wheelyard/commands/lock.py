"""Solves everything that the plan's cells need, and writes the lock file."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from wheelyard.build.backend import build_requirements
from wheelyard.console import make_console
from wheelyard.errors import ToolchainError
from wheelyard.plan.builders import IN_IMAGE, local_refusal
from wheelyard.plan.cells import Cell
from wheelyard.plan.matrix import Plan
from wheelyard.toolchain.cache import Cache
from wheelyard.toolchain.compilers import compilers_request
from wheelyard.toolchain.conda import runtime_request, solve_conda
from wheelyard.toolchain.environment import Uv, environment_request
from wheelyard.toolchain.lockfile import Lock, Request, write_lock
from wheelyard.toolchain.python import python_prefix, python_request


def lock_plan(plan: Plan) -> Path:
    cache, console = Cache.from_environment(), make_console()
    requires = [
        build_requirements(plan.root / each.path) for each in plan.packages if each.kind != "pure"
    ]
    solved: dict[Request, list[str]] = {}
    with cache.in_use():
        for cell in plan.cells:
            if reason := cell.obstacle or (cell.platform.is_windows and "Windows is never locked"):
                console.print(f"{cell} is not locked: {reason}.")
                continue
            for request in _conda_requests(plan, cell):
                if request not in solved:
                    solved[request] = solve_conda(cache, request)
            for each in requires:
                if (request := environment_request(cell, each)) not in solved:
                    python = python_prefix(cache, Lock.of(solved), cell).path / "bin/python"
                    solved[request] = Uv.for_cell(cache, cell).solve(request, python)
            console.print(f"{cell} is locked.")
    if not solved:
        raise ToolchainError("None of the cells can be built on this machine.")
    native = [cell for cell in plan.cells if not cell.obstacle and not cell.is_cross]
    own = {
        request.platform
        for cell in native
        if not cell.platform.is_windows
        for request in (python_request(cell), environment_request(cell, ()))
    }
    return write_lock(plan.root, Lock.of(solved), own)


def _conda_requests(plan: Plan, cell: Cell) -> Iterator[Request]:
    """Yields the requests of both builders, since a flag can choose the other."""
    yield python_request(cell)
    if not local_refusal(plan.settings.compatibility, cell.target, cell.platform, cell.toolkit):
        yield from (runtime_request(cell.platform), compilers_request(cell))
    if not cell.is_cross:
        yield compilers_request(replace(cell, builder=IN_IMAGE))

"""Builds as they are done without wheelyard: plain, or behind a compiler cache.

They get the same compilers, flags and torch. A cache gets all that helps it across Pythons: the
sources, torch and Python's headers are always at one path, and nvcc writes no dependency file.
"""

import os
import resource
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import psutil

from wheelyard.build.backend import Backend, build_requirements
from wheelyard.build.builder import finish_wheel
from wheelyard.build.local import raw_wheel_in
from wheelyard.build.workspace import CellBuild, Workspace, make_workspace
from wheelyard.compiler.config import NESTED
from wheelyard.source.checkout import stage
from wheelyard.toolchain.conda import conda_prefix
from wheelyard.toolchain.lockfile import Request

PLAIN, CCACHE, SCCACHE = "plain", "ccache", "sccache"
# Links still reach the launcher, whose libraries make the result comparable.
_COMPILER = """\
#!/bin/bash
[ -n "${nested}" ] && exec {real} "$@"
[[ " $* " = *" -c "* ]] || exec {launcher} "$@"
set -- "${{@//{site}/{work}/site}}"
set -- "${{@//{venv}/{work}/venv}}"
{nested}=1 exec {cache} {real} "${{@//{include}/{work}/python}}"
"""


class PeerBuild(msgspec.Struct):
    """The cost of the backend's `build_wheel` alone, with no sdist, repair or check."""

    cpu: float
    wall: float
    wheel: str


def build_with_peer(peer: str, builds: list[CellBuild], out: Path) -> Iterator[PeerBuild]:
    """Builds one after the other, from an empty cache."""
    first = builds[0]
    with first.cache.in_use(), first.cache.work_folder() as folder:
        program = _program(peer, first)
        env = {
            "CCACHE_DIR": f"{folder}/objects",
            "CCACHE_COMPILERCHECK": "none",  # the scripts in front of it are new for each build
            "CCACHE_NOHASHDIR": "1",
            "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime,time_macros",
            "SCCACHE_DIR": f"{folder}/objects",
            "SCCACHE_SERVER_UDS": f"{folder}/socket",
            "TORCH_EXTENSION_SKIP_NVCC_GEN_DEPENDENCIES": "1",
        }
        with _daemon(program if peer == SCCACHE else "", env) as daemon:
            for build in builds:
                workspace = _workspace(build, folder / "work", program, env)
                project = stage(build.recipe.root, workspace.checkout, None)
                cpu, started = _cpu(daemon), time.monotonic()
                raw = Backend(workspace, project, "wheel").build(workspace.path / "raw")
                cpu, wall = _cpu(daemon) - cpu, time.monotonic() - started
                if program:
                    subprocess.run([program, "--show-stats"], env=os.environ | env, check=True)
                out.mkdir(parents=True, exist_ok=True)
                wheel = finish_wheel(build, raw_wheel_in([workspace], raw), out, None)
                yield PeerBuild(cpu, wall, str(wheel.path))


def _program(peer: str, build: CellBuild) -> str:
    if peer == PLAIN:
        return ""
    request = Request(peer, "conda", "linux-64", (peer,))
    return str(conda_prefix(build.cache, build.recipe.lock, request).path / "bin" / peer)


@contextmanager
def _daemon(program: str, env: dict[str, str]) -> Iterator[psutil.Process | None]:
    if not program:
        yield None
        return
    own = {"SCCACHE_START_SERVER": "1", "SCCACHE_NO_DAEMON": "1", "SCCACHE_IDLE_TIMEOUT": "0"}
    with subprocess.Popen([program], env=os.environ | env | own) as server:
        try:
            while server.poll() is None and not os.path.exists(env["SCCACHE_SERVER_UDS"]):
                time.sleep(0.1)
            yield psutil.Process(server.pid)
        finally:
            server.terminate()


def _cpu(daemon: psutil.Process | None) -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime + (sum(daemon.cpu_times()[:4]) if daemon else 0)


def _workspace(build: CellBuild, work: Path, cache: str, env: dict[str, str]) -> Workspace:
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    environment = build.environment(build_requirements(build.recipe.root))
    workspace = make_workspace(build, environment, work, work / "src", None)
    workspace.variables.pop("CCACHE_DISABLE")
    workspace.variables.update(env)
    (work / "site").symlink_to(environment.site)
    (work / "venv").symlink_to(environment.path)
    (work / "python").symlink_to(environment.include)
    compilers = {work / "bin" / name: build.compilers.tool(name) for name in ("gcc", "g++")}
    if build.compilers.toolkit:
        compilers[work / "cuda/bin/nvcc"] = work / "cuda/libexec/nvcc"
    for shim, real in compilers.items():
        launcher = shutil.copy(shim, work / f"launcher-{shim.name}")

        shim.write_text(
            _COMPILER.format(
                nested=NESTED,
                real=real,
                launcher=launcher,
                cache=cache,
                venv=f'"{environment.path}"',
                work=work,
                site=f'"{environment.site}"',
                include=f'"{environment.include}"',
            )
        )
    return workspace

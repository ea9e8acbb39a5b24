"""Packages without native code, and the sdists that are published."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from wheelyard import process
from wheelyard.builders.backend import make_sdist
from wheelyard.builders.diagnosis import explain
from wheelyard.builders.source import Snapshot, take_snapshot
from wheelyard.builders.workspace import Job
from wheelyard.errors import CheckError
from wheelyard.git import environ_outside_git
from wheelyard.plan.builders import LOCAL
from wheelyard.plan.cells import Cell
from wheelyard.plan.environment import without_tokens
from wheelyard.plan.matrix import DIST, Plan
from wheelyard.plan.packages import Package
from wheelyard.toolchain.cache import Cache
from wheelyard.toolchain.lockfile import Lock
from wheelyard.wheel.artifact import Artifact, copy_stamped


def build_all_pure(plan: Plan) -> None:
    with take_snapshot(plan, Cache.from_environment()) as snapshot:
        for package in plan.packages:
            print(build_pure(plan, snapshot, package).path)


def build_pure(plan: Plan, snapshot: Snapshot, package: Package) -> Artifact:
    """Puts its sdist, and the wheel made from that, in `dist/`. Returns the wheel."""
    from uv import find_uv_bin

    print(f"Building {package}.", flush=True)
    cache = Cache.from_environment()
    with cache.work_folder() as folder:
        project = snapshot.copy_to(folder / "src", package.path)
        env = without_tokens(environ_outside_git())
        env["PATH"] = os.pathsep.join([str(Path(find_uv_bin()).parent), *os.get_exec_path(env)])
        env["UV_CACHE_DIR"] = str(cache.downloads / "uv")
        command = [sys.executable, "-P", "-m", "build", "--installer=uv", f"--outdir={folder}/out"]
        finished = process.attempt([*command, project], cwd=folder, env=env)
        if finished.status:
            raise explain(finished.output, plan.root / package.path, project)
        sdist, wheel = sorted((folder / "out").iterdir(), key=lambda path: path.suffix)
        if not wheel.name.endswith("-none-any.whl"):
            raise CheckError(
                f"{package} is listed as pure, but it built {wheel.name}.",
                'Set its kind = "cells".',
            )
        copy_stamped(sdist, plan.root / DIST, snapshot.source)
        return copy_stamped(wheel, plan.root / DIST, snapshot.source)


def build_sdist(plan: Plan, snapshot: Snapshot, package: Package, cell: Cell) -> Artifact:
    """With that cell's torch, which a setup.py may import."""
    print(f"Building the sdist of {package}.", flush=True)
    cache = Cache.from_environment()
    cell = replace(cell, builder=LOCAL)
    job = Job(plan, cell, cache, Lock.load(plan.root), False, None, lambda _: None)
    with cache.work_folder() as folder:
        sdist = make_sdist(job, snapshot, package.path, folder / "out")
        return copy_stamped(sdist.path, plan.root / DIST, snapshot.source)

"""Packages whose one wheel serves every Python and platform, and the sdists that are published."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from wheelyard import credentials, process
from wheelyard.audit.sdist import audit_sdist
from wheelyard.build.backend import (
    build_requirements,
    explain,
    make_sdist,
    project_files,
    ready_backend,
)
from wheelyard.build.workspace import UNCOMPRESSED, CellBuild, Recipe
from wheelyard.errors import CheckError, ToolchainError
from wheelyard.files import copy_whole
from wheelyard.git import environ_outside_git
from wheelyard.plan.builders import LOCAL, local_refusal, obstacle
from wheelyard.plan.cells import Cell
from wheelyard.plan.matrix import LOGS, Plan
from wheelyard.plan.packages import Package
from wheelyard.source.snapshot import Snapshot, take_snapshot
from wheelyard.source.versions import version_variables
from wheelyard.toolchain.cache import Cache
from wheelyard.wheel.distribution import Distribution, copy_stamped


def build_all_portable(plan: Plan) -> None:
    with take_snapshot(plan, Cache.from_environment()) as snapshot:
        for package in plan.packages:
            if not package.is_per_cell:
                print(build_portable(plan, snapshot, package).path)


def build_portable(
    plan: Plan, snapshot: Snapshot, package: Package, private: Path | None = None
) -> Distribution:
    """Puts its wheel in `dist/` and `private`, and its sdist if it is pure. Returns the wheel."""
    print(f"Building {package}.", flush=True)
    with Cache.from_environment().work_folder() as folder:
        build = _build_pure if package.kind == "pure" else _build_with_toolchain
        build(plan, snapshot, package, folder)
        *sdists, wheel = sorted((folder / "out").iterdir(), key=lambda path: path.suffix)
        if not wheel.name.endswith("-none-any.whl"):
            raise CheckError(
                f"{package} is listed as {package.kind}, but it built {wheel.name}, which is not "
                "for every platform.",
                'Set its kind = "cells".',
            )
        for sdist in sdists:
            _deliver(plan, snapshot, sdist, private)
        return _deliver(plan, snapshot, wheel, private)


def _deliver(plan: Plan, snapshot: Snapshot, built: Path, private: Path | None) -> Distribution:
    """Returns the copy in `private`, if there is one, since another build may replace the other."""
    file = copy_stamped(built, private or built.parent / "stamped", snapshot.tree)
    if not file.is_wheel:
        audit_sdist(file)
    copy_whole(file.path, plan.dist / file.name)
    return file if private else replace(file, path=plan.dist / file.name)


def _build_pure(plan: Plan, snapshot: Snapshot, package: Package, folder: Path) -> None:
    from uv import find_uv_bin

    project = snapshot.copy_to(folder / "src", package.path)
    env = environ_outside_git() | version_variables(replace(plan, root=snapshot.original))
    env["PATH"] = os.pathsep.join([str(Path(find_uv_bin()).parent), *os.get_exec_path(env)])
    env["UV_CACHE_DIR"] = str(Cache.from_environment().downloads / "uv")
    command = [sys.executable, "-P", "-m", "build", "--installer=uv", f"--outdir={folder}/out"]
    command += [] if package.settings.sdist else ["--wheel"]
    secrets = credentials.for_installers() | credentials.named(plan.settings.pass_env)
    finished = process.attempt([*command, project], cwd=folder, env=env, secrets=secrets)
    if finished.status:
        raise explain(finished.output, snapshot.original / package.path, project)


def _build_with_toolchain(plan: Plan, snapshot: Snapshot, package: Package, folder: Path) -> None:
    cell = plan.toolchain_cell(package)
    refusal = local_refusal(plan.settings.compatibility, cell.target, cell.platform, cell.toolkit)
    if reason := refusal or obstacle(
        LOCAL, None, cell.python, cell.target, cell.platform, cell.host
    ):
        raise ToolchainError(f"{package} cannot be built with the toolchain of {cell}: {reason}.")
    (plan.root / LOGS).mkdir(parents=True, exist_ok=True)
    with (plan.root / LOGS / f"{package}.log").open("w", encoding="utf-8") as log:
        build = _local_build(plan, snapshot, cell, log)
        files = project_files(build, snapshot, package, folder / "sdist")
        requires = build_requirements(snapshot.project / package.path)
        with ready_backend(build, "wheel", requires, files) as backend:
            backend.workspace.variables.pop(UNCOMPRESSED, None)  # it is not packed again
            backend.build(folder / "out")


def build_sdist(
    plan: Plan, snapshot: Snapshot, package: Package, cell: Cell, private: Path | None = None
) -> Distribution:
    """Builds it beside that cell's torch, which a setup.py may import."""
    print(f"Building the sdist of {package}.", flush=True)
    build = _local_build(plan, snapshot, cell, None)
    with build.cache.work_folder() as folder:
        sdist = make_sdist(build, snapshot, package, folder / "out")
        return _deliver(plan, snapshot, sdist, private)


def _local_build(plan: Plan, snapshot: Snapshot, cell: Cell, log: TextIO | None) -> CellBuild:
    recipe = Recipe.of(plan, snapshot, plain=plan.settings.plain)
    return CellBuild(recipe, replace(cell, builder=LOCAL), Cache.from_environment(), log)

"""An editable install of the project, compiled with a cell's toolchain and the object cache."""

import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from wheelyard.build.backend import Backend, build_requirements
from wheelyard.build.report import describe
from wheelyard.build.workspace import CellBuild, Recipe, Workspace, make_workspace
from wheelyard.compiler.config import read_events
from wheelyard.console import make_console
from wheelyard.errors import ToolchainError
from wheelyard.plan.cells import Cell
from wheelyard.plan.matrix import STATE_FOLDER, Plan
from wheelyard.toolchain.cache import Cache
from wheelyard.toolchain.environment import Environment, environment_request, read_environment


def develop(plan: Plan, session: str, extra: Sequence[str] = ()) -> Environment:
    """Returns the environment. `extra` names more packages for it, such as pytest."""
    cell, cache, console = plan.select(session)[0], Cache.from_environment(), make_console()
    if cell.obstacle:
        raise ToolchainError(f"{cell} cannot be built here: {cell.obstacle}.")
    folder = plan.root / STATE_FOLDER / f"dev-{cell.session}"
    folder.mkdir(parents=True, exist_ok=True)
    with cache.in_use(), (folder / "build.log").open("w", encoding="utf-8") as log:
        build = CellBuild(Recipe.of(plan, plain=plan.settings.plain), cell, cache, log)
        console.print(f"{cell}: getting the toolchain; the log is {log.name}")
        environment = _own_environment(build, folder / "venv", extra)
        # Always at one path, which the cached objects' debug information names.
        shutil.rmtree(folder / "work", ignore_errors=True)
        (folder / "work").mkdir()
        workspace = make_workspace(build, environment, folder / "work", plan.root, None)
        backend = Backend(workspace, plan.root, "editable")
        install = ["pip", "install", f"--python={environment.python}"]
        if unmet := backend.unmet_requirements():
            build.uv.run([*install, *unmet], "install the build's requirements")
        console.print(f"{cell}: compiling")
        try:
            wheel = backend.build(workspace.path / "raw")
        finally:
            _write_compile_commands(workspace, cell)
        build.uv.run([*install, wheel], "install the project")
    console.print(f"Ready. To use it: . {environment.path}/bin/activate")
    return environment


def _own_environment(build: CellBuild, path: Path, extra: Sequence[str]) -> Environment:
    """The shared environment will not do, since an install would change it for every build."""
    request = environment_request(build.cell, build_requirements(build.recipe.root))
    wants = [*build.recipe.lock.pins(request), *extra]
    python, marker = build.python.path / "bin/python", path / "wheelyard.json"
    key = [str(python), wants]
    made_for = None
    with suppress(FileNotFoundError, ValueError):  # a kill can leave it empty
        made_for = json.loads(marker.read_text())["key"]
    if made_for != key:
        shutil.rmtree(path, ignore_errors=True)
        facts = build.uv.create(path, python, request.title, wants)
        marker.write_text(json.dumps({"key": key, "facts": facts}))
    return read_environment(build.cell, path, json.loads(marker.read_text())["facts"])


def _write_compile_commands(workspace: Workspace, cell: Cell) -> None:
    commands = []
    for event in read_events(workspace.path):
        make_console().print(f"{cell}: {describe(event)}")
        # The build's own folder is temporary.
        folder = event.directory if Path(event.directory).exists() else str(workspace.checkout)
        commands.append(
            {"directory": folder, "file": event.arguments[-1], "arguments": event.arguments}
        )
    if commands:
        (workspace.checkout / "compile_commands.json").write_text(json.dumps(commands, indent=1))

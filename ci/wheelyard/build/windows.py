"""The builder for Windows. cibuildwheel builds the project itself, with MSVC and no shortcuts."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wheelyard.audit.expectations import TorchFacts
from wheelyard.audit.torch_release import torch_for
from wheelyard.build.backend import build_requirements
from wheelyard.build.builder import RawWheel
from wheelyard.build.cibuildwheel import CibuildwheelBuilder
from wheelyard.build.report import Outcome
from wheelyard.build.workspace import INJECTED, CellBuild
from wheelyard.errors import SettingsError
from wheelyard.plan.cells import Cell
from wheelyard.plan.environment import expand_env
from wheelyard.toolchain.environment import environment_request
from wheelyard.toolchain.gpu import gpu_toolchain
from wheelyard.wheel.metadata import WheelName


class WindowsBuilder(CibuildwheelBuilder):
    @contextmanager
    def raw_wheel(
        self, build: CellBuild, outcome: Outcome, served: Path | None
    ) -> Iterator[RawWheel]:
        if not (wheel := served):
            run = self.run_once(build, [each for each in self.cells if each not in self.served])
            made = {cell: path for cell in run.cells if (path := _made_for(cell, run.output))}
            if not (wheel := made.get(build.cell)):
                raise run.failure(build.cell, made)
        yield RawWheel(wheel, _torch_of(build, wheel), is_labelled=bool(served))

    def prepare(
        self, build: CellBuild, checkout: Path, project: Path, exchange: Path
    ) -> tuple[Path, dict[str, str]]:
        package = project / self.order.package.path
        return package, variables(build, package, exchange)


def variables(build: CellBuild, project: Path, folder: Path) -> dict[str, str]:
    """There is no container, so the build inherits these. Files that they name go in `folder`."""
    from uv import find_uv_bin

    cell, toolkit = build.cell, gpu_toolchain(build.cell).on_windows()
    values = {**build.placeholders(None), **toolkit.placeholders}
    # In a file, since cmd.exe would take the > of a requirement for a redirection.
    wants = folder / "requirements.txt"
    wants.write_text("\n".join(environment_request(cell, build_requirements(project)).wants))
    shutil.copy(INJECTED / "sitecustomize.py", folder)
    env = {
        "CIBW_BEFORE_BUILD": subprocess.list2cmdline(
            [find_uv_bin(), "pip", "install", "-r", str(wants)]
        ),
        "MAX_JOBS": str(build.jobs),
        "PYTHONPATH": str(folder),
        "TORCH_CUDA_ARCH_LIST": values["archs"],
        "WHEELYARD_ARCHS": values["archs"],
    }
    if "VSCMD_ARG_TGT_ARCH" in os.environ:  # a developer prompt, where torch insists on it
        env["DISTUTILS_USE_SDK"] = "1"
    own = expand_env(cell.options.env, values)
    for name in cell.options.env.keys() - own.keys():
        raise SettingsError(f"env.{name} holds a placeholder that has no value on Windows.")
    env |= {**toolkit.variables, **own, **build.recipe.version_variables}
    return build.uv.index_variables | env


def _made_for(cell: Cell, folder: Path) -> Path | None:
    """Returns the wheel for the cell's very Python, or else a wider one."""
    made = sorted(folder.glob("*.whl"))
    fitting = [each for each in made if cell.is_served_by(_with_label(each.name), unlabelled=True)]
    own_tag = f"-{cell.python.interpreter_tag}-"
    return min(fitting, key=lambda each: own_tag not in each.name, default=None)


def _torch_of(build: CellBuild, wheel: Path) -> TorchFacts | None:
    if not (cell := build.cell).torch:
        return None
    name = WheelName.parse(_with_label(wheel.name, f"+{cell.target}"))
    return torch_for(name, str(cell.torch), cell.torch_index, build.recipe.tables)


def _with_label(name: str, label: str = "") -> str:
    project, version, rest = name.split("-", 2)
    return f"{project}-{version.partition('+')[0]}{label}-{rest}"

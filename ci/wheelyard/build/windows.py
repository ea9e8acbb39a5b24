"""Windows cells. cibuildwheel builds the project itself, with MSVC and no shortcuts."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from wheelyard.audit.facts.reader import read_folder
from wheelyard.audit.torch_release import torch_for
from wheelyard.build.backend import build_requirements
from wheelyard.build.label import Sealer
from wheelyard.build.load_check import Loaded
from wheelyard.build.outcome import Outcome
from wheelyard.build.variables import placeholders
from wheelyard.build.workspace import INJECTED
from wheelyard.compiler.budget import machine_budget
from wheelyard.errors import SettingsError, ToolchainError
from wheelyard.plan.cells import Cell
from wheelyard.plan.cpu import BASELINE
from wheelyard.plan.environment import expand_env
from wheelyard.plan.matrix import Plan
from wheelyard.source.versions import version_variables
from wheelyard.toolchain.cache import Cache
from wheelyard.toolchain.environment import Uv
from wheelyard.toolchain.requests import environment_request
from wheelyard.wheel.archive import unpack
from wheelyard.wheel.metadata import WheelName


def variables(plan: Plan, cell: Cell, project: Path, folder: Path) -> dict[str, str]:
    """There is no container, so the build inherits these."""
    from uv import find_uv_bin

    jobs = machine_budget(plan.settings.memory_per_job)
    values = placeholders(cell, jobs, None) | {
        "torch": str(cell.torch or ""),
        "cpu_level": BASELINE,
    }
    # In a file, since cmd.exe would take the > of a requirement for a redirection.
    wants = folder / "requirements.txt"
    wants.write_text("\n".join(environment_request(cell, build_requirements(project)).wants))
    shutil.copy(INJECTED / "sitecustomize.py", folder)
    env = {
        "CIBW_BEFORE_BUILD": subprocess.list2cmdline(
            [find_uv_bin(), "pip", "install", "-r", str(wants)]
        ),
        "MAX_JOBS": str(jobs),
        "PYTHONPATH": str(folder),
        "TORCH_CUDA_ARCH_LIST": values["archs"],
        "WHEELYARD_ARCHS": values["archs"],
    }
    if "VSCMD_ARG_TGT_ARCH" in os.environ:  # a developer prompt, where torch insists on it
        env["DISTUTILS_USE_SDK"] = "1"
    version = "_".join(map(str, cell.target.version))
    if toolkit := cell.toolkit or os.environ.get(f"CUDA_PATH_V{version}"):
        env |= dict.fromkeys(("CUDA_HOME", "CUDA_PATH"), toolkit)
        values["cuda_home"] = toolkit
    elif cell.target.is_cuda:
        raise ToolchainError(
            f"{cell} needs its CUDA toolkit, and CUDA_PATH_V{version} is not set.",
            "Install that toolkit, or name its folder in toolkit.",
        )
    own = expand_env(cell.options.env, values)
    for name in cell.options.env.keys() - own.keys():
        raise SettingsError(f"env.{name} holds a placeholder that has no value on Windows.")
    return (
        Uv.for_cell(Cache.from_environment(), cell).index_variables
        | env
        | own
        | version_variables(plan)
    )


def collect(plan: Plan, outcome: Outcome, folder: Path, source: str | None) -> None:
    """Labels and audits the wheel for the cell's very Python, or else a wider one."""
    cell = outcome.cell
    made = sorted((folder / "made").glob("*.whl"))
    fitting = [each for each in made if cell.is_served_by(_with_label(each.name), unlabelled=True)]
    if not fitting:
        return
    raw = min(fitting, key=lambda each: f"-{cell.python.interpreter_tag}-" not in each.name)
    with tempfile.TemporaryDirectory(dir=folder) as tree:
        unpack(raw, Path(tree))
        outcome.wheel = _sealer(plan, cell, raw).seal(
            Path(tree), raw.name, read_folder(Path(tree)), folder, source
        )
    outcome.loaded = Loaded([], {}, used_driver_stub=False)


def audit_served(plan: Plan, outcome: Outcome, wheel: Path) -> None:
    """Holds the wheel of an earlier torch to this cell's."""
    outcome.wheel = _sealer(plan, outcome.cell, wheel).audit(wheel)
    outcome.loaded = Loaded([], {}, used_driver_stub=False)


def _sealer(plan: Plan, cell: Cell, wheel: Path) -> Sealer:
    if not cell.torch:
        return Sealer(plan, cell)
    name = WheelName.parse(_with_label(wheel.name, f"+{cell.target}"))
    tables = plan.settings.compatibility
    return Sealer(plan, cell, torch_for(name, str(cell.torch), cell.torch_index, tables))


def _with_label(name: str, label: str = "") -> str:
    project, version, rest = name.split("-", 2)
    return f"{project}-{version.partition('+')[0]}{label}-{rest}"

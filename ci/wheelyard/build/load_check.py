"""Installs a finished wheel beside the cell's torch, and loads its native files."""

import ctypes.util
import fnmatch
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from wheelyard import process
from wheelyard.audit.facts.model import Binary
from wheelyard.audit.names import demangled
from wheelyard.build.label import FinishedWheel
from wheelyard.build.registration import check_registered, library_to_watch
from wheelyard.build.repair import DRIVER_LIBRARIES
from wheelyard.build.workspace import INJECTED, Workspace
from wheelyard.errors import CheckError
from wheelyard.plan.cpu import cpu_levels
from wheelyard.variants.loader import Machine, cpu_objection
from wheelyard.wheel.metadata import installed_path

_MISSING_LIBRARY = re.compile(r"(\S+): cannot open shared object file")
_NEEDS_MORE = re.compile(
    r"^ModuleNotFoundError|(CUDA|NVIDIA) driver|stub library|no CUDA|CUDA_ERROR_(STUB|NO_DEVICE)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Loaded:
    files: list[str]
    not_loaded: dict[str, str]
    """Files that need something this machine lacks, and what that is."""
    used_driver_stub: bool
    registered: int = 0
    """The kernels and variables that were seen to be registered, and have GPU code."""
    not_watched: list[str] = field(default_factory=list)
    """Loaded files with CUDA code whose registrations could not be seen."""


def load_wheel(workspace: Workspace, wheel: FinishedWheel) -> Loaded:
    job, environment = workspace.job, workspace.environment
    site = workspace.path / "installed"
    install = ["pip", "install", "--no-deps", "--no-cache", f"--python={environment.python}"]
    job.uv.run([*install, f"--target={site}", str(wheel.path)], f"install {wheel.path.name}")
    # The RPATHs lead to torch from where the wheel is installed.
    for neighbour in ("torch", "nvidia") if environment.torch else ():
        if not (site / neighbour).exists():
            (site / neighbour).symlink_to(environment.site / neighbour)
    not_loaded = dict(_beyond_this_cpu(workspace, wheel))
    libraries = {
        path: binary
        for name, binary in wheel.binaries.items()
        if name not in not_loaded
        if (path := installed_path(name)) and ".so" in Path(name).suffixes
        # Bundled libraries are loaded through the modules that need them.
        if not path.partition("/")[0].endswith(".libs")
    }
    watched = {
        path: library_to_watch(workspace, site / path, binary)
        for path, binary in libraries.items()
        if binary.gpu_code and job.cell.target.is_cuda
    }
    files = [
        [str(site / path), _module(path, binary), str(watched.get(path) or "")]
        for path, binary in libraries.items()
    ]
    request = workspace.path / "load.json"
    tools = {"torch": bool(environment.torch), "patchelf": str(job.compilers.tool("patchelf"))}
    request.write_text(json.dumps({"site": str(site), "files": files, **tools}))
    stubs = _driver_stubs(workspace, wheel)
    env = {"PATH": workspace.variables["PATH"], "HOME": str(workspace.path / "tmp")}
    outside = stubs or (job.compilers.rocm and job.compilers.rocm / "lib")
    env |= {"LD_LIBRARY_PATH": str(outside)} if outside else {}
    command: process.Command = [environment.python, "-I", INJECTED / "load_modules.py", request]
    process.run(command, "load the wheel", cwd=workspace.path / "tmp", env=env, log=job.log)

    registered = 0
    for number, path in enumerate(libraries):
        step, error = json.loads(Path(f"{request}.{number}").read_text())
        if error:
            not_loaded[path] = _excuse(workspace, path, step, error.replace(f"{site}/", ""))
        elif library := watched.get(path):
            registered += check_registered(path, library, Path(f"{request}.{number}.registered"))
    loaded = [path for path in libraries if path not in not_loaded]
    not_watched = [path for path in loaded if path in watched and not watched[path]]
    return Loaded(loaded, not_loaded, bool(stubs), registered, not_watched)


def _beyond_this_cpu(workspace: Workspace, wheel: FinishedWheel) -> Iterator[tuple[str, str]]:
    levels, machine = cpu_levels(workspace.job.cell.platform.machine), Machine()
    # qemu has every level.
    for name, level in () if workspace.job.cell.is_cross else wheel.cpu_levels.items():
        if objection := cpu_objection({"features": levels[level].features}, machine):
            yield name, f"it {objection}"


def _module(path: str, binary: Binary) -> str | None:
    *package, file = path.split("/")
    name = file.partition(".")[0]
    return ".".join([*package, name]) if name in binary.python_modules else None


def _driver_stubs(workspace: Workspace, wheel: FinishedWheel) -> Path | None:
    needed = {library for binary in wheel.binaries.values() for library in binary.libraries}
    folder = workspace.path / "stubs"
    for library in filter(lambda name: _matches(name, DRIVER_LIBRARIES), needed):
        stem = library.partition(".so")[0]
        stub = workspace.cuda_home / "lib64/stubs" / f"{stem}.so"
        if stub.exists() and not ctypes.util.find_library(stem.removeprefix("lib")):
            folder.mkdir(exist_ok=True)
            (folder / library).symlink_to(stub)
    return folder if folder.exists() else None


def _excuse(workspace: Workspace, path: str, step: str, error: str) -> str:
    """Why this machine cannot load the file. Any other failure would be the users' too."""
    left_to_users = (*DRIVER_LIBRARIES, *workspace.job.cell.options.repair_exclude)
    if (missing := _MISSING_LIBRARY.search(error)) and _matches(missing[1], left_to_users):
        return f"it needs {missing[1]}, which is left to the user's machine"
    if step == "import" and _NEEDS_MORE.search(error):
        return f"it links, but its initialization raised {error}"
    if symbol := re.search(r"undefined symbol: (\w+)", error):
        raise CheckError(
            f"{path} cannot be loaded: nothing defines {demangled(symbol[1])}.",
            "Check that its source file is compiled and in the sdist, that its library is linked, "
            "and that the build does not force a C++ ABI other than torch's.",
        )
    raise CheckError(f"{path} cannot be loaded: {error}")


def _matches(library: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch.fnmatch(library, pattern) for pattern in patterns)

"""Installs a finished wheel beside the cell's torch, and loads its native files.

What a library then registers with the CUDA runtime is held to the GPU code that it has. A launch
finds its kernel by the name that the host code registered. If the GPU code has no such name, the
library loads, and the launch fails with "invalid device function".
"""

import ctypes.util
import fnmatch
import json
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from wheelyard import process
from wheelyard.audit.facts.elf import code_digest_of
from wheelyard.audit.facts.fatbin import undefined_names
from wheelyard.audit.facts.model import Binary
from wheelyard.audit.facts.sections import Elf
from wheelyard.audit.names import demangled
from wheelyard.build.label import FinishedWheel
from wheelyard.build.repair import DRIVER_LIBRARIES
from wheelyard.build.workspace import INJECTED, Workspace
from wheelyard.compiler.links import LINKED, WATCHED
from wheelyard.errors import CheckError
from wheelyard.plan.cpu import cpu_levels
from wheelyard.variants.loader import Machine, cpu_objection
from wheelyard.wheel.metadata import installed_path

_MISSING_LIBRARY = re.compile(r"(\S+): cannot open shared object file")
_NEEDS_MORE = re.compile(
    r"^ModuleNotFoundError|(CUDA|NVIDIA) driver|stub library|no CUDA|CUDA_ERROR_(STUB|NO_DEVICE)",
    re.IGNORECASE,
)
_SHOWN_NAMES = 10


@dataclass(frozen=True)
class Loaded:
    files: list[str]
    not_loaded: dict[str, str]
    """These files need something that this machine lacks, which the values name."""
    used_driver_stub: bool
    registered: int = 0
    """This many kernels and variables were seen to be registered, and have GPU code."""
    not_watched: list[str] = field(default_factory=list)
    """These files have CUDA code and were loaded, but their registrations could not be seen."""


def load_wheel(workspace: Workspace, wheel: FinishedWheel) -> Loaded:
    build, environment = workspace.build, workspace.environment
    site = workspace.path / "installed"
    install = ["pip", "install", "--no-deps", "--no-cache", f"--python={environment.python}"]
    build.uv.run([*install, f"--target={site}", str(wheel.path)], f"install {wheel.path.name}")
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
        path: _library_to_watch(workspace, site / path, binary)
        for path, binary in libraries.items()
        if binary.gpu_code and workspace.toolkit.registers_kernels
    }
    files = [
        [str(site / path), _module(path, binary), str(watched.get(path) or "")]
        for path, binary in libraries.items()
    ]
    request = workspace.path / "load.json"
    tools = {"torch": bool(environment.torch), "patchelf": str(build.compilers.tool("patchelf"))}
    request.write_text(json.dumps({"site": str(site), "files": files, **tools}))
    stubs = _driver_stubs(workspace, wheel)
    env = {"PATH": workspace.variables["PATH"], "HOME": str(workspace.path / "tmp")}
    outside = stubs or workspace.toolkit.system_libraries
    env |= {"LD_LIBRARY_PATH": str(outside)} if outside else {}
    command: process.Command = [environment.python, "-I", INJECTED / "load_modules.py", request]
    process.run(command, "load the wheel", cwd=workspace.path / "tmp", env=env, log=build.log)

    registered = 0
    for number, path in enumerate(libraries):
        step, error = json.loads(Path(f"{request}.{number}").read_text())
        if error:
            not_loaded[path] = _excuse(workspace, path, step, error.replace(f"{site}/", ""))
        elif library := watched.get(path):
            registered += _check_registered(path, library, Path(f"{request}.{number}.registered"))
    loaded = [path for path in libraries if path not in not_loaded]
    not_watched = [path for path in loaded if path in watched and not watched[path]]
    return Loaded(loaded, not_loaded, bool(stubs), registered, not_watched)


def _beyond_this_cpu(workspace: Workspace, wheel: FinishedWheel) -> Iterator[tuple[str, str]]:
    levels, machine = cpu_levels(workspace.build.cell.platform.machine), Machine()
    # qemu has every level.
    for name, level in () if workspace.build.cell.is_cross else wheel.cpu_levels.items():
        if objection := cpu_objection({"features": levels[level].features}, machine):
            yield name, f"it {objection}"


def _module(path: str, binary: Binary) -> str | None:
    *package, file = path.split("/")
    name = file.partition(".")[0]
    return ".".join([*package, name]) if name in binary.python_modules else None


def _driver_stubs(workspace: Workspace, wheel: FinishedWheel) -> Path | None:
    if not (stubs := workspace.toolkit.driver_stubs):
        return None
    needed = {library for binary in wheel.binaries.values() for library in binary.libraries}
    folder = workspace.path / "stubs"
    for library in filter(lambda name: _matches(name, DRIVER_LIBRARIES), needed):
        stem = library.partition(".so")[0]
        stub = stubs / f"{stem}.so"
        if stub.exists() and not ctypes.util.find_library(stem.removeprefix("lib")):
            folder.mkdir(exist_ok=True)
            (folder / library).symlink_to(stub)
    return folder if folder.exists() else None


def _excuse(workspace: Workspace, path: str, step: str, error: str) -> str:
    """Says why this machine cannot load the file. Any other failure would be the users'."""
    left_to_users = (*DRIVER_LIBRARIES, *workspace.build.cell.options.repair_exclude)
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


def _library_to_watch(workspace: Workspace, library: Path, binary: Binary) -> Path | None:
    """Returns the library, or for one with its own runtime the twin that the launcher linked."""
    if "__cudaRegisterFatBinary" in binary.needed:
        return library
    digest = code_digest_of(library)
    for twin in (workspace.path / WATCHED).iterdir():
        if code_digest_of(workspace.path / LINKED / twin.name) == digest:
            # Beside the library, and needing it, the twin finds all that the library does.
            copy = Path(shutil.copy(twin, library.with_name(f"twin-{twin.name}.so")))
            patchelf = workspace.build.compilers.tool("patchelf")
            for name in process.read([patchelf, "--print-needed", copy], "read a twin").split():
                process.run([patchelf, "--remove-needed", name, copy], "edit a twin")
            process.run([patchelf, "--add-needed", library, copy], "edit a twin")
            return copy
    return None


def _check_registered(name: str, watched: Path, report: Path) -> int:
    """Returns the number of kernels and variables that were checked."""
    if not report.exists():
        raise CheckError(f"What {name} registers with the CUDA runtime could not be recorded.")
    missing: set[str] = set()
    count = 0
    with watched.open("rb") as file:
        for path, offset, is_linked, names in json.loads(report.read_text()):
            if path == str(watched.resolve()):  # and not a library that it needs
                needed = _used_by_host(Elf(file), names) if is_linked else set(names)
                missing |= undefined_names(file, offset, needed)
                count += len(needed)
    if missing:
        raise CheckError(
            f"{name} registers {len(missing)} kernels or variables that its GPU code lacks, so "
            "using them would fail:\n" + "\n".join(sorted(map(demangled, missing))[:_SHOWN_NAMES]),
            "Unless the build edits its own objects, please report this.",
        )
    return count


def _used_by_host(elf: Elf, names: list[str]) -> set[str]:
    """nvlink drops what no pattern in these sections matches, though that is still registered."""
    lists = (elf.read(section) for name, section in elf.named.items() if name.startswith(".nvHR"))
    patterns = set(b"\0".join(lists).decode(errors="replace").split("\0"))
    return {name for pattern in patterns for name in fnmatch.filter(names, pattern)}

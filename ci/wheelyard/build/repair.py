"""From the wheel that a backend made on Linux to one that meets manylinux."""

import os
import re
import sys
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelyard import process
from wheelyard.audit.facts.elf import code_digest_of
from wheelyard.audit.facts.model import Binary
from wheelyard.audit.facts.reader import read_folder
from wheelyard.audit.rules.torch import FIRST_STABLE_TORCH
from wheelyard.audit.torch_release import installed_torch
from wheelyard.build.label import FinishedWheel, Sealer
from wheelyard.build.workspace import Workspace
from wheelyard.compiler.config import read_events
from wheelyard.compiler.links import LINKED
from wheelyard.errors import CheckError
from wheelyard.plan.versions import Numbers
from wheelyard.wheel import archive, metadata

DRIVER_LIBRARIES = ("libcuda.so*", "libnvidia-*.so*")
_TARGET_VERSION = re.compile(r"-DTORCH_TARGET_VERSION=0x0?([0-9a-f]{1,2})([0-9a-f]{2})0{12}", re.I)
_NOT_BUILT_HERE = (
    "If the build downloads a prebuilt wheel or skips its extensions, turn that off in env."
)


def finish_wheel(
    workspaces: Sequence[Workspace], raw: Path, folder: Path, source: str | None
) -> FinishedWheel:
    """There is a workspace for each CPU level."""
    workspace, cell = workspaces[0], workspaces[0].job.cell
    digests = {
        code_digest_of(path) for each in workspaces for path in (each.path / LINKED).iterdir()
    } - {""}
    if not digests or not _holds_binaries(raw):
        raise CheckError(f"{raw.name} holds nothing that this cell compiled.", _NOT_BUILT_HERE)
    repaired = _repair(workspace, raw)
    tree = workspace.path / "wheel"
    archive.unpack(repaired, tree)
    binaries = read_folder(tree)
    _require_own(binaries, {name for name in binaries if code_digest_of(tree / name) in digests})
    for name, binary in binaries.items():
        _relocate(workspace, tree, name, binary)
    floor = _floor(workspace, cell.torch.minor) if cell.torch else None
    return sealer_of(workspace).seal(tree, repaired.name, binaries, folder, source, floor)


def sealer_of(workspace: Workspace) -> Sealer:
    job, environment = workspace.job, workspace.environment
    torch = installed_torch(environment.site / "torch") if environment.torch else None
    return Sealer(job.plan, job.cell, torch, environment.torch_libraries)


def _holds_binaries(wheel: Path) -> bool:
    with zipfile.ZipFile(wheel) as members:
        return any(members.open(name).read(4) == b"\x7fELF" for name in members.namelist())


def _repair(workspace: Workspace, raw: Path) -> Path:
    job, folder = workspace.job, workspace.path / "repaired"
    provided = workspace.environment.torch_libraries
    excluded = [*DRIVER_LIBRARIES, *provided, *job.cell.options.repair_exclude]
    if rocm := job.compilers.rocm:  # the machine's own, as a driver is
        excluded += [path.name for path in rocm.glob("lib/*.so*")]
    # Stored, since the wheel is compressed once its last change is made.
    command = [sys.executable, "-E", "-P", "-m", "auditwheel", "repair", "-z", "0", "--only-plat"]
    # Given a tag, auditwheel takes only those of this machine. The plan's is checked afterwards.
    command += [
        f"--plat={'auto' if job.cell.is_cross else job.cell.platform.tag}",
        f"--wheel-dir={folder}",
    ]
    command += [*(f"--exclude={pattern}" for pattern in excluded), str(raw)]
    libraries = f"{job.compilers.prefix}/lib:{workspace.cuda_home}/lib64"
    libraries += f":{workspace.variables.get('LD_LIBRARY_PATH', '')}".rstrip(":")
    libraries = f"{job.python.path}/lib" if job.cell.is_cross else libraries
    process.run(
        command,
        f"make the wheel meet {job.cell.platform.tag}",
        env=workspace.variables | {"AUDITWHEEL_LD_LIBRARY_PATH": libraries},
        log=job.log,
        remedy="To bundle a library, add it to toolchain-packages. If users provide it, add it "
        "to repair-exclude.",
    )
    (repaired,) = folder.glob("*.whl")
    return repaired


def _require_own(binaries: Mapping[str, Binary], own: set[str]) -> None:
    for name, binary in binaries.items():
        if name not in own and (binary.is_extension or not own):
            raise CheckError(f"{name} was not compiled by this cell.", _NOT_BUILT_HERE)


def _relocate(workspace: Workspace, tree: Path, name: str, binary: Binary) -> None:
    """Drop this machine's folders, and point at torch's libraries where they will be installed."""
    environment = workspace.environment
    entries = [entry for entry in binary.search_path if entry.startswith(("$ORIGIN", "${ORIGIN}"))]
    if installed := metadata.installed_path(name):
        origin = (environment.site / installed).parent
        for library in binary.libraries:
            if path := environment.torch_libraries.get(library):
                entries.append(f"$ORIGIN/{os.path.relpath(path.parent, origin)}")
    wanted = tuple(dict.fromkeys(entries))
    if wanted != binary.search_path:
        edit = ["--force-rpath", "--set-rpath", ":".join(wanted)] if wanted else ["--remove-rpath"]
        patchelf = workspace.job.compilers.tool("patchelf")
        process.run([patchelf, *edit, tree / name], f"set the RPATH of {name}")


def _floor(workspace: Workspace, built_with: Numbers) -> Numbers:
    """torch's headers hold a file to its TORCH_TARGET_VERSION, which defaults to their own."""
    floors = []
    for event in read_events(workspace.path):
        if event.uses_torch:
            found = _TARGET_VERSION.search(" ".join(event.arguments).replace("-D ", "-D"))
            floors.append((int(found[1], 16), int(found[2], 16)) if found else built_with)
    return max(*floors, FIRST_STABLE_TORCH) if floors else built_with

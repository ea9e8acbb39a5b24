"""Turns the wheel that a backend made on Linux into one that meets manylinux."""

import os
import re
import sys
import zipfile
from collections.abc import Sequence
from pathlib import Path

from wheelyard import process
from wheelyard.audit.facts.elf import code_digest_of
from wheelyard.audit.facts.model import Binary
from wheelyard.audit.facts.reader import read_folder
from wheelyard.audit.rules.torch import FIRST_STABLE_TORCH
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


def repair(
    workspaces: Sequence[Workspace], raw: Path, unpacked: Path
) -> tuple[str, dict[str, Binary]]:
    """Unpacks the repaired wheel in the given folder. Returns its name and its binaries."""
    workspace = workspaces[0]
    digests = {
        code_digest_of(path) for each in workspaces for path in (each.path / LINKED).iterdir()
    } - {""}
    if not digests or not _holds_binaries(raw):
        raise CheckError(f"{raw.name} holds nothing that this cell compiled.", _NOT_BUILT_HERE)
    repaired = _run_auditwheel(workspace, raw)
    archive.unpack(repaired, unpacked)
    binaries = read_folder(unpacked)
    own = {name for name in binaries if code_digest_of(unpacked / name) in digests}
    for name, binary in binaries.items():
        if name not in own and (binary.is_extension or not own):
            raise CheckError(f"{name} was not compiled by this cell.", _NOT_BUILT_HERE)
        _relocate(workspace, unpacked, name, binary)
    return repaired.name, binaries


def _holds_binaries(wheel: Path) -> bool:
    with zipfile.ZipFile(wheel) as members:
        return any(members.open(name).read(4) == b"\x7fELF" for name in members.namelist())


def _run_auditwheel(workspace: Workspace, raw: Path) -> Path:
    build, folder = workspace.build, workspace.path / "repaired"
    provided = workspace.environment.torch_libraries
    excluded = [*DRIVER_LIBRARIES, *provided, *build.cell.options.repair_exclude]
    if system := workspace.toolkit.system_libraries:
        excluded += [path.name for path in system.glob("*.so*")]
    # Stored, since the wheel is compressed once its last change is made.
    command = [sys.executable, "-E", "-P", "-m", "auditwheel", "repair", "-z", "0", "--only-plat"]
    # Given a tag, auditwheel takes only those of this machine. The plan's is checked afterwards.
    command += [
        f"--plat={'auto' if build.cell.is_cross else build.cell.platform.tag}",
        f"--wheel-dir={folder}",
    ]
    command += [*(f"--exclude={pattern}" for pattern in excluded), str(raw)]
    own = workspace.variables.get("LD_LIBRARY_PATH")
    searched = (build.compilers.prefix / "lib", workspace.toolkit.bundled_libraries, own)
    libraries = ":".join(str(each) for each in searched if each)
    libraries = f"{build.python.path}/lib" if build.cell.is_cross else libraries
    process.run(
        command,
        f"make the wheel meet {build.cell.platform.tag}",
        env=workspace.variables | {"AUDITWHEEL_LD_LIBRARY_PATH": libraries},
        log=build.log,
        remedy="To bundle a library, add it to toolchain-packages. If users provide it, add it "
        "to repair-exclude.",
    )
    (repaired,) = folder.glob("*.whl")
    return repaired


def _relocate(workspace: Workspace, unpacked: Path, name: str, binary: Binary) -> None:
    """Drops this machine's folders, and points at where torch's libraries will be installed."""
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
        patchelf = workspace.build.compilers.tool("patchelf")
        process.run([patchelf, *edit, unpacked / name], f"set the RPATH of {name}")


def stable_floor(workspace: Workspace) -> Numbers | None:
    """Returns the oldest torch that the wheel can run with, if it keeps to the stable ABI.

    torch's headers hold a file to its TORCH_TARGET_VERSION, which defaults to their own.
    """
    if not (torch := workspace.build.cell.torch):
        return None
    floors = []
    for event in read_events(workspace.path):
        if event.uses_torch:
            found = _TARGET_VERSION.search(" ".join(event.arguments).replace("-D ", "-D"))
            floors.append((int(found[1], 16), int(found[2], 16)) if found else torch.minor)
    return max(*floors, FIRST_STABLE_TORCH) if floors else torch.minor

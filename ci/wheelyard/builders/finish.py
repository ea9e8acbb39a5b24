"""From the wheel that a backend made to one whose name, tags and metadata are true."""

import os
import re
import sys
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.specifiers import SpecifierSet

from wheelyard import process
from wheelyard.audit import rules
from wheelyard.audit.elf import Binary, read_binaries
from wheelyard.audit.rules import TorchAbi
from wheelyard.builders.workspace import Workspace
from wheelyard.compiler.config import read_events
from wheelyard.errors import CheckError
from wheelyard.plan.archs import CudaArch
from wheelyard.plan.targets import Label
from wheelyard.plan.versions import Numbers, dotted
from wheelyard.wheel import archive, metadata

DRIVER_LIBRARIES = ("libcuda.so*", "libnvidia-*.so*")
_FIRST_STABLE_TORCH = (2, 10)
_TARGET_VERSION = re.compile(r"-DTORCH_TARGET_VERSION=0x0?([0-9a-f]{1,2})([0-9a-f]{2})0{12}", re.I)
_NOT_BUILT_HERE = (
    "If the build downloads a prebuilt wheel or skips its extensions, turn that off in env."
)


@dataclass(frozen=True)
class FinishedWheel:
    path: Path
    binaries: dict[str, Binary]
    archs: list[CudaArch]
    """Read back from the binaries."""
    torch: SpecifierSet


def finish_wheel(workspace: Workspace, raw: Path, folder: Path) -> FinishedWheel:
    cell = workspace.job.cell
    linked = {each.code_digest for each in read_binaries(workspace.path / "linked").values()}
    if not linked or not _holds_binaries(raw):
        raise CheckError(f"{raw.name} holds nothing that this cell compiled.", _NOT_BUILT_HERE)
    repaired = _repair(workspace, raw)
    tree = workspace.path / "wheel"
    archive.unpack(repaired, tree)
    binaries = read_binaries(tree)
    own = _own_binaries(binaries, linked)
    if cell.target.is_cuda:
        rules.check_archs(own, cell.archs)
    else:
        rules.check_no_cuda(binaries)
    if cell.options.static_cudart:
        rules.check_static_cudart(binaries)
    binaries = {name: _relocated(workspace, tree, name, each) for name, each in binaries.items()}
    label, torch = _pin_torch(workspace, tree, binaries)
    wheel = folder / metadata.relabel(tree, repaired.name, label)
    if not cell.is_served_by(wheel.name):
        raise CheckError(f"The build made {wheel.name}, but the plan expects {cell.expected_file}.")
    archive.pack(tree, wheel)
    return FinishedWheel(wheel, binaries, rules.machine_archs(own), torch)


def _holds_binaries(wheel: Path) -> bool:
    with zipfile.ZipFile(wheel) as members:
        return any(members.open(name).read(4) == b"\x7fELF" for name in members.namelist())


def _repair(workspace: Workspace, raw: Path) -> Path:
    job, folder = workspace.job, workspace.path / "repaired"
    provided = workspace.environment.torch_libraries
    excluded = [*DRIVER_LIBRARIES, *provided, *job.cell.options.repair_exclude]
    # Stored, since the wheel is compressed once its last change is made.
    command = [sys.executable, "-E", "-P", "-m", "auditwheel", "repair", "-z", "0", "--only-plat"]
    command += [f"--plat={job.cell.platform.tag}", f"--wheel-dir={folder}"]
    command += [*(f"--exclude={pattern}" for pattern in excluded), str(raw)]
    libraries = f"{job.compilers.prefix}/lib:{workspace.cuda_home}/lib64"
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


def _own_binaries(binaries: Mapping[str, Binary], linked: set[str]) -> list[Binary]:
    own = [binary for binary in binaries.values() if binary.code_digest in linked]
    for name, binary in binaries.items():
        if binary.code_digest not in linked and (binary.is_extension or not own):
            raise CheckError(f"{name} was not compiled by this cell.", _NOT_BUILT_HERE)
    return own


def installed_path(member: str) -> str | None:
    """Relative to site-packages; None for scripts and data, which go elsewhere."""
    top, _, rest = member.partition("/")
    if not top.endswith(".data"):
        return member
    scheme, _, path = rest.partition("/")
    return path if scheme in ("platlib", "purelib") else None


def _relocated(workspace: Workspace, tree: Path, name: str, binary: Binary) -> Binary:
    """Drop this machine's folders, and point at torch's libraries where they will be installed."""
    environment = workspace.environment
    entries = [entry for entry in binary.search_path if entry.startswith(("$ORIGIN", "${ORIGIN}"))]
    if installed := installed_path(name):
        origin = (environment.site / installed).parent
        for library in binary.libraries:
            if path := environment.torch_libraries.get(library):
                entries.append(f"$ORIGIN/{os.path.relpath(path.parent, origin)}")
    wanted = tuple(dict.fromkeys(entries))
    if wanted != binary.search_path:
        edit = ["--force-rpath", "--set-rpath", ":".join(wanted)] if wanted else ["--remove-rpath"]
        patchelf = workspace.job.compilers.tool("patchelf")
        process.run([patchelf, *edit, tree / name], f"set the RPATH of {name}")
    return replace(binary, search_path=wanted)


def _pin_torch(
    workspace: Workspace, tree: Path, binaries: Mapping[str, Binary]
) -> tuple[Label, SpecifierSet]:
    cell, environment = workspace.job.cell, workspace.environment
    if not cell.torch or not environment.torch:
        return Label(cell.target), SpecifierSet()
    version, minor = environment.torch.version.partition("+")[0], cell.torch.minor
    python = dotted(cell.python.version)
    markers = {"python_version": python, "python_full_version": python, "extra": ""}
    allowed = SpecifierSet()
    for own in metadata.torch_requirements(tree):
        if own.marker and not own.marker.evaluate(markers):
            continue
        # PyPI's torch has no label, though it is the build that `+cu128` names.
        public = SpecifierSet(",".join(str(each).partition("+")[0] for each in own.specifier))
        if version not in public:
            raise CheckError(
                f"The project requires {own}, but this cell builds against torch {version}.",
                "Change one of them: nobody could use this wheel.",
            )
        allowed &= public
    abi = rules.torch_abi(binaries.values())
    if abi is TorchAbi.NONE:
        label, pin = Label(cell.target), SpecifierSet()
    elif abi is TorchAbi.STABLE and minor >= _FIRST_STABLE_TORCH:
        label, pin = Label(cell.target), SpecifierSet(f">={dotted(_floor(workspace, minor))}")
    else:
        label, pin = Label(cell.target, minor), SpecifierSet(f"=={dotted(minor)}.*")
    needed = {library for binary in binaries.values() for library in binary.libraries}
    if pin or not needed.isdisjoint(environment.torch_libraries):
        metadata.require_torch(tree, pin)
    return label, pin & allowed


def _floor(workspace: Workspace, built_with: Numbers) -> Numbers:
    """torch's headers hold a file to its TORCH_TARGET_VERSION, which defaults to their own."""
    floors = []
    for event in read_events(workspace.path):
        if event.uses_torch:
            found = _TARGET_VERSION.search(" ".join(event.arguments).replace("-D ", "-D"))
            floors.append((int(found[1], 16), int(found[2], 16)) if found else built_with)
    return max(*floors, _FIRST_STABLE_TORCH) if floors else built_with

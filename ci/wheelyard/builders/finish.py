"""From the wheel that a backend made to one whose name, tags and metadata are true."""

import os
import re
import sys
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.specifiers import SpecifierSet

from wheelyard import process
from wheelyard.audit.auditing import Audit, audit_wheel
from wheelyard.audit.coverage import gpu_binaries, machine_archs
from wheelyard.audit.expectations import Expectations
from wheelyard.audit.facts.elf import code_digest, is_host_elf
from wheelyard.audit.facts.model import Binary
from wheelyard.audit.facts.reading import read_folder
from wheelyard.audit.findings import Finding
from wheelyard.audit.rules.torch import FIRST_STABLE_TORCH, TorchAbi, torch_abi
from wheelyard.audit.torch_release import installed_torch
from wheelyard.builders.workspace import Workspace
from wheelyard.compiler.config import read_events
from wheelyard.errors import CheckError
from wheelyard.plan.archs import GpuArch
from wheelyard.plan.targets import Label
from wheelyard.plan.versions import Numbers, dotted
from wheelyard.wheel import archive, metadata
from wheelyard.wheel.artifact import STAMP, stamp
from wheelyard.wheel.rewriting import write_wheel

DRIVER_LIBRARIES = ("libcuda.so*", "libnvidia-*.so*")
_TARGET_VERSION = re.compile(r"-DTORCH_TARGET_VERSION=0x0?([0-9a-f]{1,2})([0-9a-f]{2})0{12}", re.I)
_NOT_BUILT_HERE = (
    "If the build downloads a prebuilt wheel or skips its extensions, turn that off in env."
)


@dataclass(frozen=True)
class FinishedWheel:
    path: Path
    binaries: Mapping[str, Binary]
    cpu_levels: Mapping[str, str]
    archs: list[GpuArch]
    """Read back from the binaries."""
    torch: SpecifierSet
    findings: list[Finding]
    """Notes, and what was waived."""


def finish_wheel(
    workspaces: Sequence[Workspace], raw: Path, folder: Path, source: str | None
) -> FinishedWheel:
    """There is a workspace for each CPU level."""
    workspace, cell = workspaces[0], workspaces[0].job.cell
    digests = {
        _code_digest(path) for each in workspaces for path in (each.path / "linked").iterdir()
    } - {""}
    if not digests or not _holds_binaries(raw):
        raise CheckError(f"{raw.name} holds nothing that this cell compiled.", _NOT_BUILT_HERE)
    repaired = _repair(workspace, raw)
    tree = workspace.path / "wheel"
    archive.unpack(repaired, tree)
    binaries = read_folder(tree)
    _require_own(binaries, {name for name in binaries if _code_digest(tree / name) in digests})
    for name, binary in binaries.items():
        _relocate(workspace, tree, name, binary)
    info = archive.dist_info(tree)
    (info / "RECORD").unlink()
    (info / STAMP).write_bytes(stamp(source))
    label, torch = _pin_torch(workspace, info / "METADATA", binaries)
    unpacked = {path.relative_to(tree).as_posix(): path for path in archive.files_in(tree)}
    name, files = metadata.relabelled(
        repaired.name, unpacked, (info / "METADATA").read_bytes(), label
    )
    wheel = folder / name
    if not cell.is_served_by(wheel.name):
        raise CheckError(f"The build made {wheel.name}, but the plan expects {cell.expected_file}.")
    write_wheel(wheel, files)
    audit = audit_in(workspace, wheel)
    facts = audit.passed_wheel()
    archs = machine_archs(gpu_binaries(facts).values())
    return FinishedWheel(
        wheel, facts.binaries, facts.variants.cpu_levels, archs, torch, audit.findings
    )


def audit_in(workspace: Workspace, wheel: Path) -> Audit:
    """Against the workspace's cell and its very torch."""
    job, environment = workspace.job, workspace.environment
    wanted = Expectations.of_cell(job.cell, job.plan.settings.compatibility)
    torch = installed_torch(environment.site / "torch") if environment.torch else None
    provided = [*wanted.left_to_users, *environment.torch_libraries]
    return audit_wheel(wheel, replace(wanted, torch=torch, left_to_users=provided))


def _code_digest(path: Path) -> str:
    with path.open("rb") as file:
        return code_digest(file) if is_host_elf(file.read(20)) else ""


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


def _pin_torch(
    workspace: Workspace, path: Path, binaries: Mapping[str, Binary]
) -> tuple[Label, SpecifierSet]:
    cell, environment = workspace.job.cell, workspace.environment
    if not cell.torch or not environment.torch:
        return Label(cell.target), SpecifierSet()
    version, minor = environment.torch.version.partition("+")[0], cell.torch.minor
    python = dotted(cell.python.version)
    markers = {"python_version": python, "python_full_version": python, "extra": ""}
    allowed = SpecifierSet()
    for own in metadata.torch_requirements(path.read_bytes()):
        if own.marker and not own.marker.evaluate(markers):
            continue
        public = metadata.without_labels([own.specifier])
        if version not in public:
            raise CheckError(
                f"The project requires {own}, but this cell builds against torch {version}.",
                "Change one of them: nobody could use this wheel.",
            )
        allowed &= public
    abi = torch_abi(binaries.values())
    if abi is TorchAbi.NONE:
        label, pin = Label(cell.target), SpecifierSet()
    elif abi is TorchAbi.STABLE and minor >= FIRST_STABLE_TORCH:
        label, pin = Label(cell.target), SpecifierSet(f">={dotted(_floor(workspace, minor))}")
    else:
        label, pin = Label(cell.target, minor), SpecifierSet(f"=={dotted(minor)}.*")
    needed = {library for binary in binaries.values() for library in binary.libraries}
    if pin or not needed.isdisjoint(environment.torch_libraries):
        path.write_bytes(metadata.requiring_torch(path.read_bytes(), pin))
    return label, pin & allowed


def _floor(workspace: Workspace, built_with: Numbers) -> Numbers:
    """torch's headers hold a file to its TORCH_TARGET_VERSION, which defaults to their own."""
    floors = []
    for event in read_events(workspace.path):
        if event.uses_torch:
            found = _TARGET_VERSION.search(" ".join(event.arguments).replace("-D ", "-D"))
            floors.append((int(found[1], 16), int(found[2], 16)) if found else built_with)
    return max(*floors, FIRST_STABLE_TORCH) if floors else built_with

"""Holds what a library registers with the CUDA runtime to the GPU code that it has.

A launch finds its kernel by the name that the host code registered. If the GPU code has no such
name, the library loads, and the launch fails with "invalid device function".
"""

import fnmatch
import json
import shutil
from pathlib import Path

from wheelyard import process
from wheelyard.audit.facts.elf import code_digest_of
from wheelyard.audit.facts.fatbin import undefined_names
from wheelyard.audit.facts.model import Binary
from wheelyard.audit.facts.sections import Elf
from wheelyard.audit.names import demangled
from wheelyard.build.workspace import Workspace
from wheelyard.compiler.links import LINKED, WATCHED
from wheelyard.errors import CheckError

_SHOWN_NAMES = 10


def library_to_watch(workspace: Workspace, library: Path, binary: Binary) -> Path | None:
    """Returns the library, or for one with its own runtime the twin that the launcher linked."""
    if "__cudaRegisterFatBinary" in binary.needed:
        return library
    digest = code_digest_of(library)
    for twin in (workspace.path / WATCHED).iterdir():
        if code_digest_of(workspace.path / LINKED / twin.name) == digest:
            # Beside the library, and needing it, the twin finds all that the library does.
            copy = Path(shutil.copy(twin, library.with_name(f"twin-{twin.name}.so")))
            patchelf = workspace.job.compilers.tool("patchelf")
            for name in process.read([patchelf, "--print-needed", copy], "read a twin").split():
                process.run([patchelf, "--remove-needed", name, copy], "edit a twin")
            process.run([patchelf, "--add-needed", library, copy], "edit a twin")
            return copy
    return None


def check_registered(name: str, watched: Path, report: Path) -> int:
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

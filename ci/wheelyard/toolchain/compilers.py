"""gcc, binutils and the CUDA toolkit of a cell."""

import re
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from wheelyard import process
from wheelyard.errors import ToolchainError
from wheelyard.plan.builders import IN_IMAGE
from wheelyard.plan.cells import Cell
from wheelyard.plan.versions import dotted, numbers
from wheelyard.toolchain.cache import Cache
from wheelyard.toolchain.conda import conda_prefix
from wheelyard.toolchain.cxx_runtime import make_additions
from wheelyard.toolchain.lockfile import Lock
from wheelyard.toolchain.requests import compilers_request, runtime_request

BINUTILS = (
    *("ar", "as", "c++filt", "gcc-ar", "gcc-nm", "gcc-ranlib", "ld", "nm", "objcopy", "objdump"),
    *("ranlib", "readelf", "strip"),
)


_IMAGE_TOOLKITS = {"cu": "/usr/local/cuda", "rocm": "/opt/rocm"}
_VERSION_BANNERS = {
    "cu": ("CUDA", "nvcc", r"release (\d+\.\d+)"),
    "rocm": ("ROCm", "hipcc", r"HIP version: (\d+\.\d+)"),
}


@dataclass(frozen=True)
class Compilers:
    prefix: Path
    old_runtime: Path | None
    """None in an image, whose gcc already links as manylinux asks."""
    toolkit: Path | None
    rocm: Path | None
    identity: str

    def tool(self, name: str) -> Path:
        path = _tool(self.prefix, name)
        return path if self.old_runtime or path.exists() else Path(shutil.which(name) or path)


def get_compilers(cache: Cache, lock: Lock, cell: Cell, project: Path) -> Compilers:
    if cell.builder == IN_IMAGE:
        runtime, entry = None, conda_prefix(cache, lock, compilers_request(cell))
        identity = process.run(["g++", "--version"], "run the image's g++")
        installed = cell.toolkit or _IMAGE_TOOLKITS.get(cell.target.kind)
    else:
        runtime = conda_prefix(cache, lock, runtime_request(cell)).path
        entry = conda_prefix(cache, lock, compilers_request(cell), partial(_finish, runtime))
        identity, installed = "", cell.toolkit
    identity += " ".join(entry.facts["pins"])
    toolkit = entry.path if cell.target.is_cuda else None
    if installed:
        toolkit = (project / Path(installed).expanduser()).resolve()
        identity += _installed_version(toolkit, cell)
    cuda, rocm = (toolkit, None) if cell.target.is_cuda else (None, toolkit)
    return Compilers(entry.path, runtime, cuda, rocm, identity)


def _installed_version(toolkit: Path, cell: Cell) -> str:
    title, program, pattern = _VERSION_BANNERS[cell.target.kind]
    remedy = f"Set toolkit to the folder of {title} {dotted(cell.target.version)}, or remove it."
    compiler = toolkit / "bin" / program
    if not compiler.is_file():
        raise ToolchainError(f"The toolkit of {cell.target} has no {compiler}.", remedy)
    banner = process.run([compiler, "--version"], f"run {compiler}", remedy=remedy)
    found = re.search(pattern, banner)
    if not found or numbers(found[1]) != cell.target.version[:2]:
        raise ToolchainError(
            f"{toolkit} is {title} {found[1] if found else 'of no known version'}, "
            f"but the wheel would be labelled {cell.target}.",
            remedy,
        )
    return banner


def _tool(prefix: Path, name: str) -> Path:
    return next(prefix.glob(f"bin/*-conda-linux-gnu-{name}"), prefix / "bin" / name)


def _finish(old_runtime: Path, prefix: Path) -> None:
    # conda's gcc writes its own prefix into the RPATH of all that it links.
    for specs in prefix.glob("lib/gcc/*/*/*specs"):
        text = specs.read_text()
        specs.unlink()  # it may be a hard link to the download
        specs.write_text(re.sub(rf"-rpath {re.escape(str(prefix))}/lib\b", "", text))
    make_additions(prefix, old_runtime, partial(_tool, prefix))

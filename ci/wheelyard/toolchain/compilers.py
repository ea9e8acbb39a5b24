"""gcc, binutils and the CUDA toolkit of a cell."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from wheelyard import process
from wheelyard.errors import ToolchainError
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


@dataclass(frozen=True)
class Compilers:
    prefix: Path
    old_runtime: Path
    toolkit: Path | None
    identity: str

    def tool(self, name: str) -> Path:
        return _tool(self.prefix, name)


def get_compilers(cache: Cache, lock: Lock, cell: Cell, project: Path) -> Compilers:
    runtime = conda_prefix(cache, lock, runtime_request(cell))
    entry = conda_prefix(cache, lock, compilers_request(cell), partial(_finish, runtime.path))
    identity = " ".join(entry.facts["pins"])
    toolkit = entry.path if cell.target.is_cuda else None
    if cell.toolkit:
        toolkit = (project / Path(cell.toolkit).expanduser()).resolve()
        identity += _installed_version(toolkit, cell)
    return Compilers(entry.path, runtime.path, toolkit, identity)


def _installed_version(toolkit: Path, cell: Cell) -> str:
    wanted = dotted(cell.target.version)
    remedy = f"Set toolkit to the folder of CUDA {wanted}, or remove it to have one fetched."
    nvcc = toolkit / "bin/nvcc"
    if not nvcc.is_file():
        raise ToolchainError(f"The toolkit of {cell.target} has no {nvcc}.", remedy)
    banner = process.run([nvcc, "--version"], f"run {nvcc}", remedy=remedy)
    found = re.search(r"release (\d+\.\d+)", banner)
    if not found or numbers(found[1]) != cell.target.version:
        raise ToolchainError(
            f"{toolkit} is CUDA {found[1] if found else 'of no known version'}, "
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

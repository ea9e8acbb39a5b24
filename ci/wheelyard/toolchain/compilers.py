"""gcc, binutils and the GPU toolkit of a cell."""

import re
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from wheelyard import process
from wheelyard.errors import ToolchainError
from wheelyard.plan.accelerators import Toolkit
from wheelyard.plan.builders import IN_IMAGE
from wheelyard.plan.cells import Cell
from wheelyard.plan.versions import dotted, numbers
from wheelyard.toolchain.cache import Cache
from wheelyard.toolchain.conda import (
    SUBDIRS,
    conda_prefix,
    conda_request,
    runtime_request,
    sysroot_package,
)
from wheelyard.toolchain.cxx_runtime import make_additions
from wheelyard.toolchain.gpu import gpu_toolchain
from wheelyard.toolchain.lockfile import Lock, Request

BINUTILS = (
    *("ar", "as", "c++filt", "gcc-ar", "gcc-nm", "gcc-ranlib", "ld", "nm", "objcopy", "objdump"),
    *("ranlib", "readelf", "strip"),
)


@dataclass(frozen=True)
class Compilers:
    prefix: Path
    old_runtime: Path | None
    """This is None in an image, whose gcc already links as manylinux asks."""
    toolkit: Path | None
    """This is the folder of the target's toolkit, if it has one."""
    identity: str

    def tool(self, name: str) -> Path:
        path = _tool(self.prefix, name)
        return path if self.old_runtime or path.exists() else Path(shutil.which(name) or path)


def compilers_request(cell: Cell) -> Request:
    accelerator, is_image = cell.target.accelerator, cell.builder == IN_IMAGE
    title, wants = "build programs", ["ccache >=4.8", "patchelf"]
    if not is_image:
        title = f"gcc {cell.gcc}" + f" for {cell.platform.machine}" * cell.is_cross
        gcc = f"gxx_impl_{SUBDIRS[cell.platform.machine]} {cell.gcc}.*"
        # Python 3.8's Python.h includes crypt.h.
        wants = [gcc, sysroot_package(cell.platform), *wants, "libxcrypt"]
        wants += ["ninja"] * cell.is_cross
    can_be_fetched = bool(accelerator.toolkit and accelerator.toolkit.is_fetched)
    with_toolkit = can_be_fetched and not cell.toolkit and not is_image
    title += f" and {accelerator.title} {dotted(cell.target.version)}" * with_toolkit
    wants += gpu_toolchain(cell).conda_packages(with_toolkit=with_toolkit)
    platform = cell.host.platform if cell.is_cross else cell.platform
    return conda_request(platform, title, *wants, *sorted(set(cell.options.toolchain_packages)))


def get_compilers(cache: Cache, lock: Lock, cell: Cell, root: Path) -> Compilers:
    """A relative path in the setting `toolkit` starts from `root`."""
    row = cell.target.accelerator.toolkit
    if cell.builder == IN_IMAGE:
        runtime, entry = None, conda_prefix(cache, lock, compilers_request(cell))
        identity = process.run(["g++", "--version"], "run the image's g++")
        installed = cell.toolkit or (row.path_in_image if row else None)
    else:
        runtime = conda_prefix(cache, lock, runtime_request(cell.platform)).path
        entry = conda_prefix(cache, lock, compilers_request(cell), partial(_finish, runtime))
        identity, installed = "", cell.toolkit
    identity += " ".join(entry.facts["pins"])
    toolkit = entry.path if row and row.is_fetched else None
    if row and installed:
        toolkit = (root / Path(installed).expanduser()).resolve()
        identity += _version_banner(toolkit, row, cell)
    return Compilers(entry.path, runtime, toolkit, identity)


def _version_banner(toolkit: Path, row: Toolkit, cell: Cell) -> str:
    """Returns what the toolkit's compiler says of itself, if that is the target's version."""
    title = cell.target.accelerator.title
    remedy = f"Set toolkit to the folder of {title} {dotted(cell.target.version)}, or remove it."
    compiler = toolkit / "bin" / row.compiler
    if not compiler.is_file():
        raise ToolchainError(f"The toolkit of {cell.target} has no {compiler}.", remedy)
    banner = process.run([compiler, "--version"], f"run {compiler}", remedy=remedy)
    found = re.search(row.version_pattern, banner)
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

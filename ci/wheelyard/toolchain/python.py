"""A cell's Python."""

import shutil
from pathlib import Path

from wheelyard.plan.cells import Cell
from wheelyard.plan.platforms import QEMU
from wheelyard.plan.versions import dotted
from wheelyard.toolchain.cache import Cache, Entry
from wheelyard.toolchain.conda import conda_prefix, conda_request, sysroot_package
from wheelyard.toolchain.lockfile import Lock, Request

# setuptools compiles with the flags that Python was built with. conda's point into its own prefix
# and differ between versions. These are manylinux's, without -g, and the same for every Python.
_BUILD_VARIABLES = {
    "CC": "gcc",
    "CXX": "g++",
    "CFLAGS": "-pthread -fno-strict-overflow -Wsign-compare -DNDEBUG -O3 -Wall",
    "CPPFLAGS": "",
    "LDFLAGS": "",
    "LDSHARED": "gcc -pthread -shared",
    "LDCXXSHARED": "g++ -pthread -shared",
}


def python_request(cell: Cell) -> Request:
    version = dotted(cell.python.version)
    wants = [f"python {version}.*", f"python_abi {version}.* *_{cell.python.abi_tag}"]
    wants += [
        sysroot_package(cell.platform),
        "libstdcxx",
        "libgomp",
    ] * cell.is_cross  # what qemu lacks
    return conda_request(
        cell.platform, f"Python {cell.python}" + " for qemu" * cell.is_cross, *wants
    )


def python_prefix(cache: Cache, lock: Lock, cell: Cell) -> Entry:
    return conda_prefix(
        cache, lock, python_request(cell), _for_qemu if cell.is_cross else use_common_flags
    )


def _for_qemu(prefix: Path) -> None:
    """Puts a script in Python's place, so that it can start itself without the kernel's help."""
    use_common_flags(prefix)
    python = (prefix / "bin/python").resolve()
    real, sysroot = python.rename(f"{python}-emulated"), next(prefix.glob("*-linux-gnu/sysroot"))
    python.write_text(f'#!/bin/sh\nexec {shutil.which(QEMU)} -L {sysroot} -0 "$0" {real} "$@"\n')
    python.chmod(0o755)
    for name in ("libgcc_s.so.1", "libgomp.so.1", "libstdc++.so.6"):
        (sysroot / "lib64" / name).symlink_to(prefix / "lib" / name)


def use_common_flags(prefix: Path) -> None:
    for path in {each.resolve() for each in prefix.glob("lib/python3*/_sysconfigdata_*.py")}:
        text = path.read_text()
        path.unlink()  # it may be a hard link to the download
        path.write_text(f"{text}\nbuild_time_vars.update({_BUILD_VARIABLES!r})\n")

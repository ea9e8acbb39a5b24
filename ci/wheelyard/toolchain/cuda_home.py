"""Presents a toolkit in the layout that torch and CMake expect of CUDA_HOME.

conda keeps headers and libraries under `targets/`. cuBLAS and its kin come from the wheels that
torch has already installed, which saves over a gigabyte.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from wheelyard.plan.platforms import Platform

_TARGETS = {"x86_64": "x86_64-linux", "aarch64": "sbsa-linux"}
_PROGRAMS = re.compile(r"(__)?nv.*|cu.*|bin2c|crt|fatbinary|ptxas|compute-sanitizer|tileiras")
_PROFILE = """\
TOP = {home}
CICC_PATH = $(TOP)/libexec
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(TOP)/libexec:$(TOP)/bin:
INCLUDES += "-I$(TOP)/include" $(_SPACE_)
{system_includes}
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib64/stubs" "-L$(TOP)/lib64"
"""
# CUDA 13 moved Thrust and CUB into a folder of their own.
_CCCL = 'SYSTEM_INCLUDES += "-isystem" "$(TOP)/include/cccl" $(_SPACE_)'
_STATIC_CUDART = "INPUT({home}/lib64/libcudart_static.a -ldl -lrt -lpthread)\n"


def make_cuda_home(
    home: Path, toolkit: Path, platform: Platform, wheels: Iterable[Path], *, static_cudart: bool
) -> None:
    """nvcc itself goes in `libexec/`, beside its own profile; `bin/nvcc` is left to the caller."""
    files = toolkit / "targets" / _TARGETS[platform.machine]
    files = files if files.is_dir() else toolkit
    for source in (files, *wheels):
        _link_all(home / "include", source.glob("include/*"))
        _link_all(home / "lib64", (*source.glob("lib64/*"), *source.glob("lib/*")))
    for library in sorted((home / "lib64").glob("*.so.*")):  # wheels have no `libfoo.so`
        _link(library.with_name(f"{library.name.partition('.so.')[0]}.so"), library)
    if static_cudart:
        (home / "lib64/libcudart.so").unlink()
        (home / "lib64/libcudart.so").write_text(_STATIC_CUDART.format(home=home))
    programs = [path for path in toolkit.glob("bin/*") if _PROGRAMS.fullmatch(path.name)]
    _link_all(home / "bin", (path for path in programs if path.name != "nvcc.profile"))
    _link_all(
        home / "libexec", (toolkit / "bin/nvcc", toolkit / "bin/crt", toolkit / "nvvm/bin/cicc")
    )
    _link_all(home, (toolkit / "nvvm", toolkit / "extras"))
    _link(home / "lib", home / "lib64")
    system_includes = _CCCL if (home / "include/cccl").is_dir() else ""
    profile = _PROFILE.format(home=home, system_includes=system_includes)
    (home / "libexec/nvcc.profile").write_text(profile)


def make_rocm_home(home: Path, rocm: Path) -> None:
    """`bin/hipcc` is left to the caller."""
    _link_all(home / "bin", rocm.glob("bin/*"))
    _link_all(home, (path for path in rocm.iterdir() if path.name != "bin"))


def _link_all(folder: Path, sources: Iterable[Path]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for source in sorted(sources):
        if source.exists() and not source.name.startswith(("__init__", "__pycache__")):
            _link(folder / source.name, source)


def _link(path: Path, source: Path) -> None:
    """The first source of a name wins, so the toolkit's own files come before a wheel's."""
    if not path.is_symlink():
        path.symlink_to(source)

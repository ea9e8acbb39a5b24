"""The environment variables of a build."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from wheelyard import credentials
from wheelyard.compiler.nvcc import NVCC_VARIABLES
from wheelyard.compiler.store import REMOTE_CACHE
from wheelyard.git import environ_outside_git
from wheelyard.plan.builders import IN_IMAGE
from wheelyard.plan.cells import Cell
from wheelyard.plan.environment import expand_env
from wheelyard.plan.versions import dotted
from wheelyard.toolchain.compilers import Compilers
from wheelyard.toolchain.environment import Environment, InstalledTorch

# What would make a wheel depend on the shell that it was built from.
_WITHHELD = re.compile(
    r"(C|CXX|CPP|LD|CUDA|AR|NVCC_(PRE|AP)PEND_)FLAGS|LD(CXX)?SHARED|AR|LD|RANLIB|CPP"
    r"|(C|C_INCLUDE_|CPLUS_INCLUDE_|LIBRARY_|LD_LIBRARY_|LD_RUN_|PKG_CONFIG_|COMPILER_)PATH"
    r"|GCC_EXEC_PREFIX|NVCC_CCBIN|PYTORCH_NVCC|TORCH_CUDA_ARCH_LIST|_?PYTHON\w*"
    r"|(CUDA|CUDNN_|ROCM_|CONDA_|_CONDA_|CMAKE_)\w*"
    rf"|{'|'.join(NVCC_VARIABLES)}"
)
# Build scripts take these on PATH as signs to build for CUDA, and to compile in a daemon.
_HIDDEN_PROGRAMS = ("nvcc", "sccache")
_EARLIEST_ZIP_TIME = "315532800"


def placeholders(cell: Cell, jobs: int, torch: InstalledTorch | None) -> dict[str, str]:
    """Those that do not depend on a toolchain."""
    return {
        "archs": ";".join(map(str, cell.archs)),
        "cmake_archs": ";".join(arch.cmake for arch in cell.archs),
        "cuda": dotted(cell.target.version),
        "cxx11_abi": str(int(torch.cxx11_abi if torch else True)),
        "jobs": str(jobs),
        "python": str(cell.python),
        "target": str(cell.target),
        "torch": torch.version.partition("+")[0] if torch else "",
    }


def build_secrets(cell: Cell) -> dict[str, str]:
    """Returns the object cache's address, for the launcher, and what the settings pass on."""
    return credentials.named([REMOTE_CACHE, *cell.options.pass_env])


def build_variables(
    cell: Cell,
    work: Path,
    compilers: Compilers,
    environment: Environment,
    *,
    jobs: int,
    version: str | None,
    cpu_level: str,
) -> dict[str, str]:
    values = (
        placeholders(cell, jobs, environment.torch)
        | {
            "cpu_level": cpu_level,
            "cuda_home": str(work / "cuda") if compilers.toolkit else "",
            "toolchain": str(compilers.prefix),
        }
        | ({"version": version} if version else {})
    )
    is_image = cell.builder == IN_IMAGE  # whose variables are its own, and [tool.cibuildwheel]'s
    inherited = credentials.withheld_from(environ_outside_git())
    env = {
        name: value
        for name, value in inherited.items()
        if is_image or not _WITHHELD.fullmatch(name)
    }
    path = [
        work / "bin",
        work / "cuda/bin",
        work / "rocm/bin",
        environment.path / "bin",
        compilers.prefix / "bin",
    ]
    env |= build_secrets(cell)
    env.setdefault("SOURCE_DATE_EPOCH", _EARLIEST_ZIP_TIME)
    env |= {
        "PATH": os.pathsep.join(map(str, [*path, *_inherited_path(env, work)])),
        "CC": str(work / "bin/gcc"),
        "CXX": str(work / "bin/g++"),
        "VIRTUAL_ENV": str(environment.path),
        "PYTHONPATH": str(work / "hooks"),
        "PYTHONHASHSEED": "0",
        "PYTHONNOUSERSITE": "1",
        "PYTHONUNBUFFERED": "1",
        "TMPDIR": str(work / "tmp"),
        "CCACHE_DISABLE": "1",  # a cache in front of the launcher would hide files from it
        "MAX_JOBS": str(jobs),
        "CMAKE_BUILD_PARALLEL_LEVEL": str(jobs),
        "CMAKE_PREFIX_PATH": str(compilers.prefix),
        "PKG_CONFIG_LIBDIR": str(compilers.prefix / "lib/pkgconfig"),
        "WHEELYARD_ARCHS": values["archs"],
    }
    if compilers.toolkit:
        env |= dict.fromkeys(("CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT"), values["cuda_home"])
        env["CUDACXX"] = f"{values['cuda_home']}/bin/nvcc"
        env["CUDAARCHS"] = values["cmake_archs"]
        env["TORCH_CUDA_ARCH_LIST"] = values["archs"]
    if compilers.rocm:
        env |= dict.fromkeys(("ROCM_HOME", "ROCM_PATH"), str(work / "rocm"))
        env |= dict.fromkeys(("PYTORCH_ROCM_ARCH", "GPU_TARGETS"), values["archs"])
    if is_image:
        del env["PKG_CONFIG_LIBDIR"]  # which would hide the image's libraries
    return env | expand_env(cell.options.env, values)


def _inherited_path(env: Mapping[str, str], work: Path) -> Iterator[Path]:
    for number, entry in enumerate(filter(os.path.isabs, os.get_exec_path(env))):
        folder = Path(entry)
        if any(os.path.exists(folder / name) for name in _HIDDEN_PROGRAMS):
            programs = [each for each in folder.iterdir() if each.name not in _HIDDEN_PROGRAMS]
            folder = work / "path" / str(number)
            folder.mkdir(parents=True)
            for program in programs:
                (folder / program.name).symlink_to(program)
        yield folder

"""A CUDA toolkit, in the layout that torch and CMake expect of CUDA_HOME.

conda keeps headers and libraries under `targets/`. cuBLAS and its kin come from the wheels that
torch has already installed, which saves over a gigabyte.
"""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from wheelyard.errors import ToolchainError
from wheelyard.files import write_forwarder
from wheelyard.plan.platforms import Platform
from wheelyard.plan.versions import dotted
from wheelyard.toolchain.gpu import GpuToolchain, ToolkitHome, link, link_all

_PACKAGES = (
    *("cuda-nvcc-impl", "cuda-cudart-dev", "cuda-cudart-static", "cuda-driver-dev", "cuda-cccl"),
    *("cuda-cuobjdump", "cuda-profiler-api"),
)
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


class Cuda(GpuToolchain):
    def conda_packages(self, *, with_toolkit: bool) -> list[str]:
        # Without the toolkit too, the version steers those of toolchain-packages that use CUDA.
        return [f"cuda-version {dotted(self.cell.target.version)}.*", *_PACKAGES * with_toolkit]

    def make_home(
        self, home: Path, toolkit: Path, gcc: Path, wheels: Sequence[Path]
    ) -> ToolkitHome:
        cell = self.cell
        _lay_out(
            home, toolkit, cell.platform, wheels, static_cudart=bool(cell.options.static_cudart)
        )
        return ToolkitHome(
            compiler=home / "libexec/nvcc",
            link_flags=[f"-L{home}/lib64", f"-L{home}/lib64/stubs"],
            variables={
                "CUDACXX": f"{home}/bin/nvcc",
                "CUDAARCHS": ";".join(arch.cmake for arch in cell.archs),
            },
            placeholders={"cuda_home": str(home)},
            bundled_libraries=home / "lib64",
            driver_stubs=home / "lib64/stubs",
            registers_kernels=True,
        )

    def for_tests(self, folder: Path, toolkit: Path, venv: Path, env: dict[str, str]) -> None:
        home, wheels = folder / "cuda", sorted(venv.glob("lib/*/site-packages/nvidia/*"))
        _lay_out(home, toolkit, self.cell.platform, wheels, static_cudart=False)
        for place in (home, folder):
            write_forwarder(place / "bin/nvcc", home / "libexec/nvcc")
        env["CUDA_HOME"] = str(home)
        # torch cannot choose for itself without a GPU, and knows no `f` suffix.
        archs = ";".join(map(str, self.cell.archs)).replace("f", "")
        env.setdefault("TORCH_CUDA_ARCH_LIST", archs)

    def on_windows(self) -> ToolkitHome:
        variable = "CUDA_PATH_V" + "_".join(map(str, self.cell.target.version))
        if not (toolkit := self.cell.toolkit or os.environ.get(variable)):
            raise ToolchainError(
                f"{self.cell} needs its CUDA toolkit, and {variable} is not set.",
                "Install that toolkit, or name its folder in toolkit.",
            )
        variables = dict.fromkeys(("CUDA_HOME", "CUDA_PATH"), toolkit)
        return ToolkitHome(variables=variables, placeholders={"cuda_home": toolkit})


def _lay_out(
    home: Path, toolkit: Path, platform: Platform, wheels: Iterable[Path], *, static_cudart: bool
) -> None:
    """nvcc itself goes in `libexec/`, beside its own profile; `bin/nvcc` is left to the caller."""
    files = toolkit / "targets" / _TARGETS[platform.machine]
    files = files if files.is_dir() else toolkit
    for folder in (files, *wheels):
        link_all(home / "include", folder.glob("include/*"))
        link_all(home / "lib64", (*folder.glob("lib64/*"), *folder.glob("lib/*")))
    for library in sorted((home / "lib64").glob("*.so.*")):  # wheels have no `libfoo.so`
        link(library.with_name(f"{library.name.partition('.so.')[0]}.so"), library)
    if static_cudart:
        (home / "lib64/libcudart.so").unlink()
        (home / "lib64/libcudart.so").write_text(_STATIC_CUDART.format(home=home))
    programs = [path for path in toolkit.glob("bin/*") if _PROGRAMS.fullmatch(path.name)]
    link_all(home / "bin", (path for path in programs if path.name != "nvcc.profile"))
    link_all(
        home / "libexec", (toolkit / "bin/nvcc", toolkit / "bin/crt", toolkit / "nvvm/bin/cicc")
    )
    link_all(home, (toolkit / "nvvm", toolkit / "extras"))
    link(home / "lib", home / "lib64")
    system_includes = _CCCL if (home / "include/cccl").is_dir() else ""
    profile = _PROFILE.format(home=home, system_includes=system_includes)
    (home / "libexec/nvcc.profile").write_text(profile)

"""What a cell asks conda-forge and the Python indexes for."""

from collections.abc import Iterable
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelyard.errors import SettingsError
from wheelyard.plan.builders import IN_IMAGE
from wheelyard.plan.cells import PYPI, Cell
from wheelyard.plan.platforms import GLIBC, Platform
from wheelyard.plan.versions import dotted

_CONDA_SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
# The newest C++ runtime whose symbol versions manylinux_2_28 allows.
# They are only linked against, so one package serves both a cross build and a native one.
_OLD_RUNTIMES = {
    "x86_64": ("libstdcxx-ng 7.5.*", "libgcc-ng 7.5.*"),
    "aarch64": ("libstdcxx-devel_linux-aarch64 8.5.*",),
}
_CUDA_PACKAGES = (
    *("cuda-nvcc-impl", "cuda-cudart-dev", "cuda-cudart-static", "cuda-driver-dev", "cuda-cccl"),
    *("cuda-cuobjdump", "cuda-profiler-api"),
)


@dataclass(frozen=True)
class Request:
    """A set of packages that is solved, locked and installed as one."""

    title: str
    source: str
    """`conda`, or the Python and target that wheels are chosen for."""
    platform: str
    wants: tuple[str, ...]

    @property
    def conda_subdir(self) -> str:
        """conda-forge files an old aarch64 runtime with its cross compilers."""
        return "linux-64" if self.wants == _OLD_RUNTIMES["aarch64"] else self.platform


def _conda(platform: Platform, title: str, *wants: str) -> Request:
    return Request(title, "conda", _CONDA_SUBDIRS[platform.machine], wants)


def _sysroot(cell: Cell) -> str:
    return f"sysroot_{_CONDA_SUBDIRS[cell.platform.machine]} {dotted(GLIBC)}.*"


def python_request(cell: Cell) -> Request:
    version = dotted(cell.python.version)
    wants = [f"python {version}.*", f"python_abi {version}.* *_{cell.python.abi_tag}"]
    wants += [_sysroot(cell), "libstdcxx", "libgomp"] * cell.is_cross  # what qemu lacks
    return _conda(cell.platform, f"Python {cell.python}" + " for qemu" * cell.is_cross, *wants)


def runtime_request(cell: Cell) -> Request:
    return _conda(cell.platform, "the manylinux C++ runtime", *_OLD_RUNTIMES[cell.platform.machine])


def compilers_request(cell: Cell) -> Request:
    title, wants = "build programs", ["ccache >=4.8", "patchelf"]
    if cell.builder != IN_IMAGE:
        title = f"gcc {cell.gcc}" + f" for {cell.platform.machine}" * cell.is_cross
        gcc = f"gxx_impl_{_CONDA_SUBDIRS[cell.platform.machine]} {cell.gcc}.*"
        wants = [gcc, _sysroot(cell), *wants, "libxcrypt"]  # Python 3.8's Python.h includes crypt.h
        wants += ["ninja"] * cell.is_cross
    if cell.target.is_cuda:
        wants.append(f"cuda-version {dotted(cell.target.version)}.*")
        if not cell.toolkit and cell.builder != IN_IMAGE:
            title += f" and CUDA {dotted(cell.target.version)}"
            wants += _CUDA_PACKAGES
    platform = cell.host.platform if cell.is_cross else cell.platform
    return _conda(platform, title, *wants, *sorted(set(cell.options.toolchain_packages)))


def environment_request(cell: Cell, build_requires: Iterable[str]) -> Request:
    """The project's own line for torch is left out: the cell says which torch to build against."""
    wants = {"ninja"}
    for text in (*build_requires, *cell.options.build_requires):
        try:
            name = canonicalize_name(Requirement(text).name)
        except InvalidRequirement as error:
            raise SettingsError(f"A build requirement is invalid: {error}") from None
        if name != "torch":
            wants.add(text)
        elif not cell.torch:
            raise SettingsError(
                f"The build requires {text!r}, but {cell.target} has torch = [].",
                "List the versions of torch to build against.",
            )
    title, source = "build tools", str(cell.python)
    if cell.torch:
        wants |= {cell.torch.requirement, "setuptools"}  # torch.utils.cpp_extension imports it
        title = f"torch {cell.torch}"
        # PyPI has one build of each torch, which targets share.
        source += "-pypi" if cell.torch_index == PYPI else f"-{cell.target}"
    subdir = _CONDA_SUBDIRS[cell.platform.machine]
    return Request(f"{title} for Python {cell.python}", source, subdir, tuple(sorted(wants)))

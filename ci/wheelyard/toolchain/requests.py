"""What a cell asks conda-forge and the Python indexes for."""

from collections.abc import Iterable
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelyard.errors import SettingsError
from wheelyard.plan.cells import GLIBC, PYPI, Cell
from wheelyard.plan.versions import dotted

_CONDA_SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
# The newest C++ runtime whose symbol versions manylinux_2_28 allows.
_OLD_RUNTIME = ("libstdcxx-ng 7.5.*", "libgcc-ng 7.5.*")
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


def _conda(cell: Cell, title: str, *wants: str) -> Request:
    return Request(title, "conda", _CONDA_SUBDIRS[cell.platform.machine], wants)


def python_request(cell: Cell) -> Request:
    version = dotted(cell.python.version)
    abi = f"python_abi {version}.* *_{cell.python.abi_tag}"
    return _conda(cell, f"Python {cell.python}", f"python {version}.*", abi)


def runtime_request(cell: Cell) -> Request:
    return _conda(cell, "the manylinux C++ runtime", *_OLD_RUNTIME)


def compilers_request(cell: Cell) -> Request:
    subdir = _CONDA_SUBDIRS[cell.platform.machine]
    title = f"gcc {cell.gcc}"
    wants = [f"gxx_impl_{subdir} {cell.gcc}.*", f"sysroot_{subdir} {dotted(GLIBC)}.*"]
    wants += ["ccache >=4.8", "patchelf", "libxcrypt"]  # Python 3.8's Python.h includes crypt.h
    if cell.target.is_cuda:
        wants.append(f"cuda-version {dotted(cell.target.version)}.*")
        if not cell.toolkit:
            title += f" and CUDA {dotted(cell.target.version)}"
            wants += _CUDA_PACKAGES
    return _conda(cell, title, *wants, *sorted(set(cell.options.toolchain_packages)))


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

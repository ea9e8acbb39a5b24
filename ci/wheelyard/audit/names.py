"""Tells from the names of libraries and symbols where they come from."""

import functools
import re
from typing import NamedTuple

import pycxxfilt

from wheelyard.plan.accelerators import ACCELERATORS, Accelerator
from wheelyard.plan.targets import Target

_LIBRARY = re.compile(
    r"(?:lib)?(?P<stem>.+?)(?:64_(?P<windows>\d\d?)\w*)?(?P<hash>(?:[-.][0-9a-f]{8,32})*)"
    r"\.(?:dll|so(?:\.(?P<major>\d+)[\w.-]*)?)"
)
_TORCH = re.compile(r"(torch|c10)(_(cpu|cuda|hip|xpu|python|global_deps|nvshmem|cuda_linalg))?")
_OPENMP = re.compile(r"gomp|iomp5md")
# An Itanium name gives each namespace with its length in front; MSVC puts them last.
_TORCH_CXX = re.compile(
    r"_Z.*?N[KRO]*(2at|3c10|5torch|6caffe2)[\dL]|_?THP[A-Z]|\?.*[@UV](at|c10|torch|caffe2)@[@\d]"
)
_TORCH_C = re.compile(r"(aoti_)?torch_")


class Library(NamedTuple):
    """Holds a library's file name, without what auditwheel and delvewheel add to it."""

    stem: str
    major: int | None
    is_renamed: bool = False

    @property
    def is_torch(self) -> bool:
        return bool(_TORCH.fullmatch(self.stem))

    @property
    def accelerator(self) -> Accelerator | None:
        """A binary that needs this library is for that accelerator."""
        return _accelerator(self.stem)

    @property
    def vendor(self) -> Accelerator | None:
        """This is set for the libraries of a toolkit, but not for its driver or a part of torch."""
        row = self.accelerator
        return row if row and re.fullmatch(row.libraries.pattern, self.stem) else None

    @property
    def is_driver(self) -> bool:
        row = self.accelerator
        return bool(row and re.fullmatch(row.libraries.driver_pattern, self.stem))

    @property
    def is_runtime(self) -> bool:
        return bool(self.vendor and self.stem == self.vendor.libraries.runtime)

    @property
    def has_no_cxx_symbols(self) -> bool:
        return self.is_driver or bool(self.vendor and self.vendor.libraries.have_no_cxx_symbols)

    @property
    def comes_with_torch(self) -> bool:
        is_usual = bool(self.vendor and self.stem not in self.vendor.libraries.not_with_torch)
        return self.is_torch or is_usual or bool(_OPENMP.fullmatch(self.stem))

    @property
    def toolkit(self) -> Target | None:
        """This is the toolkit's major version, such as `cu12`, if the library's own tells it."""
        row = self.vendor
        if row and self.major is not None and self.stem in row.libraries.numbered_as_toolkit:
            return Target(row.prefix, (self.major,))
        return None


@functools.lru_cache(maxsize=2**12)
def _accelerator(stem: str) -> Accelerator | None:
    for row in ACCELERATORS.values() if stem else ():
        own = row.libraries
        if stem in own.of_torch or re.fullmatch(f"{own.pattern}|{own.driver_pattern}", stem):
            return row
    return None


def library(path: str) -> Library:
    name = path.rpartition("/")[2].lower()
    if found := _LIBRARY.fullmatch(name):
        major = found["major"] or found["windows"]
        return Library(found["stem"], int(major[:9]) if major else None, bool(found["hash"]))
    return Library("", None)


def is_torch_cxx(symbol: str) -> bool:
    return bool(_TORCH_CXX.match(symbol))


def is_torch_c(symbol: str) -> bool:
    return bool(_TORCH_C.match(symbol))


def demangled(symbol: str) -> str:
    # nvcc puts this before the names of static kernels in separately compiled code.
    mangled = re.sub(r"^__nv_static_\w*?(?=_Z)", "", symbol)
    if not mangled.startswith(("_Z", "?")):
        return symbol
    try:
        return pycxxfilt.demangle(mangled) or symbol
    except ValueError:
        return symbol

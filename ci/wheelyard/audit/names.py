"""What the names of libraries and symbols say about where they come from."""

import re
from typing import NamedTuple

import pycxxfilt

_LIBRARY = re.compile(
    r"(?:lib)?(?P<stem>.+?)(?:64_(?P<windows>\d\d?)\w*)?(?P<hash>(?:[-.][0-9a-f]{8,32})*)"
    r"\.(?:dll|so(?:\.(?P<major>\d+)[\w.-]*)?)"
)
_DRIVER = re.compile(r"cuda|nvidia-[\w-]+|nvcuda|nvml|nvcuvid")
_TORCH = re.compile(r"(torch|c10)(_(cpu|cuda|hip|xpu|python|global_deps|nvshmem|cuda_linalg))?")
_CUDA = re.compile(
    r"cu(dart|blas|blaslt|dnn\w*|fftw?|file|pti|rand|solver|solvermg|sparse|sparselt|tensor)"
    r"|nv(rtc|rtc-builtins|jitlink|toolsext|shmem_host)|nccl"
)
_ROCM = re.compile(
    r"amdhip(64)?|amd_comgr|hsa-runtime64|miopen|rccl|roctx64|roctracer64"
    r"|(hip|roc)(blas|blaslt|fft|rand|solver|sparse|sparselt|rtc)"
)
_NUMBERED_AS_CUDA = ("cudart", "cublas", "cublaslt", "nvrtc", "nvjitlink")
_OPENMP = re.compile(r"gomp|iomp5md")
# An Itanium name gives each namespace with its length in front; MSVC puts them last.
_TORCH_CXX = re.compile(
    r"_Z.*?N[KRO]*(2at|3c10|5torch|6caffe2)[\dL]|_?THP[A-Z]|\?.*[@UV](at|c10|torch|caffe2)@[@\d]"
)
_TORCH_C = re.compile(r"(aoti_)?torch_")


class Library(NamedTuple):
    """A file name without what auditwheel and delvewheel add to it."""

    stem: str
    major: int | None
    is_renamed: bool = False

    @property
    def is_driver(self) -> bool:
        return bool(_DRIVER.fullmatch(self.stem))

    @property
    def is_torch(self) -> bool:
        return bool(_TORCH.fullmatch(self.stem))

    @property
    def is_cuda(self) -> bool:
        return bool(_CUDA.fullmatch(self.stem))

    @property
    def is_rocm(self) -> bool:
        return bool(_ROCM.fullmatch(self.stem))

    @property
    def gpu_kind(self) -> str | None:
        """As a target spells it."""
        if self.is_cuda or self.is_driver or self.stem in ("c10_cuda", "torch_cuda"):
            return "cu"
        return "rocm" if self.is_rocm or self.stem in ("c10_hip", "torch_hip") else None

    @property
    def comes_with_torch(self) -> bool:
        is_usual = self.is_cuda and self.stem != "cutensor"
        return self.is_torch or is_usual or self.is_rocm or bool(_OPENMP.fullmatch(self.stem))

    @property
    def cuda_major(self) -> int | None:
        """For the libraries whose own version is the toolkit's."""
        return self.major if self.stem in _NUMBERED_AS_CUDA else None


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

"""The accelerators that wheels are built for, one row each.

Other code asks a row for a property, and never which row it is. An accelerator whose wheels are
built elsewhere needs only a row. One that wheelyard compiles for also needs a toolchain, and a
reader of its GPU code.
"""

from collections.abc import Mapping

from msgspec import Struct

from wheelyard.plan.archs import CudaArch, GpuArch, HipArch
from wheelyard.plan.platforms import LINUX, LINUX_ARM, WINDOWS, Platform


class Spelling(Struct, frozen=True, kw_only=True):
    """Says how the version follows the prefix in a label."""

    pattern: str
    """This finds the version in any label, also in one that another tool wrote."""
    separator: str = ""
    major_digits: int | None = None
    """Without a separator, the major version has this many digits, or else all but the last."""


class Toolkit(Struct, frozen=True, kw_only=True):
    """Describes the vendor's compiler and what it compiles for."""

    name: str
    """This names its compatibility table, its folder in a workspace, and PyTorch's image."""
    compiler: str
    version_pattern: str
    """This finds the version in what the compiler prints for `--version`."""
    is_fetched: bool
    """conda-forge has it, so each version needs a row in the compatibility table."""
    path_in_image: str
    home_variables: tuple[str, ...]
    """A build gets the toolkit's folder in these."""
    arch_variables: tuple[str, ...]
    """A build gets the architectures in these."""
    torch_attribute: str
    """This attribute of `torch.version` holds the version that torch was built with."""
    arch_type: type[GpuArch]
    example_archs: tuple[str, ...]
    current_gpus: tuple[str, ...] = ()
    """The audit reports on these even if the wheel was not built for them."""


class Libraries(Struct, frozen=True, kw_only=True):
    """Names the vendor's libraries by their stems, such as `cudart` for `libcudart.so.12`."""

    pattern: str = ""
    driver_pattern: str = ""
    of_torch: tuple[str, ...] = ()
    """These are the parts of torch that only its build for this accelerator has."""
    not_with_torch: tuple[str, ...] = ()
    """Installing torch brings all the vendor's libraries but these."""
    numbered_as_toolkit: tuple[str, ...] = ()
    """These have the toolkit's major version as their own."""
    runtime: str | None = None
    """This one can be linked statically."""
    packages: Mapping[str, str] = {}
    """This names the Python package of each library that is not named after it."""
    metapackage: str | None = None
    """This Python package installs them all."""
    are_on_system: bool = False
    """Users have them installed, so a wheel need not provide them."""
    have_no_cxx_symbols: bool = False


class Accelerator(Struct, frozen=True, kw_only=True):
    prefix: str
    """Its labels start with this."""
    title: str
    example: str
    """Messages show this target."""
    platforms: tuple[Platform, ...]
    """torch has builds for these."""
    spelling: Spelling | None = None
    """This is None if its labels have no version."""
    is_gpu: bool = True
    is_buildable: bool = False
    """wheelyard can build and test its wheels. Otherwise it releases wheels built elsewhere."""
    toolkit: Toolkit | None = None
    """The compatibility table lists the versions of torch only for those that have one."""
    libraries: Libraries = Libraries()
    has_driver_version: bool = False
    """The loader of variants can ask the driver for its version, and so needs no torch."""
    in_skip_reasons: str = ""
    """This pattern finds it in the reason that a skipped test gives."""


CPU = Accelerator(
    prefix="cpu",
    title="the CPU",
    example="cpu",
    platforms=(LINUX, LINUX_ARM, WINDOWS),
    is_gpu=False,
    is_buildable=True,
)
_ROWS = (
    CPU,
    Accelerator(
        prefix="cu",
        title="CUDA",
        example="cu121",
        platforms=(LINUX, LINUX_ARM, WINDOWS),
        # Every supported CUDA has a two-digit major, so cu1210 is 12.10.
        spelling=Spelling(pattern=r"\d\d\.\d\d?(?!\d)|\d+", major_digits=2),
        is_buildable=True,
        toolkit=Toolkit(
            name="cuda",
            compiler="nvcc",
            version_pattern=r"release (\d+\.\d+)",
            is_fetched=True,
            path_in_image="/usr/local/cuda",
            home_variables=("CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT"),
            arch_variables=("TORCH_CUDA_ARCH_LIST",),
            torch_attribute="cuda",
            arch_type=CudaArch,
            example_archs=("8.0", "9.0"),
            current_gpus=("7.0", "7.5", "8.0", "8.6", "8.9", "9.0", "10.0", "10.3", "12.0", "12.1"),
        ),
        libraries=Libraries(
            pattern=r"cu(dart|blas|blaslt|dnn\w*|fftw?|file|pti|rand|solver|solvermg|sparse"
            r"|sparselt|tensor)|nv(rtc|rtc-builtins|jitlink|toolsext|shmem_host)|nccl",
            driver_pattern=r"cuda|nvidia-[\w-]+|nvcuda|nvml|nvcuvid",
            of_torch=("c10_cuda", "torch_cuda"),
            not_with_torch=("cutensor",),
            numbered_as_toolkit=("cudart", "cublas", "cublaslt", "nvrtc", "nvjitlink"),
            runtime="cudart",
            packages={"cudart": "cuda-runtime", "cublaslt": "cublas"},
            metapackage="cuda-toolkit",
            have_no_cxx_symbols=True,
        ),
        has_driver_version=True,
        in_skip_reasons="cuda|nvidia",
    ),
    Accelerator(
        prefix="rocm",
        title="ROCm",
        example="rocm6.4",
        platforms=(LINUX,),
        spelling=Spelling(pattern=r"\d+(?:\.\d\d?(?!\d)){0,2}", separator="."),
        is_buildable=True,
        toolkit=Toolkit(
            name="rocm",
            compiler="hipcc",
            version_pattern=r"HIP version: (\d+\.\d+)",
            is_fetched=False,
            path_in_image="/opt/rocm",
            home_variables=("ROCM_HOME", "ROCM_PATH"),
            arch_variables=("PYTORCH_ROCM_ARCH", "GPU_TARGETS"),
            torch_attribute="hip",
            arch_type=HipArch,
            example_archs=("gfx90a", "gfx942"),
        ),
        libraries=Libraries(
            pattern=r"amdhip(64)?|amd_comgr|hsa-runtime64|miopen|rccl|roctx64|roctracer64"
            r"|(hip|roc)(blas|blaslt|fft|rand|solver|sparse|sparselt|rtc)",
            of_torch=("c10_hip", "torch_hip"),
            are_on_system=True,
        ),
        in_skip_reasons=r"rocm|\bhip\b",
    ),
    Accelerator(
        prefix="musa",
        title="MUSA",
        example="musa43",
        platforms=(LINUX,),
        spelling=Spelling(pattern=r"\d+"),
        in_skip_reasons="musa",
    ),
    Accelerator(
        prefix="xpu",
        title="XPU",
        example="xpu",
        platforms=(LINUX, WINDOWS),
        in_skip_reasons="xpu",
    ),
)
ACCELERATORS = {row.prefix: row for row in _ROWS}


def accelerator_of(arch: GpuArch) -> Accelerator:
    return next(row for row in _ROWS if row.toolkit and isinstance(arch, row.toolkit.arch_type))

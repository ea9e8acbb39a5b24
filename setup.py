import os
import runpy
import sysconfig
from collections.abc import Callable
from pathlib import Path

import torch
from setuptools import Extension, setup
from torch.utils.cpp_extension import (
    CUDA_HOME,
    ROCM_HOME,
    BuildExtension,
    CppExtension,
    CUDAExtension,
)

STABLE_TORCH = torch.__version__ >= "2.10"  # a TorchVersion, which compares as a version
STABLE_PYTHON = not sysconfig.get_config_var("Py_GIL_DISABLED")
TOOLKIT, ARCHS = (
    (ROCM_HOME, "PYTORCH_ROCM_ARCH")
    if torch.version.hip
    else (torch.version.cuda and CUDA_HOME, "TORCH_CUDA_ARCH_LIST")
)
WITH_GPU = bool(TOOLKIT and (torch.cuda.is_available() or os.environ.get(ARCHS)))
GPU_FLAGS = ["-O3", f"{'' if torch.version.hip else '-Xcompiler='}-fvisibility=hidden"]


def extension(kind: Callable[..., Extension], name: str, *sources: str) -> Extension:
    # The stable ABI runs loops on torch's threads; before it, OpenMP is compiled in.
    threads = [] if STABLE_TORCH else ["-fopenmp"]
    flags = ["-O3", "-ffp-contract=fast", "-fvisibility=hidden", *threads]
    if STABLE_TORCH:
        flags += ["-DTORCH_TARGET_VERSION=0x020a000000000000"]
    if kind is CUDAExtension:
        flags += ["-DUSE_CUDA"]
    if STABLE_PYTHON and torch.__version__ < "2.6":  # later ones define it themselves
        flags += ["-DPy_LIMITED_API=0x030A0000"]
    module = kind(
        f"wheelyard_kernels.{name}",
        [f"csrc/{source}" for source in ("bindings/module.cpp", *sources)],
        include_dirs=[str(Path("csrc").resolve())],
        extra_compile_args={"cxx": flags, "nvcc": GPU_FLAGS},
        extra_link_args=threads,
        py_limited_api=STABLE_PYTHON,
    )
    # Before 2.6, torch links this even for the limited API, which ties a module to one Python.
    module.libraries = [library for library in module.libraries if library != "torch_python"]
    return module


KERNELS = ("awq_dequantize", "awq_linear", "rms_norm", "silu_and_mul")
extensions = [
    extension(CppExtension, "_cpu", "bindings/cpu.cpp", *(f"cpu/{each}.cpp" for each in KERNELS))
]
if WITH_GPU:
    extensions.append(
        extension(
            CUDAExtension, "_cuda", "bindings/gpu.cpp", *(f"gpu/{each}.cu" for each in KERNELS)
        )
    )

setup(
    version=runpy.run_path("version.py")["__version__"],
    ext_modules=extensions,
    cmdclass={"build_ext": BuildExtension},
    options={"bdist_wheel": {"py_limited_api": "cp310"}} if STABLE_PYTHON else {},
)

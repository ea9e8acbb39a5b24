"""LLM operators for PyTorch, on CPU and CUDA."""

import importlib.metadata

from wheelyard_kernels import _native
from wheelyard_kernels.awq import AwqLinear, awq_dequantize
from wheelyard_kernels.functional import add_rms_norm, rms_norm, silu_and_mul

__all__ = [
    "AwqLinear",
    "__cpu_variant__",
    "__version__",
    "add_rms_norm",
    "awq_dequantize",
    "rms_norm",
    "silu_and_mul",
]
__version__ = importlib.metadata.version("wheelyard-kernels")
__cpu_variant__ = _native.CPU_VARIANT

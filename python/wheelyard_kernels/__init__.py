"""LLM operators for PyTorch, on CPU and CUDA."""

import importlib
import importlib.metadata
import importlib.util
from typing import Any, NoReturn

import torch

__all__ = ["__cpu_variant__", "__version__", "rms_norm"]
__version__ = importlib.metadata.version("wheelyard-kernels")

_cpu = importlib.import_module("._cpu", __name__)
# A wheel with several builds of the module names the chosen one; its last word is the CPU level.
__cpu_variant__: str = getattr(_cpu, "__variant__", "baseline").rpartition("-")[2]
if torch.version.cuda and importlib.util.find_spec("._cuda", __name__):
    importlib.import_module("._cuda", __name__)


def rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float = 1e-6) -> torch.Tensor:
    """`x / sqrt(mean(x**2) + eps) * weight` over the last dimension, computed in float32."""
    result: torch.Tensor = torch.ops.wheelyard_kernels.rms_norm.default(x, weight, eps)
    return result


def _fake_rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
    return x.new_empty(x.shape)


def _no_gradient(context: Any, gradient: torch.Tensor) -> NoReturn:
    raise RuntimeError("wheelyard_kernels.rms_norm is for inference, and has no gradient")


torch.library.register_fake("wheelyard_kernels::rms_norm", _fake_rms_norm)
torch.library.register_autograd("wheelyard_kernels::rms_norm", _no_gradient)

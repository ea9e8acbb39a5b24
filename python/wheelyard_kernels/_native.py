"""Loads the native modules, and tells torch what their operators return."""

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

cpu = importlib.import_module("._cpu", __package__)
is_gpu_torch = torch.version.cuda or torch.version.hip
has_cuda = is_gpu_torch and importlib.util.find_spec("._cuda", __package__)
cuda = importlib.import_module("._cuda", __package__) if has_cuda else None
ops = torch.ops.wheelyard_kernels

# A wheel with several builds of the module names the chosen one. Its last word is the CPU level.
CPU_VARIANT: str = getattr(cpu, "__variant__", "baseline").rpartition("-")[2]


def _register(name: str, fake: Callable[..., Any]) -> None:
    def no_gradient(*_: Any) -> NoReturn:
        raise RuntimeError(f"wheelyard_kernels.{name} is for inference, and has no gradient")

    # torch also comes here for a call with just one tensor on the meta device.
    def on_one_device(*arguments: Any) -> Any:
        if len({each.device for each in arguments if isinstance(each, Tensor)}) > 1:
            raise RuntimeError(f"every tensor of {name} must be on the device of the input")
        return fake(*arguments)

    for overload in ("", ".no_grad"):
        torch.library.register_fake(f"wheelyard_kernels::{name}{overload}", on_one_device)
    torch.library.register_autograd(f"wheelyard_kernels::{name}", no_gradient)


def _with_width(x: Tensor, width: int) -> Tensor:
    return x.new_empty((*x.shape[:-1], width))


_register("rms_norm", lambda x, *_: x.new_empty(x.shape))
_register("add_rms_norm", lambda x, *_: (x.new_empty(x.shape), x.new_empty(x.shape)))
_register("silu_and_mul", lambda x: _with_width(x, x.shape[-1] // 2))
_register("awq_linear", lambda x, *rest: _with_width(x, rest[-1]))
_register(
    "awq_dequantize",
    lambda qweight, _, scales, dtype: scales.new_empty(
        (qweight.shape[0], scales.shape[1]), dtype=dtype
    ),
)
torch.library.register_fake(
    "wheelyard_kernels::awq_expand",
    lambda x, words, *rest: x.new_empty((rest[-1], 8 * words.shape[1])),
)

"""The operators in plain torch, as their definition. Give them float64 for an exact answer."""

import torch
from torch import Tensor

NIBBLE_SHIFTS = (0, 16, 4, 20, 8, 24, 12, 28)
"""Where each of eight consecutive values lies in its word."""


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    wide = _wide(x)
    scale = torch.rsqrt(wide.square().mean(dim=-1, keepdim=True) + eps)
    return (wide * scale * weight).to(x.dtype)


def add_rms_norm(
    x: Tensor, residual: Tensor, weight: Tensor, eps: float = 1e-6
) -> tuple[Tensor, Tensor]:
    total = x + residual
    return rms_norm(total, weight, eps), total


def silu_and_mul(x: Tensor) -> Tensor:
    gate, up = _wide(x).tensor_split(2, dim=-1)
    return (torch.nn.functional.silu(gate) * up).to(x.dtype)


def unpack_columns(words: Tensor) -> Tensor:
    shifts = torch.tensor(NIBBLE_SHIFTS, dtype=torch.int32, device=words.device)
    return (words.unsqueeze(-1) >> shifts & 15).flatten(-2)


def awq_dequantize(
    qweight: Tensor, qzeros: Tensor, scales: Tensor, dtype: torch.dtype = torch.float16
) -> Tensor:
    values = unpack_columns(qweight).unflatten(
        0, (scales.shape[0], qweight.shape[0] // scales.shape[0])
    )
    steps = values - unpack_columns(qzeros).unsqueeze(1)
    return (steps * scales.float().unsqueeze(1)).flatten(0, 1).to(dtype)


def awq_linear(
    x: Tensor, qweight: Tensor, qzeros: Tensor, scales: Tensor, bias: Tensor | None = None
) -> Tensor:
    wide = _wide(x)
    result = wide @ awq_dequantize(qweight, qzeros, scales, wide.dtype)
    return (result if bias is None else result + bias).to(x.dtype)

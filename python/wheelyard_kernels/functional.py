"""The operators without weights of their own."""

from torch import Tensor, is_grad_enabled

from wheelyard_kernels._native import ops

# Looked up once: a small call takes only microseconds.
_rms_norm, _add_rms_norm = ops.rms_norm.no_grad, ops.add_rms_norm.no_grad
_silu_and_mul = ops.silu_and_mul.no_grad


def rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    """`x / sqrt(mean(x**2) + eps) * weight` over the last dimension, computed in float32."""
    is_traced = is_grad_enabled() and (x.requires_grad or weight.requires_grad)
    result: Tensor = (ops.rms_norm.default if is_traced else _rms_norm)(x, weight, eps)
    return result


def add_rms_norm(
    x: Tensor, residual: Tensor, weight: Tensor, eps: float = 1e-6
) -> tuple[Tensor, Tensor]:
    """`rms_norm(x + residual, weight, eps)`, and that sum. The arguments stay as they are."""
    is_traced = is_grad_enabled() and (
        x.requires_grad or residual.requires_grad or weight.requires_grad
    )
    operator = ops.add_rms_norm.default if is_traced else _add_rms_norm
    result: tuple[Tensor, Tensor] = operator(x, residual, weight, eps)
    return result


def silu_and_mul(x: Tensor) -> Tensor:
    """`silu(gate) * up`, for the two halves of the last dimension."""
    is_traced = is_grad_enabled() and x.requires_grad
    result: Tensor = (ops.silu_and_mul.default if is_traced else _silu_and_mul)(x)
    return result

"""Compares every operator with its float64 reference, on seeded random shapes."""

import random

import torch
from torch import Tensor

from wheelyard_kernels import reference
from wheelyard_kernels.awq import AwqLinear, awq_dequantize
from wheelyard_kernels.functional import add_rms_norm, rms_norm, silu_and_mul

DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def random_checkpoint(
    inputs: int, outputs: int, group: int, device: str = "cpu"
) -> tuple[Tensor, Tensor, Tensor]:
    def words(rows: int) -> Tensor:
        return torch.randint(
            -(2**31), 2**31, (rows, outputs // 8), dtype=torch.int32, device=device
        )

    scales = torch.empty(inputs // group, outputs, device=device).uniform_(0.001, 0.02).half()
    return words(inputs), words(inputs // group), scales


def assert_matches(actual: Tensor, exact: Tensor, noise: float = 1e-6) -> None:
    """Within one rounding, and `noise` times the typical size for sums that may cancel."""
    typical = float(exact.square().mean().sqrt()) if exact.numel() else 0
    limits = torch.finfo(actual.dtype)
    torch.testing.assert_close(
        actual.double(),
        exact,
        rtol=0.6 * limits.eps + 1e-6,
        atol=noise * typical + limits.tiny * limits.eps,
    )


def check(device: str = "cpu", seed: int = 0) -> None:
    """Raises an AssertionError if any result is wrong."""
    choose = random.Random(seed)
    torch.manual_seed(seed)
    leading = choose.choice([(), (1,), (choose.randint(2, 17),), (3, choose.randint(1, 40))])
    width, group = (
        choose.choice([4096, choose.randint(1, 70), choose.randint(70, 3000)]),
        choose.choice([32, 64, 128]),
    )
    checkpoint = random_checkpoint(
        group * choose.randint(1, 20), 8 * choose.randint(1, 40), group, device
    )
    bias = torch.randn(checkpoint[2].shape[1], device=device) if seed % 2 else None
    for dtype in DTYPES:
        x, residual, weight = (
            torch.randn(shape).to(device, dtype)
            for shape in ((*leading, width), (*leading, width), (width,))
        )
        assert_matches(rms_norm(x, weight), reference.rms_norm(x.double(), weight.double()))
        normed, total = add_rms_norm(x, residual, weight)
        torch.testing.assert_close(total, x + residual, rtol=0, atol=0)
        assert_matches(normed, reference.rms_norm(total.double(), weight.double()))
        both = torch.cat([4 * x, residual], dim=-1)
        assert_matches(silu_and_mul(both), reference.silu_and_mul(both.double()))
        dense = reference.awq_dequantize(*checkpoint, dtype)
        torch.testing.assert_close(awq_dequantize(*checkpoint, dtype), dense, rtol=0, atol=0)
        x = torch.randn(*leading, len(dense)).to(device, dtype)
        # With many rows, a GPU rounds the weights to the dtype of x.
        noise = 1e-4 + 4 * torch.finfo(dtype).eps * x.is_cuda
        exact = reference.awq_linear(x.double(), *checkpoint, bias)
        assert_matches(AwqLinear.from_checkpoint(*checkpoint, bias)(x), exact, noise)


def check_in_graph() -> None:
    """A capture fails on another stream's kernel, and a replay shows one that was not captured."""
    x, weight = torch.randn(2, 256, device="cuda"), torch.randn(256, device="cuda")
    layer = AwqLinear.from_checkpoint(*random_checkpoint(128, 64, 32, "cuda"))

    def steps() -> Tensor:
        return layer(silu_and_mul(add_rms_norm(rms_norm(x, weight), x, weight)[0]))

    steps()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = steps()
    x.normal_()
    graph.replay()
    torch.testing.assert_close(captured, steps(), rtol=0, atol=0)

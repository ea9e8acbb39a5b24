"""Run in an environment that has wheelyard-kernels installed."""

from pathlib import Path

import pytest
import torch

from wheelyard_kernels import reference, rms_norm

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NO_GPU)])


def inputs(shape, dtype=torch.float32, device="cpu"):
    torch.manual_seed(0)
    return torch.randn(shape).to(device, dtype), torch.randn(shape[-1]).to(device, dtype)


def check(x, weight):
    expected = reference.rms_norm(x.double(), weight.double(), 1e-5).to(x.dtype)
    torch.testing.assert_close(rms_norm(x, weight, 1e-5), expected)


@on_each_device
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "shape", [(1,), (4096,), (3, 31), (2, 5, 1000), (300, 4097), (0, 8), (2, 0)]
)
def test_matches_the_float64_reference(shape, dtype, device):
    check(*inputs(shape, dtype, device))


@on_each_device
def test_views(device):
    x, weight = inputs((64, 64), device=device)
    check(x.t(), weight)
    check(x[3:, ::2], weight[::2])
    check(x[:1].expand(5, 64), weight)


@pytest.mark.parametrize("dtype", DTYPES[1:])
@pytest.mark.parametrize("eps", [0.0, 3.0, -0.75])
def test_every_16_bit_value_is_read_and_rounded_as_torch_does(dtype, eps):
    weight = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    expected = (weight.float() / (1 + eps) ** 0.5).to(dtype)
    actual = rms_norm(torch.ones_like(weight), weight, eps)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("x", "weight", "message"),
    [
        (torch.ones(2, 4), torch.ones(3), r"weight must have shape \(4,\)"),
        (torch.ones(2, 4), torch.ones(1, 4), r"weight must have shape \(4,\)"),
        (torch.ones(4), torch.ones(4).half(), "weight must have the dtype of x"),
        (torch.ones(4).double(), torch.ones(4).double(), "float32, float16 or bfloat16"),
        (torch.ones(()), torch.ones(1), "at least one dimension"),
    ],
)
def test_bad_arguments(x, weight, message):
    with pytest.raises(RuntimeError, match=message):
        rms_norm(x, weight)


def test_a_gradient_is_an_error():
    x, weight = inputs((2, 8))
    with pytest.raises(RuntimeError, match="has no gradient"):
        rms_norm(x, weight.requires_grad_()).sum().backward()


@on_each_device
def test_opcheck(device):
    operator = torch.ops.wheelyard_kernels.rms_norm.default
    results = torch.library.opcheck(operator, (*inputs((3, 8), device=device), 1e-6))
    assert set(results.values()) == {"SUCCESS"}


def test_there_is_one_openmp_runtime():
    maps = Path("/proc/self/maps").read_text().splitlines()
    assert len({line.split()[-1] for line in maps if "libgomp" in line}) == 1

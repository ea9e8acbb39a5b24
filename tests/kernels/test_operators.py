"""Run in an environment that has wheelyard-kernels installed."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import wheelyard_kernels
from wheelyard_kernels import (
    AwqLinear,
    add_rms_norm,
    awq_dequantize,
    reference,
    rms_norm,
    selfcheck,
    silu_and_mul,
)
from wheelyard_kernels.selfcheck import DTYPES, assert_matches, random_checkpoint

LEVELS = ["baseline", "avx2", "avx512", "avx512bf16", "amx"]
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NO_GPU)])
ops = torch.ops.wheelyard_kernels


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@on_each_device
@pytest.mark.parametrize("seed", range(12))
def test_random_shapes_match_the_float64_reference(device, seed):
    selfcheck.check(device, seed)


@pytest.mark.parametrize("level", LEVELS[: LEVELS.index(wheelyard_kernels.__cpu_variant__)])
def test_every_lower_cpu_level_does_too(level):
    command = [sys.executable, "-m", "wheelyard_kernels", "--shapes=12"]
    env = os.environ | {"WHEELYARD_KERNELS_VARIANT": level, "CUDA_VISIBLE_DEVICES": ""}
    output = subprocess.check_output(command, env=env, text=True)
    assert f"CPU module: {level}\n" in output
    assert "Self-check on the CPU: passed" in output


@NO_GPU
def test_in_a_cuda_graph():
    selfcheck.check_in_graph()


def all_operators(x, weight, layer):
    return rms_norm(x, weight), *add_rms_norm(x, x, weight), silu_and_mul(x), layer(x)


@on_each_device
def test_views_and_empty_tensors(device):
    x, weights = torch.randn(64, 64, device=device), torch.randn(128, device=device)
    layer = AwqLinear.from_checkpoint(*random_checkpoint(64, 24, 32, device))
    offset = x.flatten()[1:129].view(2, 64)
    for view in (x.t(), x[3::7], x[:1].expand(2, 3, 64), offset, x[:0], x[:0].view(2, 0, 64)):
        expected = all_operators(view.contiguous().clone(), weights[::2].clone(), layer)
        torch.testing.assert_close(
            all_operators(view, weights[::2], layer), expected, rtol=0, atol=0
        )
        assert expected[-1].shape == (*view.shape[:-1], 24)
    assert rms_norm(x[:, :0], weights[:0]).shape == silu_and_mul(x[:, :0]).shape == (64, 0)


def every_value(dtype):
    return torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)


@pytest.mark.parametrize("dtype", DTYPES[1:])
@pytest.mark.parametrize("eps", [0.0, 3.0, -0.75])
def test_every_16_bit_value_is_read_and_rounded_as_torch_does(dtype, eps):
    weight = every_value(dtype)
    expected = (weight.float() / (1 + eps) ** 0.5).to(dtype)
    actual = rms_norm(torch.ones_like(weight), weight, eps)
    # The CPU's own conversion to bfloat16 flushes what is below 1e-38.
    torch.testing.assert_close(actual, expected, rtol=0, atol=1.2e-38, equal_nan=True)


@on_each_device
@pytest.mark.parametrize("dtype", DTYPES)
def test_silu_of_every_magnitude(dtype, device):
    gate = every_value(dtype if dtype != torch.float32 else torch.bfloat16).to(device, dtype)
    x = torch.cat([gate, torch.ones_like(gate)])
    expected = reference.silu_and_mul(x.double()).to(dtype)
    torch.testing.assert_close(silu_and_mul(x), expected, equal_nan=True)


def test_the_checkpoint_layout_is_autoawqs():
    """Its packer puts column order[i] of eight in the bits from 4 * i on."""
    values = torch.randint(16, (32, 8))
    word = sum(values[:, column] << 4 * i for i, column in enumerate([0, 2, 4, 6, 1, 3, 5, 7]))
    checkpoint = (
        word.int()[:, None],
        torch.full((1, 1), 0x33333333).int(),
        torch.full((1, 8), 0.5).half(),
    )
    assert torch.equal(awq_dequantize(*checkpoint), (values - 3).half() / 2)
    assert torch.equal(AwqLinear.from_checkpoint(*checkpoint)(torch.eye(32)), (values - 3) / 2)


def test_a_layer_stays_in_4_bits_and_survives_casts_and_saving():
    checkpoint, x = random_checkpoint(512, 256, 128), torch.randn(3, 512).bfloat16()
    layer = AwqLinear.from_checkpoint(*checkpoint, torch.ones(256).half())
    expected = layer(x)
    assert sum(each.nbytes for each in layer.state_dict().values()) < 0.55 * 512 * 256
    loaded = AwqLinear(512, 256, 128, bias=True)
    loaded.load_state_dict(layer.state_dict())
    for other in (loaded, copy.deepcopy(layer).bfloat16()):
        assert torch.equal(other(x), expected)


def test_activations_with_a_large_mean_and_outliers():
    checkpoint, x = random_checkpoint(4096, 64, 128), torch.randn(7, 4096) + 30
    x[:, ::500] *= 100
    for dtype in DTYPES:
        exact = reference.awq_linear(x.to(dtype).double(), *checkpoint)
        assert_matches(AwqLinear.from_checkpoint(*checkpoint)(x.to(dtype)), exact, 1e-4)


ONES = torch.ones(2, 32)
QWEIGHT, QZEROS, SCALES = random_checkpoint(32, 8, 32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rms_norm(ONES, torch.ones(3)), r"weight must have shape \(32,\), not \(3,\)"),
        (lambda: rms_norm(ONES, ONES[0].half()), "weight must have the dtype of x"),
        (lambda: rms_norm(ONES.double(), ONES[0].double()), "float32, float16 or bfloat16"),
        (lambda: rms_norm(ONES[0, 0], ONES[0, :1]), "at least one dimension"),
        (lambda: add_rms_norm(ONES, ONES[0], ONES[0]), r"residual must have shape \(2, 32\)"),
        (lambda: silu_and_mul(ONES[:, :3]), "must be even"),
        (lambda: awq_dequantize(QWEIGHT, QZEROS, SCALES.float()), "scales must have dtype float16"),
        (lambda: awq_dequantize(QWEIGHT[:16], QZEROS, SCALES), "group size must be 32, 64 or 128"),
        (lambda: awq_dequantize(QWEIGHT, QZEROS, SCALES, torch.int8), "dtype must be float32"),
        (lambda: AwqLinear.from_checkpoint(QWEIGHT.t(), QZEROS, SCALES), "scales must have shape"),
        (lambda: AwqLinear.from_checkpoint(QWEIGHT[:16], QZEROS, SCALES), "group size"),
        (lambda: AwqLinear.from_checkpoint(QWEIGHT, QZEROS.to("meta"), SCALES), "on the device"),
        (lambda: AwqLinear(64, 8, 32)(ONES), "last dimension of x must be 64, not 32"),
        (lambda: rms_norm(ONES, ONES[0].to("meta")), "on the device"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((RuntimeError, ValueError), match=message):
        call()


def test_a_gradient_is_an_error():
    x, weight = torch.randn(2, 32, requires_grad=True), torch.ones(32)
    results = [*all_operators(x, weight, AwqLinear(32, 8, 32)), ops.silu_and_mul(x)]
    results += [
        rms_norm(ONES, torch.nn.Parameter(weight)),
        awq_dequantize(QWEIGHT, QZEROS, SCALES.clone().requires_grad_()),
    ]
    for result in results:
        with pytest.raises(RuntimeError, match="has no gradient"):
            result.sum().backward()


@on_each_device
@pytest.mark.parametrize("overload", ["default", "no_grad"])
def test_opcheck(device, overload):
    x, checkpoint = torch.randn(3, 64, device=device), random_checkpoint(64, 24, 32, device)
    layer = AwqLinear.from_checkpoint(*checkpoint, torch.ones(24, device=device))
    for name, arguments in {
        "rms_norm": (x, x[0], 1e-6),
        "add_rms_norm": (x, x, x[0], 1e-6),
        "silu_and_mul": (x,),
        "awq_linear": (x, *layer.buffers(), 24),
        "awq_dequantize": (*checkpoint, torch.bfloat16),
    }.items():
        results = torch.library.opcheck(getattr(getattr(ops, name), overload), arguments)
        assert set(results.values()) == {"SUCCESS"}


@on_each_device
def test_under_torch_compile(device):
    checkpoint = random_checkpoint(64, 24, 32, device)
    weight, layer = torch.randn(64, device=device), AwqLinear.from_checkpoint(*checkpoint)

    def model(x):
        return *all_operators(x, weight, layer), awq_dequantize(*checkpoint)

    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for rows in (2, 40):
        x = torch.randn(rows, 64, device=device)
        torch.testing.assert_close(compiled(x), model(x), rtol=0, atol=0)


def test_there_is_one_openmp_runtime():
    maps = Path("/proc/self/maps").read_text().splitlines()
    assert len({line.split()[-1] for line in maps if "libgomp" in line}) == 1

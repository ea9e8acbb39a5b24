from importlib.metadata import version

import pytest
import torch

import wheelyard_example as example

no_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=no_gpu)])


@devices
def test_relu2(device):
    x = torch.randn(300, 7, device=device).T
    torch.testing.assert_close(example.relu2(x), x.relu() ** 2)


@devices
def test_softcap(device):
    x = torch.randn(1000, device=device) * 50
    torch.testing.assert_close(example.softcap(x, 30.0), 30 * torch.tanh(x / 30))


def test_other_types_are_refused():
    with pytest.raises(RuntimeError, match="must be float32"):
        example.softcap(torch.zeros(3, dtype=torch.int32), 1.0)


def test_the_cubins_are_installed():
    assert example.cubin("relu2", 90).startswith(b"\x7fELF")


def test_the_version_is_that_of_the_wheel():
    assert example.__version__ == version("wheelyard-example")

"""Two operators, each in a module of its own that is loaded when first used."""

from importlib import resources

import torch

from wheelyard_example.jit import load

__version__ = "0.5.0"


def relu2(x: torch.Tensor) -> torch.Tensor:
    """The square of `relu(x)`."""
    load("relu2")
    return torch.ops.example.relu2(x)


def softcap(x: torch.Tensor, cap: float) -> torch.Tensor:
    """`cap * tanh(x / cap)`."""
    load("softcap")
    return torch.ops.example.softcap(x, cap)


def cubin(name: str, sm: int) -> bytes:
    """A module's kernels for one GPU, for programs that launch them through the driver."""
    return resources.files("wheelyard_example_cubin").joinpath(f"{name}.sm_{sm}.cubin").read_bytes()

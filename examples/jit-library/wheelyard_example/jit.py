"""Takes a module from the JIT cache wheel, or compiles it."""

import functools
import importlib.util
from pathlib import Path

import torch

_SOURCES = Path(__file__).with_name("csrc")


@functools.cache
def load(name: str) -> None:
    if cache := importlib.util.find_spec("wheelyard_example_jit_cache"):
        library = Path(cache.origin or "").with_name(f"{name}.so")
        if library.exists():
            torch.ops.load_library(library)
            return
    from torch.utils import cpp_extension

    with_cuda = torch.cuda.is_available()
    cpp_extension.load(
        name,
        [str(_SOURCES / f"{name}{suffix}") for suffix in [".cpp"] + ["_kernel.cu"] * with_cuda],
        extra_cflags=["-O2"] + ["-DWITH_CUDA"] * with_cuda,
        is_python_module=False,
    )

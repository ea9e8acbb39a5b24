import os
from pathlib import Path

from setuptools import Extension, setup
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CppExtension, CUDAExtension

SOURCES = Path(__file__).resolve().parents[1] / "wheelyard_example/csrc"
MODULES = ["relu2", "softcap"]
VERSION = os.environ["EXAMPLE_VERSION"]


def module(name: str) -> Extension:
    path, sources = f"wheelyard_example_jit_cache.{name}", [f"{SOURCES}/{name}.cpp"]
    if not CUDA_HOME:
        return CppExtension(path, sources)
    sources.append(f"{SOURCES}/{name}_kernel.cu")
    return CUDAExtension(path, sources, define_macros=[("WITH_CUDA", None)])


setup(
    name="wheelyard-example-jit-cache",
    version=VERSION,
    install_requires=[f"wheelyard-example=={VERSION}"],
    packages=["wheelyard_example_jit_cache"],
    ext_modules=[module(name) for name in MODULES],
    cmdclass={"build_ext": BuildExtension.with_options(no_python_abi_suffix=True)},
)

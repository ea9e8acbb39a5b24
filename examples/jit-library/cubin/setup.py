import os
import subprocess
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

SOURCES = Path(__file__).resolve().parents[1] / "wheelyard_example/csrc"


class BuildCubins(build_py):
    def run(self) -> None:
        super().run()
        for source in SOURCES.glob("*_kernel.cu"):
            for arch in os.environ["TORCH_CUDA_ARCH_LIST"].replace(".", "").split(";"):
                name = f"{source.stem.removesuffix('_kernel')}.sm_{arch}.cubin"
                cubin = Path(self.build_lib, "wheelyard_example_cubin", name)
                subprocess.check_call(["nvcc", "-cubin", f"-arch=sm_{arch}", source, "-o", cubin])


setup(
    name="wheelyard-example-cubin",
    version=os.environ["EXAMPLE_VERSION"],
    packages=["wheelyard_example_cubin"],
    cmdclass={"build_py": BuildCubins},
)

"""Builds, checks and times wheelyard-kernels with only this machine's torch, nvcc and GPU."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from torch.utils.cpp_extension import CUDA_HOME

REPOSITORY = Path(__file__).parents[1]
SOURCES = ("csrc", "docs", "python", "pyproject.toml", "setup.py", "version.py")


def build(folder: Path) -> Path:
    """Builds in a copy, and with no installer. Returns the folder to import from."""
    for name in SOURCES:
        if (REPOSITORY / name).is_dir():
            shutil.copytree(REPOSITORY / name, folder / name, ignore=shutil.ignore_patterns("*.so"))
        else:
            shutil.copy(REPOSITORY / name, folder)
    command = [sys.executable, "setup.py", "--quiet", "egg_info", "build_ext", "--inplace"]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "python"


def main() -> None:
    argparse.ArgumentParser(
        description=__doc__, epilog="Other options go to operators.py."
    ).parse_known_args()
    sanitizer = shutil.which("compute-sanitizer") or shutil.which(
        f"{CUDA_HOME}/bin/compute-sanitizer"
    )
    if not torch.cuda.is_available() or not sanitizer:
        sys.exit("This needs a GPU that torch can use, and a CUDA toolkit with compute-sanitizer.")
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"PYTHONPATH": str(build(Path(folder)))}
        check = [sys.executable, "-m", "wheelyard_kernels"]
        subprocess.run([*check, "--shapes=40"], env=env, check=True)
        # torch's allocator would hide an access past a tensor's end.
        uncached = env | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        eager = "from wheelyard_kernels.selfcheck import check\nfor n in range(6): check('cuda', n)"
        for tool in ("memcheck", "racecheck", "synccheck"):
            options = [
                f"--tool={tool}",
                "--error-exitcode=1",
                "--kernel-name",
                "kns=wheelyard_kernels",
            ]
            subprocess.run(
                [sanitizer, *options, sys.executable, "-c", eager], env=uncached, check=True
            )
        timing = [
            sys.executable,
            str(REPOSITORY / "benchmarks/operators.py"),
            "--device=cuda",
            *sys.argv[1:],
        ]
        subprocess.run(timing, env=env, check=True)


if __name__ == "__main__":
    main()

"""The kernels for hardware that is not here: emulated, modelled, or under qemu."""

import re
import shutil

import pytest

from projects import REPOSITORY, conda_programs, run
from wheelyard.plan.cpu import cpu_levels
from wheelyard.variants.loader import Machine, cpu_objection

NATIVE, SOURCES = REPOSITORY / "tests/native", REPOSITORY / "csrc"
CPU, GPU = sorted(SOURCES.glob("cpu/*.cpp")), sorted(SOURCES.glob("gpu/*.cu"))
LEVELS = cpu_levels("x86_64")


def check(compiler, folder, *arguments, emulator=()):
    flags = ["-std=c++20", "-O2", "-static", f"-I{NATIVE}", f"-I{SOURCES}"]
    run(compiler, NATIVE / "check.cpp", *arguments, *flags, "-o", folder / "check")
    output = run(*emulator, folder / "check").stdout
    assert int(re.search(r"(\d+) values match", output)[1]) > 100_000
    return output


@pytest.mark.parametrize(("warp", "most_blocks"), [(32, 1 << 20), (64, 2)])
def test_the_gpu_kernels_in_emulation(cell_build, tmp_path, warp, most_blocks):
    """With few blocks, each kernel has to loop. A misaligned wide load traps, as on a GPU."""
    flags = [
        "-DON_GPU",
        f"-DWARP={warp}",
        f"-DKERNELS_MOST_BLOCKS={most_blocks}",
        f"-I{NATIVE}/emulated",
    ]
    flags += [
        "-fno-strict-aliasing",
        "-fsanitize=alignment,bounds,shift",
        "-fsanitize-undefined-trap-on-error",
    ]
    check(cell_build("cpu").compilers.tool("g++"), tmp_path, *flags, "-x", "c++", *GPU)


@pytest.mark.skipif(
    bool(cpu_objection({"features": LEVELS["avx512bf16"].features}, Machine())),
    reason="the rest of the AMX variant needs AVX-512 BF16",
)
def test_amx_against_a_model_of_its_instructions(cell_build, tmp_path):
    flags = [*LEVELS["amx"].flags, "-include", NATIVE / "tile_model.h"]
    assert "tiles were used" in check(
        cell_build("cpu").compilers.tool("g++"), tmp_path, *flags, *CPU
    )


@pytest.mark.skipif(
    not shutil.which("qemu-aarch64-static"), reason="needs qemu; .ci/run installs it"
)
def test_neon_under_qemu(tmp_path):
    programs = conda_programs("gxx_impl_linux-aarch64 14.*", "sysroot_linux-aarch64 2.28.*")
    compiler = programs / "aarch64-conda-linux-gnu-g++"
    check(compiler, tmp_path, *CPU, emulator=["qemu-aarch64-static"])

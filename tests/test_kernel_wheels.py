"""This repository's own package, built by the README's command and used as a user would."""

import functools
import json
import os
import re
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from packaging.version import Version

from projects import (
    REPOSITORY,
    cell_build_for,
    cuobjdump_archs,
    dist_info_file,
    extracted,
    kernels_checkout,
    run,
    run_as_typed,
    shell_blocks,
)
from wheelyard import __version__
from wheelyard.toolchain.environment import Uv

WHEELS = {
    "cu121": (f"{__version__}+cu121torch2.4", "torch==2.4.*"),
    "cpu": (f"{__version__}+cpu", "torch>=2.10"),
    "cu128": (f"{__version__}+cu128", "torch>=2.10"),
    "cu130": (f"{__version__}+cu130", "torch>=2.10"),
}
QEMU = "qemu-x86_64-static"
COMPUTES = """
import wheelyard_kernels.selfcheck
wheelyard_kernels.selfcheck.check()
print(wheelyard_kernels.__cpu_variant__)
"""


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    return kernels_checkout(tmp_path_factory.mktemp("checkout"))


@pytest.fixture(scope="module")
def wheel(checkout):
    """Builds a target's when it is first asked for."""

    @functools.cache
    def wheel(target):
        if target == "cu121":
            run_as_typed(shell_blocks("README.md")[0], checkout.root)
        else:
            checkout.command("nox", "-s", f"build-3.12-{target}")
        (path,) = checkout.root.glob(f"dist/wheelyard_kernels-*+{target}*")
        assert (
            path.name
            == f"wheelyard_kernels-{WHEELS[target][0]}-cp310-abi3-manylinux_2_28_x86_64.whl"
        )
        return path

    return wheel


def long(*targets):
    return [pytest.param(target, marks=pytest.mark.long) for target in targets]


@pytest.mark.parametrize("target", ["cu121", *long("cpu", "cu128", "cu130")])
def test_the_wheel_is_what_its_name_says(checkout, wheel, target, tmp_path):
    version, torch = WHEELS[target]
    metadata = dist_info_file(wheel(target), "METADATA").splitlines()
    assert {f"Version: {version}", f"Requires-Dist: {torch}"} <= set(metadata)

    plan = checkout.plan()
    cell_build = cell_build_for(plan, *plan.select(f"3.12-{target}"))
    libraries = sorted(extracted(wheel(target), tmp_path).rglob("*.so*"))
    names = [
        f"_cpu.{level}.abi3.so" for level in ("amx", "avx2", "avx512", "avx512bf16", "baseline")
    ]
    assert [path.name for path in libraries] == names + ["_cuda.abi3.so"] * (target != "cpu")
    if target != "cpu":
        assert cuobjdump_archs(cell_build, libraries[-1]) == {
            arch.sm for arch in cell_build.cell.archs
        }
    headers = run(cell_build.compilers.tool("objdump"), "-p", *libraries).stdout
    for family, newest in {"GLIBC": "2.28", "GLIBCXX": "3.4.24", "CXXABI": "1.3.11"}.items():
        assert max(map(Version, re.findall(rf"{family}_([\d.]+)", headers))) <= Version(newest)
    folders = ":".join(re.findall(r"R(?:UN)?PATH\s+(\S+)", headers)).split(":")
    assert all(folder.startswith("$ORIGIN/") for folder in folders)
    assert "libtorch_python" not in headers


@pytest.mark.parametrize("target", ["cu121", *long("cu130")])
def test_the_wheel_installs_beside_torch_and_computes(checkout, wheel, target):
    wheel(target)
    output = checkout.command("nox", "-s", f"test-3.12-{target}").stdout
    assert re.search(r"imported; \d\d+ tests passed", output)


@contextmanager
def beside_torch(checkout, target):
    """A new environment's Python, in the cache so that torch is linked rather than copied."""
    plan = checkout.plan()
    cell_build = cell_build_for(plan, *plan.select(f"3.12-{target}"))
    with cell_build.cache.in_use(), cell_build.cache.work_folder() as folder:
        python, uv = folder / "venv/bin/python", Uv(cell_build.cache)
        uv.run(["venv", f"--python={cell_build.python.path}/bin/python", folder / "venv"], "")

        def uv_pip(verb, *arguments):
            uv.run(["pip", verb, f"--python={python}", *arguments], verb)

        uv_pip("install", cell_build.cell.torch.requirement)  # numpy would not start on Nehalem
        yield python, uv_pip


@pytest.mark.long
def test_a_clone_releases_a_channel_that_pip_and_uv_install_from(checkout):
    """Beside a later torch than it was built with, as the stable ABI promises."""
    output = checkout.command("invoke", "release", "--only", "cpu", "--yes").stdout
    assert checkout.git("status", "--porcelain") == ""
    assert checkout.git("describe") == f"v{__version__}\n"
    channel = (checkout.root / "releases/cpu").as_uri()
    assert f'"wheelyard=={__version__}" --extra-index-url {channel}/' in output
    with beside_torch(checkout, "cu130") as (python, uv_pip):
        uv_pip("install", f"--index={channel}", "wheelyard-kernels")
        run(python, "-I", "-c", COMPUTES)
        uv_pip("uninstall", "wheelyard-kernels")
        pip = [sys.executable, "-m", "pip", f"--python={python}"]
        run(*pip, "install", f"--index-url={channel}", "wheelyard-kernels")
        run(python, "-I", "-c", COMPUTES)


@pytest.fixture(scope="module")
def merged(checkout, wheel):
    wheel("cu128"), wheel("cu130")
    checkout.command("nox", "-s", "merge")
    (path,) = checkout.root.glob("dist/merged/*")
    assert f"-{__version__}+cu128.cu130-" in path.name
    return path


@pytest.mark.parametrize(("target", "major"), [("cu128", 12), ("cu130", 13)])
@pytest.mark.long
def test_one_wheel_loads_the_cuda_module_of_the_installed_torch(checkout, merged, target, major):
    maps = "print(*{line.split('/')[-1] for line in open('/proc/self/maps')})"
    with beside_torch(checkout, target) as (python, uv_pip):
        uv_pip("install", merged)
        loaded = run(python, "-I", "-c", f"{COMPUTES}\n{maps}").stdout.split()
    assert sorted(name for name in loaded if re.match(r"_cuda\.|libcudart", name)) == [
        f"_cuda.{target}.abi3.so",
        f"libcudart.so.{major}",
    ]
    assert len([name for name in loaded if name.startswith("_cpu.")]) == 1


@pytest.mark.skipif(not shutil.which(QEMU), reason=f"{QEMU} is not on PATH; .ci/run installs it")
@pytest.mark.long
def test_one_wheel_computes_on_new_and_old_cpus(checkout, wheel):
    flags = set(Path("/proc/cpuinfo").read_text().split())
    levels = {"amx_bf16": "amx", "avx512_bf16": "avx512bf16", "avx512bw": "avx512", "avx2": "avx2"}
    native = next(level for flag, level in levels.items() if flag in flags)
    with beside_torch(checkout, "cu121") as (python, uv_pip):
        uv_pip("install", wheel("cu121"))
        for emulator, variant in (
            ([], native),
            ([QEMU, "-cpu", "Haswell"], "avx2"),
            ([QEMU, "-cpu", "Nehalem"], "baseline"),
        ):
            assert run(*emulator, python, "-I", "-c", COMPUTES).stdout.split()[-1] == variant


@pytest.mark.long
def test_dev_rebuilds_only_what_changed(checkout):
    checkout.command("nox", "-s", "dev")
    source = checkout.root / "csrc/cpu/rms_norm.cpp"
    source.write_text(source.read_text().replace("scale = 1 /", "scale = 2 /"))
    output = checkout.command("nox", "-s", "dev").stdout
    assert re.findall(r"(\S+): compiled", output) == ["csrc/cpu/rms_norm.cpp"]
    python = checkout.root / ".nox/wheelyard/dev-3.12-cpu/venv/bin/python"
    use = "import torch, wheelyard_kernels as k; print(k.rms_norm(*torch.ones(2, 1), 0.0).item())"
    assert run(python, "-c", use).stdout == "2.0\n"
    commands = json.loads((checkout.root / "compile_commands.json").read_text())
    (entry,) = (each for each in commands if each["file"] == str(source))
    run(*entry["arguments"], "-o", os.devnull, cwd=entry["directory"])
    shutil.rmtree(checkout.root / ".nox")


def test_both_packages_have_one_version():
    assert (REPOSITORY / "version.py").read_text() == f'__version__ = "{__version__}"\n'

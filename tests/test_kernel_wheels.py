"""This repository's own package, built by the README's command and used as a user would."""

import json
import os
import re
import shutil

import pytest
from packaging.version import Version
from uv import find_uv_bin

from projects import REPOSITORY, Project, cuobjdump_archs, dist_info_file, extracted, job_for, run
from wheelyard import __version__
from wheelyard.builders.source import stage

WHEELS = {
    "cu121": (f"{__version__}+cu121torch2.4", "torch==2.4.*"),
    "cpu": (f"{__version__}+cpu", "torch>=2.10"),
    "cu130": (f"{__version__}+cu130", "torch>=2.10"),
}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    return Project(stage(REPOSITORY, tmp_path_factory.mktemp("checkout") / "repository", None))


@pytest.fixture(scope="module")
def wheels(checkout):
    checkout.command("nox", "-s", *(f"build-3.12-{target}" for target in WHEELS))
    return {
        target: checkout.root
        / f"dist/wheelyard_kernels-{version}-cp310-abi3-manylinux_2_28_x86_64.whl"
        for target, (version, _) in WHEELS.items()
    }


@pytest.mark.parametrize("target", WHEELS)
def test_the_wheel_is_what_its_name_says(checkout, wheels, target, tmp_path):
    assert sorted(checkout.root.glob("dist/*")) == sorted(wheels.values())
    version, torch = WHEELS[target]
    metadata = dist_info_file(wheels[target], "METADATA").splitlines()
    assert {f"Version: {version}", f"Requires-Dist: {torch}"} <= set(metadata)

    plan = checkout.plan()
    job = job_for(plan, *plan.select(f"3.12-{target}"))
    libraries = sorted(extracted(wheels[target], tmp_path).rglob("*.so*"))
    assert [path.name for path in libraries] == ["_cpu.abi3.so", "_cuda.abi3.so"][
        : 1 + (target != "cpu")
    ]
    if target != "cpu":
        assert cuobjdump_archs(job, libraries[1]) == {arch.sm for arch in job.cell.archs}
    headers = run(job.compilers.tool("objdump"), "-p", *libraries).stdout
    for family, newest in {"GLIBC": "2.28", "GLIBCXX": "3.4.24", "CXXABI": "1.3.11"}.items():
        assert max(map(Version, re.findall(rf"{family}_([\d.]+)", headers))) <= Version(newest)
    folders = ":".join(re.findall(r"R(?:UN)?PATH\s+(\S+)", headers)).split(":")
    assert all(folder.startswith("$ORIGIN/") for folder in folders)
    assert "libtorch_python" not in headers


@pytest.mark.parametrize(
    ("target", "beside"), [("cu121", "cu121"), ("cpu", "cpu"), ("cpu", "cu130"), ("cu130", "cu130")]
)
def test_the_wheel_installs_beside_torch_and_computes(checkout, wheels, target, beside):
    plan = checkout.plan()
    job = job_for(plan, *plan.select(f"3.12-{beside}"))
    # In the cache, so that torch is linked rather than copied.
    with job.cache.in_use(), job.cache.work_folder() as folder:
        venv, uv = folder / "venv", [find_uv_bin(), f"--cache-dir={job.cache.downloads}/uv"]
        run(*uv, "venv", f"--python={job.python.path}/bin/python", venv, cwd=folder)
        wanted = [job.cell.torch.requirement, "numpy", "pytest", "setuptools", wheels[target]]
        run(*uv, "pip", "install", f"--python={venv}", *wanted, cwd=folder)
        shutil.copytree(REPOSITORY / "tests/kernels", folder / "tests")
        assert (
            " passed" in run(venv / "bin/python", "-m", "pytest", "-q", "tests", cwd=folder).stdout
        )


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

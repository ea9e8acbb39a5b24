"""This repository's own package, built by the README's command and used as a user would."""

import json
import os
import re
import shutil
import sys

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
    copy = stage(REPOSITORY, tmp_path_factory.mktemp("checkout") / "repository", None)
    shutil.rmtree(copy / ".git", ignore_errors=True)
    # Each further Python would download its own torch.
    settings = (copy / "pyproject.toml").read_text()
    (copy / "pyproject.toml").write_text(re.sub(r"(?m)^python = .*", 'python = ["3.12"]', settings))
    return Project(copy).commit()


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
    assert sorted(checkout.root.glob("dist/wheelyard_kernels*")) == sorted(wheels.values())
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


@pytest.mark.parametrize("target", ["cu121", "cu130"])
def test_the_wheel_installs_beside_torch_and_computes(checkout, wheels, target):
    output = checkout.command("nox", "-s", f"test-3.12-{target}").stdout
    assert re.search(r"imported; \d\d+ tests passed", output)


def test_a_clone_releases_a_channel_that_pip_and_uv_install_from(checkout, wheels):
    """Beside a later torch than it was built with, as the stable ABI promises."""
    output = checkout.command("invoke", "release", "--only", "cpu", "--yes").stdout
    assert checkout.git("status", "--porcelain") == ""
    assert checkout.git("describe") == f"v{__version__}\n"
    channel = (checkout.root / "releases/cpu").as_uri()
    assert f'"wheelyard=={__version__}" --extra-index-url {channel}/' in output
    plan = checkout.plan()
    job = job_for(plan, *plan.select("3.12-cu130"))
    use = (
        "import torch, wheelyard_kernels as k; print(k.rms_norm(*torch.ones(2, 1) * 3, 0.0).item())"
    )
    # In the cache, so that torch is linked rather than copied.
    with job.cache.in_use(), job.cache.work_folder() as folder:
        python = folder / "venv/bin/python"
        uv = [find_uv_bin(), f"--cache-dir={job.cache.downloads}/uv"]
        run(*uv, "venv", f"--python={job.python.path}/bin/python", folder / "venv", cwd=folder)
        run(
            *uv,
            "pip",
            "install",
            f"--python={python}",
            job.cell.torch.requirement,
            "numpy",
            cwd=folder,
        )
        for install in (
            [*uv, "pip", "install", f"--python={python}", f"--index={channel}"],
            [
                sys.executable,
                "-m",
                "pip",
                f"--python={python}",
                "install",
                f"--index-url={channel}",
            ],
        ):
            run(*install, "wheelyard-kernels", cwd=folder)
            assert run(python, "-c", use, cwd=folder).stdout == "3.0\n"
            run(*uv, "pip", "uninstall", f"--python={python}", "wheelyard-kernels", cwd=folder)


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

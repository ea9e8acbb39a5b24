import json
from dataclasses import replace

import pytest

from projects import cell_build_for, environment_of, sandbox
from wheels import stand_in_torch
from wheelyard.errors import SettingsError, ToolchainError
from wheelyard.plan.matrix import load_plan
from wheelyard.toolchain.cache import Cache
from wheelyard.toolchain.environment import Uv, cached_environment, environment_request
from wheelyard.toolchain.lockfile import Lock
from wheelyard.toolchain.python import python_request


@pytest.fixture
def install_torch_2_6(project, tmp_path):
    def install(target):
        settings = f"""
            [tool.wheelyard]
            python = ["3.12"]
            torch-index = "{tmp_path.as_uri()}/index/{{target}}"
            targets.{target}.torch = ["2.6.0"]
        """
        cell_build = cell_build_for(project.write({"pyproject.toml": settings}).plan())
        private = Uv.for_cell(replace(cell_build.cache, root=tmp_path / "cache"), cell_build.cell)
        return cached_environment(
            private,
            cell_build.cell,
            cell_build.python,
            "torch",
            [cell_build.cell.torch.requirement],
        ).torch

    return install


def test_the_abi_is_read_from_the_installed_torch(install_torch_2_6, tmp_path):
    stand_in_torch(tmp_path / "index", "cu124", "12.4", False)
    stand_in_torch(tmp_path / "index", "cu126", "12.6", True)
    assert [install_torch_2_6(each).cxx11_abi for each in ("cu124", "cu126")] == [False, True]


@pytest.mark.parametrize(("target", "abi"), [("cu121", 0), ("cu130", 1)])
def test_any_build_system_compiles_with_torchs_abi(project, target, abi):
    source = f"#include <string>\nstatic_assert(_GLIBCXX_USE_CXX11_ABI == {abi});"
    with sandbox(cell_build_for(project.configure(target).plan()), {"a.cpp": source}) as box:
        assert box.compile("g++", *box.torch_flags, "-c", "a.cpp", "-o", "a.o").outcome != "failed"


def test_a_torch_of_the_wrong_flavour_is_refused(install_torch_2_6, tmp_path):
    stand_in_torch(tmp_path / "index", "cu126", "12.4", False)
    with pytest.raises(ToolchainError, match=r"built for CUDA 12\.4, but cu126 needs"):
        install_torch_2_6("cu126")


@pytest.mark.parametrize("target", ["cu121", "cu130"])
def test_cuda_libraries_come_from_torchs_wheels(project, target):
    source = """
        #include <cub/block/block_reduce.cuh>
        #include <cublas_v2.h>
        #include <curand_kernel.h>
        #include <cusolverDn.h>
        #include <cusparse.h>
        int create(cublasHandle_t* handle) { return cublasCreate(handle); }
    """
    with sandbox(cell_build_for(project.configure(target).plan()), {"k.cu": source}) as box:
        box.run("nvcc", "-Xcompiler=-fPIC", "-c", "k.cu", "-o", "k.o")
        box.run("g++", "-shared", "k.o", "-lcublas", "-lcudart", "-o", "k.so")
        assert f"libcublas.so.{target[2:4]}" in box.run("objdump", "-p", "k.so").stdout


def test_an_installed_toolkit_is_used_and_checked(project):
    toolkit = cell_build_for(project.configure("cu121", torch=False).plan()).compilers.toolkit
    project.configure("cu121", torch=False, extra=f'toolkit = "{toolkit}"').with_nvcc()
    assert project.build().wheel.archs
    assert not cell_build_for(project.plan()).compilers.tool("nvcc").exists()
    project.configure("cu130", torch=False, extra=f'toolkit = "{toolkit}"')
    with pytest.raises(
        ToolchainError, match=r"is CUDA 12\.1, but the wheel would be labelled cu130"
    ):
        _ = cell_build_for(project.plan()).compilers


def test_builds_follow_the_lock_file(project):
    project.configure("cpu", torch=False).without_torch().command("invoke", "lock")
    path = project.root / "wheelyard.lock"
    document = json.loads(path.read_text())
    pins = [pin for solution in document["solutions"] for pin in solution["pins"]]
    assert all("==" in pin for pin in pins)
    assert any(pin.startswith("gxx_impl") and "sha256=" in pin for pin in pins)
    assert "://" not in path.read_text()

    (newest,) = (pin for pin in pins if pin.startswith("setuptools=="))
    path.write_text(path.read_text().replace(newest, "setuptools==80.9.0"))
    cell_build = cell_build_for(project.plan())
    assert cell_build.python.facts["pins"] == cell_build.recipe.lock.pins(
        python_request(cell_build.cell)
    )
    assert (environment_of(cell_build).site / "setuptools-80.9.0.dist-info").exists()
    assert project.build().wheel

    project.configure("cpu", torch=False, pythons=["3.11"])
    done = project.command("nox", "-s", "build", check=False)
    assert (done.returncode, "Run `invoke lock`" in done.stdout) == (2, True)


def test_format_1_of_the_lock_file_opens(project):
    stored = """{"format": 1, "solutions": [{"title": "build tools for Python 3.12",
        "source": "3.12", "platform": "%s", "wants": ["ninja"], "pins": ["ninja==1.13.0"]}]}"""
    request = environment_request(project.configure("cpu", torch=False).plan().cells[0], [])
    project.write({"wheelyard.lock": stored % request.platform})
    assert Lock.load(project.root).pins(request) == ["ninja==1.13.0"]


@pytest.mark.parametrize(
    ("text", "message"), [('{"format": 2}', "Upgrade wheelyard"), ("<<<<<<< HEAD", "is damaged")]
)
def test_a_lock_file_that_cannot_be_read_is_kept(project, text, message):
    project.configure("cpu", torch=False).without_torch().write({"wheelyard.lock": text})
    with pytest.raises(SettingsError, match=message):
        Lock.load(project.root)
    assert project.command("invoke", "lock", check=False).returncode == 2
    assert (project.root / "wheelyard.lock").read_text() == text


def test_a_password_in_the_index_stays_out_of_the_log_and_the_lock(project, tmp_path):
    project.configure("cpu", extra='torch-index = "http://user:hunter2@127.0.0.1:9/simple"')
    cell_build = cell_build_for(load_plan(project.root))
    assert "hunter2" not in repr(environment_request(cell_build.cell, []))
    with (tmp_path / "log").open("w+") as log, pytest.MonkeyPatch.context() as patch:
        patch.setenv("UV_OFFLINE", "1")
        uv = Uv.for_cell(Cache(tmp_path / "cache", tmp_path, 0), cell_build.cell, log)
        with pytest.raises(Exception, match="Could not install torch") as raised:
            cached_environment(uv, cell_build.cell, cell_build.python, "torch", ["torch==2.4.1"])
    assert "hunter2" not in str(raised.value) + (tmp_path / "log").read_text()

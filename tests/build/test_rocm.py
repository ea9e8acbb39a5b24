"""torch's own HIP build path and clang's HIP compiler, with stand-ins for the rest of ROCm.

PyPI has no ROCm torch. Its CUDA one is made to say that it is one, and gets empty HIP libraries.
"""

import re
from dataclasses import replace

import pytest

from projects import REQUIRES, cell_build_for, kernels_checkout, members, run, sandbox
from wheelyard.build import workspace
from wheelyard.build.schedule import build_session
from wheelyard.plan.versions import Torch
from wheelyard.toolchain.environment import Uv, environment_request, read_environment

TARGET = """
[tool.wheelyard.compatibility.torch."2.11"]
targets = ["cu130", "rocm6.1"]
[tool.wheelyard.targets."rocm6.1"]
torch = ["2.11.0"]
archs = ["gfx90a", "gfx942", "gfx1100"]
toolkit = "{}"
[tool.pytest.ini_options]"""
HIPCC = """#!/bin/sh
[ "$1" = --version ] && echo "HIP version: 6.1.0" && exit
PATH={llvm}:$PATH exec clang++ -x hip --hip-path={rocm} --hip-version=6.1 \\
  --rocm-device-lib-path={llvm}/../lib/amdgcn/bitcode "$@"
"""
RUNTIME = (
    "__hipRegisterFatBinary __hipRegisterFunction __hipRegisterVar __hipUnregisterFatBinary "
    "__hipPopCallConfiguration hipGetErrorString hipLaunchKernel"
)


def stub(gcc, library, functions=""):
    source = library.with_name("stub.c")
    source.write_text("".join(f"long {name}() {{ return 0; }}\n" for name in functions.split()))
    run(gcc, "-shared", "-fPIC", f"-Wl,-soname,{library.name}", source, "-o", library)


@pytest.fixture
def rocm(llvm, cell_build, tmp_path):
    """HIP 6.1's real headers come with triton 3.0."""
    rocm = tmp_path / "rocm"
    for name in ("bin", "lib"):
        (rocm / name).mkdir(parents=True)
    install = [
        "pip",
        "install",
        "--no-deps",
        f"--python={cell_build('cpu').python.path}/bin/python",
        f"--target={tmp_path}/site",
    ]
    Uv(cell_build("cpu").cache).run([*install, "triton==3.0.0"], "install triton")
    (rocm / "include").symlink_to(tmp_path / "site/triton/backends/amd/include")
    (rocm / "bin/hipcc").write_text(HIPCC.format(llvm=llvm, rocm=rocm))
    (rocm / "bin/hipcc").chmod(0o755)
    stub(cell_build("cpu").compilers.tool("gcc"), rocm / "lib/libamdhip64.so.6", RUNTIME)
    (rocm / "lib/libamdhip64.so").symlink_to("libamdhip64.so.6")
    return rocm


@pytest.fixture
def rocm_torch(cell_build, monkeypatch):
    cpu = cell_build("cpu")
    cell = replace(cpu.cell, torch=Torch.parse("2.11.0"))
    with cpu.cache.in_use(), cpu.cache.work_folder() as folder:
        wants = environment_request(cell, REQUIRES).wants
        uv = Uv(cpu.cache, target=cell.target)
        facts = uv.create(folder / "env", cpu.python.path / "bin/python", "torch", wants)
        facts["torch"] |= {"cuda": None, "hip": "6.1.0"}
        torch = read_environment(cell, folder / "env", facts).site / "torch"
        text = (torch / "version.py").read_text()
        (torch / "version.py").unlink()  # it is linked to the cache's copy
        (torch / "version.py").write_text(f"{text}\ncuda, hip, rocm = None, '6.1.0', '6.1.0'\n")
        gcc = cpu.compilers.tool("gcc")
        stub(gcc, torch / "lib/libc10_hip.so")
        stub(gcc, torch / "lib/libtorch_hip.so", "aoti_torch_get_current_cuda_stream")
        (record,) = torch.parent.glob("torch-*/RECORD")
        text = record.read_text()
        record.unlink()
        record.write_text(f"{text}torch/lib/libc10_hip.so,,\ntorch/lib/libtorch_hip.so,,\n")
        monkeypatch.setattr(
            workspace,
            "cached_environment",
            lambda _, cell, *__: read_environment(cell, folder / "env", facts),
        )
        yield


@pytest.mark.long
def test_the_kernels_build_for_three_amd_gpus(rocm, rocm_torch, tmp_path):
    levels = 'cpu-levels."wheelyard_kernels._cpu" = ["baseline", "avx2"]'
    edits = {r"\[tool.pytest.ini_options\]": TARGET.format(rocm), "cpu-levels.*": levels}
    checkout = kernels_checkout(tmp_path, edits)
    build_session(checkout.plan(), "3.12-rocm6.1")
    (wheel,) = checkout.root.glob("dist/*")
    assert "+rocm6.1-" in wheel.name
    assert "wheelyard_kernels/_cuda.abi3.so" in members(wheel)
    report = run("wheelyard", "audit", "--json", wheel).stdout
    assert all(f'"{arch}"' in report for arch in ("gfx90a", "gfx942", "gfx1100"))
    assert checkout.git("status", "--porcelain") == ""  # hipify worked on a copy
    (log,) = checkout.root.glob(".nox/wheelyard/logs/*")
    assert re.findall(r"rms_norm.hip: (\w+)", log.read_text()) == ["compiled", "cached"]


def test_a_header_that_only_one_gpus_pass_reads_is_part_of_the_cache(rocm, project):
    project.configure("cpu", torch=False).without_torch()
    table = f'[tool.wheelyard.targets."rocm6.1"]\ntorch = []\ntoolkit = "{rocm}"\n'
    project.write({"pyproject.toml": (project.root / "pyproject.toml").read_text() + table})
    plan = project.plan()
    source = '#ifdef __gfx942__\n#include "a.h"\n#endif\n'

    def outcome(header):
        with sandbox(
            cell_build_for(plan, *plan.select("3.12-rocm6.1")), {"k.hip": source, "a.h": header}
        ) as box:
            archs = ("--offload-arch=gfx90a", "--offload-arch=gfx942")
            return box.compile("hipcc", *archs, "-c", "k.hip", "-o", "k.o").outcome

    assert [*map(outcome, ("", "", "int a;"))] == ["compiled", "hit", "compiled"]

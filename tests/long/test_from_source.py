"""wheelyard-kernels as pip builds it, with a toolkit and without, and no wheelyard."""

import os

import pytest

from projects import cell_build_for, environment_of, kernels_checkout, run
from wheelyard.testing.runner import with_compilers


@pytest.mark.parametrize(("target", "modules"), [("cpu", ["_cpu"]), ("cu130", ["_cpu", "_cuda"])])
def test_pip_installs_the_kernels_from_source(tmp_path, target, modules):
    checkout = kernels_checkout(tmp_path)
    plan = checkout.plan()
    cell_build = cell_build_for(plan, plan.select(f"3.12-{target}")[0])
    theirs, python = environment_of(cell_build), tmp_path / "venv/bin/python"
    run(cell_build.python.path / "bin/python", "-m", "venv", tmp_path / "venv")
    site = tmp_path / "venv/lib/python3.12/site-packages"
    (site / "torch.pth").write_text(str(theirs.site))
    env = {name: value for name, value in os.environ.items() if "CUDA" not in name}
    env["PATH"] = f"{theirs.path}/bin:{os.defpath}"
    if target != "cpu":
        env = with_compilers(
            env, cell_build.cell, cell_build.compilers, tmp_path / "compilers", theirs.path
        )
        env["TORCH_CUDA_ARCH_LIST"] = "8.0"
    run(python, "-m", "pip", "install", "--no-build-isolation", "--no-deps", checkout.root, env=env)
    assert (
        sorted(each.name.partition(".")[0] for each in site.glob("wheelyard_kernels/*.so"))
        == modules
    )
    run(python, "-m", "wheelyard_kernels", cwd=tmp_path)

"""Builders, platforms and CI jobs, as far as they are a matter of the plan."""

import os
import re
import sys

import pytest

from projects import REPOSITORY, cell_build_for, run
from wheelyard.build import windows
from wheelyard.build.cibuildwheel import selection
from wheelyard.build.schedule import build_cells
from wheelyard.errors import SettingsError, WheelyardError
from wheelyard.plan.jobs import plan_jobs, plan_test_jobs
from wheelyard.plan.matrix import make_plan
from wheelyard.plan.platforms import LINUX, Host, Platform
from wheelyard.plan.settings import load_settings
from wheelyard.toolchain.conda import runtime_request
from wheelyard.toolchain.lockfile import Lock, write_lock

WITH_DOCKER = Host(LINUX, frozenset(["docker"]))
WIDE = """
[tool.wheelyard]
python = ["3.10", "3.13"]
runners.linux-aarch64 = "own-arm"
targets.cu118.torch = ["2.6"]
targets.cu128 = { torch = ["2.8", "2.9"], platforms = ["linux-x86_64", "windows-x86_64"] }
targets.cu130 = { torch = ["2.9"], platforms = ["linux-aarch64"] }
targets."rocm6.4".torch = ["2.8"]
targets.musa43.torch = []
"""


@pytest.fixture
def plan_of(tmp_path):
    def plan_of(text, host=WITH_DOCKER, builder=None, platform=None):
        (tmp_path / "pyproject.toml").write_text(text)
        return make_plan(tmp_path, load_settings(tmp_path), host, builder, platform)

    return plan_of


def test_cibuildwheel_takes_what_the_local_toolchain_cannot(plan_of):
    cells = plan_of(WIDE).cells
    assert {
        (str(cell.target), cell.platform.system) for cell in cells if cell.builder != "local"
    } == {("cu118", "linux"), ("cu128", "windows"), ("rocm6.4", "linux")}
    rocm = next(cell for cell in cells if cell.target.kind == "rocm")
    assert (rocm.image, rocm.obstacle) == ("pytorch/manylinux2_28-builder:rocm6.4", None)
    assert {"gfx90a", "gfx942", "gfx1100"} <= set(map(str, rocm.archs))


def test_an_arm_host_builds_its_own_cells(plan_of):
    cells = plan_of(WIDE, Host(Platform("linux", "aarch64"))).select("3.13-cu130")
    assert [(cell.is_cross, cell.obstacle) for cell in cells] == [(False, None)]


@pytest.mark.parametrize("python", ["3.8", "3.13t"])
def test_a_python_that_cibuildwheel_lacks_is_refused_by_name(plan_of, python):
    text = f'[tool.wheelyard]\npython = ["{python}"]\ntargets.cpu.torch = []'
    (cell,) = plan_of(text, builder="cibuildwheel").cells
    assert cell.obstacle == f"cibuildwheel cannot build for Python {python}"


@pytest.mark.parametrize(
    ("platform", "message"),
    [("linux-arm", "linux-aarch64"), ("windows-x86_64", "no rocm6.4 build for windows")],
)
def test_an_impossible_platform_is_refused(plan_of, platform, message):
    with pytest.raises(SettingsError, match=message):
        plan_of(f'{WIDE}targets."rocm6.4".platforms = ["{platform}"]')


def test_another_platform_leaves_out_the_targets_that_torch_lacks_there(plan_of):
    text = WIDE + 'merge = [{ targets = ["cu128", "rocm6.4"] }]'
    plan = plan_of(text, platform="linux-aarch64")
    assert {(str(cell.target), str(cell.platform)) for cell in plan.cells} == {
        (target, "linux-aarch64") for target in ("cu118", "cu128", "cu130")
    }
    assert {cell for merged in plan.merges for cell in merged} <= {*plan.cells}
    with pytest.raises(SettingsError, match=r"no rocm6\.4 build for linux-aarch64"):
        plan_of(re.sub("targets.cu.*", "", WIDE), platform="linux-aarch64")


def test_a_windows_cell_with_bad_settings_does_not_end_the_others(plan_of):
    top = '[tool.wheelyard]\npython = ["3.12"]\nplatforms = ["windows-x86_64"]'
    targets = 'targets.cu128.torch = []\ntargets.cpu = { torch = [], env.V = "{version}" }'
    plan = plan_of(f"{top}\n{targets}", Host(Platform("windows", "x86_64")))
    (plan.root / "setup.py").touch()
    first, second = build_cells(plan, plan.cells)
    assert "CUDA_PATH_V12_8 is not set" in first.log.read_text()
    assert "env.V holds a placeholder" in str(second.error)


def identifiers(env):
    command = [sys.executable, "-m", "cibuildwheel", "--print-build-identifiers"]
    return run(*command, cwd=REPOSITORY, env=os.environ | env).stdout.split()


@pytest.mark.parametrize(
    ("platform", "tag"),
    [
        ("linux-x86_64", "manylinux_x86_64"),
        ("linux-aarch64", "manylinux_aarch64"),
        ("windows-x86_64", "win_amd64"),
    ],
)
def test_cibuildwheels_identifiers_are_the_plans(plan_of, platform, tag):
    pythons = 'python = ["3.10", "3.14", "3.14t"]'
    plan = plan_of(
        f'[tool.wheelyard]\n{pythons}\nplatforms = ["{platform}"]\ntargets.cpu.torch = []'
    )
    assert identifiers(selection(plan.cells)) == [
        f"{python}-{tag}" for python in ("cp310", "cp314", "cp314t")
    ]


def test_a_plain_cibuildwheel_reads_this_repositorys_settings():
    assert identifiers({"CIBW_ARCHS": "x86_64"}) == ["cp312-manylinux_x86_64"]


def test_the_pythons_of_one_torch_share_a_job(plan_of):
    jobs = plan_jobs(plan_of(WIDE))
    assert [len(job.cells) for job in jobs] == [2] * 7
    assert len({job.name for job in jobs}) == 7
    assert {job.runner for job in jobs} == {"ubuntu-24.04", "own-arm", "windows-2022"}


@pytest.mark.parametrize(("most", "count"), [(256, 25), (20, 15), (7, 5)])
def test_each_shard_is_in_one_test_job(plan_of, most, count):
    plan = plan_of(
        WIDE.replace(
            "python =",
            'test-shards = 5\ntest-command = "pytest"\ntest-runners.linux-x86_64 = "gpu"\npython =',
        )
    )
    jobs = plan_test_jobs(plan, most)
    parts = [(str(cell), shard.number) for job in jobs for cell, shard in job.shards]
    assert (len(jobs), len(parts), len(set(parts))) == (count, 50, 50)
    assert {job.runner for job in jobs} == {"gpu", "own-arm"}


def test_jobs_are_joined_to_fit_the_limit(plan_of):
    plan = plan_of(WIDE)
    jobs = plan_jobs(plan, most=4)
    assert len(jobs) == 4
    assert all(len({cell.platform for cell in job.cells}) == 1 for job in jobs)
    assert sorted(str(cell) for job in jobs for cell in job.cells) == sorted(
        str(cell) for cell in plan.cells if cell.target.kind != "musa"
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("cu128 = { torch = [] }", "CUDA_PATH_V12_8 is not set"),
        ('cpu = { torch = [], env.V = "{version}" }', "env.V holds a placeholder"),
    ],
)
def test_what_a_windows_build_lacks_is_named(plan_of, tmp_path, table, message):
    top = '[tool.wheelyard]\npython = ["3.12"]\nplatforms = ["windows-x86_64"]'
    plan = plan_of(f"{top}\ntargets.{table}")
    with pytest.raises(WheelyardError, match=message):
        windows.variables(cell_build_for(plan), tmp_path, tmp_path)


def test_a_lock_on_arm_keeps_the_other_machines_entries(plan_of, tmp_path):
    text = '[tool.wheelyard]\npython = ["3.12"]\ntargets.cpu.torch = []'
    requests = [
        runtime_request(plan_of(text, Host(Platform("linux", machine))).cells[0].platform)
        for machine in ("x86_64", "aarch64")
    ]
    for request in requests:
        write_lock(tmp_path, Lock.of({request: [request.platform]}), [request.platform])
    assert [Lock.load(tmp_path).pins(each) for each in requests] == [
        ["linux-64"],
        ["linux-aarch64"],
    ]

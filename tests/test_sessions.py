"""The commands that users type."""

import json
import os
import signal
import subprocess
import sys
import time

from projects import REPOSITORY, Project, run

ROCM = '[tool.wheelyard.targets."rocm6.4"]\ntorch = ["2.8"]\nbuilder = "local"'


def sessions(project):
    return [
        each["session"] for each in json.loads(project.command("nox", "--list", "--json").stdout)
    ]


def test_a_bare_nox_runs_lint_and_tests():
    assert sessions(Project(REPOSITORY)) == ["lint", "tests"]


def test_sessions_have_exact_names(project):
    project.configure("cu121", pythons=["3.10", "3.12", "3.13"], extra=ROCM)
    lines = project.command("nox", "--list").stdout.splitlines()
    assert [line.split()[1] for line in lines if line.startswith("- ")] == [
        "build",
        "build-3.10-cu121",
        "build-3.12-cu121",
        *(f"build-{python}-rocm6.4" for python in ("3.10", "3.12", "3.13")),
        "test-3.10-cu121",
        "test-3.12-cu121",
        *(f"test-{python}-rocm6.4" for python in ("3.10", "3.12", "3.13")),
    ]
    done = project.command("nox", "-s", "build-3.13-cu121", check=False)
    assert done.returncode == 2
    assert "torch 2.4.1 does not support Python 3.13" in done.stdout
    plan = project.command("invoke", "plan").stdout
    assert "*+cu121[torch2.4]-cp310-cp310-manylinux_2_28_x86_64.whl" in plan


def test_bad_settings_end_with_status_2_and_no_traceback(project):
    project.configure("cpu", extra="evn = {}")
    for command in (["nox", "--list"], ["invoke", "plan"]):
        done = project.command(*command, check=False)
        assert done.returncode == 2
        assert done.stdout.endswith("targets.cpu.evn.\nDid you mean 'env'?\n")


def test_build_makes_what_it_can_and_names_the_rest(project):
    project.configure("cpu", torch=False, pythons=["3.11", "3.12"], extra=ROCM)
    project.without_torch(answer="int answer() { return 7; }").commit()
    output = project.command("nox", "-s", "build").stdout
    assert "3.12-rocm6.4-torch2.8 cannot be built here" in output
    assert "3.12-cpu: answer.cpp: cached" in output
    (row,) = (line.split() for line in output.splitlines() if line.startswith(" 3.12-cpu "))
    assert (row[1], row[5]) == ("built", "1/2")
    assert len(os.listdir(project.root / "dist")) == 2
    assert sorted(os.listdir(project.root / ".nox/wheelyard/logs")) == [
        "3.11-cpu.log",
        "3.12-cpu.log",
    ]
    changed = set(project.git("status", "--porcelain").split()) - {"__pycache__/"}
    assert changed == {"??", ".nox/", "dist/"}
    assert project.command("nox", "-s", "build-3.12-rocm6.4", check=False).returncode == 1


def test_an_abi3_wheel_is_built_once_and_loaded_everywhere(project):
    limited = 'py_limited_api=True, define_macros=[("Py_LIMITED_API", "0x030B0000")]'
    project.configure("cpu", torch=False, pythons=["3.11", "3.12"])
    project.without_torch(limited, setup='options={"bdist_wheel": {"py_limited_api": "cp311"}}')
    first, second = project.attempt()
    assert os.listdir(project.root / "dist") == [
        "tiny-1.0+cpu-cp311-abi3-manylinux_2_28_x86_64.whl"
    ]
    assert (second.served_by, second.events) == (first.cell, [])
    assert second.loaded.files == ["ext.abi3.so"]


def test_a_failure_shows_the_compilers_error(project):
    project.configure("cu121").with_torch().write({"kernel.cu": "\n__global__ void k() { oops; }"})
    done = project.command("nox", "-s", "build-3.12-cu121", check=False)
    assert done.returncode == 1
    assert '\nkernel.cu(2): error: identifier "oops" is undefined' in done.stdout
    assert "logs/3.12-cu121-torch2.4.1.log" in done.stdout
    assert "Traceback" not in done.stdout


def test_an_undeclared_build_requirement_gets_its_remedy(project):
    failure = project.configure("cpu", torch=False).without_torch(before="import psutil").failure()
    assert failure.splitlines()[1:] == [
        "ModuleNotFoundError: No module named 'psutil'",
        "Add the package that provides psutil to build-requires.",
    ]


def test_a_killed_build_finishes_when_run_again(project, tmp_path):
    stall = f"""
        import sys, time
        if "bdist_wheel" in sys.argv and not os.path.exists("{tmp_path}/reached"):
            open("{tmp_path}/reached", "w").close()
            time.sleep(600)
    """
    project.configure("cpu", torch=False).without_torch(before=stall)
    command = [sys.executable, "-m", "nox", "-s", "build"]
    with subprocess.Popen(command, cwd=project.root, start_new_session=True) as first:
        while not (tmp_path / "reached").exists():
            assert first.poll() is None
            time.sleep(0.1)
        os.killpg(first.pid, signal.SIGKILL)
    assert not (project.root / "dist").exists()
    run(*command, cwd=project.root)
    assert len(os.listdir(project.root / "dist")) == 1


def test_a_repository_of_only_pure_packages(project):
    project.configure("cpu", torch=False, extra='[project]\nname = "tiny"\nversion = "1"')
    settings = (project.root / "pyproject.toml").read_text()
    project.write({"pyproject.toml": settings.replace("python =", 'kind = "pure"\npython =')})
    project.command("nox", "-s", "build")
    assert sorted(os.listdir(project.root / "dist")) == ["tiny-1-py3-none-any.whl", "tiny-1.tar.gz"]

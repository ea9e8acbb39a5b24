"""The workflows: linted, and replayed."""

import os
import re
import shutil
import sys
from contextlib import contextmanager

import pytest

from projects import REPOSITORY, conda_programs, run
from workflow_runner import Runner
from worlds import CPU, CUDA, free_port, serving


def test_actionlint_and_zizmor_pass():
    programs = conda_programs("actionlint", "shellcheck")
    workflows = sorted(REPOSITORY.glob(".github/workflows/*.yml"))
    run(programs / "actionlint", f"-shellcheck={programs}/shellcheck", *workflows, cwd=REPOSITORY)
    run("zizmor", "--offline", "--strict-collection", REPOSITORY / ".github")


@pytest.fixture
def runner(world):
    world.project.git("push", "-q", "origin", "HEAD:refs/heads/main")
    event = {"github.event_name": "workflow_dispatch", "github.ref_type": "branch"}
    return Runner(world.remote.root, event | {"github.token": os.environ["GITHUB_TOKEN"]})


def test_the_release_workflow_ends_with_an_index_that_pip_installs_from(world, runner, tmp_path):
    jobs = runner.planned()
    assert [job["name"] for job in jobs] == ["packages", "cpu", "cu121"]
    assert {job["runner"] for job in jobs + runner.tests} == {"ubuntu-24.04"}
    logs = [runner.job("build", **job) for job in jobs]
    assert [("Building zhelper" in log, ": compiled" in log) for log in logs] == [
        (True, False),
        (False, True),
        (False, True),
    ]
    assert {CPU, CUDA} <= {path.name for path in runner.artifacts.glob("*/*")}
    assert runner.job("build", **jobs[2]).startswith("dist/ has the wheels")
    for job in runner.tests:
        assert "1 test passed" in runner.job("test", **job)
    assert world.is_untouched()

    assert not re.search(": compiled|Building|installing and testing", runner.job("publish"))
    world.assert_no_dead_link()
    index = f"--index-url={(world.pages() / 'cu121').as_uri()}"
    install = ["install", "--python-version=3.12", "--only-binary=:all:", f"--target={tmp_path}"]
    run(sys.executable, "-m", "pip", *install, index, "tiny")
    assert (tmp_path / "tiny-1.0+cu121.dist-info").exists()
    assert (tmp_path / "zhelper.py").exists()


@pytest.mark.long
def test_the_nightly_workflow_with_shards_as_jobs(world, runner):
    settings = (
        (world.root / "pyproject.toml")
        .read_text()
        .replace('default-target = "cu121"', "test-shards = 2")
    )
    world.project.write({"pyproject.toml": re.sub("targets.cu121.*", "", settings)})
    world.project.git("commit", "-qam", "shards")
    world.project.git("push", "-q", "origin", "HEAD:refs/heads/main")
    runner.workflow = "nightly"
    runner.context |= {
        "github.event_name": "workflow_dispatch",
        "inputs.nightly": True,
        "inputs.date": "2027-01-02",
    }
    for job in runner.planned():
        runner.job("build", **job)
    first, second = runner.tests
    assert (first["name"], second["name"]) == ("test-cpu-1of2", "test-cpu-2of2")
    runner.job("test", **first)
    with pytest.raises(AssertionError, match=r"no test report for 3.12-cpu \(shard 2/2\)"):
        runner.job("publish")
    assert world.is_untouched()
    runner.job("test", **second)
    assert (
        "1 test passed without a GPU, 1 skipped for lack of a GPU, 1 skipped otherwise"
        in runner.job("publish")
    )
    assert (
        "tiny-1.0.1.dev20270102+cpu" in (world.pages() / "nightly/cpu/tiny/index.html").read_text()
    )
    runner.context |= {"github.event_name": "schedule", "inputs.date": ""}
    assert runner.planned() == runner.tests == []


@contextmanager
def running_redis(folder):
    program, port = conda_programs("redis-server") / "redis-server", free_port()
    with serving([program, "--bind", "127.0.0.1", "--port", str(port), "--dir", folder], port):
        yield f"redis://127.0.0.1:{port}"


@pytest.mark.long
def test_machines_share_objects_through_redis(runner, tmp_path, monkeypatch):
    job = runner.planned()[2]

    def compiled_on_a_new_machine(event):
        shutil.rmtree(runner.artifacts, ignore_errors=True)
        monkeypatch.setenv("GITHUB_EVENT_NAME", event)
        return sorted(re.findall(r"(\S+): compiled", runner.job("build", **job)))

    everything = ["kernel.cu", "module.cpp"]
    with running_redis(tmp_path) as url:
        runner.context["secrets.WHEELYARD_REMOTE_CACHE"] = url
        assert compiled_on_a_new_machine("pull_request") == everything
        assert compiled_on_a_new_machine("push") == everything
        assert compiled_on_a_new_machine("push") == []
    assert compiled_on_a_new_machine("push") == everything

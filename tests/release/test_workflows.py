"""The release workflow's own commands, replayed with each job in its own folder and cache."""

import json
import os
import re
import shutil
import sys
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
import yaml

from projects import REPOSITORY, conda_programs, run
from wheelyard.toolchain.cache import CACHE_TAG, Cache
from worlds import CPU, CUDA, free_port, serving

WORKFLOW = yaml.safe_load((REPOSITORY / ".github/workflows/release.yml").read_text())


def test_actionlint_and_zizmor_pass():
    programs = conda_programs("actionlint", "shellcheck")
    workflows = sorted(REPOSITORY.glob(".github/workflows/*.yml"))
    run(programs / "actionlint", f"-shellcheck={programs}/shellcheck", *workflows, cwd=REPOSITORY)
    run("zizmor", "--offline", "--strict-collection", REPOSITORY / ".github")


def expand(text, context):
    """Names, strings, ==, && and || mean in Python what they do in a workflow."""

    def value(match):
        code = re.sub(r"\b[a-z]+\.[\w.]+", lambda name: repr(context.get(name[0], "")), match[1])
        return str(eval(code.replace("&&", "and").replace("||", "or")))

    return re.sub(r"\$\{\{(.+?)\}\}", value, str(text))


@dataclass
class Runner:
    """Stands in for GitHub's own actions, and uses the wheelyard that is installed here."""

    world: object
    context: dict
    started: int = 0

    @property
    def artifacts(self):
        return self.world.root.parent / "artifacts"

    def job(self, name, /, **matrix):
        self.started += 1
        home = self.world.root.parent / f"machine-{self.started}"
        (home / "cache").mkdir(parents=True)
        (home / "cache" / CACHE_TAG).touch()
        (home / "cache/downloads").symlink_to(Cache.from_environment().downloads)
        context = self.context | {f"matrix.{key}": value for key, value in matrix.items()}
        context["runner.temp"] = str(home)
        env = os.environ | {
            "BUILDER": "local",
            "GITHUB_OUTPUT": str(home / "output"),
            "GIT_CONFIG_GLOBAL": str(home / "gitconfig"),
            "RUNNER_TEMP": str(home),
            "WHEELYARD_CACHE": str(home / "cache"),
            "WHEELYARD_OBJECT_CACHE": "",
        }
        del env["GITHUB_TOKEN"]
        log, source = "", home / "source"
        for step in WORKFLOW["jobs"][name]["steps"]:
            given = {key: expand(value, context) for key, value in step.get("with", {}).items()}
            if "run" in step:
                own = {key: expand(value, context) for key, value in step.get("env", {}).items()}
                log += run(
                    "bash", "-eo", "pipefail", "-c", step["run"], cwd=source, env=env | own
                ).stdout
            else:
                self._action(step["uses"].partition("@")[0], given, source)
        shutil.rmtree(home / "cache")
        return log, (home / "output").read_text() if name == "plan" else ""

    def _action(self, name, given, source):
        if name == "actions/checkout":
            run("git", "clone", "-q", "-b", "main", self.world.remote.root, source)
        elif name == "actions/upload-artifact" and (source / given["path"]).exists():
            shutil.rmtree(self.artifacts / given["name"], ignore_errors=True)
            shutil.copytree(source / given["path"], self.artifacts / given["name"])
        elif name == "actions/download-artifact":
            for each in self.artifacts.glob(given.get("pattern", "*")):
                folder = source / given["path"] / ("" if "merge-multiple" in given else each.name)
                shutil.copytree(each, folder, dirs_exist_ok=True)

    def planned(self):
        return json.loads(self.job("plan")[1].removeprefix("jobs="))


@pytest.fixture
def runner(world):
    world.project.git("push", "-q", "origin", "HEAD:refs/heads/main")
    event = {"github.event_name": "push", "github.ref_type": "tag", "github.ref_name": "v1.0"}
    return Runner(world, event | {"github.token": os.environ["GITHUB_TOKEN"]})


def test_the_release_workflow_ends_with_an_index_that_pip_installs_from(world, runner, tmp_path):
    jobs = runner.planned()
    assert [job["runner"] for job in jobs] == ["ubuntu-24.04"] * 2
    for job in jobs:
        assert ": compiled" in runner.job("build", **job)[0]
    assert {CPU, CUDA} <= {path.name for path in runner.artifacts.glob("*/*")}
    assert world.is_untouched()
    again, _ = runner.job("build", **jobs[1])
    assert again.startswith("dist/ has the wheels"), again

    assert ": compiled" not in runner.job("publish")[0]
    world.assert_no_dead_link()
    index = f"--index-url={(world.pages() / 'cu121').as_uri()}"
    install = ["install", "--python-version=3.12", "--only-binary=:all:", f"--target={tmp_path}"]
    run(sys.executable, "-m", "pip", *install, index, "tiny")
    assert (tmp_path / "tiny-1.0+cu121.dist-info").exists()
    assert (tmp_path / "zhelper.py").exists()


def test_a_new_version_starts_a_release_only_if_the_settings_ask(world, runner):
    runner.context["github.ref_type"] = "branch"
    assert runner.planned() == []
    settings = (world.root / "pyproject.toml").read_text()
    world.project.write({"pyproject.toml": f"{settings}release-on-version-change = true\n"})
    world.project.commit().git("push", "-q", "origin", "HEAD:refs/heads/main")
    assert len(runner.planned()) == 2
    world.project.git("push", "-q", "origin", "HEAD:refs/tags/v1.0")
    assert runner.planned() == []


def test_a_tag_that_is_not_the_versions_starts_nothing(world):
    done = world.invoke("jobs", "--tag", "v1.0rc1", check=False)
    assert done.returncode == 2
    assert "The tag is v1.0rc1, but the version is 1.0." in done.stdout


@contextmanager
def running_redis(folder):
    program, port = conda_programs("redis-server") / "redis-server", free_port()
    with serving([program, "--bind", "127.0.0.1", "--port", str(port), "--dir", folder], port):
        yield f"redis://127.0.0.1:{port}"


def test_machines_share_objects_through_redis(runner, tmp_path, monkeypatch):
    job = runner.planned()[1]

    def compiled_on_a_new_machine(event):
        shutil.rmtree(runner.artifacts, ignore_errors=True)
        monkeypatch.setenv("GITHUB_EVENT_NAME", event)
        return sorted(re.findall(r"(\S+): compiled", runner.job("build", **job)[0]))

    everything = ["kernel.cu", "module.cpp"]
    with running_redis(tmp_path) as url:
        runner.context["secrets.WHEELYARD_REMOTE_CACHE"] = url
        assert compiled_on_a_new_machine("pull_request") == everything
        assert compiled_on_a_new_machine("push") == everything
        assert compiled_on_a_new_machine("push") == []
    assert compiled_on_a_new_machine("push") == everything

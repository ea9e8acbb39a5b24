"""The workflows start a release or a nightly only when that is asked for, and not yet done."""

import re

import pytest

from projects import REPOSITORY, Project, run
from wheelyard.commands.jobs import jobs_as_json
from wheelyard.plan.jobs import plan_jobs, plan_test_jobs
from wheelyard.release.plans import nightly_plan
from wheelyard.source.bump import tag
from wheelyard.source.repository import Repository
from workflow_runner import Runner, expand, read_yaml
from worlds import PASSWORD, running_pypiserver

SETTINGS = """
[build-system]
requires = ["setuptools>=77"]
[project]
name = "tiny"
version = "1.0"
[tool.setuptools]
py-modules = ["tiny"]
[tool.wheelyard]
kind = "pure"
python = ["3.12"]
targets.cpu.torch = []
"""
TAG_PUSH = {"github.event_name": "push", "github.ref_type": "tag", "github.ref_name": "v1.0"}


def pushed(project, settings=""):
    """Returns a runner for the remote that the project's main branch has gone to."""
    remote = project.root.parent / "remote.git"
    files = {"tiny.py": "", ".gitignore": "__pycache__\n/dist\n", ".github/README": ""}
    project.configure("cpu").write(files | {"pyproject.toml": SETTINGS + settings}).commit()
    if not remote.exists():
        run("git", "init", "-q", "--bare", remote)
        project.git("remote", "add", "origin", remote)
    project.git("push", "-q", "origin", "HEAD:refs/heads/main")
    return Runner(remote, {"github.event_name": "workflow_dispatch", "github.ref_type": "branch"})


def planned_for_the_tag(runner):
    runner.context |= TAG_PUSH
    return [job["name"] for job in (*runner.planned(), *runner.tests)]


def tag_as_a_release_does(project):
    repository = Repository(project.plan())
    repository.tag("v1.0", project.git("rev-parse", "HEAD").strip())
    repository.push_tag("v1.0")


def test_a_tag_that_the_user_pushes_starts_a_release(project):
    pushed(project)
    tag(project.plan())
    assert "packages" in jobs_as_json(project.plan(), tests=False, event="push", tag="v1.0")


@pytest.mark.long
def test_a_tag_that_a_laptops_release_pushed_starts_no_second_one(project):
    runner = pushed(project, 'remote = "origin"')
    project.command("invoke", "release", "--yes")
    assert planned_for_the_tag(runner) == []


def test_a_tag_that_a_release_made_starts_none_when_it_is_pushed_later(project):
    runner = pushed(project)
    tag_as_a_release_does(project)
    project.git("push", "-q", "--tags", "origin")
    assert planned_for_the_tag(runner) == []


def test_the_users_own_tag_starts_none_if_a_release_pushed_it_until_it_is_made_anew(project):
    runner = pushed(project, 'remote = "origin"')
    project.git("tag", "v1.0")
    tag_as_a_release_does(project)
    assert planned_for_the_tag(runner) == []
    project.git("tag", "--force", "--message=again", "v1.0")
    project.git("push", "-q", "--force", "origin", "v1.0")
    assert planned_for_the_tag(runner) == ["packages", "cpu", "test-cpu"]


def test_a_tag_that_is_not_the_versions_starts_nothing(project):
    pushed(project)
    done = project.command("invoke", "jobs", "--tag", "v1.0rc1", check=False)
    assert done.returncode == 2
    assert "The tag is v1.0rc1, but the version is 1.0." in done.stdout


def test_a_new_version_starts_a_release_only_if_the_settings_ask(project):
    runner = pushed(project)
    runner.context["github.event_name"] = "push"
    assert runner.planned() == []
    pushed(project, "release-on-version-change = true")
    assert runner.planned()
    project.git("tag", "v1.0")
    assert jobs_as_json(project.plan(), tests=False, event="version-change") == "[]"


@pytest.mark.long
def test_a_release_only_to_a_package_index_pushes_its_tag(project, tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELYARD_TOKEN_OWN", PASSWORD)
    with running_pypiserver(tmp_path) as url:
        table = f'{{ kind = "pypi", url = "{url}", index-url = "{url}/simple" }}'
        runner = pushed(project, f"destinations.own = {table}")
        runner.job("build", **runner.planned()[0])
        runner.job("publish")
    assert (tmp_path / "packages/tiny-1.0-py3-none-any.whl").exists()
    assert Project(runner.remote).git("tag") == "v1.0\n"


@pytest.mark.long
def test_the_schedule_builds_a_commit_once_even_if_no_index_is_kept(project):
    runner = pushed(project)
    runner.workflow = "nightly"
    runner.context |= {"inputs.nightly": True, "inputs.date": "20270102"}
    runner.job("build", **runner.planned()[0])
    runner.job("publish")
    runner.context |= {"github.event_name": "schedule", "inputs.date": "20270103"}
    assert runner.planned() == []
    pushed(project, "# a later commit")
    assert runner.planned()


def test_the_schedule_passes_over_a_commit_that_has_a_nightlys_tag(project):
    pushed(project)
    project.git("tag", "nightly-v1.0.1-20270102")
    plan = nightly_plan(project.plan(), "20270103")
    assert jobs_as_json(plan, tests=False, event="schedule") == "[]"
    assert "packages" in jobs_as_json(plan, tests=False, event="workflow_dispatch")


def test_the_workflows_remote_gets_the_tag_whatever_the_destinations(project):
    pushed(project)
    status = project.command("invoke", "release", "--dry-run", "--remote=origin").stdout
    assert "to push to origin" in status


def test_each_credential_is_given_only_to_the_steps_that_need_it():
    given = set()
    for path in REPOSITORY.glob(".github/workflows/*.yml"):
        workflow = read_yaml(path)
        assert not re.search(r"secrets\.|github\.token", str(workflow.get("env")))
        for name, job in workflow["jobs"].items():
            assert not re.search(r"secrets\.|github\.token", str(job.get("env")))
            for step in job.get("steps", ()):
                if step.get("uses", "").startswith("actions/checkout"):
                    assert step["with"]["persist-credentials"] is False
                for secret in re.findall(r"secrets\.\w+|github\.token", str(step)):
                    given.add((name, *step["run"].split()[:2], secret))
    assert given == {
        ("plan", "git", "-c", "github.token"),
        ("build", "invoke", "job", "secrets.WHEELYARD_REMOTE_CACHE"),
        ("publish", "invoke", "release", "github.token"),
        ("publish", "invoke", "nightly", "github.token"),
    }


@pytest.mark.parametrize(("is_trial", "token"), [(True, ""), (False, "secret")])
def test_a_trial_gets_no_token_that_can_write(is_trial, token):
    steps = read_yaml(".github/workflows/release.yml")["jobs"]["publish"]["steps"]
    (step,) = (each for each in steps if "run" in each)
    context = {"inputs.testpypi": is_trial, "github.token": "secret"}
    assert expand(step["env"]["GITHUB_TOKEN"], context) == token


def test_what_installs_wheelyard_cannot_ask_for_a_publishing_token(project):
    project.write({"pip.py": "import os; print(*os.environ)"})
    step = read_yaml(".github/actions/wheelyard-set-up/action.yml")["runs"]["steps"][-1]
    given = ["WHEELYARD=x", "ACTIONS_ID_TOKEN_REQUEST_TOKEN=x", "ACTIONS_ID_TOKEN_REQUEST_URL=x"]
    seen = run("env", *given, "bash", "-ec", step["run"], cwd=project.root).stdout
    assert re.findall(r"\bWHEELYARD\b|ACTIONS_ID\w+", seen) == ["WHEELYARD"]


def test_merged_targets_are_each_tested_on_their_own_machine(project):
    settings = """
        [tool.wheelyard]
        python = ["3.12"]
        test-command = "pytest"
        merge = [{ targets = ["cpu", "cu121"] }]
        targets.cpu.torch = ["2.4.1"]
        [tool.wheelyard.targets.cu121]
        torch = ["2.4.1"]
        runners.linux-x86_64 = "big"
        test-runners.linux-x86_64 = "gpu"
    """
    plan = project.write({"pyproject.toml": settings}).plan()
    assert [job.runner for job in plan_jobs(plan)] == ["big"]
    assert {
        (job.name[-4:], job.runner, str(cell.target))
        for job in plan_test_jobs(plan)
        for cell, _ in job.shards
    } == {("1of2", "ubuntu-24.04", "cpu"), ("2of2", "gpu", "cu121")}

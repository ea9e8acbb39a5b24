"""Replays the workflows' own commands, with each job in its own folder and cache."""

import json
import os
import re
import shutil
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

import yaml

from projects import REPOSITORY, run
from wheelyard.toolchain.cache import CACHE_TAG, Cache


def read_yaml(name):
    return yaml.safe_load((REPOSITORY / name).read_text())


def expand(text, context):
    """Names, strings, ==, !, && and || mean in Python what they do in a workflow."""

    def value(match):
        code = re.sub(r"\b[a-z]+\.[\w.]+", lambda name: repr(context.get(name[0], "")), match[1])
        code = re.sub("!(?!=)", "not ", code)
        return str(eval(code.replace("&&", "and").replace("||", "or")))

    return re.sub(r"\$\{\{(.+?)\}\}", value, str(text))


def matches(name, pattern):
    """download-artifact's patterns are minimatch's."""
    if pattern.startswith("!"):
        return not matches(name, pattern[1:])
    return any(fnmatch(name, each) for each in pattern.strip("{}").split(","))


@dataclass
class Runner:
    """Stands in for GitHub's own actions, and uses the wheelyard that is installed here."""

    remote: Path
    context: dict
    workflow: str = "release"
    started: int = 0

    @property
    def artifacts(self):
        return self.remote.parent / "artifacts"

    def job(self, name, /, **matrix):
        self.started += 1
        home = self.remote.parent / f"machine-{self.started}"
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
        env.pop("GITHUB_TOKEN", None)
        file = self.workflow if name == "publish" else "wheelyard"
        steps = read_yaml(f".github/workflows/{file}.yml")["jobs"][name]["steps"]
        log = "".join(self._steps(steps, context, env, home / "source"))
        shutil.rmtree(home / "cache")
        for line in (home / "output").read_text().splitlines() if name == "plan" else ():
            key, _, value = line.partition("=")
            self.context |= {f"needs.{job}.outputs.{key}": value for job in ("plan", "wheels")}
        return log

    def _steps(self, steps, context, env, source):
        for step in steps:
            if expand(step.get("if", "").replace("always()", "True"), context) == "False":
                continue
            given = {key: expand(value, context) for key, value in step.get("with", {}).items()}
            if "run" in step:
                own = {key: expand(value, context) for key, value in step.get("env", {}).items()}
                command = ["bash", "-eo", "pipefail", "-c", step["run"]]
                yield run(*command, cwd=source, env=env | own).stdout
            elif step["uses"] == "./.github/actions/wheelyard-gather":
                inner = read_yaml(f"{step['uses']}/action.yml")["runs"]["steps"]
                yield from self._steps(inner, context, env, source)
            else:
                self._action(step["uses"].partition("@")[0], given, source)

    def _action(self, name, given, source):
        if name == "actions/checkout":
            run("git", "clone", "-q", "-b", "main", self.remote, source)
            if self.context["github.ref_type"] == "tag":  # which it turns into a lightweight one
                tag = self.context["github.ref_name"]
                run("git", "tag", "--force", tag, f"{tag}^{{commit}}", cwd=source)
        elif name == "actions/upload-artifact":
            top, _, pattern = given["path"].partition("/")
            shutil.rmtree(self.artifacts / given["name"], ignore_errors=True)
            for path in filter(Path.is_file, (source / top).glob(pattern or "**/*")):
                copy = self.artifacts / given["name"] / path.relative_to(source / top)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, copy)
        elif name == "actions/download-artifact":
            for each in self.artifacts.glob("*"):
                folder = source / given["path"] / ("" if "merge-multiple" in given else each.name)
                if matches(each.name, given["pattern"]):
                    shutil.copytree(each, folder, dirs_exist_ok=True)

    def planned(self):
        self.job("plan")
        return json.loads(self.context["needs.plan.outputs.jobs"])

    @property
    def tests(self):
        return json.loads(self.context["needs.plan.outputs.tests"])

"""A project without native code, which is released in a second or two."""

import io
import re
import tarfile
import zipfile
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

from invoke.program import Program

from projects import Project, run
from wheelyard.index.manifest import read_manifest
from wheelyard.tasks import ns

WHEEL, SDIST = "tiny-1.0-py3-none-any.whl", "tiny-1.0.tar.gz"
IGNORED = ".nox/\n__pycache__/\n/dist/\n/releases/\n"
_BUILD_SYSTEM = """
[build-system]
requires = []
build-backend = "pure_backend"
backend-path = ["."]
"""
_SETTINGS = """
[tool.wheelyard]
kind = "pure"
python = ["3.12"]
default-target = "cpu"
targets.cpu.torch = []
"""


def package_files(name, folder=".", requires=()):
    return {
        f"{folder}/{name}/__init__.py": "",
        f"{folder}/pure_backend.py": Path(__file__).with_name("pure_backend.py").read_text(),
        f"{folder}/pyproject.toml": _BUILD_SYSTEM + f'[project]\nname = "{name}"\nversion = "1.0"\n'
        f"dependencies = {list(requires)}\n",
    }


def unpacked(path):
    """Returns the content of each file in a wheel, or below an sdist's top folder."""
    if path.suffix == ".whl":
        with zipfile.ZipFile(path) as archive:
            return {name: archive.read(name) for name in archive.namelist()}
    with tarfile.open(path) as archive:
        files = (each for each in archive if each.isfile())
        return {each.name.partition("/")[2]: archive.extractfile(each).read() for each in files}


class PureProject(Project):
    def start(self, settings="", files=None, name="tiny", requires=()):
        """Writes and commits it. `settings` go in [tool.wheelyard]."""
        own = package_files(name, requires=requires)
        own["./pyproject.toml"] += f"{_SETTINGS}{settings}\n"
        own["tasks.py"] = "from wheelyard.tasks import ns\n"
        own["noxfile.py"] = "from wheelyard.sessions import register\nregister()\n"
        return self.write(own | {".gitignore": IGNORED}).write(files or {}).commit()

    def invoke(self, *arguments, status=0):
        """Runs the command in this process, which saves its start. Returns what it printed."""
        output, found = io.StringIO(), 0
        with chdir(self.root), redirect_stdout(output), redirect_stderr(output):
            try:
                Program(namespace=ns).run(["invoke", *map(str, arguments)])
            except SystemExit as stop:
                found = stop.code
        assert found == status, output.getvalue()
        return output.getvalue()

    def release(self, *arguments, status=0):
        return self.invoke("release", "--yes", *arguments, status=status)

    def nightly(self, day, status=0):
        """Releases a new commit on that day of January 2027."""
        self.git("commit", "-q", "--allow-empty", "-m", f"day {day}")
        return self.invoke("nightly", "--yes", f"--date=202701{day:02}", status=status)

    def build(self):
        self.command("nox", "-s", "build")
        return self

    def set_version(self, version):
        path = self.root / "pyproject.toml"
        path.write_text(re.sub(r'(?m)^version = ".*"', f'version = "{version}"', path.read_text()))
        self.git("commit", "-qam", version)
        return self

    def with_remote(self):
        run("git", "init", "-q", "--bare", self.root.parent / "remote.git")
        self.git("remote", "add", "origin", "../remote.git")
        return Project(self.root.parent / "remote.git")

    def published(self, name=WHEEL, tag="v1.0"):
        return unpacked(self.root / "releases/wheel-files" / tag / name)

    def records(self, folder="releases"):
        return read_manifest(self.root / folder)

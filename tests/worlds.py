"""A project of two packages, with a git remote, a GitHub stand-in and a real pypiserver."""

import hashlib
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import httpx
from passlib.apache import HtpasswdFile

from github_stand_in import GitHub
from projects import ANSWER, KERNEL, MODULE, Project, run
from wheelyard.index.adoption import read_links
from wheelyard.release.plans import partial_plan
from wheelyard.release.steps import run_release

PASSWORD = "pypi-stand-in-secret"
TAGS = "cp312-cp312-manylinux_2_28_x86_64"
CPU, CUDA, UNLABELLED = (f"tiny-1.0{label}-{TAGS}.whl" for label in ("+cpu", "+cu121", ""))
HELPER = "zhelper-1.0-py3-none-any.whl"

FILES = {
    "version.py": '__version__ = "1.0"\n',
    "CHANGELOG.md": "# Changes\n\n## 1.0 - 2027-01-01\n\nThe first café.\n\n## 0.9\n\nOlder.\n",
    "MANIFEST.in": "include version.py *.cpp *.cu",
    "module.cpp": MODULE,
    "answer.cpp": ANSWER,
    "kernel.cu": KERNEL,
    "setup.py": """
        import os, runpy, sys
        from setuptools import Extension, setup
        extension = Extension("ext", ["module.cpp", "answer.cpp"])
        if "CUDA_HOME" in os.environ and "bdist_wheel" in sys.argv:
            os.system("nvcc -arch=sm_80 -Xcompiler -fPIC -c kernel.cu -o kernel.o")
            extension = Extension(
                "ext", ["module.cpp"], extra_objects=["kernel.o"], libraries=["cudart_static", "rt"]
            )
        number = runpy.run_path("version.py")["__version__"]
        setup(name="tiny", version=number, py_modules=[], ext_modules=[extension],
              install_requires=[f"zhelper=={number}"], python_requires=">=3.10")
    """,
    "helper/pyproject.toml": '[project]\nname = "zhelper"\nversion = "1.0"\n',
    "helper/zhelper.py": "",
    "tests/test_it.py": """
        import os, pytest
        def test_answer():
            import ext, zhelper
            assert ext.answer() == 42
            assert "site-packages" in ext.__file__ and not os.path.exists("setup.py")
            assert not [name for name in os.environ if "TOKEN_" in name or name == "GITHUB_TOKEN"]
            assert "WHEELYARD_REMOTE_CACHE" not in os.environ
        @pytest.mark.skip("needs a CUDA device")
        def test_kernel(): pass
        @pytest.mark.skip("slow")
        def test_long(): pass
    """,
    "noxfile.py": "from wheelyard.sessions import register\nregister()\n",
    "tasks.py": "from wheelyard.tasks import ns\n",
    ".gitignore": "__pycache__/\n",
}
SETTINGS = """
[build-system]
requires = ["setuptools>=77"]
[tool.wheelyard]
python = ["3.12"]
default-target = "cu121"
test-command = "pytest tests"
test-requires = ["pytest"]
packages.zhelper.path = "helper"
targets.cpu.torch = []
targets.cu121 = { torch = [], archs = ["8.0"] }
"""


def network_settings(github, pypi_url):
    return f"""
destinations.github = {{ repository = "acme/tiny", url = "{github.url}/api" }}
destinations.private = {{ kind = "pypi", url = "{pypi_url}", index-url = "{pypi_url}/simple" }}
destinations.folder.path = "mirror"
index = {{ git = "origin", path = "whl", url = "{github.url}/pages/whl" }}
"""


@contextmanager
def running_pypiserver(folder, password=PASSWORD):
    (folder / "packages").mkdir(parents=True)
    passwords = HtpasswdFile(folder / "passwords", new=True)
    passwords.set_password("__token__", password)
    passwords.save()
    port = free_port()
    command = [sys.executable, "-m", "pypiserver", "run", "-i", "127.0.0.1", "-p", str(port)]
    command += ["--disable-fallback", "-a", "update,list,download", "-P", folder / "passwords"]
    command += ["--backend", "simple-dir", folder / "packages"]
    with serving(command, port):
        yield f"http://127.0.0.1:{port}"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def serving(command, port):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(300):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield
        finally:
            server.terminate()


def hashes(files):
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def folder_content(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    return hashes({str(path.relative_to(folder)): path.read_bytes() for path in paths})


@dataclass
class World:
    project: Project
    github: GitHub
    packages: Path
    """pypiserver's."""

    @property
    def root(self):
        return self.project.root

    @property
    def remote(self):
        return Project(self.root.parent / "remote.git")

    def release(self, only=None, wheels=None, dry_run=False):
        run_release(partial_plan(self.project.plan(), only), wheels, dry_run=dry_run)

    def invoke(self, *arguments, check=True):
        return self.project.command("invoke", *arguments, check=check)

    def pages(self):
        """The index, as a fresh clone of its branch has it."""
        folder = self.root.parent / "pages"
        shutil.rmtree(folder, ignore_errors=True)
        run("git", "clone", "-q", "-b", "gh-pages", self.remote.root, folder, check=False)
        return folder / "whl"

    def assert_no_dead_link(self):
        for page in self.pages().glob("*/**/index.html"):
            for link in filter(lambda each: each.sha256, read_links(page.read_text())):
                assert hashlib.sha256(httpx.get(link.url).content).hexdigest() == link.sha256
                metadata = hashlib.sha256(httpx.get(f"{link.url}.metadata").content).hexdigest()
                assert link.attributes["data-core-metadata"] == f"sha256={metadata}", unquote(
                    link.url
                )

    def state(self):
        """Everything that users can see."""
        fields = ("tag_name", "draft", "prerelease", "body")
        return {
            "tags": self.remote.git(
                "for-each-ref", "--format=%(refname) %(*objectname)", "refs/tags"
            ),
            "github": [
                ([each[key] for key in fields], hashes(self.github.files(each)))
                for each in self.github.releases.values()
            ],
            "pypi": folder_content(self.packages),
            "mirror": folder_content(self.root / "mirror"),
            "index": folder_content(self.pages()),
        }

    def is_untouched(self):
        return not any(self.state().values()) and not self.project.git("tag")

"""Tiny real projects, and ways to look inside what they build."""

import os
import pty
import re
import shutil
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from textwrap import dedent

from wheelyard.build.schedule import build_cells
from wheelyard.build.workspace import CellBuild, Recipe, clean_workspace
from wheelyard.compiler.config import read_events
from wheelyard.plan.cells import PYTORCH
from wheelyard.plan.matrix import load_plan, make_plan
from wheelyard.plan.platforms import Host
from wheelyard.plan.settings import parse_settings
from wheelyard.source.checkout import stage
from wheelyard.toolchain.cache import Cache
from wheelyard.toolchain.conda import conda_prefix
from wheelyard.toolchain.lockfile import Lock, Request

REPOSITORY = Path(__file__).parents[1]
# Those of wheelyard-kernels, so that all tests share its environments.
REQUIRES = ["setuptools>=77", "torch"]
TORCH = {"cpu": "2.4.1", "cu121": "2.4.1", "cu130": "2.11.0"}

MODULE = """
#include <Python.h>
int answer();
static PyObject* call(PyObject*, PyObject*) { return PyLong_FromLong(answer()); }
static PyMethodDef methods[] = {{"answer", call, METH_NOARGS, nullptr}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "ext", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_ext() { return PyModule_Create(&module); }
"""
ANSWER = "int answer() { return 42; }"
KERNEL = """
__global__ void twice(float* x) { x[threadIdx.x] *= 2; }
void launch(float* x) { twice<<<1, 32>>>(x); }
int answer() { return 42; }
"""


def run(*command, cwd=None, env=None, check=True):
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=env,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    assert not check or done.returncode == 0, done.stdout
    return done


def shell_blocks(page):
    return re.findall(r"(?s)```sh\n(.*?)```", (REPOSITORY / page).read_text())


def run_as_typed(commands, cwd, **paths):
    """On a terminal, whose user answers yes. `/path/to/a-b` is the argument `a_b`."""
    for name, path in paths.items():
        commands = commands.replace(f"/path/to/{name.replace('_', '-')}", str(path))
    ours, theirs = pty.openpty()
    os.write(ours, b"y\n" * 4)
    command = ["bash", "-c", "".join(f"{line} || exit\n" for line in commands.splitlines())]
    done = subprocess.run(command, cwd=cwd, stdin=theirs, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(dedent(text))


@dataclass
class Project:
    root: Path

    def write(self, files):
        write_files(self.root, files)
        return self

    def configure(
        self, target, *, torch=True, pythons=("3.12",), extra="", requires=None, backend=None
    ):
        """`extra` goes in the target's table."""
        archs = 'archs = ["8.0"]' if target != "cpu" and "archs =" not in extra else ""
        requires = requires or (REQUIRES if torch else REQUIRES[:1])
        return self.write(
            {
                "noxfile.py": "from wheelyard.sessions import register\nregister()\n",
                "tasks.py": "from wheelyard.tasks import ns\n",
                "pyproject.toml": f"""
[build-system]
requires = {requires}
build-backend = "{backend or "setuptools.build_meta"}"
[tool.wheelyard]
python = {list(pythons)}
[tool.wheelyard.targets.{target}]
torch = {[TORCH[target]] if torch else []}
{archs}
{extra}
""",
            }
        )

    def with_torch(self, kind="CUDAExtension", arguments="", before="", setup=""):
        return self.write(
            {
                "module.cpp": MODULE,
                "answer.cpp": ANSWER,
                "kernel.cu": KERNEL,
                "setup.py": f"""
import os, torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension
kind, version = {kind}, "1.0"
{dedent(before)}
sources = ["module.cpp", "kernel.cu" if kind is CUDAExtension else "answer.cpp"]
setup(name="tiny", version=version, ext_modules=[kind("ext", sources, {arguments})],
      cmdclass={{"build_ext": BuildExtension}}, py_modules=[], {setup})
""",
            }
        )

    def without_torch(self, arguments="", before="", setup="", answer=ANSWER):
        return self.write(
            {
                "module.cpp": MODULE,
                "answer.cpp": answer,
                "setup.py": f"""
import os
from setuptools import Extension, setup
version = "1.0"
{dedent(before)}
setup(name="tiny", version=version, py_modules=[],
      ext_modules=[Extension("ext", ["module.cpp", "answer.cpp"], {arguments})], {setup})
""",
            }
        )

    def with_nvcc(self, libraries='"cudart"', kernel=KERNEL):
        """A CUDA package without torch, which calls nvcc itself."""
        return self.without_torch(
            f'extra_objects=["kernel.o"], libraries=[{libraries}]',
            """
            import subprocess, sys
            if "bdist_wheel" in sys.argv:
                command = "nvcc -arch=sm_80 -Xcompiler -fPIC -c kernel.cu -o kernel.o"
                subprocess.check_call(command.split())
            """,
            answer="",
        ).write({"kernel.cu": kernel, "MANIFEST.in": "include kernel.cu"})

    def plan(self):
        return load_plan(self.root)

    def attempt(self):
        plan = self.plan()
        assert all(cell.torch_index != PYTORCH for cell in plan.cells if cell.torch)
        return build_cells(plan, plan.cells)

    def build(self):
        (outcome,) = self.attempt()
        assert not outcome.error, str(outcome.error)
        return outcome

    def failure(self):
        (outcome,) = self.attempt()
        assert outcome.error
        assert not list(self.root.glob("dist/*"))
        return str(outcome.error)

    def command(self, *arguments, check=True, env=None):
        return run(sys.executable, "-m", *arguments, cwd=self.root, check=check, env=env)

    def git(self, *arguments):
        return run("git", "-c", "protocol.file.allow=always", *arguments, cwd=self.root).stdout

    def commit(self):
        self.git("init", "-q")
        self.git("add", "-A")
        self.git("commit", "-qm", "all")
        return self


def kernels_checkout(folder, edits=None):
    """A committed copy of this repository. Each further Python would download its own torch."""
    copy = stage(REPOSITORY, folder / "repository", None)
    shutil.rmtree(copy / ".git", ignore_errors=True)
    settings = (copy / "pyproject.toml").read_text()
    for line, new in {r"python = \[.*": 'python = ["3.12"]', **(edits or {})}.items():
        settings = re.sub(f"(?m)^{line}", new, settings)
    (copy / "pyproject.toml").write_text(settings)
    return Project(copy).commit()


def plan_for_source(root, source, **settings):
    """Returns a plan for the CPU without torch, whose settings are in no file."""
    table = {"python": ["3.12"], "targets": {"cpu": {"torch": []}}, **settings}
    return replace(make_plan(root, parse_settings(table), Host.detect()), source=source)


def conda_programs(*wants):
    request, cache = Request(wants[0], "conda", "linux-64", wants), Cache.from_environment()
    with cache.in_use():
        return conda_prefix(cache, Lock(None), request).path / "bin"


def cell_build_for(plan, cell=None, plain=False, comparing=""):
    cell, plan = cell or plan.cells[0], replace(plan, comparing=comparing)
    return CellBuild(Recipe.of(plan, plain=plain), cell, Cache.from_environment())


def environment_of(cell_build):
    return cell_build.environment(REQUIRES if cell_build.cell.torch else REQUIRES[:1])


@dataclass
class Sandbox:
    """A cell's workspace, for calling its compilers as a build would."""

    workspace: object

    @property
    def source(self):
        return self.workspace.checkout

    @property
    def torch_flags(self):
        environment = self.workspace.environment
        include = environment.site / "torch/include"
        folders = [include, include / "torch/csrc/api/include", environment.include]
        return ["-std=c++17", *(f"-I{folder}" for folder in folders)]

    def run(self, *command, check=True):
        return run(*command, cwd=self.source, env=self.workspace.variables, check=check)

    def compile(self, *command):
        self.run(*command)
        return read_events(self.workspace.path)[-1]


@contextmanager
def sandbox(cell_build, files):
    with (
        cell_build.cache.in_use(),
        clean_workspace(cell_build, environment_of(cell_build), None) as workspace,
    ):
        write_files(workspace.checkout, files)
        yield Sandbox(workspace)


def members(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return archive.namelist()


def dist_info_file(wheel, name):
    with zipfile.ZipFile(wheel) as archive:
        (member,) = (each for each in archive.namelist() if each.endswith(f".dist-info/{name}"))
        return archive.read(member).decode()


def extracted(wheel, folder):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder


def cuobjdump_archs(cell_build, library):
    listing = run(cell_build.compilers.toolkit / "bin/cuobjdump", "--list-elf", library).stdout
    return set(re.findall(r"\.sm_(\w+)\.cubin", listing))

"""The folder in which one cell is built: its compilers behind the launcher, and its variables."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol, Self, TextIO

from wheelyard import credentials
from wheelyard.compiler.budget import machine_budget
from wheelyard.compiler.config import LauncherConfig
from wheelyard.compiler.nvcc import NVCC_VARIABLES
from wheelyard.compiler.shims import launcher_digest, prepare_launcher, write_shim
from wheelyard.compiler.store import REMOTE_CACHE
from wheelyard.git import environ_outside_git
from wheelyard.plan.builders import IN_IMAGE
from wheelyard.plan.cells import Cell
from wheelyard.plan.cpu import BASELINE, CpuLevel, cpu_levels
from wheelyard.plan.environment import expand_env
from wheelyard.plan.matrix import Comparing, Plan
from wheelyard.plan.model import Compatibility
from wheelyard.plan.versions import dotted
from wheelyard.source.snapshot import Snapshot
from wheelyard.source.versions import shared_version, version_variables
from wheelyard.toolchain.cache import Cache, Entry
from wheelyard.toolchain.compilers import BINUTILS, Compilers, get_compilers
from wheelyard.toolchain.cxx_runtime import ADDITIONS, write_link_scripts
from wheelyard.toolchain.environment import (
    Environment,
    InstalledTorch,
    Uv,
    cached_environment,
    environment_request,
)
from wheelyard.toolchain.gpu import ToolkitHome, gpu_toolchain
from wheelyard.toolchain.lockfile import Lock
from wheelyard.toolchain.python import python_prefix

INJECTED = Path(__file__).with_name("injected")
UNCOMPRESSED = "DIST_EXTRA_CONFIG"
# What would make a wheel depend on the shell that it was built from.
_WITHHELD = re.compile(
    r"(C|CXX|CPP|LD|CUDA|AR|NVCC_(PRE|AP)PEND_)FLAGS|LD(CXX)?SHARED|AR|LD|RANLIB|CPP"
    r"|(C|C_INCLUDE_|CPLUS_INCLUDE_|LIBRARY_|LD_LIBRARY_|LD_RUN_|PKG_CONFIG_|COMPILER_)PATH"
    r"|GCC_EXEC_PREFIX|NVCC_CCBIN|PYTORCH_NVCC|TORCH_CUDA_ARCH_LIST|_?PYTHON\w*"
    r"|(CUDA|CUDNN_|ROCM_|CONDA_|_CONDA_|CMAKE_)\w*"
    rf"|{'|'.join(NVCC_VARIABLES)}"
)
# Build scripts take these on PATH as signs to build for CUDA, and to compile in a daemon.
_HIDDEN_PROGRAMS = ("nvcc", "sccache")
_EARLIEST_ZIP_TIME = "315532800"


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """All that the builds of a run take from the plan, so that a container needs no plan."""

    root: Path
    """Relative paths in the settings start here."""
    original: Path
    """A failed build looks in this folder of the project for a file that it lacked."""
    lock: Lock
    tables: Compatibility
    memory_per_job: float
    plain: bool
    comparing: Comparing
    version: str | None
    """A package without an sdist gets this version, since no metadata tells its own."""
    version_variables: dict[str, str]

    @classmethod
    def of(cls, plan: Plan, snapshot: Snapshot | None = None, *, plain: bool = False) -> Self:
        """Without a snapshot, the project is built where the settings are."""
        project = replace(plan, root=snapshot.original) if snapshot else plan
        lacks_sdist = snapshot and not all(each.settings.sdist for each in plan.packages)
        version = (plan.nightly or shared_version(project)) if lacks_sdist else None
        return cls(
            root=plan.root,
            original=project.root,
            lock=Lock.load(plan.root),
            tables=plan.settings.compatibility,
            memory_per_job=plan.settings.memory_per_job,
            plain=plain,
            comparing=plan.comparing,
            version=str(version) if version else None,
            version_variables=version_variables(project),
        )


class Announce(Protocol):
    def __call__(self, text: str, *, lasting: bool = False) -> None:
        """Tells the user of a step. On a terminal, the next replaces one that is not lasting."""


def _quietly(text: str, *, lasting: bool = False) -> None:
    pass


@dataclass(frozen=True)
class CellBuild:
    """A cell, and what every step of its build needs at hand."""

    recipe: Recipe
    cell: Cell
    cache: Cache
    log: TextIO | None = None
    announce: Announce = _quietly
    given_python: Entry | None = None
    """A container's image has its own Python."""
    level: CpuLevel | None = None
    """A cell with several CPU levels is built once for each."""
    level_modules: Sequence[str] = ()

    @property
    def uv(self) -> Uv:
        return Uv.for_cell(self.cache, self.cell, self.log)

    @cached_property
    def jobs(self) -> int:
        """This many compilers may run at once."""
        return machine_budget(self.recipe.memory_per_job)

    @cached_property
    def python(self) -> Entry:
        return self.given_python or python_prefix(self.cache, self.recipe.lock, self.cell)

    @cached_property
    def compilers(self) -> Compilers:
        return get_compilers(self.cache, self.recipe.lock, self.cell, self.recipe.root)

    @property
    def secrets(self) -> dict[str, str]:
        """These are the object cache's address, for the launcher, and what the settings pass on."""
        return credentials.named([REMOTE_CACHE, *self.cell.options.pass_env])

    def environment(self, requires: Sequence[str], found_later: Sequence[str] = ()) -> Environment:
        request = environment_request(self.cell, requires)
        wants = [*self.recipe.lock.pins(request), *sorted(found_later)]
        return cached_environment(self.uv, self.cell, self.python, request.title, wants)

    def placeholders(self, torch: InstalledTorch | None) -> dict[str, str]:
        """Returns those placeholders of the setting `env` that do not depend on a toolchain."""
        cell = self.cell
        return {
            "archs": ";".join(map(str, cell.archs)),
            "cmake_archs": ";".join(arch.cmake for arch in cell.archs),
            "cpu_level": self.level.name if self.level else BASELINE,
            "cuda": dotted(cell.target.version),
            "cxx11_abi": str(int(torch.cxx11_abi if torch else True)),
            "jobs": str(self.jobs),
            "python": str(cell.python),
            "target": str(cell.target),
            "torch": torch.version.partition("+")[0] if torch else str(cell.torch or ""),
        }


@dataclass(frozen=True)
class Workspace:
    build: CellBuild
    path: Path
    checkout: Path
    """The project's files go here."""
    environment: Environment
    toolkit: ToolkitHome
    variables: dict[str, str]


@contextmanager
def clean_workspace(
    build: CellBuild, environment: Environment, version: str | None
) -> Iterator[Workspace]:
    with build.cache.work_folder() as path:
        yield make_workspace(build, environment, path, path / "src", version)


def make_workspace(
    build: CellBuild, environment: Environment, path: Path, checkout: Path, version: str | None
) -> Workspace:
    compilers, row, toolkit = build.compilers, build.cell.target.accelerator.toolkit, ToolkitHome()
    if row and compilers.toolkit:
        toolkit = gpu_toolchain(build.cell).make_home(
            path / row.name, compilers.toolkit, compilers.tool("gcc"), environment.nvidia_wheels
        )
        write_shim(path, path / row.name / "bin" / row.compiler, row.compiler)
    workspace = Workspace(build, path, checkout, environment, toolkit, {})
    prepare_launcher(_launcher_config(workspace))
    for name in ("hooks", "link", "tmp"):
        (path / name).mkdir()
    shutil.copy(INJECTED / "sitecustomize.py", path / "hooks")
    for name in BINUTILS:
        (path / "bin" / name).symlink_to(compilers.tool(name))
    if build.cell.is_cross:  # the environment's own is for the other machine
        (path / "bin/ninja").symlink_to(compilers.tool("ninja"))
    if compilers.old_runtime:
        write_link_scripts(path / "link", compilers.prefix, compilers.old_runtime)
    # torch's own OpenMP, which is older than gcc's: a second one would have its own threads.
    for name, library in environment.torch_libraries.items():
        if name.startswith(("libgomp.", "libgomp-")):
            (path / "link/libgomp.so").write_text(f"INPUT({library})\n")
    variables = _variables(workspace, version) | build.recipe.version_variables
    if not build.recipe.plain:
        # The wheel is compressed once, after its last change.
        (path / "distutils.cfg").write_text("[bdist_wheel]\ncompression = stored\n")
        variables = {UNCOMPRESSED: str(path / "distutils.cfg"), **variables}
        variables["WHEELYARD_JOBS"] = str(build.jobs)
    return replace(workspace, variables=variables)


def _launcher_config(workspace: Workspace) -> LauncherConfig:
    build, path, environment = workspace.build, workspace.path, workspace.environment
    compilers, toolkit, torch = build.compilers, workspace.toolkit, environment.torch
    tools = {name: compilers.tool(name) for name in ("gcc", "g++", "ccache")}
    roots = {
        "work": path,
        "src": workspace.checkout,
        "toolchain": compilers.prefix,
        "python": environment.include,
        "env": environment.path,
        "site-packages": environment.site,
    }
    if torch:
        roots["torch"] = environment.site / "torch"
    if (row := build.cell.target.accelerator.toolkit) and toolkit.compiler:
        roots[row.name], tools[row.compiler] = path / row.name, toolkit.compiler
    if compilers.toolkit and compilers.toolkit != compilers.prefix:
        roots["toolkit"] = compilers.toolkit
    nvidia = sorted(each.name for each in environment.site.glob("nvidia_*.dist-info"))
    identity = f"{launcher_digest()} {compilers.identity} {torch} {nvidia}"
    return LauncherConfig(
        work=str(path),
        tools={name: str(tool) for name, tool in tools.items()},
        roots={name: str(folder) for name, folder in roots.items()},
        identity=identity,
        cxx11_abi=torch.cxx11_abi if torch else None,
        package_headers=str(compilers.prefix / "include"),
        link_before=[f"-L{path}/link"],
        link_after=[f"-Wl,--exclude-libs,{ADDITIONS}:libcudart_static.a", *toolkit.link_flags],
        baseline_flag=cpu_levels(build.cell.platform.machine)[BASELINE].flags[0],
        cpu_flags=build.level.flags if build.level else [],
        cpu_modules=[name.rpartition(".")[2] for name in build.level_modules],
        hip_flags=list(toolkit.compile_flags),
        outlines=str(_outlines(build, identity) / "outlines") if torch else "",
        objects=str(build.cache.objects),
        objects_limit=build.cache.objects_limit,
        locks=str(build.cache.locks),
        jobs=build.jobs,
        plain=build.recipe.plain,
        comparing=build.recipe.comparing,
        real_paths=not workspace.checkout.is_relative_to(path),
        image_folders=[] if compilers.old_runtime else ["/usr/", "/opt/rh/"],
    )


def _outlines(build: CellBuild, identity: str) -> Path:
    def create(path: Path) -> dict[str, object]:
        path.mkdir()
        return {}

    title = f"an outline of the headers of torch {build.cell.torch}"
    return build.cache.entry("outlines", identity, title, create).path


def _variables(workspace: Workspace, version: str | None) -> dict[str, str]:
    build, work, environment = workspace.build, workspace.path, workspace.environment
    cell, compilers, row = build.cell, build.compilers, build.cell.target.accelerator.toolkit
    values = build.placeholders(environment.torch)
    values |= {"cuda_home": "", "toolchain": str(compilers.prefix)}
    values |= workspace.toolkit.placeholders
    values |= {"version": version} if version else {}
    is_image = cell.builder == IN_IMAGE  # whose variables are its own, and [tool.cibuildwheel]'s
    inherited = credentials.withheld_from(environ_outside_git())
    env = {
        name: value
        for name, value in inherited.items()
        if is_image or not _WITHHELD.fullmatch(name)
    }
    path = [work / "bin", environment.path / "bin", compilers.prefix / "bin"]
    if row:
        path.insert(1, work / row.name / "bin")
        env |= dict.fromkeys(row.home_variables, str(work / row.name))
        env |= dict.fromkeys(row.arch_variables, values["archs"])
    env |= {**workspace.toolkit.variables, **build.secrets}
    env.setdefault("SOURCE_DATE_EPOCH", _EARLIEST_ZIP_TIME)
    env |= {
        "PATH": os.pathsep.join(map(str, [*path, *_inherited_path(env, work)])),
        "CC": str(work / "bin/gcc"),
        "CXX": str(work / "bin/g++"),
        "VIRTUAL_ENV": str(environment.path),
        "PYTHONPATH": str(work / "hooks"),
        "PYTHONHASHSEED": "0",
        "PYTHONNOUSERSITE": "1",
        "PYTHONUNBUFFERED": "1",
        "TMPDIR": str(work / "tmp"),
        "CCACHE_DISABLE": "1",  # a cache in front of the launcher would hide files from it
        "MAX_JOBS": str(build.jobs),
        "CMAKE_BUILD_PARALLEL_LEVEL": str(build.jobs),
        "CMAKE_PREFIX_PATH": str(compilers.prefix),
        "PKG_CONFIG_LIBDIR": str(compilers.prefix / "lib/pkgconfig"),
        "WHEELYARD_ARCHS": values["archs"],
    }
    if is_image:
        del env["PKG_CONFIG_LIBDIR"]  # which would hide the image's libraries
    return env | expand_env(cell.options.env, values)


def _inherited_path(env: Mapping[str, str], work: Path) -> Iterator[Path]:
    for number, entry in enumerate(filter(os.path.isabs, os.get_exec_path(env))):
        folder = Path(entry)
        if any(os.path.exists(folder / name) for name in _HIDDEN_PROGRAMS):
            programs = [each for each in folder.iterdir() if each.name not in _HIDDEN_PROGRAMS]
            folder = work / "path" / str(number)
            folder.mkdir(parents=True)
            for program in programs:
                (folder / program.name).symlink_to(program)
        yield folder

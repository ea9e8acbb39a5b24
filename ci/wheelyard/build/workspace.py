"""The folder in which one cell is built: its compilers behind the launcher, and its torch."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TextIO

from wheelyard import process
from wheelyard.build.variables import build_variables
from wheelyard.compiler.budget import machine_budget
from wheelyard.compiler.config import LauncherConfig
from wheelyard.compiler.shims import launcher_digest, prepare_launcher, write_shim
from wheelyard.plan.cells import Cell
from wheelyard.plan.cpu import BASELINE, CpuLevel, cpu_levels
from wheelyard.plan.matrix import Plan
from wheelyard.source.versions import version_variables
from wheelyard.toolchain.cache import Cache, Entry
from wheelyard.toolchain.compilers import BINUTILS, Compilers, get_compilers
from wheelyard.toolchain.cuda_home import make_cuda_home, make_rocm_home
from wheelyard.toolchain.cxx_runtime import ADDITIONS, write_link_scripts
from wheelyard.toolchain.environment import Environment, Uv, cached_environment
from wheelyard.toolchain.lockfile import Lock
from wheelyard.toolchain.python import python_prefix
from wheelyard.toolchain.requests import environment_request

INJECTED = Path(__file__).with_name("injected")
UNCOMPRESSED = "DIST_EXTRA_CONFIG"


@dataclass(frozen=True)
class Job:
    """A cell, and what every step of its build needs at hand."""

    plan: Plan
    cell: Cell
    cache: Cache
    lock: Lock
    plain: bool
    log: TextIO | None
    announce: Callable[[str], None]
    given_python: Entry | None = None
    """An image's own."""
    level: CpuLevel | None = None
    """Of this pass, in a build for several CPU levels."""
    level_modules: Sequence[str] = ()

    @property
    def uv(self) -> Uv:
        return Uv.for_cell(self.cache, self.cell, self.log)

    @cached_property
    def jobs(self) -> int:
        return machine_budget(self.plan.settings.memory_per_job)

    @cached_property
    def python(self) -> Entry:
        return self.given_python or python_prefix(self.cache, self.lock, self.cell)

    @cached_property
    def compilers(self) -> Compilers:
        return get_compilers(self.cache, self.lock, self.cell, self.plan.root)

    def environment(self, requires: Sequence[str], found_later: Sequence[str] = ()) -> Environment:
        request = environment_request(self.cell, requires)
        wants = [*(self.lock.pins(request) or request.wants), *sorted(found_later)]
        return cached_environment(self.uv, self.cell, self.python, request.title, wants)


@dataclass(frozen=True)
class Workspace:
    job: Job
    path: Path
    source: Path
    environment: Environment
    variables: dict[str, str]

    @property
    def cuda_home(self) -> Path:
        return self.path / "cuda"


@contextmanager
def clean_workspace(job: Job, environment: Environment, version: str | None) -> Iterator[Workspace]:
    with job.cache.work_folder() as path:
        yield make_workspace(job, environment, path, path / "src", version)


def make_workspace(
    job: Job, environment: Environment, path: Path, source: Path, version: str | None
) -> Workspace:
    compilers = job.compilers
    prepare_launcher(_launcher_config(job, environment, path, source))
    for name in ("hooks", "link", "tmp"):
        (path / name).mkdir()
    shutil.copy(INJECTED / "sitecustomize.py", path / "hooks")
    for name in BINUTILS:
        (path / "bin" / name).symlink_to(compilers.tool(name))
    if job.cell.is_cross:  # the environment's own is for the other machine
        (path / "bin/ninja").symlink_to(compilers.tool("ninja"))
    if compilers.old_runtime:
        write_link_scripts(path / "link", compilers.prefix, compilers.old_runtime)
    if compilers.rocm:
        make_rocm_home(path / "rocm", compilers.rocm)
        write_shim(path, path / "rocm/bin/hipcc", "hipcc")
    # torch's own OpenMP, which is older than gcc's: a second one would have its own threads.
    for name, library in environment.torch_libraries.items():
        if name.startswith(("libgomp.", "libgomp-")):
            (path / "link/libgomp.so").write_text(f"INPUT({library})\n")
    if compilers.toolkit:
        make_cuda_home(
            path / "cuda",
            compilers.toolkit,
            job.cell.platform,
            environment.nvidia_wheels,
            static_cudart=bool(job.cell.options.static_cudart),
        )
        write_shim(path, path / "cuda/bin/nvcc", "nvcc")
    variables = build_variables(
        job.cell,
        path,
        compilers,
        environment,
        jobs=job.jobs,
        version=version,
        cpu_level=job.level.name if job.level else BASELINE,
    )
    variables |= version_variables(job.plan)
    if not job.plain:
        # The wheel is compressed once, after its last change.
        (path / "distutils.cfg").write_text("[bdist_wheel]\ncompression = stored\n")
        variables = {UNCOMPRESSED: str(path / "distutils.cfg"), **variables}
        variables["WHEELYARD_JOBS"] = str(job.jobs)
    return Workspace(job, path, source, environment, variables)


def _launcher_config(
    job: Job, environment: Environment, path: Path, source: Path
) -> LauncherConfig:
    compilers, torch = job.compilers, environment.torch
    tools = {name: compilers.tool(name) for name in ("gcc", "g++", "ccache")}
    roots = {
        "work": path,
        "src": source,
        "toolchain": compilers.prefix,
        "python": environment.include,
        "env": environment.path,
        "site-packages": environment.site,
    }
    nvidia = sorted(each.name for each in environment.site.glob("nvidia_*.dist-info"))
    link_after = [f"-Wl,--exclude-libs,{ADDITIONS}:libcudart_static.a"]
    if torch:
        roots["torch"] = environment.site / "torch"
    if compilers.toolkit:
        roots["cuda"] = path / "cuda"
        if compilers.toolkit != compilers.prefix:
            roots["toolkit"] = compilers.toolkit
        tools["nvcc"] = path / "cuda/libexec/nvcc"
        link_after += [f"-L{path}/cuda/lib64", f"-L{path}/cuda/lib64/stubs"]
    if compilers.rocm:
        roots |= {"rocm": path / "rocm", "toolkit": compilers.rocm}
        tools["hipcc"] = compilers.rocm / "bin/hipcc"
    identity = f"{launcher_digest()} {compilers.identity} {torch} {nvidia}"
    return LauncherConfig(
        work=str(path),
        tools={name: str(tool) for name, tool in tools.items()},
        roots={name: str(folder) for name, folder in roots.items()},
        identity=identity,
        cxx11_abi=torch.cxx11_abi if torch else None,
        package_headers=str(compilers.prefix / "include"),
        link_before=[f"-L{path}/link"],
        link_after=link_after,
        baseline_flag=cpu_levels(job.cell.platform.machine)[BASELINE].flags[0],
        cpu_flags=job.level.flags if job.level else [],
        cpu_modules=[name.rpartition(".")[2] for name in job.level_modules],
        hip_flags=_hip_flags(compilers) if compilers.rocm else [],
        outlines=str(_outlines(job, identity) / "outlines") if torch else "",
        objects=str(job.cache.objects),
        objects_limit=job.cache.objects_limit,
        locks=str(job.cache.locks),
        jobs=job.jobs,
        plain=job.plain,
        comparing=job.plan.comparing,
        real_paths=not source.is_relative_to(path),
        image_folders=[] if compilers.old_runtime else ["/usr/", "/opt/rh/"],
    )


def _outlines(job: Job, identity: str) -> Path:
    def create(path: Path) -> dict[str, object]:
        path.mkdir()
        return {}

    title = f"an outline of the headers of torch {job.cell.torch}"
    return job.cache.entry("outlines", identity, title, create).path


def _hip_flags(compilers: Compilers) -> list[str]:
    """hipcc's clang would take this machine's C and C++ headers, rather than the linker's."""
    gcc = compilers.tool("gcc")
    library, sysroot = (
        process.read([gcc, flag], "ask gcc").strip()
        for flag in ("-print-libgcc-file-name", "-print-sysroot")
    )
    flags = [f"--gcc-install-dir={Path(library).parent}"]
    return flags + [f"--sysroot={sysroot}"] * bool(sysroot)

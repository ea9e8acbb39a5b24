"""Runs the project's own PEP 517 backend in a workspace, and explains its failures."""

import glob
import importlib.metadata
import logging
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pyproject_hooks import BuildBackendWarning

from build import (
    BuildBackendException,
    BuildException,
    BuildSystemTableValidationError,
    ProjectBuilder,
)
from wheelyard import process
from wheelyard.build.workspace import CellBuild, Workspace, clean_workspace
from wheelyard.errors import BuildError, CheckError, SettingsError
from wheelyard.plan.packages import Package
from wheelyard.plan.settings import read_toml
from wheelyard.source.snapshot import Snapshot, unpack_sdist
from wheelyard.wheel.distribution import Distribution
from wheelyard.wheel.metadata import Metadata

_ASKS_FOR_TRITON = re.compile(rb"(import |from |find_spec\(.)triton\b")
_COMPILER_ERROR = re.compile(
    r"(^\S+(\(\d+\)|:\d+)?: (fatal |catastrophic )?error\b|^(nvcc|ptxas|nvlink)\b.* (fatal|error)"
    r"|undefined reference|multiple definition|cannot find -l|^CMake Error|was killed$)"
)
_EXCEPTION = re.compile(r"[\w.]*(Error|Exception)\b|error: |ninja: error")
_MISSING_FILE = re.compile(
    r"error: (\S+): No such file|No such file or directory: '([^']+)'"
    r"|cannot open source file \"([^\"]+)\"|'([^']+)', needed by"
)
_CONTEXT_LINES = 3
_SHOWN_LINES = 20
Product = Literal["sdist", "wheel", "editable"]


@dataclass(frozen=True)
class ProjectFiles:
    """These are the files that a backend builds from."""

    copy_to: Callable[[Path], Path]
    """This puts the files in a folder, and returns the project's place in it."""
    version: str | None = None
    """This lacks any label that the project added."""
    requires_python: str = ""


def build_requirements(project: Path) -> list[str]:
    try:
        requires = sorted(ProjectBuilder(project).build_system_requires)
    except (BuildException, BuildSystemTableValidationError) as error:
        raise SettingsError(f"{project.name} cannot be built: {error}") from None
    # Builds get torch without it, and a script that only tries to import it would not say so.
    script = (project / "setup.py").read_bytes() if (project / "setup.py").is_file() else b""
    return requires + ["triton; sys_platform == 'linux'"] * bool(_ASKS_FOR_TRITON.search(script))


@dataclass(frozen=True)
class Backend:
    workspace: Workspace
    project: Path
    product: Product

    def unmet_requirements(self) -> list[str]:
        """Returns what the backend asks for only when it runs, such as `setup_requires`."""
        site = [str(self.workspace.environment.site)]
        installed: dict[str, str] = {
            canonicalize_name(each.name): each.version
            for each in importlib.metadata.distributions(path=site)
        }
        if self._asks_for_nothing(installed):
            return []
        with self._builder() as (builder, settings):
            asked = map(Requirement, builder.get_requires_for_build(self.product, settings))
        return [
            str(each)
            for each in asked
            if (name := canonicalize_name(each.name)) != "torch"
            and (not each.marker or each.marker.evaluate(self.workspace.build.cell.markers))
            and not (name in installed and each.specifier.contains(installed[name], True))
        ]

    def _asks_for_nothing(self, installed: Mapping[str, str]) -> bool:
        """Asking runs setup.py, which imports torch. From 70.1, setuptools needs no `wheel`."""
        settings = self.project / "pyproject.toml"
        table = read_toml(settings).get("build-system", {}) if settings.exists() else {}
        backend = table.get("build-backend", "setuptools.build_meta").partition(":")[0]
        if backend != "setuptools.build_meta" or Version(
            installed.get("setuptools", "0")
        ) < Version("70.1"):
            return False
        scripts = (
            path
            for suffix in ("py", "cfg", "toml")
            for path in self.workspace.checkout.rglob(f"*.{suffix}")
        )
        return not any(
            path.is_file() and re.search(rb"setup[_-]requires", path.read_bytes())
            for path in scripts
        )

    def build(self, folder: Path) -> Path:
        with self._builder() as (builder, settings):
            return Path(builder.build(self.product, folder, settings))

    @contextmanager
    def _builder(self) -> Iterator[tuple[ProjectBuilder, dict[str, str]]]:
        workspace, build = self.workspace, self.workspace.build

        def run(
            cmd: Sequence[str],
            cwd: str | None = None,
            extra_environ: Mapping[str, str] | None = None,
        ) -> None:
            env = workspace.variables | dict(extra_environ or {})
            wanted = (*build.secrets, *build.cell.options.env)
            secrets = {name: env[name] for name in wanted if name in env}
            finished = process.attempt(
                cmd, cwd=self.project, env=env, secrets=secrets, log=build.log
            )
            if finished.status:
                raise explain(finished.output, build.recipe.original, self.project)

        # Neither build's own progress nor the backend's warnings belong among the cells' lines.
        logging.getLogger("build").setLevel(logging.WARNING)
        warnings.filterwarnings("ignore", category=BuildBackendWarning)
        python = str(workspace.environment.python)
        try:
            yield (
                ProjectBuilder(self.project, python_executable=python, runner=run),
                build.cell.options.config_settings,
            )
        except BuildBackendException as error:
            if isinstance(error.exception, BuildError):
                raise error.exception from None
            raise BuildError(
                f"The build backend failed: {error}", "Check [build-system] in pyproject.toml."
            ) from None


@contextmanager
def ready_backend(
    build: CellBuild, product: Product, requires: Sequence[str], files: ProjectFiles
) -> Iterator[Backend]:
    """Yields the backend in a clean workspace that has all that it requires."""
    with clean_workspace(build, build.environment(requires), files.version) as workspace:
        backend = Backend(workspace, files.copy_to(workspace.checkout), product)
        if not (unmet := backend.unmet_requirements()):
            yield backend
            return
    with clean_workspace(build, build.environment(requires, unmet), files.version) as workspace:
        yield Backend(workspace, files.copy_to(workspace.checkout), product)


def make_sdist(build: CellBuild, snapshot: Snapshot, package: Package, folder: Path) -> Path:
    requires = build_requirements(snapshot.project / package.path)
    files = ProjectFiles(partial(snapshot.copy_to, path=package.path))
    with ready_backend(build, "sdist", requires, files) as backend:
        build.announce("making the sdist")
        return backend.build(folder)


def project_files(
    build: CellBuild, snapshot: Snapshot, package: Package, folder: Path
) -> ProjectFiles:
    """Returns the package's sdist, made in `folder`, or the whole snapshot if it needs none."""
    whole = partial(snapshot.copy_to, path=package.path)
    if snapshot.sdist_hash and not package.name:
        return _described(whole, (snapshot.project / "PKG-INFO").read_bytes())
    if not package.settings.sdist:
        return ProjectFiles(whole, build.recipe.version)
    sdist = make_sdist(build, snapshot, package, folder)
    return _described(partial(unpack_sdist, sdist), Distribution.read(sdist).metadata)


def _described(copy_to: Callable[[Path], Path], metadata: bytes) -> ProjectFiles:
    fields = Metadata(metadata).fields
    try:
        version = Version(fields.get("version", ""))
    except InvalidVersion:
        raise CheckError("The sdist's PKG-INFO has no valid version.") from None
    return ProjectFiles(copy_to, version.public, fields.get("requires_python", ""))


def explain(output: str, checkout: Path, built_from: Path) -> BuildError:
    """Picks the cause out of a failed build's output, and says what to do about it."""
    cause = _cause(output)  # the rest may hold harmless complaints about missing files
    return BuildError(f"The project's build failed:\n{cause}", _remedy(cause, checkout, built_from))


def _cause(output: str) -> str:
    lines = output.strip().splitlines()
    shown: dict[int, str] = {}
    for number, line in enumerate(lines):
        if _COMPILER_ERROR.search(line):
            shown[number] = line
            for after, context in enumerate(lines[number + 1 :][:_CONTEXT_LINES], number + 1):
                if not context.startswith(" "):
                    break
                shown[after] = context
    if shown:
        return "\n".join(list(shown.values())[:_SHOWN_LINES])
    raised = [number for number, line in enumerate(lines) if _EXCEPTION.match(line)]
    first = next((number for number in raised if lines[number].startswith("ninja")), None)
    if first is not None:
        return lines[first]
    return "\n".join(lines[raised[-1] :][:_SHOWN_LINES] if raised else lines[-_SHOWN_LINES:])


def _remedy(output: str, checkout: Path, built_from: Path) -> str:
    if missing := _MISSING_FILE.search(output):
        name = next(filter(None, missing.groups())).removeprefix(f"{built_from}/")
        if left_out := _left_out(name, checkout, built_from):
            return (
                f"{left_out} is in the checkout but not in the sdist, which wheels are built "
                f"from. Add `include {left_out}` to MANIFEST.in (or to your backend's list of "
                "sdist files), and check that git does not ignore it. To build from the checkout "
                "instead, set sdist = false."
            )
        return f"If {name} comes from a library, add its conda-forge package to toolchain-packages."
    if module := re.search(r"ModuleNotFoundError: No module named '(\w+)", output):
        return f"Add the package that provides {module[1]} to build-requires."
    if library := re.search(r"cannot find -l([\w+.-]+\w)", output):
        return f"Add the conda-forge package that has lib{library[1]} to toolchain-packages."
    if re.search(r"was killed$|Killed|signal 9|out of memory", output, re.MULTILINE):
        return "The compiler seems to have run out of memory. Raise memory-per-job."
    return "Fix that and run the same command again. Files that did compile are cached."


def _left_out(name: str, checkout: Path, built_from: Path) -> Path | None:
    tail = tuple(part for part in Path(name).parts if part != "..")
    for path in sorted(checkout.rglob(glob.escape(Path(name).name))):
        relative = path.relative_to(checkout)
        is_source = not relative.parts[0].startswith(".") and relative.parts[0] != "build"
        if (
            is_source
            and relative.parts[-len(tail) :] == tail
            and not (built_from / relative).exists()
        ):
            return relative
    return None

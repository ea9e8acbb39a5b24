"""Runs the project's own PEP 517 backend in a workspace."""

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
from packaging.version import Version
from pyproject_hooks import BuildBackendWarning

from build import (
    BuildBackendException,
    BuildException,
    BuildSystemTableValidationError,
    ProjectBuilder,
)
from wheelyard import process
from wheelyard.build.diagnosis import explain
from wheelyard.build.variables import build_secrets
from wheelyard.build.workspace import Job, Workspace, clean_workspace
from wheelyard.errors import BuildError, SettingsError
from wheelyard.plan.packages import Package
from wheelyard.plan.settings import read_toml
from wheelyard.plan.versions import dotted
from wheelyard.source.snapshot import Snapshot, unpack_sdist
from wheelyard.source.versions import shared_version
from wheelyard.wheel.distribution import Distribution

_ASKS_FOR_TRITON = re.compile(rb"(import |from |find_spec\(.)triton\b")
Product = Literal["sdist", "wheel", "editable"]


@dataclass(frozen=True)
class Sources:
    """What a wheel is built from."""

    fill: Callable[[Path], Path]
    """Puts them in a folder, and returns the project in it."""
    version: str | None
    """Without any label that the project added."""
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
    distribution: Product

    def unmet_requirements(self) -> list[str]:
        """Those that the backend names only when asked, such as `setup_requires`."""
        site = [str(self.workspace.environment.site)]
        installed: dict[str, str] = {
            canonicalize_name(each.name): each.version
            for each in importlib.metadata.distributions(path=site)
        }
        if self._asks_for_nothing(installed):
            return []
        python = dotted(self.workspace.job.cell.python.version)
        markers = {"python_version": python, "python_full_version": python}
        with self._builder() as (builder, settings):
            asked = map(Requirement, builder.get_requires_for_build(self.distribution, settings))
        return [
            str(each)
            for each in asked
            if (name := canonicalize_name(each.name)) != "torch"
            and (not each.marker or each.marker.evaluate(markers))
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
            for path in self.workspace.source.rglob(f"*.{suffix}")
        )
        return not any(
            path.is_file() and re.search(rb"setup[_-]requires", path.read_bytes())
            for path in scripts
        )

    def build(self, folder: Path) -> Path:
        with self._builder() as (builder, settings):
            return Path(builder.build(self.distribution, folder, settings))

    @contextmanager
    def _builder(self) -> Iterator[tuple[ProjectBuilder, dict[str, str]]]:
        workspace, job = self.workspace, self.workspace.job

        def run(
            cmd: Sequence[str],
            cwd: str | None = None,
            extra_environ: Mapping[str, str] | None = None,
        ) -> None:
            env = workspace.variables | dict(extra_environ or {})
            wanted = (*build_secrets(job.cell), *job.cell.options.env)
            secrets = {name: env[name] for name in wanted if name in env}
            finished = process.attempt(cmd, cwd=self.project, env=env, secrets=secrets, log=job.log)
            if finished.status:
                raise explain(finished.output, job.plan.root, self.project)

        # Neither build's own progress nor the backend's warnings belong among the cells' lines.
        logging.getLogger("build").setLevel(logging.WARNING)
        warnings.filterwarnings("ignore", category=BuildBackendWarning)
        python = str(workspace.environment.python)
        try:
            yield (
                ProjectBuilder(self.project, python_executable=python, runner=run),
                job.cell.options.config_settings,
            )
        except BuildBackendException as error:
            if isinstance(error.exception, BuildError):
                raise error.exception from None
            raise BuildError(
                f"The build backend failed: {error}", "Check [build-system] in pyproject.toml."
            ) from None


@contextmanager
def ready_backend(
    job: Job,
    distribution: Product,
    requires: Sequence[str],
    fill: Callable[[Path], Path],
    version: str | None = None,
) -> Iterator[Backend]:
    """In a clean workspace. `fill` puts the sources in a folder and returns the project in it."""
    with clean_workspace(job, job.environment(requires), version) as workspace:
        backend = Backend(workspace, fill(workspace.source), distribution)
        if not (unmet := backend.unmet_requirements()):
            yield backend
            return
    with clean_workspace(job, job.environment(requires, unmet), version) as workspace:
        yield Backend(workspace, fill(workspace.source), distribution)


def make_sdist(job: Job, snapshot: Snapshot, path: str, folder: Path) -> Path:
    """Of the package in the project's folder `path`."""
    requires = build_requirements(snapshot.project / path)
    with ready_backend(job, "sdist", requires, lambda to: snapshot.copy_to(to, path)) as backend:
        job.announce("making the sdist")
        return backend.build(folder)


def sources_of(job: Job, snapshot: Snapshot, package: Package, folder: Path) -> Sources:
    """Its sdist, made in `folder`, or the whole checkout for a package that has none."""
    if not package.settings.sdist:
        known = job.plan.nightly or shared_version(job.plan)
        return Sources(lambda to: snapshot.copy_to(to, package.path), str(known) if known else None)
    sdist = make_sdist(job, snapshot, package.path, folder)
    fields = Distribution.read(sdist).fields
    version, pythons = Version(str(fields["Version"])), str(fields.get("Requires-Python", ""))
    return Sources(partial(unpack_sdist, sdist), version.public, pythons)

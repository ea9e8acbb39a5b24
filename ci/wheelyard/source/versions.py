"""The one version of a repository's packages, and the edits that change it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.version import InvalidVersion, Version

from wheelyard.errors import SettingsError
from wheelyard.git import Git
from wheelyard.plan.matrix import Plan
from wheelyard.plan.packages import Package
from wheelyard.source.checkout import repository_of
from wheelyard.source.versioning.backends import Project
from wheelyard.source.versioning.copies import USUAL_FILES, Copies, Requirements
from wheelyard.source.versioning.formats import version_in
from wheelyard.source.versioning.sites import (
    Site,
    UnknownVersionError,
    VersionFromGitError,
    edited,
)
from wheelyard.source.versioning.sites import parse_version as parse_version
from wheelyard.source.versioning.tracing import Tracer


@dataclass(frozen=True)
class PackageVersion:
    """Reads what a package's files say of its version."""

    plan: Plan
    package: Package

    @cached_property
    def project(self) -> Project:
        folder = self.plan.root / self.package.path
        if not folder.is_dir():
            raise SettingsError(
                f"The folder of {self.package}, {self.package.path}, does not exist.",
                "If it is in a submodule, run `git submodule update --init`.",
            )
        # A value with a placeholder depends on the cell, or on the version itself.
        environ = {name: text for name, text in self.plan.settings.env.items() if "{" not in text}
        return Project(Tracer.of(self.plan.root, self.package.path, environ))

    def site(self) -> Site | None:
        """Returns where the build reads the version, or None if it is given the version."""
        settings, tracer = self.package.settings, self.project.tracer
        if named := settings.version_file:
            if not (file := tracer.read(named)):
                raise SettingsError(f"version-file names {named}, which git does not have.")
            try:
                return version_in(tracer, file)
            except UnknownVersionError as error:
                raise SettingsError(
                    f"version-file names {named}. {error.problem}",
                    'It needs a line such as __version__ = "1.0.0", or to be a text file with just '
                    "that number.",
                ) from None
        if settings.version_env and self.package.name:
            return None  # whatever its files say is only a fallback
        for file in filter(None, map(tracer.read, USUAL_FILES if settings.version_env else ())):
            return version_in(tracer, file)
        return self.project.version()

    @cached_property
    def written(self) -> Site | None:
        with suppress(UnknownVersionError, VersionFromGitError):
            return self.site()
        return None

    def sites(self) -> list[Site]:
        """Returns its version's own place, and then those of the copies."""
        return [self.written, *Copies(self.project, self.written).sites()] if self.written else []


def package_versions(plan: Plan) -> list[PackageVersion]:
    return [PackageVersion(plan, each) for each in plan.packages]


def shared_version(plan: Plan) -> Version | None:
    """Returns the version that the packages' files hold, or None if they hold none."""
    sites = [each.written for each in package_versions(plan) if each.written]
    if len({site.version for site in sites}) > 1:
        lines = ", ".join(f"{site.version} in {shown(site.path, plan.root)}" for site in sites)
        raise SettingsError(
            f"The packages share one version, but have {lines}.",
            "`invoke bump` with an exact version sets them all.",
        )
    return sites[0].version if sites else None


def shown(path: Path, root: Path) -> str:
    return Path(os.path.relpath(path, root.resolve())).as_posix()


def tagged_versions(git: Git, *which: str) -> list[Version]:
    return released_in(git("tag", "--list", "--no-column", "v*", *which).split())


def released_in(tags: Iterable[str]) -> list[Version]:
    versions = []
    for name in tags:
        with suppress(InvalidVersion):
            versions += [Version(name)] if name.startswith("v") else []
    return versions


def current_version(plan: Plan) -> Version:
    """Returns the version in the files, or if none has it, that of the tag on this commit."""
    version = plan.nightly or shared_version(plan)
    if not version and repository_of(plan.root):
        version = max(tagged_versions(Git(plan.root), "--points-at", "HEAD"), default=None)
    if not version:
        PackageVersion(plan, plan.packages[0]).site()  # raises, saying why no file has it
    assert version
    return version


def version_variables(plan: Plan) -> dict[str, str]:
    """Every build gets the variables of all packages, since one package may pin another."""
    names = [name for each in plan.packages if (name := each.settings.version_env)]
    return dict.fromkeys(names, str(current_version(plan))) if names else {}


def requirements_between(packages: list[PackageVersion]) -> Iterator[Requirements]:
    names = {name for each in packages if (name := each.package.name or each.project.name)}
    return (Requirements(each.project, names) for each in packages)


def version_edits(plan: Plan, version: Version) -> dict[Path, bytes]:
    """Returns the new content of each file that holds the version or pins a package to it."""
    packages = package_versions(plan)
    sites = [site for each in packages for site in each.sites()]
    current = {each.written.version for each in packages if each.written}
    sites += [
        pin for each in requirements_between(packages) for old in current for pin in each.pins(old)
    ]
    return edited(edit for site in sites for edit in site.edits(version))

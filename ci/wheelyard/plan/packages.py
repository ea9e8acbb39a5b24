"""The packages of a repository, and where each is published."""

from dataclasses import dataclass, field
from pathlib import PureWindowsPath

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from wheelyard.errors import SettingsError, nearest
from wheelyard.plan.destinations import Destination
from wheelyard.plan.environment import check_env
from wheelyard.plan.model import PackageSettings, Settings


@dataclass(frozen=True)
class Package:
    name: str | None
    """It is normalized, and None for the main package, whose name only its build may know."""
    destinations: tuple[Destination, ...]
    settings: PackageSettings = field(hash=False)

    @property
    def path(self) -> str:
        return self.settings.path

    @property
    def kind(self) -> str:
        return self.settings.kind

    @property
    def is_per_cell(self) -> bool:
        """Otherwise it is built once, into a wheel for every Python and platform."""
        return self.kind == "cells"

    @property
    def host(self) -> Destination | None:
        """This is the destination that the index links to."""
        return next((each for each in self.destinations if each.kind.takes_labels), None)

    def __str__(self) -> str:
        return self.name or "the main package"


def inner_path(where: str, text: str, outer: str) -> str:
    """Returns the path with forward slashes, which people on Windows may not have typed."""
    path = PureWindowsPath(text)
    if path.anchor or ".." in path.parts or path.parts[:1] == ("~",) or "\0" in text:
        raise SettingsError(f"{where} must be within {outer}, and {text!r} is not.")
    return path.as_posix()


def plan_packages(settings: Settings, destinations: tuple[Destination, ...]) -> tuple[Package, ...]:
    """The main package comes first."""
    known = {each.name: each for each in destinations}
    main = PackageSettings(
        path=".",
        kind=settings.kind,
        sdist=settings.sdist,
        publish=settings.publish,
        version_file=settings.version_file,
        version_env=settings.version_env,
    )
    packages = []
    for name, table in (("", main), *settings.packages.items()):
        table = replace(table, path=inner_path(f"packages.{name}.path", table.path, "the project"))
        for wanted in table.publish or ():
            if wanted not in known:
                raise SettingsError(
                    f"publish names {wanted!r}, which is no destination.", nearest(wanted, known)
                )
        if table.target and table.kind != "toolchain":
            raise SettingsError(f'packages.{name}.target is only for kind = "toolchain".')
        if table.version_env is not None:
            check_env({table.version_env: ""})
        chosen = dict.fromkeys(known if table.publish is None else table.publish)
        project = canonicalize_name(name) if name else None
        packages.append(Package(project, tuple(known[each] for each in chosen), table))
    return tuple(packages)

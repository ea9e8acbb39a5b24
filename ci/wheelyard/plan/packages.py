"""The packages of a repository, and where each is published."""

import re
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from urllib.parse import urlsplit

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from wheelyard.errors import SettingsError, nearest
from wheelyard.files import typed_path
from wheelyard.plan.environment import check_env
from wheelyard.plan.model import DestinationSettings, PackageSettings, Settings

DEFAULT_FOLDER = "releases"
TESTPYPI = "testpypi"
SIZE_LIMITS = {"pypi": 100 * 2**20, "github": 2 * 2**30 - 1}
_KINDS = {"folder": "folder", "github": "github", "pypi": "pypi", TESTPYPI: "pypi"}
_KEYS = {
    "folder": {"path", "url"},
    "github": {"repository", "url"},
    "pypi": {"url", "index_url", "username", "size_limit"},
}


@dataclass(frozen=True)
class Place:
    """A destination, as the settings describe it."""

    name: str
    kind: str
    settings: DestinationSettings

    def folder_in(self, project: Path) -> Path:
        return typed_path(self.settings.path or DEFAULT_FOLDER, project)

    @property
    def token_variable(self) -> str:
        return "WHEELYARD_TOKEN_" + re.sub(r"\W", "_", self.name).upper()

    @property
    def is_public(self) -> bool:
        """This is true of GitHub, PyPI and TestPyPI, but not of a folder or private repository."""
        is_pypi = self.kind == "pypi" and (not self.settings.url or self.name == TESTPYPI)
        return is_pypi or self.kind == "github"

    @property
    def size_limit(self) -> int | None:
        raised = self.settings.size_limit
        return raised * 2**20 if raised else SIZE_LIMITS.get(self.kind)


@dataclass(frozen=True)
class Package:
    name: str | None
    """Normalized; None for the main package, whose name only its build may know."""
    places: tuple[str, ...]
    settings: PackageSettings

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

    def __str__(self) -> str:
        return self.name or "the main package"


def plan_places(settings: Settings) -> tuple[Place, ...]:
    tables = settings.destinations or {"folder": DestinationSettings()}
    check_url("index.url", settings.index.url)
    places = tuple(_place(name, table) for name, table in tables.items())
    owners: dict[str, Place] = {}
    for place in places:
        if (other := owners.setdefault(place.token_variable, place)) is not place:
            raise SettingsError(
                f"The destinations {other.name} and {place.name} would both get the token in "
                f"{place.token_variable}.",
                "Rename one.",
            )
    return places


def _place(name: str, table: DestinationSettings) -> Place:
    kind, where = table.kind or _KINDS.get(name), f"destinations.{name}"
    if not kind:
        raise SettingsError(
            f"{where} has no kind.",
            f'{nearest(name, _KINDS)} Or set kind = "folder", "github" or "pypi".',
        )
    for key in set().union(*_KEYS.values()) - _KEYS[kind]:
        if getattr(table, key) is not None:
            raise SettingsError(
                f"{where}.{key.replace('_', '-')} does not apply to a {kind} destination."
            )
    check_url(f"{where}.url", table.url)
    check_url(f"{where}.index-url", table.index_url)
    if kind == "github" and not re.fullmatch(r"[\w.-]+/[\w.-]+", table.repository or ""):
        raise SettingsError(f'{where} needs repository = "owner/name".')
    if kind == "pypi" and (table.url or name not in _KINDS) and not (table.url and table.index_url):
        raise SettingsError(
            f"{where} needs both url and index-url.",
            "url takes the uploads. index-url is the simple index, where their hashes are checked.",
        )
    return Place(name, kind, table)


def inner_path(where: str, text: str, outer: str) -> str:
    """Returns the path with forward slashes, which people on Windows may not have typed."""
    path = PureWindowsPath(text)
    if path.anchor or ".." in path.parts or path.parts[:1] == ("~",) or "\0" in text:
        raise SettingsError(f"{where} must be within {outer}, and {text!r} is not.")
    return path.as_posix()


def check_url(where: str, url: str | None) -> None:
    if url is not None and not re.fullmatch(r"(https?://[^/\s\[\]]+|file://)(/\S*)?", url):
        raise SettingsError(
            f"{where} must be a URL without spaces, such as https://example.org/whl."
        )
    if url and "@" in urlsplit(url).netloc:
        raise SettingsError(f"{where} holds a password.", "Tokens come from the environment.")


def plan_packages(settings: Settings, places: tuple[Place, ...]) -> tuple[Package, ...]:
    """The main package comes first."""
    known = [place.name for place in places]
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
        chosen = tuple(dict.fromkeys(known if table.publish is None else table.publish))
        project = canonicalize_name(name) if name else None
        packages.append(Package(project, chosen, table))
    return tuple(packages)

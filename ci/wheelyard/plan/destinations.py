"""The destinations that the settings name, and what each kind of them can do."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from wheelyard.errors import SettingsError, nearest
from wheelyard.files import typed_path
from wheelyard.plan.model import DestinationSettings, Settings

DEFAULT_FOLDER = "releases"
TESTPYPI = "testpypi"


@dataclass(frozen=True)
class Kind:
    name: str
    title: str
    keys: tuple[str, ...]
    """These are the settings that apply to it."""
    size_limit: int | None = None
    takes_labels: bool = True
    """If it does not, it gets the default target alone, and no index links to it."""
    can_delete: bool = True
    needs_pushed_tag: bool = False
    has_pypi_rules: bool = False


GITHUB = Kind(
    "github", "GitHub", ("repository", "url"), size_limit=2 * 2**30 - 1, needs_pushed_tag=True
)
FOLDER = Kind("folder", "A folder", ("path", "url"))
PYPI = Kind(
    "pypi",
    "PyPI",
    ("url", "index_url", "username", "size_limit"),
    size_limit=100 * 2**20,
    takes_labels=False,
    can_delete=False,
    has_pypi_rules=True,
)
KINDS = (GITHUB, FOLDER, PYPI)
"""Files are uploaded in this order: first to drafts, and last to where they can never change."""

AUDITED = {each.name: each for each in reversed(KINDS) if each.size_limit}
"""An audit says whether these would take a wheel."""
_BY_NAME = {each.name: each for each in KINDS} | {TESTPYPI: PYPI}


@dataclass(frozen=True)
class Destination:
    name: str
    kind: Kind
    settings: DestinationSettings = field(default_factory=DestinationSettings, hash=False)

    def __str__(self) -> str:
        return self.name

    def folder_in(self, project: Path) -> Path | None:
        """Returns None if it is not on this machine."""
        path = self.settings.path or DEFAULT_FOLDER
        return typed_path(path, project) if self.kind is FOLDER else None

    @property
    def token_variable(self) -> str:
        return "WHEELYARD_TOKEN_" + re.sub(r"\W", "_", self.name).upper()

    @property
    def is_public(self) -> bool:
        """This is true of GitHub, PyPI and TestPyPI, but not of a folder or private repository."""
        is_pypi = self.kind is PYPI and (not self.settings.url or self.name == TESTPYPI)
        return is_pypi or self.kind is GITHUB

    @property
    def has_trial(self) -> bool:
        """What would go here goes to TestPyPI in a trial."""
        return self.kind is PYPI and self.is_public

    @property
    def size_limit(self) -> int | None:
        raised = self.settings.size_limit
        return raised * 2**20 if raised else self.kind.size_limit


DEFAULT_DESTINATION = Destination("folder", FOLDER)


def plan_destinations(settings: Settings) -> tuple[Destination, ...]:
    check_url("index.url", settings.index.url)
    found = tuple(_destination(name, table) for name, table in settings.destinations.items())
    owners: dict[str, Destination] = {}
    for each in found:
        if (other := owners.setdefault(each.token_variable, each)) is not each:
            raise SettingsError(
                f"The destinations {other} and {each} would both get the token in "
                f"{each.token_variable}.",
                "Rename one.",
            )
    return found or (DEFAULT_DESTINATION,)


def trial_destination(named: tuple[Destination, ...]) -> Destination:
    """Returns TestPyPI, as the settings describe it if they do."""
    found = next((each for each in named if each.name == TESTPYPI), Destination(TESTPYPI, PYPI))
    if found.kind is not PYPI:
        raise SettingsError(f'For a trial, destinations.{TESTPYPI} must be of kind = "pypi".')
    return found


def _destination(name: str, table: DestinationSettings) -> Destination:
    kind, where = _BY_NAME.get(table.kind or name), f"destinations.{name}"
    if not kind:
        raise SettingsError(
            f"{where} has no kind.",
            f'{nearest(name, _BY_NAME)} Or set kind = "folder", "github" or "pypi".',
        )
    for key in (key for other in KINDS for key in other.keys if key not in kind.keys):
        if getattr(table, key) is not None:
            raise SettingsError(
                f"{where}.{key.replace('_', '-')} does not apply to a {kind.name} destination."
            )
    check_url(f"{where}.url", table.url)
    check_url(f"{where}.index-url", table.index_url)
    if kind is GITHUB and not re.fullmatch(r"[\w.-]+/[\w.-]+", table.repository or ""):
        raise SettingsError(f'{where} needs repository = "owner/name".')
    if kind is PYPI and (table.url or name not in _BY_NAME) and not (table.url and table.index_url):
        raise SettingsError(
            f"{where} needs both url and index-url.",
            "url takes the uploads. index-url is the simple index, where their hashes are checked.",
        )
    return Destination(name, kind, table)


def check_url(where: str, url: str | None) -> None:
    if url is not None and not re.fullmatch(r"(https?://[^/\s\[\]]+|file://)(/\S*)?", url):
        raise SettingsError(
            f"{where} must be a URL without spaces, such as https://example.org/whl."
        )
    if url and "@" in urlsplit(url).netloc:
        raise SettingsError(f"{where} holds a password.", "Tokens come from the environment.")

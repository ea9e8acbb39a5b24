"""Where a package writes its version, and how that is rewritten."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelyard.errors import SettingsError
from wheelyard.files import read_bytes
from wheelyard.git import Git
from wheelyard.plan.matrix import Plan
from wheelyard.plan.packages import Package
from wheelyard.plan.settings import stated_name

# On bytes, so that an edit keeps the file's encoding and line endings.
_START = rb"(?m)^(?:\xef\xbb\xbf)?"
_QUOTED = rb"""\s*=\s*["'](?P<version>[^"'\r\n]*)["']"""
_ASSIGNED = rb"(?:\w+[ \t]*=[ \t]*)*(?:%s)(?:[ \t]*:[ \t]*[\w.\[\]]+)?(?:[ \t]*=[ \t]*\w+)*"
_PYTHON = re.compile(_START + _ASSIGNED % rb"__version__|VERSION|version" + _QUOTED)
_SETUP_CALL = re.compile(
    rb"""(?s)\bsetup\((?:.*?[\s,])??version\s*=\s*"""
    rb"""(?:["'](?P<version>[^"'\r\n]*)["']|(?P<name>\w+))\s*[,)]"""
)
_PATTERNS = {
    "pyproject.toml": re.compile(
        _START + rb"\[project\].*\n(?:(?!\[).*\n)*?[ \t]*version" + _QUOTED
    ),
    "setup.cfg": re.compile(
        _START + rb"\[metadata\].*\n(?:(?!\[).*\n)*?version\s*=\s*(?P<version>\d\S*)"
    ),
}
_PLAIN = re.compile(_START + rb"\s*(?P<version>[^#\s\xef]\S*)")
_USUAL = ("version.py", "version.txt", "VERSION", "pyproject.toml", "setup.cfg", "setup.py")
_IN_PACKAGE = re.compile(r"((src|python)/)?\w+/(__init__|_?version|__version__|__about__)\.py")
_REQUIREMENT_FILES = ("pyproject.toml", "setup.cfg", "setup.py", "requirements.txt")
_PIN = re.compile(rb"(?P<start>(?P<name>[\w.-]+)(?:\[[\w, -]*\])? *== *)(?P<version>[\w.!]+)")


@dataclass(frozen=True)
class Site:
    path: Path
    spans: tuple[tuple[int, int], ...]
    version: Version

    def rewritten(self, version: Version) -> bytes:
        content = self.path.read_bytes()
        for start, end in reversed(self.spans):
            content = content[:start] + str(version).encode() + content[end:]
        return content


def version_sites(root: Path, package: Package, files: Sequence[str] | None = None) -> list[Site]:
    """The first is the package's version. The others repeat it. `files` are by default git's."""
    folder = root / package.path
    if not folder.is_dir():
        raise SettingsError(
            f"The folder of {package}, {package.path}, does not exist.",
            "If it is in a submodule, run `git submodule update --init`.",
        )
    if named := package.settings.version_file:
        if not (site := _site(folder / named)):
            raise SettingsError(
                f"version-file names {named}, but no version is written there.",
                'It needs a line such as __version__ = "1.0.0", or to be a text file with just '
                "that number.",
            )
        return [site]
    if package.name and package.settings.version_env:
        return []  # whatever its files say is only a fallback
    sites = [
        site for path in _candidates(folder, files or Git(folder).files()) if (site := _site(path))
    ]
    if sites and sites[0].path.parent != folder and len({each.version for each in sites}) > 1:
        names = ", ".join(str(each.path.relative_to(root)) for each in sites)
        raise SettingsError(
            f"These files have different versions: {names}.", "Name the right one in version-file."
        )
    return [each for each in sites if each.version == sites[0].version]


def _candidates(folder: Path, tracked: Sequence[str]) -> Iterator[Path]:
    yield from (folder / name for name in _USUAL if name in tracked)
    yield from (folder / name for name in tracked if _IN_PACKAGE.fullmatch(name))


def _site(path: Path) -> Site | None:
    content = read_bytes(path) if path.is_file() else b""
    found = list(_matches(path, content))
    if path.suffix == ".py":  # which may also have a placeholder, such as "unknown"
        found = [each for each in found if each["version"].lstrip(b"v")[:1].isdigit()]
    if not found:
        return None
    spans = tuple(each.span("version") for each in found if each["version"] == found[0]["version"])
    text = found[0]["version"].decode(errors="replace")
    return Site(path, spans, parse_version(text, f"{path} has the version"))


def _matches(path: Path, content: bytes) -> Iterable[re.Match[bytes]]:
    if path.name == "setup.py":  # where other things have versions too
        call = _SETUP_CALL.search(content)
        if call and call["name"]:
            return re.finditer(_START + _ASSIGNED % call["name"] + _QUOTED, content)
        return filter(None, [call])
    if path.suffix == ".py":
        return _PYTHON.finditer(content)
    return filter(None, [_PATTERNS.get(path.name, _PLAIN).search(content)])


def parse_version(text: str, subject: str) -> Version:
    try:
        version = Version(text)
    except InvalidVersion:
        raise SettingsError(
            f"{subject} {text!r}, which is not valid.", "Write one like 1.2.0 or 1.2.0rc1."
        ) from None
    if version.local:
        raise SettingsError(
            f"{subject} {text!r}, with a label.", "Leave it out: each wheel gets its own."
        )
    return version


def shared_version(plan: Plan) -> Version | None:
    """None if no package has it written anywhere."""
    sites = [found[0] for each in plan.packages if (found := version_sites(plan.root, each))]
    if len({site.version for site in sites}) > 1:
        lines = ", ".join(f"{site.version} in {site.path.relative_to(plan.root)}" for site in sites)
        raise SettingsError(
            f"The packages share one version, but have {lines}.",
            "`invoke bump` with an exact version sets them all.",
        )
    return sites[0].version if sites else None


def tagged_versions(git: Git, *which: str) -> list[Version]:
    return released_in(git("tag", "--list", "--no-column", "v*", *which).split())


def released_in(tags: Iterable[str]) -> list[Version]:
    versions = []
    for name in tags:
        with suppress(InvalidVersion):
            versions += [Version(name)] if name.startswith("v") else []
    return versions


def current_version(plan: Plan) -> Version:
    """From the files, or for a project that has it in none, from the tag on this commit."""
    version = plan.nightly or shared_version(plan)
    version = version or max(tagged_versions(Git(plan.root), "--points-at", "HEAD"), default=None)
    if not version:
        raise SettingsError(
            "No file has the project's version.",
            "Name the file in version-file. If the build takes it from git, make the tag first.",
        )
    return version


def version_variables(plan: Plan) -> dict[str, str]:
    """Every build gets them all, since one package may pin another."""
    names = [name for each in plan.packages if (name := each.settings.version_env)]
    return dict.fromkeys(names, str(current_version(plan))) if names else {}


def version_edits(plan: Plan, version: Version) -> dict[Path, bytes]:
    """The files that hold the version, or pin another of the packages to it, with this one."""
    sites = [site for package in plan.packages for site in version_sites(plan.root, package)]
    edits = {site.path: site.rewritten(version) for site in sites}
    old = {str(site.version).encode() for site in sites}
    names = {stated_name(plan.root), *(each.name for each in plan.packages)}

    def update(pin: re.Match[bytes]) -> bytes:
        is_ours = canonicalize_name(pin["name"].decode()) in names and pin["version"] in old
        return pin["start"] + str(version).encode() if is_ours else pin[0]

    for package in plan.packages:
        for name in Git(plan.root / package.path).files("--", *_REQUIREMENT_FILES):
            path = plan.root / package.path / name
            content = edits.get(path) or path.read_bytes()
            if (updated := _PIN.sub(update, content)) != content:
                edits[path] = updated
    return edits

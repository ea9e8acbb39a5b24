"""Where a package writes its version, and which version comes next."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from wheelyard.errors import SettingsError
from wheelyard.git import Git
from wheelyard.plan.matrix import Plan
from wheelyard.plan.packages import Package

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
PARTS = ("major", "minor", "patch", "rc", "post")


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


def version_sites(root: Path, package: Package) -> list[Site]:
    """The first is the package's version. The others repeat it."""
    folder = root / package.path
    if not folder.is_dir():
        raise SettingsError(f"The folder of {package}, {package.path}, does not exist.")
    if package.version_file:
        if not (site := _site(folder / package.version_file)):
            raise SettingsError(
                f"version-file names {package.version_file}, but no version is written there.",
                'It needs a line such as __version__ = "1.0.0", or to be a text file with just '
                "that number.",
            )
        return [site]
    sites = [site for path in _candidates(folder) if (site := _site(path))]
    if sites and sites[0].path.parent != folder and len({each.version for each in sites}) > 1:
        names = ", ".join(str(each.path.relative_to(root)) for each in sites)
        raise SettingsError(
            f"These files have different versions: {names}.", "Name the right one in version-file."
        )
    return [each for each in sites if each.version == sites[0].version]


def _candidates(folder: Path) -> Iterator[Path]:
    tracked = Git(folder).files()
    yield from (folder / name for name in _USUAL if name in tracked)
    yield from (folder / name for name in tracked if _IN_PACKAGE.fullmatch(name))


def _site(path: Path) -> Site | None:
    content = path.read_bytes() if path.is_file() else b""
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise SettingsError(f"{path} is UTF-16.", "Save it as UTF-8.")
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


def next_version(current: Version, part: str) -> Version:
    """From a release candidate, a part that it has already raised gives its final release."""
    release, epoch = (*current.release, 0, 0)[:3], f"{current.epoch}!"
    is_early = current.is_prerelease and current.post is None
    if part == "post":
        if is_early:
            raise SettingsError(f"{current} is not a final release, so it has no post-release.")
        return Version(f"{current.base_version}.post{(current.post or 0) + 1}")
    if part == "rc":
        number = (
            current.pre[1] + (current.dev is None) if current.pre and current.pre[0] == "rc" else 1
        )
        return Version(
            f"{current.base_version if is_early else next_version(current, 'patch')}rc{number}"
        )
    index = PARTS.index(part)
    step = 0 if is_early and not any(release[index + 1 :]) else 1
    raised = (*release[:index], release[index] + step, 0, 0)[:3]
    return Version(epoch + ".".join(map(str, raised)))

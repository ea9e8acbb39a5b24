"""The places where a version is written, and how they are rewritten."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Self

from packaging.version import InvalidVersion, Version

from wheelyard.errors import SettingsError
from wheelyard.files import read_bytes

# PEP 440, up to the label.
PUBLIC_VERSION = re.compile(
    r"(?ai)(\d+!)?\d+(\.\d+)*([-_.]?(alpha|beta|preview|pre|rc|a|b|c)(?![a-z])([-_.]?\d+)?)?"
    r"(-\d+|[-_.]?(post|rev|r)(?![a-z])([-_.]?\d+)?)?([-_.]?dev(?![a-z])([-_.]?\d+)?)?"
)
_BOM = "\ufeff"
_LINE_END = re.compile(r"\r\n?|\n")


class UnknownVersionError(SettingsError):
    """No file can be shown to hold a package's version."""

    def __init__(self, problem: str) -> None:
        super().__init__(
            problem,
            "Name the file that holds it in version-file. If the build takes it from git, make "
            "the tag yourself.",
        )
        self.problem = problem


class VersionFromGitError(SettingsError):
    """A package's build takes its version from a tag."""

    def __init__(self, plugin: str) -> None:
        super().__init__(
            f"{plugin} takes the version from git, so no file has it.",
            "Tag the commit yourself, as in `git tag -am 1.2.0 v1.2.0`.",
        )


@dataclass(frozen=True)
class TextFile:
    """A file whose every byte outside an edit stays as it is, in whatever encoding."""

    path: Path
    raw: str

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(path.resolve(), read_bytes(path).decode("utf-8", "surrogateescape"))

    def __str__(self) -> str:
        return os.path.relpath(self.path)

    @cached_property
    def text(self) -> str:
        """Python reads it so: with no byte-order mark, and one kind of line ending."""
        return _LINE_END.sub("\n", self.raw.removeprefix(_BOM))

    def encoded(self, text: str) -> bytes:
        """Returns an edited `text` with the mark and the line endings of this file."""
        lines = zip_longest(text.split("\n"), _LINE_END.findall(self.raw), fillvalue="")
        mark = _BOM * self.raw.startswith(_BOM)
        return (mark + "".join(map("".join, lines))).encode("utf-8", "surrogateescape")


@dataclass(frozen=True)
class Span:
    file: TextFile
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.file.text[self.start : self.end]

    @property
    def where(self) -> str:
        line = self.file.text.count("\n", 0, self.start) + 1
        return f"{self.file}:{line}"

    def part(self, start: int, end: int) -> "Span":
        return Span(self.file, self.start + start, self.start + end)


Edit = tuple[Span, str]


@dataclass(frozen=True)
class Site:
    """A version that is written in one piece."""

    version: Version
    spans: tuple[Span, ...]

    @classmethod
    def at(cls, span: Span) -> "Site":
        """Quotes, spaces, a leading `v` and the `+` before a computed label are no part of it."""
        inner = re.fullmatch(r"""(?s)[\s"']*[vV]?(.*?)\+?[\s"']*""", span.text)
        assert inner
        version = parse_version(inner[1], f"{span.where} has the version")
        return Site(version, (span.part(*inner.span(1)),))

    @property
    def path(self) -> Path:
        return self.spans[0].file.path

    @property
    def where(self) -> str:
        return self.spans[0].where

    def edits(self, version: Version) -> Iterator[Edit]:
        yield self.spans[0], str(version)


@dataclass(frozen=True)
class Numbers(Site):
    """A version whose numbers are written apart, as in a tuple. Each has a span."""

    separator: str | None = None
    """This goes before a further number, if there is room for one."""
    is_whole: bool = True
    """If it stands for all of the version, it must not leave out an `rc1`."""
    has_words: bool = False
    """This says whether more follows the numbers, such as "final" or "rc1"."""

    def edits(self, version: Version) -> Iterator[Edit]:
        count = len(self.spans)
        numbers = [str(each) for each in (*version.release, *[0] * (count - len(version.release)))]
        if self.separator:
            numbers[count - 1 :] = [self.separator.join(numbers[count - 1 :])]
        elif not any(version.release[count:]):
            del numbers[count:]
        if self.is_whole and (len(numbers) > count or version != plain_numbers(version)):
            raise SettingsError(
                f"{self.where} writes the version as {count} numbers, which cannot say {version}.",
                "Write it there as one string, and compute the numbers from that.",
            )
        yield from zip(self.spans, numbers, strict=False)


def plain_numbers(version: Version) -> Version:
    return Version(".".join(map(str, version.release)))


def edited(edits: Iterable[Edit]) -> dict[Path, bytes]:
    """Returns the new content of each file that the edits change."""
    by_file: dict[TextFile, dict[tuple[int, int], str]] = defaultdict(dict)
    for span, new in edits:
        by_file[span.file].setdefault((span.start, span.end), new)
    contents = {}
    for file, changes in by_file.items():
        text = file.text
        for (start, end), new in sorted(changes.items(), reverse=True):
            text = text[:start] + new + text[end:]
        if text != file.text:
            contents[file.path] = file.encoded(text)
    return contents


def parse_version(text: str, subject: str) -> Version:
    try:
        version = Version(text)
    except InvalidVersion:
        raise SettingsError(
            f"{subject} {text!a}, which is not valid.", "Write one like 1.2.0 or 1.2.0rc1."
        ) from None
    if version.local:
        raise SettingsError(
            f"{subject} {text!r}, with a label.", "Leave it out: each wheel gets its own."
        )
    return version

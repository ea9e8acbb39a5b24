"""Parses versions of Python and torch once, so that nothing compares them as text."""

import functools
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from wheelyard.errors import SettingsError

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

Numbers = tuple[int, ...]

_TORCH_MINORS: list[Numbers] = [(major, minor) for major in (1, 2, 3) for minor in range(40)]


def numbers(text: str) -> Numbers:
    return tuple(map(int, text.split(".")))


def dotted(version: Numbers) -> str:
    return ".".join(map(str, version))


@dataclass(frozen=True, order=True)
class Python:
    version: Numbers
    free_threaded: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(3\.\d+)(t?)", text.strip())
        if not match:
            raise SettingsError(
                f"{text!r} is not a Python version.",
                'Write a minor version, such as "3.12", or "3.14t" for a free-threaded one.',
            )
        if match[1] == "3.1":
            raise SettingsError(
                "There is no torch for Python 3.1.",
                'As a number, 3.10 is 3.1. Write "3.10", in quotes.',
            )
        return cls(numbers(match[1]), bool(match[2]))

    def __str__(self) -> str:
        return dotted(self.version) + "t" * self.free_threaded

    def is_within(self, conditions: str) -> bool:
        """Says whether some patch release is allowed. Invalid conditions are left to the audit."""
        from packaging.specifiers import InvalidSpecifier, SpecifierSet

        try:
            allowed = SpecifierSet(conditions)
        except InvalidSpecifier:
            return True
        return any(f"{dotted(self.version)}.{patch}" in allowed for patch in (0, 99))

    @property
    def interpreter_tag(self) -> str:
        return "cp" + "".join(map(str, self.version))

    @property
    def abi_tag(self) -> str:
        return self.interpreter_tag + "t" * self.free_threaded


@dataclass(frozen=True, order=True)
class Torch:
    version: Numbers
    """Two numbers stand for the newest patch release of that minor version."""

    @classmethod
    def parse(cls, text: str) -> Self:
        if not re.fullmatch(r"\d+\.\d+(\.\d+)?", text.strip()):
            raise SettingsError(
                f"{text!r} is not a torch version.",
                'Write a release such as "2.4.1", with no operator or label.',
            )
        return cls(numbers(text))

    def __str__(self) -> str:
        return dotted(self.version)

    @property
    def minor(self) -> Numbers:
        return self.version[:2]

    def is_within(self, allowed: "SpecifierSet") -> bool:
        return allows_torch(allowed, str(self))

    @property
    def requirement(self) -> str:
        return f"torch=={self}" if self.version != self.minor else f"torch=={self}.*"


@functools.cache
def allows_torch(conditions: "SpecifierSet | str | None", version: str) -> bool:
    """Says whether the conditions allow this torch. `2.4` stands for any release of 2.4.

    None allows every torch, and conditions that are not valid allow none.
    """
    from packaging.specifiers import SpecifierSet

    with suppress(ValueError):
        allowed = SpecifierSet(str(conditions or ""))
        if re.fullmatch(r"\d+\.\d+", version):
            return numbers(version) in _minors(allowed, [numbers(version)], prereleases=False)
        return allowed.contains(version, prereleases=True)
    return False


def allowed_minors(allowed: "SpecifierSet") -> list[Numbers]:
    """Returns the minor versions of torch that it lets in, whether or not they exist yet."""
    with suppress(ValueError):  # a number too long for Python
        return sorted(_minors(allowed, _TORCH_MINORS, prereleases=True))
    return []


def _minors(allowed: "SpecifierSet", minors: list[Numbers], *, prereleases: bool) -> set[Numbers]:
    """Tries the ends of each of `minors`, and the versions at and after each bound."""
    from packaging.version import Version

    versions = [Version(dotted((*minor, patch))) for minor in minors for patch in (0, 9)]
    for each in allowed:
        with suppress(ValueError):
            named = Version(each.version.removesuffix(".*"))
            versions += [named, Version(f"{named.major}.{named.minor}.{named.micro + 1}")]
    return {(each.major, each.minor) for each in allowed.filter(versions, prereleases)}

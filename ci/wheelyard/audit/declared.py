"""What a wheel's METADATA says that it needs."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.metadata import RawMetadata, parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelyard.audit.facts.model import Wheel
from wheelyard.plan.versions import Numbers, dotted
from wheelyard.wheel.metadata import without_labels

_TORCH_MINORS = [(major, minor) for major in (1, 2, 3) for minor in range(40)]


@dataclass(frozen=True)
class Declared:
    wheel: Wheel
    torch_of_part: SpecifierSet | None = None
    """For one build within a merged wheel, which is narrower than the whole."""

    @cached_property
    def fields(self) -> RawMetadata:
        return self._parsed[0]

    @property
    def unparsed_fields(self) -> list[str]:
        """Unknown or repeated ones."""
        return list(self._parsed[1])

    @cached_property
    def _parsed(self) -> tuple[RawMetadata, dict[str, list[str]]]:
        return parse_email(self.wheel.texts.get("METADATA", b""))

    @cached_property
    def requirements(self) -> list[Requirement]:
        """Invalid ones are a finding of their own."""
        found = []
        for text in self.fields.get("requires_dist", []):
            with suppress(InvalidRequirement):
                found.append(Requirement(text))
        return found

    @cached_property
    def installed_with(self) -> list[Requirement]:
        """What a plain install brings, on the wheel's own platform and oldest Python."""
        return list(self._applicable())

    def _applicable(self) -> Iterator[Requirement]:
        platform = self.wheel.name.platforms[0]
        windows = platform.startswith("win")
        markers = {
            "extra": "",
            "os_name": "nt" if windows else "posix",
            "sys_platform": "win32" if windows else "linux",
            "platform_system": "Windows" if windows else "Linux",
            "platform_machine": "AMD64" if windows else platform_machine(platform) or "x86_64",
        }
        if python := self.wheel.name.oldest_python:
            markers |= dict.fromkeys(("python_version", "python_full_version"), dotted(python))
        for each in self.requirements:
            with suppress(UndefinedComparison, UndefinedEnvironmentName):
                if not each.marker or each.marker.evaluate(markers):
                    yield each

    @cached_property
    def torch(self) -> SpecifierSet | None:
        """None if installing the wheel does not install torch."""
        if self.torch_of_part is not None:
            return self.torch_of_part
        own = [each for each in self.installed_with if canonicalize_name(each.name) == "torch"]
        return without_labels(each.specifier for each in own) if own else None

    @property
    def torch_text(self) -> str:
        return "no torch" if self.torch is None else f"torch{self.torch}"

    @property
    def torch_minors(self) -> list[Numbers]:
        return allowed_minors(self.torch or SpecifierSet())


def allowed_minors(allowed: SpecifierSet) -> list[Numbers]:
    """The versions of torch that it lets in, whether or not they exist yet."""
    versions = [Version(dotted((*minor, patch))) for minor in _TORCH_MINORS for patch in (0, 9)]
    for each in allowed:
        with suppress(ValueError):
            named = Version(each.version.removesuffix(".*"))
            versions += [named, Version(f"{named.major}.{named.minor}.{named.micro + 1}")]
    with suppress(ValueError):  # a number too long for Python
        return sorted({(each.major, each.minor) for each in allowed.filter(versions, True)})
    return []


def platform_machine(platform: str) -> str | None:
    windows = {"win_amd64": "x86_64", "win_arm64": "aarch64", "win32": "i686"}
    linux = ("x86_64", "aarch64", "i686", "armv7l", "ppc64le", "s390x")
    return windows.get(platform) or next((each for each in linux if platform.endswith(each)), None)

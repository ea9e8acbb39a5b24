"""Reads the names and metadata of distributions, and rewrites their label and torch requirement."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeVar

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.metadata import RawMetadata, parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from wheelyard.errors import CheckError, DamagedError, SettingsError
from wheelyard.plan.targets import Label
from wheelyard.plan.versions import Numbers, dotted

T = TypeVar("T")

_REQUIRES = "Requires-Dist:"


@dataclass(frozen=True)
class WheelName:
    text: str
    project: str
    """This name is normalized."""
    version: Version
    build: str
    tags: frozenset[Tag]

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            project, version, build, tags = parse_wheel_filename(text)
        except (InvalidWheelFilename, InvalidVersion) as error:
            raise CheckError(f"{error}.") from None
        if not re.fullmatch(r"[\w.!+-]+", text, re.ASCII):
            raise CheckError(f"{text!r} has characters that no wheel's name has.")
        return cls(text, project, version, "".join(map(str, build)), tags)

    @property
    def label(self) -> Label | None:
        """This is None without a local version, or with one that names no target."""
        with suppress(SettingsError):
            return Label.parse(self.version.local or "")
        return None

    @property
    def platforms(self) -> list[str]:
        return sorted({tag.platform for tag in self.tags})

    @property
    def oldest_python(self) -> Numbers | None:
        found = (re.fullmatch(r"cp3(\d\d?)", tag.interpreter) for tag in self.tags)
        return min(((3, int(each[1])) for each in found if each), default=None)


@dataclass(frozen=True)
class Metadata:
    """Reads a wheel's METADATA or an sdist's PKG-INFO. Judging it is left to the audit."""

    content: bytes

    @cached_property
    def _parsed(self) -> tuple[RawMetadata, dict[str, list[str]]]:
        return parse_email(self.content)

    @property
    def fields(self) -> RawMetadata:
        return self._parsed[0]

    @property
    def unparsed_fields(self) -> list[str]:
        """These fields are unknown or repeated."""
        return list(self._parsed[1])

    @cached_property
    def requirements(self) -> list[Requirement]:
        """Invalid requirements are left out."""
        found = []
        for text in self.fields.get("requires_dist", []):
            with suppress(InvalidRequirement):
                found.append(Requirement(text))
        return found

    def installed_with(self, wheel: WheelName) -> list[Requirement]:
        """Returns what a plain install brings, on the wheel's own platform and oldest Python."""
        platform = wheel.platforms[0]
        windows = platform.startswith("win")
        markers = {
            "extra": "",
            "os_name": "nt" if windows else "posix",
            "sys_platform": "win32" if windows else "linux",
            "platform_system": "Windows" if windows else "Linux",
            "platform_machine": "AMD64" if windows else platform_machine(platform) or "x86_64",
        }
        if python := wheel.oldest_python:
            markers |= dict.fromkeys(("python_version", "python_full_version"), dotted(python))
        found = []
        for each in self.requirements:
            with suppress(UndefinedComparison, UndefinedEnvironmentName):
                if not each.marker or each.marker.evaluate(markers):
                    found.append(each)
        return found


def platform_machine(platform: str) -> str | None:
    windows = {"win_amd64": "x86_64", "win_arm64": "aarch64", "win32": "i686"}
    linux = ("x86_64", "aarch64", "i686", "armv7l", "ppc64le", "s390x")
    return windows.get(platform) or next((each for each in linux if platform.endswith(each)), None)


def is_on_torch(requirement: Requirement) -> bool:
    return canonicalize_name(requirement.name) == "torch"


def torch_range(requirements: Iterable[Requirement]) -> SpecifierSet | None:
    """Returns all their conditions on torch at once, or None if none of them is on torch."""
    own = [each.specifier for each in requirements if is_on_torch(each)]
    return without_labels(own) if own else None


def without_labels(specifiers: Iterable[SpecifierSet]) -> SpecifierSet:
    """Joins conditions and drops labels, since PyPI's torch has none, whatever its target."""
    return SpecifierSet(
        ",".join(re.sub(r"(?<=\w)\+.*", "", str(one)) for each in specifiers for one in each)
    )


def read_record(content: bytes) -> list[list[str]]:
    """Returns rows of path, hash and size."""
    try:
        rows = [row for row in csv.reader(io.StringIO(content.decode(), newline="")) if row]
    except (UnicodeDecodeError, csv.Error) as error:
        raise DamagedError(f"It is not CSV in UTF-8: {error}.") from None
    if wrong := next((row for row in rows if len(row) != 3), None):
        raise DamagedError(f"The row of {wrong[0]} does not have three fields.")
    return rows


def installed_path(member: str) -> str | None:
    """Returns the path in site-packages, or None for scripts and data, which go elsewhere."""
    top, slash, rest = member.partition("/")
    if not slash or not top.endswith(".data"):
        return member
    scheme, _, path = rest.partition("/")
    return path if scheme in ("platlib", "purelib") else None


def with_stem(path: str, stem: str) -> str:
    """The .dist-info and .data folders are named after the project and its version."""
    return re.sub(r"^[^/]+(?=\.(dist-info|data)/)", lambda _: stem, path)


def relabelled(
    filename: str, files: Mapping[str, T], metadata: bytes, label: Label | str | None
) -> tuple[str, dict[str, T | bytes]]:
    """Returns the wheel's name and files with this label, and with `metadata` as its METADATA."""
    name = WheelName.parse(filename)
    version = name.version.public + (f"+{label}" if label else "")
    stem = f"{name.project.replace('-', '_')}-{version}"
    headers, body = split_metadata(metadata)
    headers = [f"Version: {version}" if line.startswith("Version:") else line for line in headers]
    renamed: dict[str, T | bytes] = {with_stem(path, stem): each for path, each in files.items()}
    renamed[f"{stem}.dist-info/METADATA"] = joined_metadata(headers, body)
    return f"{stem}-{filename.split('-', 2)[2]}", renamed


def torch_requirements(metadata: bytes) -> list[Requirement]:
    return list(filter(is_on_torch, Metadata(metadata).requirements))


def requiring_torch(metadata: bytes, pin: SpecifierSet) -> bytes:
    """Returns the metadata with `pin` added to the project's own conditions on torch."""
    headers, body = split_metadata(metadata)
    merged = Requirement(f"torch{pin}")
    kept = []
    for line in headers:
        is_requirement = line.startswith(_REQUIRES)
        own = Requirement(line.removeprefix(_REQUIRES).strip()) if is_requirement else None
        if own and is_on_torch(own) and not own.marker and not own.url:
            merged.specifier &= SpecifierSet(",".join(_not_implied(own.specifier, pin)))
            merged.extras |= own.extras
        else:
            kept.append(line)
    return joined_metadata([*kept, f"{_REQUIRES} {merged}"], body)


def _not_implied(own: SpecifierSet, pin: SpecifierSet) -> list[str]:
    """Leaves out the lower bounds that the pin already meets."""
    floors = [each.version.removesuffix(".*") for each in pin]
    return [
        str(each) for each in own if each.operator != ">=" or not any(map(each.contains, floors))
    ]


def split_metadata(metadata: bytes) -> tuple[list[str], str]:
    # Edited by line: the email package would refold every other header.
    try:
        headers, _, body = metadata.decode().replace("\r\n", "\n").partition("\n\n")
    except UnicodeDecodeError:
        raise DamagedError("A wheel's METADATA is not UTF-8.", "Save its text as UTF-8.") from None
    return re.split(r"\n(?![ \t])", headers.rstrip("\n")), body


def joined_metadata(headers: list[str], body: str) -> bytes:
    return ("\n".join(headers) + "\n" + (f"\n{body}" if body else "")).encode()

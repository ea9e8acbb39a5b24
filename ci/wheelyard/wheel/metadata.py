"""A wheel's name and metadata: reading them, and rewriting its label and torch requirement."""

import csv
import io
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from wheelyard.errors import CheckError, DamagedError, SettingsError
from wheelyard.plan.targets import Label
from wheelyard.plan.versions import Numbers
from wheelyard.wheel.archive import dist_info

_REQUIRES = "Requires-Dist:"


@dataclass(frozen=True)
class WheelName:
    text: str
    project: str
    """Normalized."""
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
        """None without a local version, or with one that names no target."""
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


def without_labels(specifiers: Iterable[SpecifierSet]) -> SpecifierSet:
    """All at once. PyPI's torch has no label, though it is the build that `+cu128` names."""
    return SpecifierSet(",".join(str(one).partition("+")[0] for each in specifiers for one in each))


def read_record(content: bytes) -> list[list[str]]:
    """Rows of path, hash and size."""
    try:
        rows = [row for row in csv.reader(io.StringIO(content.decode(), newline="")) if row]
    except (UnicodeDecodeError, csv.Error) as error:
        raise DamagedError(f"It is not CSV in UTF-8: {error}.") from None
    if wrong := next((row for row in rows if len(row) != 3), None):
        raise DamagedError(f"The row of {wrong[0]} does not have three fields.")
    return rows


def installed_path(member: str) -> str | None:
    """Relative to site-packages; None for scripts and data, which go elsewhere."""
    top, slash, rest = member.partition("/")
    if not slash or not top.endswith(".data"):
        return member
    scheme, _, path = rest.partition("/")
    return path if scheme in ("platlib", "purelib") else None


def relabel(folder: Path, filename: str, label: Label) -> str:
    """Replace whatever label the wheel has, everywhere it stands. Returns the new file name."""
    name, version, _, _ = parse_wheel_filename(filename)
    labelled = f"{version.public}+{label}"
    stem = f"{name.replace('-', '_')}-{labelled}"
    headers, body = _read(folder)
    _write(
        folder,
        [f"Version: {labelled}" if line.startswith("Version:") else line for line in headers],
        body,
    )
    info = dist_info(folder)
    for old in (info, info.with_suffix(".data")):
        if old.exists():
            old.rename(folder / f"{stem}{old.suffix}")
    return f"{stem}-{filename.split('-', 2)[2]}"


def torch_requirements(folder: Path) -> list[Requirement]:
    return [found for line in _read(folder)[0] if (found := _torch_requirement(line))]


def require_torch(folder: Path, pin: SpecifierSet) -> None:
    """Add `pin` to the project's own conditions on torch."""
    headers, body = _read(folder)
    merged = Requirement(f"torch{pin}")
    kept = []
    for line in headers:
        own = _torch_requirement(line)
        if own and not own.marker and not own.url:
            merged.specifier &= SpecifierSet(",".join(_not_implied(own.specifier, pin)))
            merged.extras |= own.extras
        else:
            kept.append(line)
    _write(folder, [*kept, f"{_REQUIRES} {merged}"], body)


def _not_implied(own: SpecifierSet, pin: SpecifierSet) -> list[str]:
    """Without lower bounds that the pin already meets."""
    floors = [each.version.removesuffix(".*") for each in pin]
    return [
        str(each) for each in own if each.operator != ">=" or not any(map(each.contains, floors))
    ]


def _torch_requirement(line: str) -> Requirement | None:
    if not line.startswith(_REQUIRES):
        return None
    requirement = Requirement(line.removeprefix(_REQUIRES).strip())
    return requirement if canonicalize_name(requirement.name) == "torch" else None


def _read(folder: Path) -> tuple[list[str], str]:
    # Edited by line: the email package would refold every other header.
    text = (dist_info(folder) / "METADATA").read_text("utf-8")
    headers, _, body = text.partition("\n\n")
    return re.split(r"\n(?![ \t])", headers.rstrip("\n")), body


def _write(folder: Path, headers: list[str], body: str) -> None:
    text = "\n".join(headers) + "\n" + (f"\n{body}" if body else "")
    (dist_info(folder) / "METADATA").write_text(text, "utf-8", newline="\n")

"""Rewrites the version label and the torch requirement of an unpacked wheel."""

import re
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

from wheelyard.plan.targets import Label
from wheelyard.wheel.archive import dist_info

_REQUIRES = "Requires-Dist:"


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

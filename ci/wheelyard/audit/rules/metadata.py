"""Checks that METADATA, WHEEL and the file name are valid, and that they agree."""

import configparser
import email
import re
from collections.abc import Iterator
from contextlib import suppress

from packaging.metadata import Metadata as ValidMetadata
from packaging.specifiers import SpecifierSet
from packaging.tags import parse_tag
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelyard.audit.facts.model import Wheel
from wheelyard.audit.findings import Code, Finding
from wheelyard.plan.compatibility import listed
from wheelyard.plan.versions import dotted
from wheelyard.wheel.metadata import Metadata

_SCRIPT = re.compile(r"[\w.]+\s*:\s*[\w.]+\s*(\[.*\])?")


def check_metadata(wheel: Wheel) -> Iterator[Finding]:
    if len(wheel.info_folders) != 1:
        problem = f"A wheel has one .dist-info folder, but this has {len(wheel.info_folders)}"
        yield Finding(Code.METADATA_INVALID, wheel.name.text, problem, tuple(wheel.info_folders))
        return
    for name in ("METADATA", "WHEEL", "RECORD"):
        if name not in wheel.texts:
            yield Finding(Code.METADATA_INVALID, wheel.info_path(name), "It is missing")
    stem = wheel.info_folders[0].removesuffix(".dist-info")
    named = wheel.name.project, wheel.name.version
    yield from agreement(named, wheel.info_folders[0], *stem.rpartition("-")[::2])
    for top in sorted({each.name.partition("/")[0] for each in wheel.members if "/" in each.name}):
        if top.endswith(".data") and top.lower() != f"{stem}.data".lower():
            yield Finding(Code.METADATA_MISMATCH, top, f"uv installs only {stem}.data")
    if "METADATA" in wheel.texts:
        yield from _core_metadata(wheel)
    if "WHEEL" in wheel.texts:
        yield from _wheel_file(wheel)
    if "entry_points.txt" in wheel.texts:
        yield from _entry_points(wheel)


def agreement(
    named: tuple[str, Version], file: str, project: str, version: str
) -> Iterator[Finding]:
    """Compares what `file` says with the project and version in the archive's name."""
    with suppress(InvalidVersion):
        if (canonicalize_name(project), Version(version)) == named:
            return
    yield Finding(
        Code.METADATA_MISMATCH,
        file,
        f"It says {project} {version}, but the file name says {named[0]} {named[1]}",
    )


def check_core_fields(
    named: tuple[str, Version], path: str, metadata: Metadata
) -> Iterator[Finding]:
    """Checks what installers read of a wheel's METADATA or an sdist's PKG-INFO."""
    fields = metadata.fields
    yield from agreement(named, path, fields.get("name", ""), fields.get("version", ""))
    try:
        # The other fields are a matter for PyPI.
        ValidMetadata.from_raw(
            {  # type: ignore[arg-type]
                key: value
                for key, value in fields.items()
                if key
                in ("metadata_version", "name", "version", "requires_dist", "requires_python")
            }
        )
    except ExceptionGroup as group:
        yield Finding(
            Code.METADATA_INVALID, path, "It is invalid", tuple(map(str, group.exceptions))
        )
    try:
        metadata.content.decode()
    except UnicodeDecodeError:
        yield Finding(Code.METADATA_INVALID, path, "It is not UTF-8")


def _core_metadata(wheel: Wheel) -> Iterator[Finding]:
    path, fields = wheel.info_path("METADATA"), wheel.metadata.fields
    named = wheel.name.project, wheel.name.version
    yield from check_core_fields(named, path, wheel.metadata)
    if "abi3" not in {tag.abi for tag in wheel.name.tags} and (python := wheel.name.oldest_python):
        with suppress(ValueError):
            allowed = SpecifierSet(fields.get("requires_python", ""))
            if not any(f"{dotted(python)}.{patch}" in allowed for patch in range(30)):
                problem = f"It requires Python {allowed}, but the tag is for {dotted(python)}"
                yield Finding(Code.METADATA_MISMATCH, path, problem)


def _wheel_file(wheel: Wheel) -> Iterator[Finding]:
    path = wheel.info_path("WHEEL")
    fields = email.message_from_string(wheel.texts["WHEEL"].decode(errors="replace"))
    if not re.fullmatch(r"1\.\d+", str(fields.get("Wheel-Version", "")).strip()):
        yield Finding(Code.METADATA_INVALID, path, "Its Wheel-Version is not 1.x")
    lines = [str(line).strip() for line in fields.get_all("Tag", [])]
    tags = None
    with suppress(ValueError):
        tags = frozenset(tag for line in lines for tag in parse_tag(line))
    if tags != wheel.name.tags:
        named = listed(sorted(map(str, wheel.name.tags)))
        problem = f"It has the tags {listed(lines)}, but the file name has {named}"
        yield Finding(Code.TAGS_MISMATCH, path, problem)
    if (build := str(fields.get("Build", "")).strip()) != wheel.name.build:
        problem = f"It has the build tag {build!r}, but the file name has {wheel.name.build!r}"
        yield Finding(Code.TAGS_MISMATCH, path, problem)


def _entry_points(wheel: Wheel) -> Iterator[Finding]:
    path = wheel.info_path("entry_points.txt")
    parser = configparser.ConfigParser(delimiters="=", interpolation=None, strict=False)
    try:
        parser.read_string(wheel.texts["entry_points.txt"].decode())
    except (configparser.Error, UnicodeDecodeError) as error:
        yield Finding(Code.METADATA_INVALID, path, f"It cannot be read: {error}")
        return
    for group in filter(parser.has_section, ("console_scripts", "gui_scripts")):
        for name, target in parser.items(group):
            if re.search(r"[/\\]", name) or not _SCRIPT.fullmatch(target):
                problem = f"A script is `name = module:function`, not `{name} = {target}`"
                yield Finding(Code.METADATA_INVALID, path, problem)

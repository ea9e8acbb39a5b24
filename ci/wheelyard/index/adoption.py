"""Takes in the links of pages that another script wrote, or appended to ours."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from packaging.utils import InvalidSdistFilename, canonicalize_name, parse_sdist_filename

from wheelyard.errors import CheckError
from wheelyard.index.links import Link, read_links
from wheelyard.index.manifest import MANIFEST, Record
from wheelyard.index.pages import END, GENERATOR, is_relative
from wheelyard.plan.targets import label_torch
from wheelyard.wheel.metadata import WheelName

_DISTRIBUTION = re.compile(r"([\w.-]+?)-\d.*\.(whl|tar\.gz|zip)")


def is_foreign(page: str) -> bool:
    return GENERATOR not in page


def with_adopted(root: Path, records: list[Record]) -> tuple[list[Record], list[str]]:
    """Also returns what the user should know."""
    known = {(record.name, record.sha256): record for record in records}
    hashes = {record.name: record.sha256 for record in records}
    doubtful = set()
    # Without its manifest, even our own pages are the only list of what is published.
    for found in _links(root, own_too=not (root / MANIFEST).exists()):
        if hashes.setdefault(found.name, found.sha256) != found.sha256:
            doubtful.add(found.name)
        old = known.get((found.name, found.sha256), found)
        targets = tuple(sorted({*old.targets, *found.targets}))
        known[found.name, found.sha256] = msgspec.structs.replace(old, targets=targets)
    notes = [
        f"{name} is listed with two hashes, and both are kept. Index the wheel that is really "
        f"served, or delete the wrong line from {MANIFEST}."
        for name in sorted(doubtful)
    ]
    return list(known.values()), notes


def lists_files(page: str) -> bool:
    return any(_DISTRIBUTION.fullmatch(link.name) for link in read_links(page))


def _links(root: Path, *, own_too: bool) -> Iterator[Record]:
    """From the pages of projects, which are all that a pip with one of these channels reads."""
    for path in sorted([*root.glob("*/*/index.html"), *root.glob("*/torch*/*/index.html")]):
        folder = path.parent.relative_to(root)
        page = path.read_text(encoding="utf-8-sig", errors="replace")
        for link in read_links(page if own_too or is_foreign(page) else page.partition(END)[2]):
            named = _DISTRIBUTION.fullmatch(link.name)
            if named and canonicalize_name(named[1]) == canonicalize_name(folder.name):
                yield _record(link, canonicalize_name(folder.name), folder)


def _record(link: Link, project: str, folder: Path) -> Record:
    url, version = link.url.replace("+", "%2B"), None
    with suppress(CheckError, InvalidSdistFilename):
        is_wheel = link.name.endswith(".whl")
        version = (
            WheelName.parse(link.name).version if is_wheel else parse_sdist_filename(link.name)[1]
        )
    metadata = link.attributes.get(
        "data-core-metadata", link.attributes.get("data-dist-info-metadata", "")
    )
    return Record(
        name=link.name,
        project=project,
        url=posixpath.normpath(f"{folder.as_posix()}/{url}") if is_relative(url) else url,
        targets=(folder.parts[0],),
        version=str(version) if version else None,
        sha256=link.sha256,
        torch_minor=label_torch((version and version.local) or "")
        or label_torch(str(folder.parent)),
        requires_python=link.attributes.get("data-requires-python"),
        metadata_sha256=metadata.partition("sha256=")[2] or None,
        yanked=link.attributes.get("data-yanked"),
    )

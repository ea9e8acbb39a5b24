"""Takes in the links of pages that another script wrote, or appended to ours."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import quote, unquote, urljoin

from msgspec.structs import replace
from packaging.utils import InvalidSdistFilename, canonicalize_name, parse_sdist_filename

from wheelyard.errors import CheckError
from wheelyard.index.manifest import MANIFEST, Record, Yanks
from wheelyard.index.pages import END, GENERATOR, is_relative
from wheelyard.plan.targets import label_torch
from wheelyard.wheel.metadata import WheelName

_DISTRIBUTION = re.compile(r".+-v?\d.*\.(whl|zip|tar|tar\.(gz|bz2|xz)|tgz|tbz|txz)", re.IGNORECASE)


@dataclass(frozen=True)
class Link:
    url: str
    sha256: str | None
    attributes: dict[str, str]

    @property
    def name(self) -> str:
        """Installers go by the address, not by the link's text."""
        return unquote(self.url.partition("?")[0].rpartition("/")[2])


def _based(base: str, url: str) -> str:
    """Applies a page's <base>. One that is relative gives a link that is relative to the page."""
    if is_relative(base) and is_relative(url):
        return posixpath.join(posixpath.dirname(base), url)
    with suppress(ValueError):
        return urljoin(base, url)
    return url


def read_links(page: str) -> list[Link]:
    links, bases = [], []

    class Parser(HTMLParser):
        def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
            attributes = {name: value or "" for name, value in attrs}
            if tag == "base" and "href" in attributes:
                bases.append(attributes["href"].strip())
            if tag == "a" and "href" in attributes:
                url, _, fragment = attributes["href"].strip().partition("#")
                algorithm, _, digest = fragment.partition("=")
                links.append(
                    Link(
                        _based(bases[0], url) if bases else url,
                        digest.lower() if algorithm == "sha256" else None,
                        attributes,
                    )
                )

    Parser().feed(page)
    return links


def is_foreign(page: str) -> bool:
    return GENERATOR not in page


def with_adopted(root: Path, records: list[Record]) -> tuple[list[Record], list[str]]:
    """Returns the records with those of the pages' other links, and what the user should know."""
    known = {_identity(record): record for record in records}
    hashes = {(record.name, record.url): record.sha256 for record in records}
    doubtful, yanks = set(), None
    # Without its manifest, even our own pages are the only list of what is published.
    for found in _links(root, own_too=not (root / MANIFEST).exists()):
        yanks = yanks or Yanks(records)
        first = hashes.setdefault((found.name, found.url), found.sha256)
        found = replace(found, sha256=found.sha256 or first)
        if first and first != found.sha256:
            doubtful.add(found.name)
        old = known.get(_identity(found)) or yanks.applied_to(found)
        known[_identity(found)] = replace(
            old, targets=tuple(sorted({*old.targets, *found.targets}))
        )
    notes = [
        f"{name} is listed with two hashes, and both are kept. Index the wheel that is really "
        f"served, or delete the wrong line from {MANIFEST}."
        for name in sorted(doubtful)
    ]
    return list(known.values()), notes


def _identity(record: Record) -> tuple[str | None, ...]:
    """Two channels may give one name to different files, and one file may be on several pages."""
    return record.project, record.name, record.url, record.sha256, record.torch_minor


def lists_files(page: str) -> bool:
    return any(_DISTRIBUTION.fullmatch(link.name) for link in read_links(page))


def _links(root: Path, *, own_too: bool) -> Iterator[Record]:
    """Yields the links on the pages of projects, which are all that pip reads of a channel."""
    for path in sorted([*root.glob("*/*/index.html"), *root.glob("*/torch*/*/index.html")]):
        folder = path.parent.relative_to(root)
        project = canonicalize_name(folder.name)
        links = [
            each for each in _foreign_links(path, own_too) if _DISTRIBUTION.fullmatch(each.name)
        ]
        # Other projects' files come along, since --find-links takes those too.
        if str(folder).isprintable() and any(_is_of(project, each) for each in links):
            yield from (_record(each, project, folder) for each in links)


def _foreign_links(path: Path, own_too: bool) -> list[Link]:
    page = ""
    with suppress(FileNotFoundError):  # a writer has just removed it
        page = path.read_text(encoding="utf-8-sig", errors="replace")
    return read_links(page if own_too or is_foreign(page) else page.partition(END)[2])


def _is_of(project: str, link: Link) -> bool:
    return bool(re.match(rf"{re.escape(project)}-v?\d", canonicalize_name(link.name)))


def _record(link: Link, project: str, folder: Path) -> Record:
    path, mark, query = link.url.partition("?")  # in which a `+` is a space
    path, version = path.replace("+", "%2B"), None
    if is_relative(path):
        path = posixpath.normpath(f"{quote(folder.as_posix())}/{path}")
    with suppress(CheckError, InvalidSdistFilename):
        if link.name.endswith(".whl"):
            name = WheelName.parse(link.name)
            version = name.version if name.project == project else None
        elif _is_of(project, link):
            version = parse_sdist_filename(link.name)[1]
    metadata = link.attributes.get(
        "data-core-metadata", link.attributes.get("data-dist-info-metadata", "")
    )
    return Record(
        name=link.name,
        project=project,
        url=path + mark + query,
        targets=(folder.parts[0],),
        version=str(version) if version else None,
        sha256=link.sha256,
        torch_minor=label_torch(str(folder.parent))
        or label_torch((version and version.local) or ""),
        requires_python=link.attributes.get("data-requires-python"),
        metadata_sha256=metadata.partition("sha256=")[2] or None,
        yanked=link.attributes.get("data-yanked"),
    )

"""Stores the list of an index's files. Users keep it, so every later release must read it."""

import functools
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace
from packaging.version import Version

from wheelyard.errors import CheckError, PublishError

MANIFEST = "wheelyard-index.json"
EVERY_TARGET = "*"
_FORMAT = 1
_TAGS = re.compile(r"(-\w+(\.\w+)*){3}\.whl$")
_MINOR = re.compile(r"[0-9]{1,9}\.[0-9]{1,9}")
_FOLDER = re.compile(r"(?!\.\.?$)[^/\0]+")


class Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    project: str
    url: str
    """This is absolute, or relative to the index's root."""
    targets: tuple[str, ...]
    """A file with none is on no page, and is listed so that it can be pruned."""
    version: str | None = None
    sha256: str | None = None
    size: int | None = None
    torch: str | None = None
    """These are its conditions on torch. They are empty for any torch, None for none."""
    torch_minor: str | None = None
    """Its label names this version of torch."""
    requires_python: str | None = None
    metadata_sha256: str | None = None
    """This is set once `<url>.metadata` is known to be served."""
    yanked: str | None = None
    gpus: tuple[str, ...] = ()
    checks: str | None = None
    """Only the release or nightly that published the file sets this."""

    @property
    def release(self) -> Version | None:
        """This is its version without the label."""
        return _public(self.version) if self.version else None


@functools.cache
def _public(version: str) -> Version:
    return Version(Version(version).public)


def records_of(records: Iterable[Record], version: Version) -> list[Record]:
    return [each for each in records if each.release == version]


class _Header(msgspec.Struct):
    format: int


class _Manifest(_Header):
    files: list[Record]


def read_manifest(root: Path) -> list[Record]:
    path = root / MANIFEST
    if not path.exists():
        return []
    content = path.read_text(encoding="utf-8-sig", errors="replace")
    try:
        if (found := msgspec.json.decode(content, type=_Header).format) != _FORMAT:
            raise CheckError(
                f"{path} has format {found}.", "Upgrade wheelyard to change this index."
            )
        return list(map(_checked, msgspec.json.decode(content, type=_Manifest).files))
    except ValueError as error:
        raise CheckError(
            f"{path} is damaged: {error}", "Restore it from git or a backup."
        ) from None


def _checked(record: Record) -> Record:
    """Refuses what no page could be made from, or would put one outside the index."""
    if record.release and record.name.endswith(".whl") and not _TAGS.search(record.name):
        raise ValueError(f"{record.name!r} is not the name of a wheel.")
    if record.torch_minor and not _MINOR.fullmatch(record.torch_minor):
        raise ValueError(f"{record.torch_minor!r} is not a version of torch.")
    for name in (record.project, *record.targets):
        if not _FOLDER.fullmatch(name):
            raise ValueError(f"{name!r} cannot be the name of a folder.")
    return record


def encode_manifest(records: Iterable[Record]) -> bytes:
    """Writes one line for each file, for readable diffs."""
    ordered = sorted(records, key=lambda record: (record.project, record.name))
    lines = b",\n".join(map(msgspec.json.encode, ordered))
    return b'{"format": %d, "files": [\n%s\n]}\n' % (_FORMAT, lines)


class Yanks:
    """Knows the versions whose listed files are all yanked, so that later files are too."""

    def __init__(self, records: Iterable[Record], related: Collection[str] = ()) -> None:
        """`related` names projects that are released together."""
        self._related = related
        self._reasons: dict[tuple[str, Version | None], list[str | None]] = {}
        for each in records:
            self._reasons.setdefault((each.project, each.release), []).append(each.yanked)

    def applied_to(self, record: Record) -> Record:
        reasons = self._reasons.get((record.project, record.release))
        if not reasons and record.project in self._related:
            keys = ((project, record.release) for project in sorted(self._related))
            reasons = [reason for key in keys for reason in self._reasons.get(key, ())]
        if record.release and record.yanked is None and reasons and None not in reasons:
            return replace(record, yanked=reasons[0])
        return record


def with_records(
    old: list[Record],
    new: Iterable[Record],
    served: Mapping[str, str | None] | None = None,
    related: Collection[str] = (),
) -> list[Record]:
    """Adds records. A name keeps its bytes, its address and its yank, and can gain channels.

    `served` has the hash of what was found behind links that have none, or None for a dead link.
    """
    by_name: dict[str, list[Record]] = {}
    for record in old:
        by_name.setdefault(record.name, []).append(record)
    yanks = Yanks(old, related)
    for record in map(yanks.applied_to, new):
        by_name[record.name] = _joined(by_name.get(record.name, []), record, served or {})
    return [record for records in by_name.values() for record in records]


def _joined(listed: list[Record], new: Record, served: Mapping[str, str | None]) -> list[Record]:
    """Returns the records of one name. Only an index that was taken over has several."""
    if not listed:
        return [new]
    hashes = {each: each.sha256 or served.get(each.url, "") for each in listed}
    same = [each for each in listed if hashes[each] == new.sha256]
    same.sort(key=lambda each: set(each.targets).isdisjoint(new.targets))
    broken = [
        each
        for each in listed
        if each not in same and (hashes[each] is None or each.url in (one.url for one in same))
    ]
    others = [each for each in listed if each not in (*same, *broken)]
    gained = {*new.targets}.difference(*(each.targets for each in same))
    for other in (each for each in others if not same or gained.intersection(each.targets)):
        if hashes[other]:
            raise PublishError(
                f"The index lists {new.name} with other bytes.",
                "Published files never change. Release this as a new version.",
            )
        if other.url != new.url:
            raise PublishError(
                f"The index lists {new.name} without a hash, and {other.url} gave no answer.",
                "Only the same bytes may have that name. Run this again when they can be compared.",
            )
        return listed  # a hash that nobody has compared could break the link
    targets = {target for each in (*same[:1], *broken, new) for target in each.targets}
    old = same[0] if same else new
    updated = replace(
        new,
        url=old.url,
        targets=tuple(sorted(targets)),
        torch_minor=old.torch_minor or new.torch_minor,
        metadata_sha256=old.metadata_sha256
        or (new.metadata_sha256 if new.url == old.url else None),
        yanked=old.yanked,
        checks=old.checks or new.checks,
    )
    return [updated, *same[1:], *others]

"""The list of an index's files. Users keep it, so every later release must read it."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from wheelyard.errors import CheckError, PublishError

MANIFEST = "wheelyard-index.json"
EVERY_TARGET = "*"
_FORMAT = 1


class Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    project: str
    url: str
    """Absolute, or relative to the index's root."""
    targets: tuple[str, ...]
    version: str | None = None
    sha256: str | None = None
    size: int | None = None
    torch: str | None = None
    """The conditions that it sets on torch; empty for any torch, None for none."""
    torch_minor: str | None = None
    """The one that its label names."""
    requires_python: str | None = None
    metadata_sha256: str | None = None
    """Set once `<url>.metadata` is known to be served."""
    yanked: str | None = None
    gpus: tuple[str, ...] = ()
    checks: str | None = None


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
        return msgspec.json.decode(content, type=_Manifest).files
    except msgspec.DecodeError as error:
        raise CheckError(
            f"{path} is damaged: {error}", "Restore it from git or a backup."
        ) from None


def encode_manifest(records: Iterable[Record]) -> bytes:
    """One line for each file, for readable diffs."""
    ordered = sorted(records, key=lambda record: (record.project, record.name))
    lines = b",\n".join(map(msgspec.json.encode, ordered))
    return b'{"format": %d, "files": [\n%s\n]}\n' % (_FORMAT, lines)


def with_records(old: list[Record], new: Iterable[Record]) -> list[Record]:
    """A name keeps its bytes, its address and its yank. It can gain channels and facts."""
    by_name: dict[str, list[Record]] = {}
    for record in old:
        by_name.setdefault(record.name, []).append(record)
    for record in new:
        listed = by_name.get(record.name, [])
        same = [each for each in listed if each.sha256 in (record.sha256, None)]
        if listed and not same:
            raise PublishError(
                f"The index lists {record.name} with other bytes.",
                "Published files never change. Release this as a new version.",
            )
        by_name[record.name] = [_updated(same, record)]
    return [record for records in by_name.values() for record in records]


def _updated(same: list[Record], new: Record) -> Record:
    if not same:
        return new
    old = same[0]
    return msgspec.structs.replace(
        new,
        url=old.url,
        targets=tuple(sorted({target for each in (*same, new) for target in each.targets})),
        metadata_sha256=old.metadata_sha256
        or (new.metadata_sha256 if new.url == old.url else None),
        yanked=old.yanked,
        checks=old.checks or new.checks,
    )

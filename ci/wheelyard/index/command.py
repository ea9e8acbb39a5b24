"""`invoke index`: lists a folder of wheels that are, or will be, served from somewhere."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.request import url2pathname

from msgspec.structs import replace

from wheelyard.audit.auditing import audit_wheel
from wheelyard.audit.expectations import Expectations
from wheelyard.errors import SettingsError
from wheelyard.files import copy_whole, sha256_of, write_whole
from wheelyard.index.hosting import FILES, file_url, tag_of
from wheelyard.index.manifest import EVERY_TARGET, Record, with_records
from wheelyard.index.probe import Probe
from wheelyard.index.records import make_record
from wheelyard.index.store import FolderIndex
from wheelyard.plan.compatibility import listed
from wheelyard.plan.packages import check_url
from wheelyard.plan.targets import label_targets
from wheelyard.toolchain.cache import Cache
from wheelyard.wheel.metadata import WheelName


@dataclass(frozen=True)
class Request:
    wheels: Path
    base_url: str | None
    """None to keep copies of the wheels in the index's own folder."""
    picked: Sequence[str]
    default_target: str | None
    pure_packages: Sequence[str]
    verify: bool


def index_wheels(index: FolderIndex, request: Request) -> None:
    if "://" in (request.base_url or ""):
        check_url("--base-url", request.base_url)
    wheels = _chosen(request)
    hashes = _hashes(request.wheels, list(wheels))
    old = index.records()
    known = {(each.name, each.sha256): each for each in old}
    new, moves, probe = [], {}, Probe(index.root)
    for path, targets in wheels.items():
        listed_as = known.get((path.name, hashes[path]))
        if not listed_as or not listed_as.size or not set(targets) <= set(listed_as.targets):
            new.append((path, *_record(request, probe, path, hashes[path], targets)))
        elif request.base_url and (url := _url(request, path)) != listed_as.url:
            if request.verify and probe.serves(url, listed_as.size):
                moves[path.name] = url
            else:
                print(f"{path.name} stays at its listed address: it was not seen at the new one.")
    records = [record for _, record, _ in new]
    with_records(old, records)  # refuses changed bytes before anything is copied
    for path, record, metadata in new if request.base_url is None else ():
        copy = index.root / url2pathname(record.url)
        copy_whole(path, copy)
        write_whole(Path(f"{copy}.metadata"), metadata)
    notes = index.update(lambda old: _moved(with_records(old, records), moves), "Index wheels")
    notes += [f"{len(moves)} wheels have a new address."] * bool(moves)
    print(*notes, f"{len(new)} of {len(wheels)} wheels were new to {index}.", sep="\n")
    if probe.unreachable:
        print(f"Whether they are served was not checked: {probe.unreachable}")


def _chosen(request: Request) -> dict[Path, list[str]]:
    paths = sorted(request.wheels.rglob("*.whl"))
    if not paths:
        raise SettingsError(f"{request.wheels} holds no wheel.", "Pass the folder of built wheels.")
    wheels = {path: _targets(WheelName.parse(path.name), request) for path in paths}
    if not request.picked:
        return wheels
    picked = set(map(_loosely, request.picked))
    chosen = {path: each for path, each in wheels.items() if picked & set(map(_loosely, each))}
    if not chosen:
        found = sorted({target for each in wheels.values() for target in each})
        raise SettingsError(
            f"No wheel is for {listed(request.picked)}. They are for {listed(found)}."
        )
    return chosen | {path: each for path, each in wheels.items() if each == [EVERY_TARGET]}


def _loosely(target: str) -> str:
    """People write one version as 7.0, 70 and 700."""
    return target.replace(".", "").rstrip("0")


def _targets(name: WheelName, request: Request) -> list[str]:
    if name.version.local:
        return label_targets(name.version.local)
    if name.project in request.pure_packages:
        return [EVERY_TARGET]
    if not request.default_target:
        raise SettingsError(
            f"{name.text} has no label, so nothing says which channel it belongs in.",
            "Set default-target in [tool.wheelyard], or pass --default-target.",
        )
    return label_targets(request.default_target.lower())


def _hashes(folder: Path, paths: list[Path]) -> dict[Path, str]:
    """Remembered in the cache, so that a folder of old wheels is not read again."""
    memo = Cache.from_environment().hashes / hashlib.sha256(bytes(folder.resolve())).hexdigest()
    old: dict[str, str] = {}
    with suppress(FileNotFoundError, ValueError):
        old = json.loads(memo.read_bytes())
    states = {path: os.stat(path) for path in paths}
    keys = {
        path: f"{each.st_ino} {each.st_size} {each.st_ctime_ns}" for path, each in states.items()
    }
    hashes = {path: old.get(key) or sha256_of(path) for path, key in keys.items()}
    memo.write_text(json.dumps(old | {keys[path]: each for path, each in hashes.items()}))
    return hashes


def _url(request: Request, path: Path) -> str:
    base = request.base_url or f"{FILES}/{{tag}}"
    return file_url(base.replace("{tag}", tag_of(WheelName.parse(path.name).version)), path.name)


def _moved(records: list[Record], urls: dict[str, str]) -> list[Record]:
    return [
        replace(each, url=urls[each.name], metadata_sha256=None) if each.name in urls else each
        for each in records
    ]


def _record(
    request: Request, probe: Probe, path: Path, sha256: str, targets: list[str]
) -> tuple[Record, bytes]:
    audit = audit_wheel(path, Expectations(), binaries=False)
    wheel = audit.passed_wheel()
    url = _url(request, path)
    metadata, has_metadata = wheel.texts["METADATA"], request.base_url is None
    if request.base_url and request.verify:
        probe.require(url, wheel.size)
        has_metadata = probe.has(f"{url}.metadata", metadata)
    return make_record(audit, sha256, url, targets, has_metadata=has_metadata), metadata

"""Adds to an index a folder of wheels that are, or will be, served from somewhere."""

import collections
import hashlib
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.request import url2pathname

import msgspec
from msgspec.structs import replace

from wheelyard.audit.expectations import Expectations
from wheelyard.audit.findings import counted
from wheelyard.audit.wheel import audit_wheel
from wheelyard.errors import CheckError, SettingsError
from wheelyard.files import files_like, sha256_of, write_whole
from wheelyard.index.hosting import FILES, file_url, is_published, publish_file
from wheelyard.index.manifest import EVERY_TARGET, Record, with_records
from wheelyard.index.probe import Probe
from wheelyard.index.records import make_record
from wheelyard.index.store import FolderIndex
from wheelyard.plan.compatibility import listed
from wheelyard.plan.destinations import check_url
from wheelyard.plan.tags import tag_of
from wheelyard.plan.targets import label_targets
from wheelyard.toolchain.cache import Cache
from wheelyard.wheel.metadata import WheelName


@dataclass(frozen=True)
class Request:
    wheels: Path
    base_url: str | None
    """If this is None, copies of the wheels are kept in the index's own folder."""
    picked: Sequence[str]
    default_target: str | None
    pure_packages: Sequence[str]
    verify: bool
    related: Sequence[str] = ()
    """These projects are released, and yanked, together."""
    objection: Callable[[WheelName], str | None] = lambda _: None
    """Says why a wheel is not for this index."""
    check: Callable[[Path], None] = lambda _: None
    """Refuses a new wheel that must not be published."""


def index_wheels(index: FolderIndex, request: Request) -> None:
    if "://" in (request.base_url or ""):
        check_url("--base-url", request.base_url)
    wheels = _chosen(request)
    states = {path: _state(path) for path in wheels}
    hashes = _hashes(request.wheels, states)
    old = index.records()
    known = {(each.name, each.sha256): each for each in old if each.size}
    new, moves, probe = [], {}, Probe(index.root)
    for path, targets in wheels.items():
        listed_as = known.get((path.name, hashes[path]))
        if not listed_as or not set(targets) <= set(listed_as.targets):
            new.append((path, *_record(request, probe, path, hashes[path], targets)))
        elif request.base_url and (url := _url(request, path)) != listed_as.url:
            if request.verify and probe.hashes([url]).get(url) == hashes[path]:
                moves[listed_as.url] = url
            else:
                print(f"{path.name} stays at its listed address: it was not seen at the new one.")
    for path, _, _ in new:
        if _state(path) != states[path]:
            raise CheckError(f"{path} changed while it was checked.", "Run the command again.")
    records = [record for _, record, _ in new]
    hashless = {each.name for each in old if not each.sha256} & {each.name for each in records}
    served = index.served_as(hashless) if hashless else {}

    def change(old: list[Record]) -> list[Record]:
        """This runs under the index's lock, and refuses changed bytes before it copies any."""
        joined = with_records(old, records, served, request.related)
        if request.base_url is None:
            linked = {each.url for each in joined}
            _copy_into(index.root, [each for each in new if each[1].url in linked])
        return _moved(joined, moves)

    notes = index.update(change, "Index wheels")
    notes += [f"{len(moves)} wheels have a new address."] * bool(moves)
    print(*notes, f"{len(new)} of {len(wheels)} wheels were new to {index}.", sep="\n")
    if probe.unreachable:
        print(f"Whether they are served was not checked: {probe.unreachable}")


def _copy_into(root: Path, wheels: Sequence[tuple[Path, Record, bytes]]) -> None:
    files = []
    with tempfile.TemporaryDirectory() as folder:
        for path, record, metadata in wheels:
            copy, beside = root / url2pathname(record.url), Path(folder, f"{path.name}.metadata")
            beside.write_bytes(metadata)
            files += [(path, copy, record.sha256 or "")]
            files += [(beside, copy.with_name(beside.name), sha256_of(beside))]
        for source, copy, sha256 in [each for each in files if not is_published(*each[1:])]:
            publish_file(source, copy, sha256)


def _chosen(request: Request) -> dict[Path, list[str]]:
    paths, left_out = [], collections.Counter[str]()
    for path in files_like(request.wheels, "**/*.whl"):
        if reason := request.objection(WheelName.parse(path.name)):
            left_out[reason] += 1
        else:
            paths.append(path)
    notes = [f"Left out {counted(count, 'wheel')}: {why}" for why, count in left_out.items()]
    if not paths:
        raise SettingsError(
            f"{request.wheels} holds no wheel{' for this index' * bool(notes)}.",
            "\n".join(notes) or "Pass the folder of built wheels.",
        )
    for note in notes:
        print(note)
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


def _state(path: Path) -> str:
    """Returns something that changes whenever the file's bytes do."""
    status = os.stat(path)
    return f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"


def _hashes(folder: Path, states: Mapping[Path, str]) -> dict[Path, str]:
    """Returns the wheels' hashes, which the cache remembers so that old ones are read once."""
    memo = Cache.from_environment().hashes / hashlib.sha256(bytes(folder.resolve())).hexdigest()
    old: dict[str, str] = {}
    with suppress(FileNotFoundError, ValueError):
        old = msgspec.json.decode(memo.read_bytes(), type=dict[str, str])
    hashes = {path: old.get(state) or sha256_of(path) for path, state in states.items()}
    write_whole(memo, msgspec.json.encode(old | {states[path]: hashes[path] for path in states}))
    return hashes


def _url(request: Request, path: Path) -> str:
    base = request.base_url or f"{FILES}/{{tag}}"
    return file_url(base.replace("{tag}", tag_of(WheelName.parse(path.name).version)), path.name)


def _moved(records: list[Record], urls: dict[str, str]) -> list[Record]:
    return [
        replace(each, url=urls[each.url], metadata_sha256=None) if each.url in urls else each
        for each in records
    ]


def _record(
    request: Request, probe: Probe, path: Path, sha256: str, targets: list[str]
) -> tuple[Record, bytes]:
    audit = audit_wheel(path, Expectations(), binaries=False)
    wheel = audit.passed_wheel()
    request.check(path)
    url = _url(request, path)
    metadata, has_metadata = wheel.texts["METADATA"], request.base_url is None
    if request.base_url and request.verify:
        probe.require(url, wheel.size)
        has_metadata = probe.has(f"{url}.metadata", metadata)
    return make_record(audit, sha256, url, targets, has_metadata=has_metadata), metadata

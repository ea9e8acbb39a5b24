"""Checks the archive's paths and RECORD."""

import re
from collections import Counter
from collections.abc import Iterator

from wheelyard.audit.facts.model import Wheel
from wheelyard.audit.findings import Code, Finding, counted
from wheelyard.errors import DamagedError
from wheelyard.wheel.metadata import installed_path, read_record

BAD_PATH = re.compile(r"[\x00-\x1f\x7f\\]|^(/|[A-Za-z]:|$)|//|(^|/)\.\.?(/|$)")
_SCHEMES = re.compile(r"[^/]+\.data/($|(purelib|platlib|scripts|data|headers)/)")
_UNRECORDED = ("RECORD", "RECORD.jws", "RECORD.p7s")


def check_archive(wheel: Wheel) -> Iterator[Finding]:
    features: dict[str, list[str]] = {}
    for member in wheel.members:
        if BAD_PATH.search(member.name):
            yield Finding(Code.ARCHIVE_PATH, member.name, "This is no plain relative path")
        elif re.match(r"[^/]+\.data/", member.name) and not _SCHEMES.match(member.name):
            yield Finding(Code.ARCHIVE_PATH, member.name, "Installers know no such folder of .data")
        for feature in member.refused_features:
            features.setdefault(feature, []).append(member.name)
    for feature, names in features.items():
        problem = f"PyPI refuses {feature}, found on {counted(len(names), 'file')}"
        yield Finding(Code.ARCHIVE_FEATURE, wheel.name.text, problem, tuple(names))
    yield from _duplicates(wheel)
    if "RECORD" in wheel.texts:
        yield from _record(wheel)


def _duplicates(wheel: Wheel) -> Iterator[Finding]:
    paths = [installed_path(each.name) or each.name for each in wheel.members]
    if wheel.name.platforms[0].startswith("win"):
        paths = [path.lower() for path in paths]
    parents = {path.rpartition("/")[0] for path in paths}
    folders = {each[: slash.start()] for each in parents for slash in re.finditer("/|$", each)}
    for path, count in Counter(paths).items():
        if count > 1:
            yield Finding(Code.ARCHIVE_DUPLICATE, path, f"The archive has it {count} times")
        elif path and path in folders:
            yield Finding(Code.ARCHIVE_DUPLICATE, path, "It is both a file and a folder")


def _record(wheel: Wheel) -> Iterator[Finding]:
    record = wheel.info_path("RECORD")
    try:
        rows = read_record(wheel.texts["RECORD"])
    except DamagedError as error:
        yield Finding(Code.RECORD_MISMATCH, record, str(error))
        return
    sizes = {each.name: each.size for each in wheel.members if not each.is_folder}
    exempt = set(map(wheel.info_path, _UNRECORDED))
    rows = [row for row in rows if row[0] not in exempt and not row[0].endswith("/")]
    listed = {path for path, _, _ in rows}
    problems = {
        "It does not list": sizes.keys() - listed - exempt,
        "It lists what the wheel lacks": listed - sizes.keys(),
        "It has a wrong or weak hash for": {
            path for path, hashed, _ in rows if wheel.hashes.get(path, hashed) != hashed
        },
        "It has a wrong size for": {
            path for path, _, size in rows if size and path in sizes and size != str(sizes[path])
        },
    }
    for problem, paths in problems.items():
        if paths:
            yield Finding(Code.RECORD_MISMATCH, record, problem, tuple(sorted(paths)))

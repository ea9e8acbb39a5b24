"""Audits an sdist: all of its archive, its paths, and its metadata."""

import gzip
import posixpath
import tarfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from wheelyard.audit.findings import Code, Finding
from wheelyard.audit.rules.archive import BAD_PATH
from wheelyard.audit.rules.destinations import metadata_refusals
from wheelyard.audit.rules.metadata import agreement, check_core_fields
from wheelyard.audit.wheel import failure
from wheelyard.wheel.distribution import SDIST_ERRORS, Distribution

_BLOCK = 2**20


def audit_sdist(sdist: Distribution, *, for_pypi: bool = False) -> None:
    """Raises an error with all that is wrong with it."""
    try:
        members = _members(sdist.path)
    except SDIST_ERRORS as error:
        findings = [Finding(Code.ARCHIVE_DAMAGED, sdist.name, str(error))]
    else:
        findings = [*_paths(members), *_contents(sdist, members, for_pypi=for_pypi)]
    if findings:
        raise failure(sdist.path, findings, "Remove it, mend the cause, and build it again.")


def _members(path: Path) -> list[tarfile.TarInfo]:
    with gzip.open(path) as stream:
        with tarfile.TarFile(fileobj=stream) as archive:
            members, end = archive.getmembers(), archive.offset
        # tarfile takes a damaged header for the end, and only gzip's own end has the checksum.
        stream.seek(end)
        while block := stream.read(_BLOCK):
            if any(block.strip(b"\0")):
                raise tarfile.ReadError("A header is damaged, or other data follows the last file")
    return members


def _paths(members: list[tarfile.TarInfo]) -> Iterator[Finding]:
    for member in members:
        if BAD_PATH.search(member.name):
            yield Finding(Code.ARCHIVE_PATH, member.name, "This is no plain relative path")
        elif member.issym() or member.islnk():
            start = posixpath.dirname(member.name) if member.issym() else ""
            target = posixpath.normpath(posixpath.join(start, member.linkname))
            if target.partition("/")[0] != member.name.partition("/")[0]:
                yield Finding(Code.ARCHIVE_PATH, member.name, "This link leads out of the archive")
        elif not member.isfile() and not member.isdir():
            yield Finding(Code.ARCHIVE_PATH, member.name, "This is neither a file nor a folder")
    for name, count in Counter(each.name for each in members if not each.isdir()).items():
        if count > 1:
            yield Finding(Code.ARCHIVE_DUPLICATE, name, f"The archive has it {count} times")


def _contents(
    sdist: Distribution, members: list[tarfile.TarInfo], *, for_pypi: bool
) -> Iterator[Finding]:
    top, *others = sorted({each.name.partition("/")[0] for each in members})
    if others:
        yield Finding(Code.ARCHIVE_PATH, sdist.name, "It has several top folders", (top, *others))
        return
    named, names = (sdist.project, sdist.version), {each.name.partition("/")[2] for each in members}
    yield from agreement(named, top, *top.rpartition("-")[::2])
    yield from check_core_fields(named, f"{top}/PKG-INFO", sdist.core)
    if names.isdisjoint(("pyproject.toml", "setup.py")):
        yield Finding(Code.METADATA_INVALID, top, "It has neither pyproject.toml nor setup.py")
    if for_pypi:
        reasons = [*metadata_refusals(sdist.core, names.__contains__)]
        reasons += [f"the label +{sdist.version.local}"] * bool(sdist.version.local)
        if sdist.name.rpartition("-")[0] != sdist.project.replace("-", "_"):
            reasons.append("a file name that is not normalized")
        for reason in reasons:
            yield Finding(Code.PYPI_REFUSES, sdist.name, f"PyPI refuses {reason}")

"""Writes wheels. Members that come from other wheels are not compressed again."""

import csv
import hashlib
import io
import os
import zipfile
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from isal import isal_zlib
from zlib_ng import zlib_ng

from wheelyard.wheel.archive import Archive, Member, record_hash
from wheelyard.wheel.metadata import read_record

_TIMESTAMP = (1980, 1, 1, 0, 0, 0)
BLOCK = 2**21
_LEVEL = 6
_MAX_THREADS = 32


@dataclass(frozen=True)
class Packed:
    """Refers to a member of an open wheel."""

    archive: Archive
    member: Member
    hash: str
    """This comes from that wheel's RECORD, so a wrong one stays wrong for the audit to find."""

    def read(self) -> bytes:
        return self.archive.read(self.member)


Content = Packed | Path | bytes


def contents(archive: Archive) -> dict[str, Packed]:
    """Returns all files but RECORD and its signatures."""
    files = {each.name: each for each in archive.members if not each.is_folder}
    records = [name for name in files if is_info(name) and name.split("/")[1].startswith("RECORD")]
    rows = (read_record(archive.read(files[name])) for name in records if name.endswith("/RECORD"))
    hashes = {path: hashed for each in rows for path, hashed, _ in each}
    return {
        name: Packed(archive, member, hashes.get(name, ""))
        for name, member in files.items()
        if name not in records
    }


def is_info(name: str) -> bool:
    top, slash, _ = name.partition("/")
    return bool(slash) and top.endswith(".dist-info")


def write_wheel(path: Path, files: Mapping[str, Content]) -> None:
    """Writes the files with a new RECORD. Equal files give equal bytes."""
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    # The metadata goes last, where installers that fetch ranges look for it.
    names = sorted(files, key=lambda name: (is_info(name), name))
    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            content = files[name]
            write = (
                _copy(archive, name, content)
                if isinstance(content, Packed)
                else _compress(archive, name, content)
            )
            rows.writerow([name, *write])
        name = f"{names[-1].partition('/')[0]}/RECORD"
        rows.writerow([name, "", ""])
        _compress(archive, name, record.getvalue().encode())


def _header(name: str, mode: int) -> zipfile.ZipInfo:
    header = zipfile.ZipInfo(name, _TIMESTAMP)
    header.create_system = 3  # Unix, wherever this runs
    header.external_attr = (0o100755 if mode & 0o100 else 0o100644) << 16
    header.compress_type = zipfile.ZIP_DEFLATED
    return header


def _compress(archive: zipfile.ZipFile, name: str, content: Path | bytes) -> tuple[str, int]:
    header = _header(name, content.stat().st_mode if isinstance(content, Path) else 0)
    header.CRC, digest = 0, hashlib.sha256()
    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as source:
        header.file_size = source.seek(0, io.SEEK_END)
        source.seek(0)

        def blocks() -> Iterator[bytes]:
            while block := source.read(BLOCK):
                digest.update(block)
                header.CRC = isal_zlib.crc32(block, header.CRC)
                yield block

        _append(archive, header, deflated(blocks(), header.file_size))
    return record_hash("sha256", digest.digest()), header.file_size


def _copy(archive: zipfile.ZipFile, name: str, packed: Packed) -> tuple[str, int]:
    member, header = packed.member, _header(name, packed.member.mode)
    header.compress_type, header.CRC, header.file_size = member.method, member.crc, member.size
    _append(archive, header, packed.archive.stored(member))
    return packed.hash, member.size


def _append(archive: zipfile.ZipFile, header: zipfile.ZipInfo, data: Iterable[bytes]) -> None:
    """zipfile has no call for data that is already compressed, so this does what it would."""
    file, is_large = archive.fp, header.file_size * 1.05 > zipfile.ZIP64_LIMIT
    assert file
    header.header_offset = file.tell()
    file.write(header.FileHeader(is_large))
    header.compress_size = sum(map(file.write, data))
    archive.start_dir = file.tell()
    file.seek(header.header_offset)
    file.write(header.FileHeader(is_large))
    file.seek(archive.start_dir)
    archive.filelist.append(header)


def deflated(blocks: Iterable[bytes], size: int) -> Iterator[bytes]:
    """Each block ends on a whole byte, so that they can be joined into one stream."""
    if size <= BLOCK:
        yield zlib_ng.compress(b"".join(blocks), _LEVEL, -15)
        return
    threads = min(os.cpu_count() or 1, _MAX_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        started: deque[Future[bytes]] = deque()
        for block in blocks:
            started.append(pool.submit(_part, block))
            if len(started) > 2 * threads:
                yield started.popleft().result()
        yield from (each.result() for each in started)
    yield zlib_ng.compress(b"", _LEVEL, -15)  # the mark of the last block


def _part(block: bytes) -> bytes:
    compressor = zlib_ng.compressobj(_LEVEL, wbits=-15)
    return compressor.compress(block) + compressor.flush(zlib_ng.Z_SYNC_FLUSH)

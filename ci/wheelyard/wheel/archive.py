"""Reads the ZIP archive of a wheel in place, as strictly as PyPI and uv do, and unpacks it.

zipfile is lenient by design: it reads archives whose two copies of each header disagree, and
installers then differ in which copy they believe.
"""

import base64
import hashlib
import io
import os
import struct
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple, cast

from isal import igzip_lib, isal_zlib

from wheelyard.errors import CheckError, DamagedError, LimitError

STORED, DEFLATED = 0, 8
MAX_MEMBERS = 500_000
MAX_UNPACKED = 32 * 2**30
# PyPI's rule.
MAX_EXPANSION, ANY_EXPANSION_BELOW = 50, 64 * 2**20
_MAX_DIRECTORY = 256 * MAX_MEMBERS

_END = struct.Struct("<4sI2H2IH")
_LOCATOR = struct.Struct("<4xIQI")
_END64 = struct.Struct("<4sQ4x5Q")
_CENTRAL = struct.Struct("<4s2xBx2H4x3I3H4x2I")
_LOCAL = struct.Struct("<4s2x2H4x3I2H")
_FULL = 0xFFFFFFFF
_ENCRYPTED, _DESCRIPTOR, _UTF8 = 0x61, 8, 0x800
_NEWEST_VERSION = 63
_DESCRIPTOR_SIZES = (12, 16, 20, 24)
_ZIP64 = 1
_BLOCK = 2**20
_KEPT_BLOCKS = 8
_MAX_PASSES = 8
_MAX_TEXT = 128 * 2**20


@dataclass(frozen=True, slots=True)
class Member:
    name: str
    offset: int
    """The member's data starts here."""
    stored_size: int
    size: int
    crc: int
    method: int
    mode: int
    refused_features: tuple[str, ...]
    is_readable: bool

    @property
    def is_folder(self) -> bool:
        return self.name.endswith("/")


class _Central(NamedTuple):
    position: int
    name: bytes
    flags: int
    method: int
    crc: int
    size: int
    stored_size: int
    attributes: int
    has_comment: bool


def read_directory(file: IO[bytes]) -> list[Member]:
    length = file.seek(0, io.SEEK_END)
    try:
        count, start, size = _find_directory(file, length)
        if count > MAX_MEMBERS or size > _MAX_DIRECTORY:
            raise LimitError(f"It lists {count:,} files, and the limit is {MAX_MEMBERS:,}.")
        file.seek(start)
        entries = sorted(_central_entries(file.read(size)))
        if len(entries) != count:
            raise DamagedError(f"Its directory has {len(entries)} entries, but claims {count}.")
        _check_expansion(sum(entry.size for entry in entries), length)
        starts = [*(entry.position for entry in entries), start]
        if starts[0]:
            raise DamagedError("It has other data before its first file.")
        return [_member(file, *pair) for pair in zip(entries, starts[1:], strict=True)]
    except (struct.error, UnicodeDecodeError):
        raise DamagedError("One of its headers is cut short or malformed.") from None


def _check_expansion(unpacked: int, packed: int) -> None:
    if unpacked > MAX_UNPACKED:
        raise LimitError(f"It unpacks to {unpacked:,} bytes, and the limit is 32 GiB.")
    if unpacked > max(ANY_EXPANSION_BELOW, MAX_EXPANSION * packed):
        raise LimitError(
            f"It unpacks to {unpacked // packed} times its size. "
            f"Above 64 MiB the limit is {MAX_EXPANSION} times, as on PyPI."
        )


def _find_directory(file: IO[bytes], length: int) -> tuple[int, int, int]:
    base = file.seek(max(0, length - _END.size - 0xFFFF - _LOCATOR.size))
    tail = file.read()
    at = tail.rfind(b"PK\5\6")
    if at < 0 or at + _END.size > len(tail):
        raise DamagedError("It is not a ZIP archive, or its end is missing.")
    _, *short, comment = _END.unpack_from(tail, at)
    if at + _END.size + comment != len(tail):
        raise DamagedError("Its last record is not at the end of the file.")
    values, end = short, base + at
    if at >= _LOCATOR.size and tail.startswith(b"PK\6\7", at - _LOCATOR.size):
        locator = end - _LOCATOR.size
        disk, stated, disks = _LOCATOR.unpack_from(tail, at - _LOCATOR.size)
        end = file.seek(min(locator, stated))
        magic, rest, *values = _END64.unpack(file.read(_END64.size).ljust(_END64.size))
        limits = (_FULL, 0xFFFF, 0xFFFF, _FULL, _FULL)
        agree = all(
            old in (new, most) for old, new, most in zip(short, values, limits, strict=True)
        )
        if magic != b"PK\6\6" or end + 12 + rest != locator or disk or disks > 1 or not agree:
            raise DamagedError("Its ZIP64 end record is wrong.")
    other_disks, here, count, size, start = values
    if other_disks or here != count or start + size != end:
        raise DamagedError("Its directory is not where its last record says.")
    return count, start, size


def _central_entries(data: bytes) -> Iterator[_Central]:
    stream = io.BytesIO(data)
    while header := stream.read(_CENTRAL.size):
        magic, version, *fields = _CENTRAL.unpack(header)
        flags, method, crc, stored, size, *lengths, mode, position = fields
        name, extra, comment = parts = [stream.read(each) for each in lengths]
        if magic != b"PK\1\2" or version > _NEWEST_VERSION or [*map(len, parts)] != lengths:
            raise DamagedError("Its directory is malformed.")
        size, stored, position = _widened(name, extra, [size, stored, position], exact=True)
        yield _Central(position, name, flags, method, crc, size, stored, mode, bool(comment))


def _widened(name: bytes, extra: bytes, values: list[int], *, exact: bool) -> list[int]:
    """A value that does not fit in 32 bits stands in the ZIP64 field of `extra`."""
    fields = []
    while len(extra) >= 4:
        kind, length = struct.unpack_from("<2H", extra)
        if kind == _ZIP64:
            fields.append(extra[4 : 4 + length])
        if exact and 4 + length > len(extra):
            raise DamagedError(f"An extra field of {name.decode(errors='replace')} is cut short.")
        extra = extra[4 + length :]
    wanted = values.count(_FULL)
    field = b"".join(fields)
    # A local header may hold both sizes when it needs neither.
    if len(fields) > 1 or len(field) not in ((8 * wanted,) if exact else (8 * wanted, 16)):
        raise DamagedError(f"The ZIP64 header of {name.decode(errors='replace')} is wrong.")
    wide = struct.unpack(f"<{len(field) // 8}Q", field)
    if len(wide) > wanted:
        return [new if old == _FULL else old for old, new in zip(values, wide, strict=True)]
    remaining = iter(wide)
    return [next(remaining) if value == _FULL else value for value in values]


def _member(file: IO[bytes], entry: _Central, end: int) -> Member:
    name = entry.name.decode("utf-8" if entry.flags & _UTF8 else "cp437")
    if entry.position >= end:
        raise DamagedError(f"{name} overlaps another part of the archive.")
    file.seek(entry.position)
    magic, flags, method, crc, stored, size, *lengths = _LOCAL.unpack(file.read(_LOCAL.size))
    local_name, extra = map(file.read, lengths)
    facts = (crc, *_widened(entry.name, extra, [size, stored], exact=False))
    has_descriptor = flags & _DESCRIPTOR
    if (
        (magic, local_name, method) != (b"PK\3\4", entry.name, entry.method)
        or (flags ^ entry.flags) & (_ENCRYPTED | _DESCRIPTOR)
        or (not has_descriptor and facts != (entry.crc, entry.size, entry.stored_size))
    ):
        raise DamagedError(f"The two headers of {name} disagree.")
    offset = file.tell()
    if end - offset - entry.stored_size not in (_DESCRIPTOR_SIZES if has_descriptor else (0,)):
        raise DamagedError(f"{name} does not end where the next part of the archive starts.")
    features = {
        "a data descriptor": has_descriptor,
        "a comment": entry.has_comment,
        "encryption": flags & _ENCRYPTED,
        f"compression method {method}": method not in (STORED, DEFLATED),
    }
    return Member(
        name=name,
        offset=offset,
        stored_size=entry.stored_size,
        size=entry.size,
        crc=entry.crc,
        method=method,
        mode=entry.attributes >> 16,
        refused_features=tuple(feature for feature, used in features.items() if used),
        is_readable=method in (STORED, DEFLATED) and not flags & _ENCRYPTED,
    )


def record_hash(algorithm: str, digest: bytes) -> str:
    """Returns the hash as RECORD spells it."""
    return f"{algorithm}={base64.urlsafe_b64encode(digest).rstrip(b'=').decode()}"


class Archive:
    """Threads may read different members at once."""

    def __init__(self, file: IO[bytes]) -> None:
        self.members = read_directory(file)
        self._file, self._lock = file, threading.Lock()

    def stored(self, member: Member) -> Iterator[bytes]:
        """Yields the member's data as it lies in the archive."""
        for done in range(0, member.stored_size, _BLOCK):
            with self._lock:
                self._file.seek(member.offset + done)
                data = self._file.read(min(_BLOCK, member.stored_size - done))
            yield data

    def blocks(self, member: Member) -> Iterator[bytes]:
        """Yields the member's content, in blocks of one size."""
        stored = self.stored(member)
        return stored if member.method == STORED else _inflated(member.name, stored)

    def read(self, member: Member) -> bytes:
        if member.size > _MAX_TEXT:
            raise LimitError(f"{member.name} is larger than the limit of 128 MiB for metadata.")
        return MemberReader(self, member).read()


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    with path.open("rb") as file:
        yield Archive(file)


def _inflated(name: str, stored: Iterator[bytes]) -> Iterator[bytes]:
    inflater, block = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE), b""
    try:
        while not inflater.eof:
            data = next(stored, b"") if inflater.needs_input else b""
            starved = inflater.needs_input and not data
            more = inflater.decompress(data, _BLOCK - len(block))
            if starved and not more and not inflater.eof:
                raise DamagedError(f"The compressed data of {name} is cut short.")
            block += more
            if len(block) == _BLOCK:
                yield block
                block = b""
    except igzip_lib.IsalError:  # type: ignore[misc]
        raise DamagedError(f"The compressed data of {name} is corrupt.") from None
    if inflater.unused_data or next(stored, b""):
        raise DamagedError(f"The compressed data of {name} is followed by other data.")
    yield block


class MemberReader(io.RawIOBase):
    """Reads a member as a file. Seeking back past its last few blocks inflates it anew."""

    def __init__(self, archive: Archive, member: Member, algorithm: str = "sha256") -> None:
        self._archive, self._member = archive, member
        self._source, self._next, self._passes = archive.blocks(member), 0, 1
        self._kept: dict[int, bytes] = {}
        self._position = 0
        self._algorithm, self._hash = algorithm, hashlib.new(algorithm)
        self._crc = self._checked = 0

    @property
    def file(self) -> IO[bytes]:
        return cast("IO[bytes]", self)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._member.size)[whence]
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        end = self._member.size
        if size is not None and size >= 0:
            end = min(end, self._position + size)
        parts = []
        while self._position < end:
            index, start = divmod(self._position, _BLOCK)
            parts.append(self._block(index)[start : start + end - self._position])
            self._position += len(parts[-1])
        return b"".join(parts)

    def finish(self) -> str:
        """Checks all of the member against its headers, and returns its hash."""
        if self._checked < self._member.size:
            self._block((self._member.size - 1) // _BLOCK)
        elif not self._member.size and any(self._source):
            raise self._wrong_size()
        if self._crc != self._member.crc:
            raise DamagedError(f"{self._member.name} does not have the CRC in its header.")
        return record_hash(self._algorithm, self._hash.digest())

    def _block(self, index: int) -> bytes:
        if index in self._kept:
            self._kept[index] = self._kept.pop(index)
            return self._kept[index]
        if index < self._next:
            self._rewind()
        while self._next <= index:
            block, start = next(self._source, b""), self._next * _BLOCK
            if len(block) != min(_BLOCK, self._member.size - start):
                raise self._wrong_size()
            if start == self._checked:
                self._hash.update(block)
                self._crc = isal_zlib.crc32(block, self._crc)
                self._checked += len(block)
                if self._checked == self._member.size and any(self._source):
                    raise self._wrong_size()
            self._kept.pop(self._next, None)
            self._kept[self._next] = block
            if len(self._kept) > _KEPT_BLOCKS:
                del self._kept[next(iter(self._kept))]
            self._next += 1
        return self._kept[index]

    def _rewind(self) -> None:
        self._passes += 1
        if self._passes > _MAX_PASSES:
            raise LimitError(f"It takes more than {_MAX_PASSES} passes to read.")
        self._source, self._next = self._archive.blocks(self._member), 0

    def _wrong_size(self) -> DamagedError:
        return DamagedError(f"{self._member.name} does not have the size in its header.")


def unpack(wheel: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.infolist():
                path = archive.extract(member, folder)
                if member.external_attr >> 16 & 0o100:
                    os.chmod(path, 0o755)
    except zipfile.BadZipFile as error:
        raise CheckError(f"{wheel.name} is not a whole wheel: {error}") from None


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def dist_info(folder: Path) -> Path:
    found = list(folder.glob("*.dist-info"))
    if len(found) != 1:
        raise CheckError(f"A wheel has one .dist-info folder, but this one has {len(found)}.")
    return found[0]

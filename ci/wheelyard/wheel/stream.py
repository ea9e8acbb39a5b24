"""Reads the members of a wheel in place, in constant memory."""

import base64
import hashlib
import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from isal import igzip_lib, isal_zlib

from wheelyard.errors import DamagedError, LimitError
from wheelyard.wheel.directory import STORED, Member, read_directory

_BLOCK = 2**20
_KEPT_BLOCKS = 8
_MAX_PASSES = 8
_MAX_TEXT = 128 * 2**20


def record_hash(algorithm: str, digest: bytes) -> str:
    """As RECORD spells it."""
    return f"{algorithm}={base64.urlsafe_b64encode(digest).rstrip(b'=').decode()}"


class Archive:
    """Threads may read different members at once."""

    def __init__(self, file: IO[bytes]) -> None:
        self.members = read_directory(file)
        self._file, self._lock = file, threading.Lock()

    def stored(self, member: Member) -> Iterator[bytes]:
        """The member's data as it lies in the archive."""
        for done in range(0, member.stored_size, _BLOCK):
            with self._lock:
                self._file.seek(member.offset + done)
                data = self._file.read(min(_BLOCK, member.stored_size - done))
            yield data

    def blocks(self, member: Member) -> Iterator[bytes]:
        """Its content, in blocks of one size."""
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
    """A seekable file. Going back further than its last few blocks means inflating anew."""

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
        """Check all of the member against its headers, and return its hash."""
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

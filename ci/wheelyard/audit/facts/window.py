"""Gives the parsers reads that stay within bounds."""

import io
import struct
from typing import IO, Any

from wheelyard.errors import DamagedError, LimitError

MAX_CODE_OBJECT = 2**30
_MAX_GPU_EXPANSION, _ANY_GPU_EXPANSION_BELOW = 200, 256 * 2**20


def read_at(file: IO[bytes], offset: int, size: int) -> bytes:
    if size > MAX_CODE_OBJECT:
        raise LimitError(f"It has a part of {size:,} bytes, and the limit is 1 GiB.")
    file.seek(min(offset, 2**62))
    data = file.read(size)
    if len(data) < size:
        raise DamagedError(f"It ends within the {size} bytes at offset {offset}.")
    return data


def unpack_at(layout: struct.Struct, file: IO[bytes], offset: int) -> tuple[Any, ...]:
    return layout.unpack(read_at(file, offset, layout.size))


def skip_padding(file: IO[bytes], position: int, end: int) -> int:
    """The linker puts zeros between the parts of a section."""
    while position < end:
        data = read_at(file, position, min(4096, end - position))
        if rest := data.lstrip(b"\0"):
            return position + len(data) - len(rest)
        position += len(data)
    return end


class Window(io.RawIOBase):
    """Reads a part of a file from front to back."""

    def __init__(self, file: IO[bytes], offset: int, size: int) -> None:
        self._file, self._position, self._end = file, offset, offset + size

    def read(self, size: int | None = -1) -> bytes:
        left = self._end - self._position
        data = read_at(self._file, self._position, left if size in (None, -1) else min(size, left))
        self._position += len(data)
        return data


class ExpansionBudget:
    """Bounds the decompression that one section of GPU code can ask for."""

    def __init__(self, section_size: int) -> None:
        self._left = max(_ANY_GPU_EXPANSION_BELOW, _MAX_GPU_EXPANSION * section_size)

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise LimitError(f"Its GPU code expands more than {_MAX_GPU_EXPANSION} times.")

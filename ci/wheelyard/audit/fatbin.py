"""Reads the GPU code that nvcc embeds in a `.nv_fatbin` section."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from wheelyard.errors import CheckError
from wheelyard.plan.archs import CudaArch

_MAGIC = 0xBA55ED50
_CONTAINER = struct.Struct("<I2xHQ")  # magic, header size, body size
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_PTX, _CUBIN = 1, 2
_LZ4, _ZSTD = 0x2000, 0x8000
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_ALIGNMENT = 8


@dataclass(frozen=True)
class GpuCode:
    """One source file's code for one architecture."""

    arch: CudaArch
    is_ptx: bool
    offset: int
    stored_size: int
    size: int
    flags: int

    def read(self, file: IO[bytes]) -> bytes:
        file.seek(self.offset)
        stored = file.read(self.stored_size)
        if self.flags & _ZSTD:
            import zstandard

            return zstandard.decompress(stored, max_output_size=self.size)
        if self.flags & _LZ4:
            import lz4.block

            return bytes(lz4.block.decompress(stored, uncompressed_size=self.size))
        return stored


def gpu_code(file: IO[bytes], start: int, size: int) -> Iterator[GpuCode]:
    """The entries of the section at `start`, from their headers alone."""
    position, end = start, start + size
    while position + _CONTAINER.size <= end:
        magic, header_size, body_size = _unpack(_CONTAINER, file, position)
        if magic == 0:  # the linker pads between containers
            position += _ALIGNMENT
            continue
        body = position + header_size
        if magic != _MAGIC or header_size < _CONTAINER.size or body + body_size > end:
            raise _damaged(position)
        yield from _entries(file, body, body + body_size)
        position = body + body_size
        position += (start - position) % _ALIGNMENT


def _entries(file: IO[bytes], position: int, end: int) -> Iterator[GpuCode]:
    while position < end:
        kind, header_size, padded, compressed, sm, flags, size = _unpack(_ENTRY, file, position)
        payload = position + header_size
        if header_size < _ENTRY.size or payload + padded > end:
            raise _damaged(position)
        if kind in (_PTX, _CUBIN):
            suffix = "".join(letter for bit, letter in _SUFFIXES.items() if flags & bit)
            arch = CudaArch(sm // 10, sm % 10, suffix)
            yield GpuCode(arch, kind == _PTX, payload, compressed or padded, size, flags)
        position = payload + padded


def _unpack(layout: struct.Struct, file: IO[bytes], position: int) -> tuple[int, ...]:
    file.seek(position)
    data = file.read(layout.size)
    if len(data) < layout.size:
        raise _damaged(position)
    return layout.unpack(data)


def _damaged(position: int) -> CheckError:
    return CheckError(f"The GPU code is damaged at byte {position}.")

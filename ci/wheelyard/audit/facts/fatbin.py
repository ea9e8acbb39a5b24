"""Reads the GPU code that nvcc embeds in a `.nv_fatbin` section."""

import io
import re
import struct
import sys
import threading
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import IO, NamedTuple, cast

import lz4.block
import zstandard

from wheelyard.audit.facts.model import GpuCode, Unit
from wheelyard.audit.facts.sections import Elf, parsing_elf
from wheelyard.audit.facts.window import (
    MAX_CODE_OBJECT,
    ExpansionBudget,
    Window,
    read_at,
    skip_padding,
    unpack_at,
)
from wheelyard.errors import DamagedError, LimitError
from wheelyard.plan.archs import CudaArch
from wheelyard.plan.versions import Numbers

_MAGIC = 0xBA55ED50
_SIGNATURE = struct.pack("<I2H", _MAGIC, 1, 16)
_CONTAINER = struct.Struct("<I2xHQ")  # magic, header size, body size
_ENTRY = struct.Struct("<H2xIQI4x2HI8xQ8xQ")
_PTX, _CUBIN = 1, 2
_LZ4, _ZSTD = 0x2000, 0x8000
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_CHUNK = 2**17
_PTX_KERNEL = re.compile(rb"\.entry\s+([\w$]+)")
_PTX_DEFINITION = re.compile(
    rb"(?m)^(?:\.(?:visible|weak|common) )?\.(?:entry|global|const)(?: +\.\S+| \d+)* +([\w$]+)"
)
# Only a kernel has a section for its parameters.
_PARAMETERS = re.compile(rb"\0\.nv\.constant0\.([^\0]+)")
_NAMES_FIRST = b"\0.shstrtab\0"
_ELF_HEADER = 64
_IS_KERNEL = 0x10
# LZ4 cannot be streamed, and one entry can take a hundred megabytes.
_ONE_LZ4_BLOCK = threading.Lock()


@dataclass(frozen=True, slots=True)
class Entry:
    arch: CudaArch
    ptx: Numbers | None
    offset: int
    stored_size: int
    size: int
    flags: int

    def open(self, file: IO[bytes]) -> IO[bytes]:
        window = cast("IO[bytes]", Window(file, self.offset, self.stored_size))
        if self.flags & _ZSTD:
            return zstandard.ZstdDecompressor().stream_reader(window)
        if self.flags & _LZ4:
            stored = read_at(file, self.offset, self.stored_size)
            return io.BytesIO(lz4.block.decompress(stored, uncompressed_size=self.size))
        return window


class Container(NamedTuple):
    """Holds the GPU code of one source file."""

    unit: Unit
    end: int
    following: int
    """The next container starts here, after any padding."""


Seen = dict[int, Container]


def read_units(file: IO[bytes], start: int, size: int, seen: Seen | None = None) -> list[Unit]:
    """`seen` has containers that need not be read again."""
    units, position, end = [], start, start + size
    budget = ExpansionBudget(size)
    while position < end:
        known = (seen or {}).get(position)
        if not known or known.end > end:
            if (position := skip_padding(file, position, end)) == end:
                break
            known = _read_container(file, position, end, budget)
        units += [known.unit] * bool(known.unit)
        position = known.following
    return units


def read_ahead(file: IO[bytes], end: int) -> Seen:
    """Returns the containers before `end`, which it finds by their signature.

    The section table is at the end of a file. Going back from there would inflate it all again.
    """
    seen: Seen = {}
    position, budget = 0, ExpansionBudget(end)
    with suppress(DamagedError, LimitError):  # if it is in the section, it is reported from there
        while position < end:
            found = read_at(file, position, min(_CHUNK, end - position)).find(_SIGNATURE)
            if found < 0:
                position += _CHUNK
                continue
            seen[position + found] = known = _read_container(file, position + found, end, budget)
            position = known.following
    return seen


def _read_container(file: IO[bytes], start: int, end: int, budget: ExpansionBudget) -> Container:
    body, body_end = _body(file, start, end)
    unit: list[GpuCode] = []
    for entry in _container(file, body, body_end):
        budget.spend(entry.size)
        try:
            read_names = _ptx_kernels if entry.ptx else _cubin_kernels
            with _ONE_LZ4_BLOCK if entry.flags & _LZ4 else nullcontext():
                kernels = frozenset(map(sys.intern, read_names(_chunks(entry, file))))
        except (zstandard.ZstdError, lz4.block.LZ4BlockError):
            raise _damaged(entry.offset) from None
        # The architectures of one source file nearly always have the same kernels.
        kernels = unit[-1].kernels if unit and unit[-1].kernels == kernels else kernels
        unit.append(GpuCode(entry.arch, kernels, entry.stored_size, entry.ptx))
    return Container(tuple(unit), body_end, skip_padding(file, body_end, end))


def _body(file: IO[bytes], start: int, end: int) -> tuple[int, int]:
    magic, header_size, body_size = unpack_at(_CONTAINER, file, start)
    body = start + header_size
    if magic != _MAGIC or header_size < _CONTAINER.size or body + body_size > end:
        raise _damaged(start)
    return body, body + body_size


def read_entries(file: IO[bytes], start: int, size: int) -> Iterator[Entry]:
    """Yields the entries of a section, of which it reads only the headers."""
    position, end = start, start + size
    while (position := skip_padding(file, position, end)) < end:
        body, position = _body(file, position, end)
        yield from _container(file, body, position)


def undefined_names(file: IO[bytes], start: int, names: set[str]) -> set[str]:
    """Returns those of the kernels and variables that no entry of this container defines."""
    for entry in _container(file, *_body(file, start, file.seek(0, io.SEEK_END))):
        if not names:
            break
        content = b"".join(_chunks(entry, file))
        if entry.ptx:
            names = names - set(map(bytes.decode, _PTX_DEFINITION.findall(content)))
        else:
            with parsing_elf():
                symbols = Elf(io.BytesIO(content)).symbols_of(".symtab")
                names = names - {each.name for each in symbols if each.section}
    return names


def _container(file: IO[bytes], start: int, end: int) -> Iterator[Entry]:
    position = start
    while position < end:
        fields = unpack_at(_ENTRY, file, position)
        kind, header_size, padded, compressed, minor, major, sm, flags, size = fields
        payload = position + header_size
        if header_size < _ENTRY.size or payload + padded > end or compressed > padded:
            raise _damaged(position)
        size = size if flags & (_LZ4 | _ZSTD) else padded
        if size > MAX_CODE_OBJECT:
            raise LimitError(f"It has GPU code of {size:,} bytes in one piece; the limit is 1 GiB.")
        if kind in (_PTX, _CUBIN):
            suffix = "".join(letter for bit, letter in _SUFFIXES.items() if flags & bit)[:1]
            arch = CudaArch(sm // 10, sm % 10, suffix)
            ptx = (major, minor) if kind == _PTX else None
            yield Entry(arch, ptx, payload, compressed or padded, size, flags)
        position = payload + padded


def _chunks(entry: Entry, file: IO[bytes]) -> Iterator[bytes]:
    stream, left = entry.open(file), entry.size
    while left and (chunk := stream.read(min(_CHUNK, left))):
        left -= len(chunk)
        yield chunk
    if left:
        raise _damaged(entry.offset)


def _ptx_kernels(chunks: Iterator[bytes]) -> Iterator[str]:
    unfinished: list[bytes] = []
    for chunk in chunks:
        lines, newline, rest = chunk.rpartition(b"\n")
        if newline:
            yield from map(bytes.decode, _PTX_KERNEL.findall(b"".join([*unfinished, lines])))
            unfinished.clear()
        unfinished.append(rest)


def _cubin_kernels(chunks: Iterator[bytes]) -> list[str]:
    """Usually the section names come first, then the symbol names, which start alike."""
    data = bytearray(next(chunks, b""))
    if data.startswith(_NAMES_FIRST, _ELF_HEADER):
        searched = _ELF_HEADER + 1
        while (end := data.find(_NAMES_FIRST, searched)) < 0 and (chunk := next(chunks, b"")):
            searched = len(data) - len(_NAMES_FIRST)
            data += chunk
        if names := _PARAMETERS.findall(data, _ELF_HEADER, max(0, end)):
            return [name.decode(errors="replace") for name in names]
    with parsing_elf():
        symbols = Elf(io.BytesIO(b"".join([data, *chunks]))).symbols_of(".symtab")
        return [each.name for each in symbols if each.other & _IS_KERNEL and each.section]


def _damaged(position: int) -> DamagedError:
    return DamagedError(f"Its CUDA code is damaged at byte {position}.")

"""Reads the offload bundles that clang embeds in a `.hip_fatbin` section."""

import io
import re
import struct
import sys
import zlib
from dataclasses import replace
from typing import IO, cast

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
from wheelyard.errors import DamagedError
from wheelyard.plan.archs import HipArch

_PLAIN, _COMPRESSED = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
_HEADER = struct.Struct("<24sQ")
_ENTRY = struct.Struct("<3Q")  # offset, size, length of the ID
_START = struct.Struct("<4s2H")  # magic, version, method
_SIZES = {1: struct.Struct("<I8x"), 2: struct.Struct("<2I8x"), 3: struct.Struct("<2Q8x")}
_ZLIB = 0
_ALIGNMENT = 4096
_MAX_ID = 1024
_PROCESSOR = re.compile(rb"hip(?:v4)?-amdgcn-.*?-(gfx[\w-]+)")
_DESCRIPTOR = ".kd"


def read_units(file: IO[bytes], start: int, size: int) -> list[Unit]:
    units = []
    budget = ExpansionBudget(size)
    position, end = start, start + size
    while (position := skip_padding(file, position, end)) < end:
        try:
            if read_at(file, position, 4) == _COMPRESSED:
                unit, position = _compressed(file, position, end, budget)
            else:
                unit, position = _plain(file, position, end)
        except (zstandard.ZstdError, zlib.error):
            raise _damaged() from None
        units.append(unit)
    return units


def _plain(file: IO[bytes], start: int, end: int) -> tuple[Unit, int]:
    """Reads forwards only, since `file` may be a decompressor. Also returns where it ends."""
    magic, count = unpack_at(_HEADER, file, start)
    if magic != _PLAIN:
        raise _damaged()
    position, entries = start + _HEADER.size, []
    for _ in range(count):
        offset, size, length = unpack_at(_ENTRY, file, position)
        if not 0 < length <= _MAX_ID or start + offset + size > end:
            raise _damaged()
        entries.append((start + offset, size, read_at(file, position + _ENTRY.size, length)))
        position += _ENTRY.size + length
    unit = []
    for offset, size, name in sorted(entries):
        if size and offset < position:
            raise _damaged()
        if size and (processor := _PROCESSOR.match(name)):
            arch = HipArch(processor[1].decode())
            unit.append(GpuCode(arch, _kernels(read_at(file, offset, size)), size))
        position = max(position, offset + size)
    return tuple(unit), position


def _compressed(file: IO[bytes], start: int, end: int, budget: ExpansionBudget) -> tuple[Unit, int]:
    _, version, method = unpack_at(_START, file, start)
    if version not in _SIZES:
        raise DamagedError(f"It has a compressed HIP bundle of the unknown version {version}.")
    *total, size = unpack_at(_SIZES[version], file, start + _START.size)
    data = start + _START.size + _SIZES[version].size
    finish = start + total[0] if total else _next_bundle(file, start, end)
    if not data < finish <= end:
        raise _damaged()
    budget.spend(size)
    stream = cast("IO[bytes]", Window(file, data, finish - data))
    if method == _ZLIB:
        most = min(size + 1, MAX_CODE_OBJECT)
        stream = io.BytesIO(zlib.decompressobj().decompress(stream.read(), most))
    else:
        stream = zstandard.ZstdDecompressor().stream_reader(stream)
    unit, _ = _plain(stream, 0, size)
    shares = [replace(code, size=code.size * (finish - start) // size) for code in unit]
    return tuple(shares), finish


def _next_bundle(file: IO[bytes], start: int, end: int) -> int:
    """The first version of the header does not say where its data ends."""
    starts = range(start + _ALIGNMENT, end - 4, _ALIGNMENT)
    return next((at for at in starts if read_at(file, at, 4) in (_COMPRESSED, _PLAIN[:4])), end)


def _kernels(code_object: bytes) -> frozenset[str]:
    with parsing_elf():
        elf = Elf(io.BytesIO(code_object))
        symbols = elf.symbols_of(".symtab" if ".symtab" in elf.named else ".dynsym")
        return frozenset(
            sys.intern(each.name.removesuffix(_DESCRIPTOR))
            for each in symbols
            if each.name.endswith(_DESCRIPTOR)
        )


def _damaged() -> DamagedError:
    return DamagedError("One of its HIP bundles is damaged.")

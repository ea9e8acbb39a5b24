"""Digests each function and variable of an object file, so that two builds can be compared.

The object must have a section for each, and come from a compiler that inlined nothing. Then a
function's code does not depend on what else is in the file.
"""

import hashlib
import re
import struct
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from wheelyard.compiler.module_ids import without_module_ids

GCC_FLAGS = (
    *("-Og", "-fno-inline", "-fno-ipa-pure-const", "-fno-ipa-reference", "-fno-ipa-ra", "-fno-lto"),
    *("-ffunction-sections", "-fdata-sections", "-w"),
)

UNUSED = "unused "
"""Stands before the name of a section that nothing in its object leads to."""

_SYMBOL_TABLE, _RELOCATIONS, _NO_BITS, _LARGE_INDEXES = 2, 4, 8, 18
_LOADED, _MERGED, _STRINGS = 0x2, 0x10, 0x20
_RESERVED, _LARGE = 0xFF00, 0xFFFF
_STRONG = 1
_HANDLERS = ".gcc_except_table"
_RUN_AT_LOAD = re.compile(r"\.(init_array|fini_array|ctors|dtors)")
# Unwind tables follow from the code, and GPU code is compared on its own.
_OTHERS = re.compile(r"\.eh_frame|\.note|\.nv_fatbin|__nv_relfatbin|__nv_module_id")
# gcc numbers what has no name of its own through the whole file.
_NUMBER = re.compile(r"(?<=\.)\d+\b")
# It may name a file's initializer after the file, which for nvcc is a temporary one.
_INITIALIZER = re.compile(r"(?<=_GLOBAL__sub_[ID])_.*")


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    info: int
    entry_size: int


@dataclass
class _Object:
    content: bytes

    def __post_init__(self) -> None:
        table, count, names = struct.unpack_from("<Q12x2H", self.content, 40)
        layout = struct.Struct("<2IQ8x2Q2I8xQ")
        first = _Section(*layout.unpack_from(self.content, table))
        rows = self.content[table : table + (count or first.size) * layout.size]
        self.sections = [_Section(*row) for row in layout.iter_unpack(rows)]
        strings = self.sections[first.link if names == _LARGE else names]
        self.names = [_neutral(self.string(strings, each.name)) for each in self.sections]
        by_kind = {each.kind: each for each in self.sections}
        self.symbols = list(struct.iter_unpack("<I2HQ8x", self.read(by_kind[_SYMBOL_TABLE])))
        self.symbol_names = self.sections[by_kind[_SYMBOL_TABLE].link]
        self.large = self.read(by_kind[_LARGE_INDEXES]) if _LARGE_INDEXES in by_kind else b""

    def read(self, section: _Section) -> bytes:
        if section.kind == _NO_BITS:
            return b"%d" % section.size
        return self.content[section.offset : section.offset + section.size]

    def string(self, section: _Section, offset: int) -> str:
        start = section.offset + offset
        return self.content[start : self.content.index(0, start)].decode("latin-1")

    def section_of(self, symbol: int) -> int:
        """Returns 0 for a symbol that is in none."""
        index: int = self.symbols[symbol][2]
        if index == _LARGE:
            return int.from_bytes(self.large[4 * symbol : 4 * symbol + 4], "little")
        return index if index < _RESERVED else 0

    def target(self, symbol: int, addend: int) -> str:
        """Returns a constant's content, or the name of anything else."""
        name_at, _, _, value = self.symbols[symbol]
        name = self.string(self.symbol_names, name_at)
        if not (index := self.section_of(symbol)):
            return f"{_neutral(name)}{addend:+}"
        section = self.sections[index]
        if not section.flags & _MERGED:
            return f"{self.names[index]}{value + addend:+}"
        start, addend = (value, addend) if name else (addend, 0)
        if section.flags & _STRINGS and section.entry_size == 1:
            return f"{without_module_ids(self.string(section, start))!r}{addend:+}"
        rest = self.read(section)[start:]
        if section.flags & _STRINGS:  # of wide characters
            found = re.match(
                rb"(?s)(.{%d})*?\0{%d}" % (section.entry_size, section.entry_size), rest
            )
            return f"{found and found[0]!r}{addend:+}"
        return f"{rest[: section.entry_size]!r}{addend:+}"


def host_code(path: Path) -> dict[str, list[str]]:
    """Returns digests by section name. They cover what each section refers to."""
    content = path.read_bytes()
    if not content.startswith(b"\x7fELF\2\1"):  # such as a precompiled header
        return {}
    elf, references, reached = _Object(content), defaultdict(list), defaultdict(set)
    for section in elf.sections:
        if section.kind == _RELOCATIONS and elf.sections[section.info].flags & _LOADED:
            for offset, kind, symbol, addend in struct.iter_unpack("<Q2Iq", elf.read(section)):
                references[section.info].append((offset, kind, elf.target(symbol, addend)))
                reached[section.info].add(elf.section_of(symbol))
    linkages: dict[int, set[int]] = defaultdict(set)  # whether it is weak, and whether it is hidden
    for symbol, (name_at, linkage, _, _) in enumerate(elf.symbols):
        linkages[elf.section_of(symbol)].update([linkage] * bool(name_at))
    used = _used(elf, linkages, reached)
    digests = defaultdict(list)
    for index, (name, section) in enumerate(zip(elf.names, elf.sections, strict=True)):
        is_own = section.flags & (_LOADED | _MERGED) == _LOADED and not _OTHERS.match(name)
        if is_own and section.size:
            data = without_module_ids(elf.read(section).decode("latin-1"))
            described = ascii([data, references[index], sorted(linkages[index])])
            digest = hashlib.sha256(described.encode()).hexdigest()[:16]
            digests[UNUSED * (index not in used) + name].append(digest)
    return {name: sorted(found) for name, found in digests.items()}


def _used(elf: _Object, linkages: dict[int, set[int]], reached: dict[int, set[int]]) -> set[int]:
    """Returns the sections that a strong symbol or a static initializer leads to."""
    used = {
        index
        for index, name in enumerate(elf.names)
        if _RUN_AT_LOAD.match(name) or any(each >> 4 & 0xF == _STRONG for each in linkages[index])
    }
    tables = {name: index for index, name in enumerate(elf.names) if name.startswith(_HANDLERS)}
    pending = list(used)
    while pending:
        index = pending.pop()
        # Only the unwind tables refer to a function's exception handlers.
        handlers = tables.get(_HANDLERS + elf.names[index].removeprefix(".text"), 0)
        new = (reached[index] | {handlers}) - used
        used |= new
        pending += new
    return used


def without_unused(plain: dict[str, list[str]], fast: Container[str]) -> dict[str, list[str]]:
    """gcc emits some of a header's inline functions though nothing uses them. Narrowing may not."""
    return {name: each for name, each in plain.items() if name in fast or UNUSED not in name}


def _neutral(name: str) -> str:
    return _NUMBER.sub("", without_module_ids(_INITIALIZER.sub("", name)))

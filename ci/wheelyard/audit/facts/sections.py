"""Reads the ELF tables that host libraries and GPU code objects have in common."""

import io
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

from wheelyard.audit.facts.window import read_at
from wheelyard.errors import DamagedError

MAGIC = b"\x7fELF"
NO_BITS = 8
_IN_FIRST_ROW = 0xFFFF
# For 64 and for 32 bits.
_SEGMENT = ("2IQ16xQ16x", "2I8xI4xI4x")
_SECTION = ("2I16x2QI20x", "2I8x3I12x")
_SYMBOL = ("I2BH16x", "I8x2BH")


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int


class Section(NamedTuple):
    offset: int
    size: int
    kind: int
    link: int


class Symbol(NamedTuple):
    name: str
    info: int
    other: int
    section: int


@contextmanager
def parsing_elf() -> Iterator[None]:
    try:
        yield
    except (struct.error, IndexError, ValueError):
        raise DamagedError("Its ELF tables are cut short or malformed.") from None


class Strings:
    def __init__(self, data: bytes) -> None:
        # Names may share their endings, but not without bound.
        self._data, self._budget = data, 32 * len(data) + 2**20

    def __getitem__(self, start: int) -> str:
        end = self._data.index(b"\0", start)
        self._budget -= end - start
        if self._budget < 0:
            raise DamagedError("Its names overlap beyond reason.")
        return self._data[start:end].decode(errors="replace")


class Elf:
    """pyelftools takes milliseconds to open a file, and a wheel can hold thousands."""

    def __init__(
        self, file: IO[bytes], on_the_way: Callable[[list[Segment]], None] | None = None
    ) -> None:
        """`on_the_way` may read the file's middle, before the tables at its end are read."""
        header = read_at(file, 0, 64)
        if not header.startswith(MAGIC):
            raise DamagedError("It has a code object that is no ELF file.")
        self.file, self.is_wide, self.order = file, header[4] == 2, ">" if header[5] == 2 else "<"
        fields = struct.unpack_from(self._layout("H12x2Q8xH2x2H", "H8x2I8xH2x2H"), header, 18)
        self.machine, segments_at, sections_at, segments, count, names_index = fields
        order = (0, 1, 2, 3) if self.is_wide else (0, 3, 1, 2)
        self.segments = [
            Segment(*(row[each] for each in order))
            for row in self._rows(_SEGMENT, segments_at, segments)
        ]
        if on_the_way:
            on_the_way(self.segments)
        if not sections_at:
            raise DamagedError("It has no section table, without which it cannot be checked.")
        if not count or names_index == _IN_FIRST_ROW:
            *_, size, link = self._rows(_SECTION, sections_at, 1)[0]
            count, names_index = (
                count or size,
                link if names_index == _IN_FIRST_ROW else names_index,
            )
        rows = self._rows(_SECTION, sections_at, count)
        self.sections = [Section(offset, size, kind, link) for _, kind, offset, size, link in rows]
        names = Strings(self.read(self.sections[names_index]))
        self.named = {names[row[0]]: each for row, each in zip(rows, self.sections, strict=True)}

    def _layout(self, wide: str, narrow: str) -> str:
        return self.order + (wide if self.is_wide else narrow)

    def _rows(self, layouts: tuple[str, str], offset: int, count: int) -> list[tuple[int, ...]]:
        row = struct.Struct(self._layout(*layouts))
        return list(row.iter_unpack(read_at(self.file, offset, count * row.size)))

    def read(self, section: Section) -> bytes:
        if section.kind != NO_BITS and section.offset + section.size > self.file.seek(
            0, io.SEEK_END
        ):
            raise DamagedError("It ends within one of its sections.")
        return b"" if section.kind == NO_BITS else read_at(self.file, section.offset, section.size)

    def symbols(self, table: bytes, names: Strings) -> Iterator[Symbol]:
        for name, info, other, section in struct.iter_unpack(self._layout(*_SYMBOL), table):
            yield Symbol(names[name], info, other, section)

    def symbols_of(self, name: str) -> Iterator[Symbol]:
        if table := self.named.get(name):
            yield from self.symbols(self.read(table), Strings(self.read(self.sections[table.link])))

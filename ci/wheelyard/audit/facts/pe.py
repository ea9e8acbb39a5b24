"""Reads the facts of one Windows library."""

import io
import struct
from dataclasses import dataclass
from typing import IO, Any

import pefile

from wheelyard.audit.facts import fatbin, hip
from wheelyard.audit.facts.model import Binary, Need, Unit
from wheelyard.audit.facts.window import read_at
from wheelyard.errors import DamagedError

_MACHINES = {0x8664: "x86_64", 0xAA64: "aarch64", 0x14C: "i686"}
# Section names have eight bytes.
_GPU_SECTIONS = {b".nv_fatb": fatbin.read_units, b".hip_fat": hip.read_units}
_EXPORTS, _IMPORTS = 0, 1
_MAX_SLICE = 2**22
_MAX_EXPORTS = 2**16


@dataclass(frozen=True)
class _Slices:
    """Stands in for the bytes of a file or a section, which pefile only slices and measures."""

    file: IO[bytes]
    start: int
    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, part: slice) -> "bytes | _Slices":
        start, stop, _ = part.indices(self.size)
        if stop - start > _MAX_SLICE:
            return _Slices(self.file, self.start + start, stop - start)
        return read_at(self.file, self.start + start, max(0, stop - start))


# pefile would cut off the names of C++ templates, and the imports of a large library.
pefile.MAX_IMPORT_NAME_LENGTH = pefile.MAX_SYMBOL_NAME_LENGTH = 4096
pefile.MAX_IMPORT_SYMBOLS = 4 * _MAX_EXPORTS


def read_pe(file: IO[bytes], *, gpu: bool = True) -> Binary:
    try:
        pe: Any = pefile.PE(
            data=_Slices(file, 0, file.seek(0, io.SEEK_END)),
            fast_load=True,
            max_symbol_exports=_MAX_EXPORTS,
        )
        pe.parse_data_directories([_EXPORTS, _IMPORTS])
    except (pefile.PEFormatError, struct.error, TypeError, AttributeError) as error:
        raise DamagedError(f"Its PE headers are malformed: {error}") from None
    imports = getattr(pe, "DIRECTORY_ENTRY_IMPORT", [])
    exports = pe.DIRECTORY_ENTRY_EXPORT.symbols if hasattr(pe, "DIRECTORY_ENTRY_EXPORT") else []
    units: list[Unit] = []
    for section in pe.sections:
        if section.PointerToRawData + section.SizeOfRawData > len(pe.__data__):
            raise DamagedError("It ends within one of its sections.")
        if gpu and section.Name in _GPU_SECTIONS:
            size = min(section.Misc_VirtualSize, section.SizeOfRawData)
            units += _GPU_SECTIONS[section.Name](file, section.PointerToRawData, size)
    return Binary(
        system="windows",
        machine=_MACHINES.get(pe.FILE_HEADER.Machine, hex(pe.FILE_HEADER.Machine)),
        libraries=tuple(_text(library.dll).lower() for library in imports),
        exported=frozenset(_text(symbol.name) for symbol in exports if symbol.name),
        needed={
            _text(symbol.name): Need(_text(library.dll).lower())
            for library in imports
            for symbol in library.imports
            if symbol.name
        },
        units=tuple(units),
        has_gpu_section=any(section.Name in _GPU_SECTIONS for section in pe.sections),
    )


def _text(name: bytes) -> str:
    return name.decode(errors="replace")

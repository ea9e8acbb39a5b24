"""Lets code from a new gcc run on the C++ runtime that manylinux promises.

Builds link against an old libstdc++.so, and take only what it lacks from the new libstdc++.a.
That archive's members hold old and new things together, so as they are they would bring along
second copies of the locale facets and of the empty string, which then do not match torch's.
"""

import io
import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path

from elftools.elf.elffile import ELFFile

from wheelyard import process

ADDITIONS = "libstdc++-additions.a"
# From gcc 13, <iostream> refers to this function, whose own definition makes a second std::cout.
# Older headers did the initialization inline, as here.
_IOSTREAM = """\
#include <ios>
namespace std { void ios_base_library_init() {} }
static std::ios_base::Init streams __attribute__((init_priority(101)));
"""
_IOSTREAM_SYMBOL = "_ZSt21ios_base_library_initv"
_ARCHIVE_START, _MEMBER_HEADER = 8, 60
_SYMBOL = struct.Struct("<IBBHQQ")  # name, binding and type, visibility, section, value, size
_GLOBAL = 0x10


def make_additions(prefix: Path, old_runtime: Path, tool: Callable[[str], Path]) -> None:
    def run(name: str, *arguments: str | Path) -> str:
        return process.run([tool(name), *arguments], "set up the C++ runtime", cwd=prefix)

    exports = run(
        "nm", "--dynamic", "--defined-only", _old_libraries(old_runtime) / "libstdc++.so.6"
    )
    provided = {*re.findall(r"(\w+)@@", exports), _IOSTREAM_SYMBOL}
    archive = bytearray(Path(run("g++", "-print-file-name=libstdc++.a").strip()).read_bytes())
    for start, size in _members(archive):
        _undefine(memoryview(archive)[start : start + size], provided)
    (prefix / "lib" / ADDITIONS).write_bytes(archive)
    (prefix / "iostream-init.cpp").write_text(_IOSTREAM)
    run("g++", "-O2", "-fPIC", "-c", "iostream-init.cpp")
    run("ar", "rsD", f"lib/{ADDITIONS}", "iostream-init.o")  # also renews the archive's index


def write_link_scripts(folder: Path, prefix: Path, old_runtime: Path) -> None:
    """With `folder` first on the library path, -lstdc++ and -lgcc_s mean old plus additions."""
    old = _old_libraries(old_runtime)
    (folder / "libstdc++.so").write_text(f"GROUP({old}/libstdc++.so.6 {prefix}/lib/{ADDITIONS})\n")
    # Without an old libgcc_s, the archive comes first, and leaves only unwinding to the new one.
    shared = old / "libgcc_s.so.1"
    gcc = f"{shared} -lgcc" if shared.exists() else f"-lgcc {shared.name}"
    (folder / "libgcc_s.so").write_text(f"GROUP({gcc})\n")


def _old_libraries(runtime: Path) -> Path:
    return next(runtime.glob("aarch64-*/lib"), runtime / "lib")


def _members(archive: bytearray) -> Iterator[tuple[int, int]]:
    position = _ARCHIVE_START
    while position < len(archive):
        size, start = int(archive[position + 48 : position + 58]), position + _MEMBER_HEADER
        if archive.startswith(b"\x7fELF", start):
            yield start, size
        position = start + size + size % 2


def _undefine(member: memoryview, names: set[str]) -> None:
    """Turns these definitions into references, which the shared library then satisfies."""
    for table in ELFFile(io.BytesIO(member)).iter_sections("SHT_SYMTAB"):
        strings = table.elffile.get_section(table["sh_link"]).data()
        first_global = table["sh_offset"] + table["sh_info"] * _SYMBOL.size
        for offset in range(first_global, table["sh_offset"] + table["sh_size"], _SYMBOL.size):
            name, info, visibility, section, _, _ = _SYMBOL.unpack_from(member, offset)
            text = strings[name : strings.index(b"\0", name)].decode()
            if section and not visibility and text in names:
                _SYMBOL.pack_into(member, offset, name, _GLOBAL | info & 0xF, 0, 0, 0, 0)

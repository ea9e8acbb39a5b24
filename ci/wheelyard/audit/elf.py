"""Facts about one ELF library or program."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from wheelyard.audit.fatbin import GpuCode, gpu_code
from wheelyard.errors import CheckError
from wheelyard.wheel.archive import files_in

_TORCH_LIBRARY = re.compile(r"lib(torch|c10)(_(cpu|cuda|hip|python))?\.so")


@dataclass(frozen=True)
class Binary:
    libraries: tuple[str, ...]
    search_path: tuple[str, ...]
    exported: frozenset[str]
    weak: frozenset[str]
    """Those exports that are copies of inline functions and templates."""
    needed: frozenset[str]
    gpu_code: tuple[GpuCode, ...]
    code_digest: str
    """Identifies the host code; stripping and RPATH edits leave it alone."""

    @property
    def python_modules(self) -> set[str]:
        return {name.removeprefix("PyInit_") for name in self.exported if name[:7] == "PyInit_"}

    @property
    def is_extension(self) -> bool:
        """Tied to one Python or torch, unlike a third party's library that a project vendors."""
        return bool(self.python_modules) or any(map(_TORCH_LIBRARY.fullmatch, self.libraries))


def read_binary(path: Path) -> Binary | None:
    """None for anything that the dynamic loader does not load, GPU-only ELF files included."""
    with path.open("rb") as file:
        if file.read(4) != b"\x7fELF":
            return None
        try:
            elf = ELFFile(file)
            if elf["e_machine"] in ("EM_CUDA", "EM_AMDGPU") or elf["e_type"] == "ET_REL":
                return None
            return _facts(elf)
        except (ELFError, CheckError) as error:
            raise CheckError(f"{path.name} is not a whole ELF file: {error}") from None


def read_binaries(folder: Path) -> dict[str, Binary]:
    """By path within `folder`."""
    return {
        path.relative_to(folder).as_posix(): binary
        for path in files_in(folder)
        if (binary := read_binary(path))
    }


def _facts(elf: Any) -> Binary:
    sections = {section.name: section for section in elf.iter_sections()}
    tags = list(sections[".dynamic"].iter_tags()) if ".dynamic" in sections else []
    symbols = list(sections[".dynsym"].iter_symbols()) if ".dynsym" in sections else []
    symbols = [symbol for symbol in symbols if symbol["st_info"]["bind"] != "STB_LOCAL"]
    needed = frozenset(symbol.name for symbol in symbols if symbol["st_shndx"] == "SHN_UNDEF")
    paths = [getattr(tag, "rpath", "") or getattr(tag, "runpath", "") for tag in tags]
    fatbin = sections.get(".nv_fatbin")
    code = gpu_code(elf.stream, fatbin["sh_offset"], fatbin["sh_size"]) if fatbin else ()
    text = sections[".text"].data() if ".text" in sections else b""
    return Binary(
        libraries=tuple(tag.needed for tag in tags if tag["d_tag"] == "DT_NEEDED"),
        search_path=tuple(entry for path in paths for entry in path.split(":") if entry),
        exported=frozenset(symbol.name for symbol in symbols) - needed,
        weak=frozenset(each.name for each in symbols if each["st_info"]["bind"] == "STB_WEAK")
        - needed,
        needed=needed,
        gpu_code=tuple(code),
        code_digest=hashlib.sha256(text).hexdigest(),
    )

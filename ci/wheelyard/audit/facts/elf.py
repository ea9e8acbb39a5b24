"""Reads the facts of one ELF library or program."""

import hashlib
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO

from wheelyard.audit.facts import fatbin, hip
from wheelyard.audit.facts.instructions import read_extensions
from wheelyard.audit.facts.model import Binary, Need, Unit
from wheelyard.audit.facts.sections import MAGIC, NO_BITS, Elf, Segment, Strings, parsing_elf
from wheelyard.audit.facts.window import read_at
from wheelyard.errors import DamagedError

_GPU_MACHINES = (190, 224)
_EXECUTABLE, _SHARED = 2, 3
_MACHINES = {62: "x86_64", 183: "aarch64", 3: "i686", 40: "armv7l", 21: "ppc64le", 22: "s390x"}
_X86 = (3, 62)  # where a library that says nothing gets an executable stack
_STACK = 0x6474E551
_TABLES = (".dynstr", ".dynsym", ".dynamic", ".gnu.version", ".gnu.version_r", ".note.gnu.property")
_DYNAMIC = 2
_LARGE = 4 * 2**20
_NEEDED, _SONAME, _RPATH, _RUNPATH = 1, 14, 15, 29
_LOCAL, _WEAK = 0, 2
_ISA_NEEDED = struct.pack("<2I", 0xC0008002, 4)


def is_host_elf(start: bytes) -> bool:
    """Says whether a file that starts so is one that the dynamic loader loads."""
    if not start.startswith(MAGIC):
        return False
    kind, machine = struct.unpack_from(">2H" if start[5:6] == b"\2" else "<2H", start.ljust(20), 16)
    return kind in (_EXECUTABLE, _SHARED) and machine not in _GPU_MACHINES


@dataclass
class _Ahead:
    """Reads what lies deep in a large file, on the way to its section table."""

    file: IO[bytes]
    gpu: bool
    containers: fatbin.Seen = field(default_factory=dict)
    parts: dict[tuple[int, int], bytes] = field(default_factory=dict)

    def read(self, segments: list[Segment]) -> None:
        for kind, _, offset, size in segments:
            if kind == _DYNAMIC and offset > _LARGE > size:
                self.containers = fatbin.read_ahead(self.file, offset) if self.gpu else {}
                with suppress(DamagedError):
                    self.parts[offset, size] = read_at(self.file, offset, size)
                return


def read_elf(file: IO[bytes], *, gpu: bool = True, instructions: bool = False) -> Binary:
    with parsing_elf():
        ahead = _Ahead(file, gpu)
        elf = Elf(file, ahead.read)
        gpu_readers: dict[str, Callable[[IO[bytes], int, int], list[Unit]]] = {
            ".nv_fatbin": partial(fatbin.read_units, seen=ahead.containers),
            ".hip_fatbin": hip.read_units,
        }
        tables = dict.fromkeys(_TABLES, b"")
        units: list[Unit] = []
        extensions = {}
        machine = _MACHINES.get(elf.machine, f"ELF machine {elf.machine}")
        # In the order of the file, which is being inflated as it is read.
        for name, section in sorted(elf.named.items(), key=lambda item: item[1]):
            if name in tables:
                tables[name] = ahead.parts.get((section.offset, section.size)) or elf.read(section)
            elif gpu and name in gpu_readers and section.kind != NO_BITS:
                units += gpu_readers[name](file, section.offset, section.size)
            elif instructions and name == ".text":
                extensions = read_extensions(file, section.offset, section.size, machine)
        names = Strings(tables[".dynstr"])
        tags = _dynamic_tags(elf, tables[".dynamic"], names)
        versions = dict(_versions(elf, tables[".gnu.version_r"], names))
        indexes = [each for (each,) in struct.iter_unpack(f"{elf.order}H", tables[".gnu.version"])]
        exported, weak, needed = set(), set(), {}
        for number, symbol in enumerate(elf.symbols(tables[".dynsym"], names)):
            if symbol.info >> 4 == _LOCAL:
                continue
            if symbol.info >> 4 == _WEAK:
                weak.add(symbol.name)
            if symbol.section:
                exported.add(symbol.name)
            else:
                needed[symbol.name] = versions.get(indexes[number] if indexes else 0, Need())
    stacks = (bool(flags & 1) for kind, flags, *_ in elf.segments if kind == _STACK)
    level = tables[".note.gnu.property"].partition(_ISA_NEEDED)[2][:1]
    return Binary(
        system="linux",
        machine=machine,
        libraries=tuple(tags[_NEEDED]),
        exported=frozenset(exported),
        needed=needed,
        soname="".join(tags[_SONAME]),
        search_path=tuple(
            entry for path in tags[_RUNPATH] or tags[_RPATH] if path for entry in path.split(":")
        ),
        passes_on_search_path=not tags[_RUNPATH],
        weak=frozenset(weak),
        versions=frozenset(versions.values()),
        isa_level=max(1, int.from_bytes(level).bit_length()),
        executable_stack=next(stacks, elf.machine in _X86),
        units=tuple(units),
        has_gpu_section=any(name in elf.named for name in gpu_readers),
        extensions=extensions,
        gpu_code_elsewhere=".rocm_kpack_ref" in elf.named,
    )


def code_digest_of(path: Path) -> str:
    """Identifies the host code, if there is any. Stripping and RPATH edits leave it alone."""
    with path.open("rb") as file, parsing_elf():
        if not is_host_elf(file.read(20)):
            return ""
        elf = Elf(file)
        text = elf.named.get(".text")
        return hashlib.sha256(elf.read(text) if text else b"").hexdigest()


def _dynamic_tags(elf: Elf, table: bytes, names: Strings) -> dict[int, list[str]]:
    tags: dict[int, list[str]] = {kind: [] for kind in (_NEEDED, _SONAME, _RPATH, _RUNPATH)}
    for kind, value in struct.iter_unpack(elf.order + ("2Q" if elf.is_wide else "2I"), table):
        if not kind:
            break
        if kind in tags:
            tags[kind].append(names[value])
    return tags


def _versions(elf: Elf, table: bytes, names: Strings) -> Iterator[tuple[int, Need]]:
    """Follows a chain of libraries, each with a chain of versions. Every link is 16 bytes."""
    position, links = 0, iter(range(len(table) // 16))
    for _ in links:
        count, library, first, step = struct.unpack_from(f"{elf.order}2xH3I", table, position)
        at = position + first
        for _ in zip(range(count), links, strict=False):
            index, version, following = struct.unpack_from(f"{elf.order}6xH2I", table, at)
            yield index, Need(names[library], names[version])
            at += following
        if not step:
            return
        position += step

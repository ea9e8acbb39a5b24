"""Finds the extensions of the instruction set that a library's code uses."""

import functools
import re
import struct
from collections.abc import Iterator
from typing import IO

from wheelyard.audit.facts.window import read_at
from wheelyard.errors import ToolchainError

_BLOCK, _LONGEST_X86 = 2**20, 15
_ON_EVERY_X86 = re.compile(
    r"INTEL\d+.*|X64|CMOV|FPU.*|MMX|SSE2?|CX8|FXSR|CPUID|TSC|PAUSE|MULTIBYTENOP|CET_.*|CLFSH"
    r"|SYSCALL|PREFETCHW"
)
_AS_GCC = {"sse4_1": "sse4.1", "sse4_2": "sse4.2", "bmi1": "bmi"}
# Masks and values of SDOT and UDOT, by vector and by element.
_ARM_DOT_PRODUCTS = ((0x9FE0FC00, 0x0E809400), (0x9FC0F400, 0x0F80E000))


def read_extensions(file: IO[bytes], start: int, size: int, machine: str) -> dict[str, str]:
    """Returns each extension by gcc's name for it, with an instruction that needs it."""
    found: dict[str, str] = {}
    read = {"x86_64": _x86, "aarch64": _arm}.get(machine)
    for feature, example in read(file, start, start + size) if read else ():
        found.setdefault(feature, example)
    return found


def _x86(file: IO[bytes], position: int, end: int) -> Iterator[tuple[str, str]]:
    try:
        from iced_x86 import Decoder, Instruction, Mnemonic
    except ModuleNotFoundError:
        raise ToolchainError(
            "Reading x86-64 code on this machine needs iced-x86.", "Run `pip install iced-x86`."
        ) from None

    # Older CPUs run tzcnt as bsf, which gcc counts on. xgetbv is how code asks what it may use.
    harmless = (Mnemonic.TZCNT, Mnemonic.XGETBV, Mnemonic.INVALID)
    seen, instruction = set(), Instruction()
    while position < end:
        stop = min(end, position + _BLOCK)
        data = read_at(file, position, min(end, stop + _LONGEST_X86) - position)
        decoder = Decoder(64, data, ip=position)
        while position < stop:
            decoder.decode_out(instruction)
            position += instruction.len or 1
            if instruction.code not in seen and instruction.mnemonic not in harmless:
                seen.add(instruction.code)
                for feature in instruction.cpuid_features():
                    if name := _x86_names().get(feature):
                        yield name, f"{instruction:i} at byte {instruction.ip:#x}"


@functools.cache
def _x86_names() -> dict[int, str]:
    from iced_x86 import CpuidFeature

    def spelled(name: str) -> str:
        return _AS_GCC.get(name) or name.replace("amx_", "amx-").replace("_", "")

    return {
        value: spelled(name.lower())
        for name, value in vars(CpuidFeature).items()
        if name.isupper() and not _ON_EVERY_X86.fullmatch(name)
    }


def _arm(file: IO[bytes], start: int, end: int) -> Iterator[tuple[str, str]]:
    for position in range(start, end - 3, _BLOCK):
        data = read_at(file, position, min(_BLOCK, end - position) // 4 * 4)
        for word in set(struct.unpack(f"<{len(data) // 4}I", data)):
            if any(word & mask == value for mask, value in _ARM_DOT_PRODUCTS):
                yield "dotprod", "sdot or udot"

"""Compares two builds of one wheel: each kernel's machine code, and the dynamic symbols."""

import hashlib
import io
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from elftools.elf.elffile import ELFFile

from wheelyard.audit.elf import Binary, read_binaries
from wheelyard.wheel.archive import files_in, unpack

# Comments and line numbers, which say nothing about what the code does.
_PTX_NOISE = re.compile(rb"(?m)^\s*(//|\.loc\b|\.file\b).*\n")


@dataclass
class Comparison:
    kernels: int = 0
    """Counted once for each architecture."""
    symbols: int = 0
    differences: list[str] = field(default_factory=list)

    def note(
        self, subject: str, fast: set[str] | frozenset[str], plain: set[str] | frozenset[str]
    ) -> None:
        self.differences += [f"{subject} {name}: fast build only" for name in sorted(fast - plain)]
        self.differences += [f"{subject} {name}: plain build only" for name in sorted(plain - fast)]


def compare_wheels(fast_wheel: Path, plain_wheel: Path) -> Comparison:
    result = Comparison()
    with tempfile.TemporaryDirectory(dir=fast_wheel.parent) as folder:
        trees = fast_tree, plain_tree = Path(folder, "fast"), Path(folder, "plain")
        unpack(fast_wheel, fast_tree)
        unpack(plain_wheel, plain_tree)
        result.note("file", *({str(p.relative_to(tree)) for p in files_in(tree)} for tree in trees))
        fast, plain = map(read_binaries, trees)
        for name in sorted(fast.keys() & plain.keys()):
            ours, theirs = fast[name], plain[name]
            result.symbols += len(theirs.exported) + len(theirs.needed)
            result.note(f"{name} exports", ours.exported, theirs.exported)
            result.note(f"{name} needs", ours.needed, theirs.needed)
            result.note(f"{name} links", set(ours.libraries), set(theirs.libraries))
            code, expected = _kernels(fast_tree / name, ours), _kernels(plain_tree / name, theirs)
            result.kernels += sum(map(len, expected.values()))
            result.note(f"{name} has", set(code), set(expected))
            result.differences += [
                f"{name} has {kernel}: different code"
                for kernel in sorted(code.keys() & expected.keys())
                if code[kernel] != expected[kernel]
            ]
    return result


def _kernels(path: Path, binary: Binary) -> dict[str, list[str]]:
    """Several source files can each hold a copy of one kernel."""
    digests = defaultdict(list)
    with path.open("rb") as file:
        for entry in binary.gpu_code:
            content = entry.read(file)
            parts = [("PTX", _PTX_NOISE.sub(b"", content))] if entry.is_ptx else _functions(content)
            for name, code in parts:
                digests[f"{name} for {entry.arch}"].append(hashlib.sha256(code).hexdigest())
    return {name: sorted(found) for name, found in digests.items()}


def _functions(cubin: bytes) -> Iterator[tuple[str, bytes]]:
    for section in ELFFile(io.BytesIO(cubin)).iter_sections("SHT_PROGBITS"):
        if section.name.startswith(".text."):
            yield section.name.removeprefix(".text."), section.data()

"""Compares two builds of one wheel: each kernel's machine code, and the dynamic symbols."""

import hashlib
import io
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field
from pathlib import Path

from wheelyard.audit.facts.fatbin import read_entries
from wheelyard.audit.facts.model import Binary
from wheelyard.audit.facts.reader import read_folder
from wheelyard.audit.facts.sections import Elf
from wheelyard.compiler.module_ids import without_module_ids
from wheelyard.wheel.archive import files_in, unpack

# Comments and line numbers, which say nothing about what the code does.
_PTX_NOISE = re.compile(rb"(?m)^\s*(//|\.loc\b|\.file\b).*\n")
# With the type information of built-in types, and the call that ends a static object.
_STANDARD_LIBRARY = re.compile(r"_ZN?K?S[tsabiod]|_ZTIP?K?[a-z]$|_ZTVN10__cxxabiv1|__cxa_atexit$")


@dataclass
class Comparison:
    kernels: int = 0
    """A kernel counts once for each architecture."""
    symbols: int = 0
    differences: list[str] = field(default_factory=list)


def _unmatched(subject: str, fast: Set[str], plain: Set[str]) -> list[str]:
    fast, plain = set(map(without_module_ids, fast)), set(map(without_module_ids, plain))
    return [f"{subject} {name}: {_only(name in fast)}" for name in sorted(fast ^ plain)]


def differences_between(fast: Mapping[str, list[str]], plain: Mapping[str, list[str]]) -> list[str]:
    """Compares the digests of code that two builds have under each title."""
    return [
        f"{title}: "
        + ("different code" if title in fast and title in plain else _only(title in fast))
        for title in sorted(fast.keys() | plain.keys())
        if sorted(fast.get(title, ())) != sorted(plain.get(title, ()))
    ]


def _only(is_fast: bool) -> str:
    return f"{'fast' if is_fast else 'plain'} build only"


def compare_wheels(fast_wheel: Path, plain_wheel: Path, *, with_symbols: bool = True) -> Comparison:
    """Without `with_symbols`, their host code may have been compiled with other flags."""
    result = Comparison()
    with tempfile.TemporaryDirectory(dir=fast_wheel.parent) as folder:
        trees = fast_tree, plain_tree = Path(folder, "fast"), Path(folder, "plain")
        unpack(fast_wheel, fast_tree)
        unpack(plain_wheel, plain_tree)
        files = ({str(path.relative_to(tree)) for path in files_in(tree)} for tree in trees)
        result.differences += _unmatched("file", *files)
        fast, plain = map(read_folder, trees)
        for name in sorted(fast.keys() & plain.keys()):
            if with_symbols:
                _compare_symbols(result, name, fast[name], plain[name])
            code, expected = _kernels(fast_tree, name), _kernels(plain_tree, name)
            result.kernels += sum(map(len, expected.values()))
            result.differences += differences_between(code, expected)
    return result


def _compare_symbols(result: Comparison, name: str, fast: Binary, plain: Binary) -> None:
    """Leaves the symbols that inlining can add or remove to a comparison of the host code."""
    result.symbols += len(plain.exported) + len(plain.needed)
    result.differences += _unmatched(f"{name} links", {*fast.libraries}, {*plain.libraries})
    standard = set(filter(_STANDARD_LIBRARY.match, fast.needed.keys() | plain.needed))
    for subject, ours, theirs, inlinable in (
        (f"{name} exports", fast.exported, plain.exported, fast.weak | plain.weak),
        (f"{name} needs", {*fast.needed}, {*plain.needed}, standard),
    ):
        result.differences += _unmatched(subject, ours - inlinable, theirs - inlinable)


def _kernels(tree: Path, library: str) -> dict[str, list[str]]:
    """Several source files can each hold a copy of one kernel."""
    digests = defaultdict(list)
    with (tree / library).open("rb") as file:
        fatbin = Elf(file).named.get(".nv_fatbin")
        for entry in read_entries(file, fatbin.offset, fatbin.size) if fatbin else ():
            content = entry.open(file).read(entry.size)
            for name, code in _ptx(content) if entry.ptx else _functions(content):
                digests[f"{library} has {without_module_ids(name)} for {entry.arch}"].append(
                    hashlib.sha256(code).hexdigest()
                )
    return digests


def _ptx(text: bytes) -> Iterator[tuple[str, bytes]]:
    yield "PTX", without_module_ids(_PTX_NOISE.sub(b"", text).decode(errors="replace")).encode()


def _functions(cubin: bytes) -> Iterator[tuple[str, bytes]]:
    elf = Elf(io.BytesIO(cubin))
    for name, section in elf.named.items():
        if name.startswith(".text."):
            yield name.removeprefix(".text."), elf.read(section)

"""Binaries against the Python and ABI tags."""

import re
from collections.abc import Iterator

from wheelyard.audit.facts.model import Binary, Wheel
from wheelyard.audit.findings import Code, Finding
from wheelyard.audit.names import library
from wheelyard.audit.rules.platform import native_binaries
from wheelyard.plan.compatibility import listed
from wheelyard.plan.versions import dotted

_SUFFIX = re.compile(r"\.(?:cpython-|cp)(3\d+[a-z]*)-[^./]*\.(?:so|pyd)$")
_MACHINE = re.compile(r"\.cpython-\w+-(x86_64|aarch64)-linux-\w+\.so$")
_PYTHON_DLL = re.compile(r"python(3\d+t?)\.dll")
_PYTHON_SYMBOL = re.compile(r"_?Py[A-Z_]")


def check_python(wheel: Wheel) -> Iterator[Finding]:
    abis = {tag.abi if tag.abi != "none" else tag.interpreter for tag in wheel.name.tags}
    is_wide = not all(re.fullmatch(r"cp3\d+[a-z]*|(pypy|graalpy).*", abi) for abi in abis)
    tags = listed(sorted({f"{tag.interpreter}-{tag.abi}" for tag in wheel.name.tags}))
    for name, binary in native_binaries(wheel).items():
        marks = [_SUFFIX.search(name), *map(_PYTHON_DLL.fullmatch, binary.libraries)]
        built_for = {f"cp{mark[1]}" for mark in marks if mark}
        uses_python = binary.python_modules or any(map(_PYTHON_SYMBOL.match, binary.needed))
        if built_for and built_for != abis:
            problem = f"Only {listed(sorted(built_for))} loads it, but the tag is {tags}"
            yield Finding(Code.PYTHON_ABI, name, problem)
        elif (named := _MACHINE.search(name)) and named[1] != binary.machine:
            yield Finding(
                Code.PYTHON_ABI, name, f"Python on {binary.machine} does not load this name"
            )
        elif name.endswith(".abi3.so") and any(re.fullmatch(r"cp3\d+t", abi) for abi in abis):
            yield Finding(Code.PYTHON_ABI, name, "Free-threaded Python does not load abi3 modules")
        elif is_wide and any(library(each).stem == "torch_python" for each in binary.libraries):
            problem = f"It links torch_python, which differs for each Python, but the tag is {tags}"
            yield Finding(Code.PYTHON_ABI, name, problem)
        elif is_wide and uses_python:
            yield from _stable_abi(wheel, name, binary)


def _stable_abi(wheel: Wheel, name: str, binary: Binary) -> Iterator[Finding]:
    import abi3info

    added = {
        symbol.name: (each.added.major, each.added.minor)
        for table in (abi3info.FUNCTIONS, abi3info.DATAS)
        for symbol, each in table.items()
    }
    own = set().union(*(each.exported & binary.needed.keys() for each in wheel.binaries.values()))
    oldest = wheel.name.oldest_python or (3, 9)
    unstable = [
        symbol + (f" (from {dotted(added[symbol])})" if symbol in added else "")
        for symbol in sorted(binary.needed.keys() - binary.weak - own)
        if _PYTHON_SYMBOL.match(symbol) and added.get(symbol, (4,)) > oldest
    ]
    if unstable:
        problem = f"It needs symbols outside the stable ABI of Python {dotted(oldest)}"
        yield Finding(Code.ABI3_SYMBOL, name, problem, tuple(unstable))

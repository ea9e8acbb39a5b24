"""Checks the binaries against the wheel's platform, Python and ABI tags."""

import functools
import importlib.metadata
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from wheelyard.audit.facts.model import Binary, Need, Wheel
from wheelyard.audit.findings import Code, Finding
from wheelyard.audit.names import demangled, library
from wheelyard.plan.compatibility import listed
from wheelyard.plan.versions import Numbers, dotted, numbers
from wheelyard.wheel.metadata import platform_machine

_GLIBC_OF_ALIAS = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}
_NUMBERED = re.compile(r"([A-Z]+)_(\d{1,4}(?:\.\d{1,4})*)")
_SUFFIX = re.compile(r"\.(?:cpython-|cp)(3\d+[a-z]*)-[^./]*\.(?:so|pyd)$")
_MACHINE = re.compile(r"\.cpython-\w+-(x86_64|aarch64)-linux-\w+\.so$")
_PYTHON_DLL = re.compile(r"python(3\d+t?)\.dll")
_PYTHON_SYMBOL = re.compile(r"_?Py[A-Z_]")


@dataclass(frozen=True)
class Policy:
    """Holds auditwheel's policy for one tag."""

    tag: str
    glibc: Numbers | None
    versions: Mapping[str, list[str]]
    libraries: list[str]
    forbidden_symbols: Mapping[str, list[str]]

    def allows(self, version: str) -> bool:
        family, _, rest = version.partition("_")
        if family == "GLIBC" and self.tag.startswith("musl"):
            return False
        if family == "GLIBC" and self.glibc and _NUMBERED.fullmatch(version):
            return numbers(rest) <= self.glibc
        return not self.glibc or family not in self.versions or rest in self.versions[family]


@functools.cache
def _policies(family: str) -> list[dict[str, Any]]:
    path = f"auditwheel/policy/{family}-policy.json"
    text = importlib.metadata.distribution("auditwheel").locate_file(path).read_text()
    return [each for each in json.loads(text) if each["name"] != "linux"]


def _glibc(platform: str) -> Numbers | None:
    if found := re.match(r"manylinux_(\d{1,4})_(\d{1,4})", platform):
        return (int(found[1]), int(found[2]))
    return _GLIBC_OF_ALIAS.get(platform.partition("_")[0])


def strictest_policy(wheel: Wheel) -> Policy:
    """A plain `linux` tag promises no version, but has no more libraries than the newest."""
    tag = min(wheel.name.platforms, key=lambda each: _glibc(each) or (99,))
    rows = _policies("musllinux" if tag.startswith("musllinux") else "manylinux")
    row, glibc = rows[-1], _glibc(tag)
    if glibc:
        row = [rows[0], *(each for each in rows if (_glibc(each["name"]) or ()) <= glibc)][-1]
    versions = row["symbol_versions"].get(platform_machine(tag), {})
    return Policy(tag, glibc, versions, row["lib_whitelist"], row["blacklist"])


def native_binaries(wheel: Wheel) -> dict[str, Binary]:
    """Leaves out the binaries for another system, which some packages carry as data."""
    system = _system(wheel.name.platforms[0])
    return {name: each for name, each in wheel.binaries.items() if each.system == system}


def _system(platform: str) -> str | None:
    return "linux" if "linux" in platform else "windows" if platform.startswith("win") else None


def outside_versions(wheel: Wheel, binary: Binary) -> set[Need]:
    return {need for need in binary.versions if need.library not in wheel.library_paths}


def floors(wheel: Wheel) -> dict[str, Numbers]:
    """Returns the newest version that any binary needs of GLIBC, GLIBCXX and their kin."""
    newest: dict[str, Numbers] = {}
    for binary in wheel.binaries.values():
        for need in outside_versions(wheel, binary):
            if found := _NUMBERED.fullmatch(need.version):
                newest[found[1]] = max(numbers(found[2]), newest.get(found[1], ()))
    return dict(sorted(newest.items()))


def check_platform(wheel: Wheel) -> Iterator[Finding]:
    for name, reason in wheel.damaged.items():
        yield Finding(Code.BINARY_DAMAGED, name, reason)
    for platform in wheel.name.platforms:
        if platform != "any" and not _system(platform):
            yield Finding(
                Code.PLATFORM_UNREAD, wheel.name.text, f"{platform} binaries are not read"
            )
            return
    policy, native = strictest_policy(wheel), native_binaries(wheel)
    for name, binary in wheel.binaries.items():
        if name in native or binary.python_modules or (not native and library(name).stem):
            yield from _machine(wheel, name, binary)
        if name in native and binary.system == "linux":
            yield from _versions(wheel, name, binary, policy)
            if binary.executable_stack and library(name).stem:
                problem = (
                    "It asks for an executable stack, so glibc 2.41 and later will not load it"
                )
                yield Finding(Code.EXECUTABLE_STACK, name, problem)


def _machine(wheel: Wheel, name: str, binary: Binary) -> Iterator[Finding]:
    wrong = [
        platform
        for platform in wheel.name.platforms
        if _system(platform) != binary.system
        or platform_machine(platform) not in (None, binary.machine)
    ]
    if wrong:
        problem = f"It is for {binary.system} on {binary.machine}, but the tag is {listed(wrong)}"
        yield Finding(Code.PLATFORM_MACHINE, name, problem)
    elif binary.isa_level > 1:
        problem = (
            f"It is marked as needing x86-64-v{binary.isa_level}, but the tag is for any x86-64"
        )
        yield Finding(Code.PLATFORM_MACHINE, name, problem)


def _versions(wheel: Wheel, name: str, binary: Binary, policy: Policy) -> Iterator[Finding]:
    too_new = {need for need in outside_versions(wheel, binary) if not policy.allows(need.version)}
    if too_new:
        ranked = sorted({need.version for need in too_new}, key=_age)
        newest = {version.partition("_")[0]: version for version in ranked}.values()
        symbols = sorted(
            (need.version not in newest, len(symbol), f"{demangled(symbol)}@{need.version}")
            for symbol, need in binary.needed.items()
            if need in too_new
        )
        problem = f"It needs {listed(sorted(newest))}, which {policy.tag} lacks"
        yield Finding(Code.PLATFORM_SYMBOL, name, problem, tuple(text for *_, text in symbols))
    for needed in binary.libraries if policy.glibc else ():
        if private := sorted(
            (binary.needed.keys() - binary.weak) & {*policy.forbidden_symbols.get(needed, ())}
        ):
            problem = f"It needs symbols that {needed} lacks on some {policy.tag} systems"
            yield Finding(Code.PLATFORM_SYMBOL, name, problem, tuple(private))


def _age(version: str) -> Numbers:
    found = _NUMBERED.fullmatch(version)
    return numbers(found[2]) if found else ()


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

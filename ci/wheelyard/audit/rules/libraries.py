"""Whether the loader will find each library that a binary needs, and only one copy of it."""

import posixpath
import re
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from wheelyard.audit.declared import Declared
from wheelyard.audit.expectations import Expectations, matches
from wheelyard.audit.facts.model import Binary, Wheel
from wheelyard.audit.findings import Code, Finding
from wheelyard.audit.names import library
from wheelyard.audit.rules.platform import Policy, native_binaries, strictest_policy
from wheelyard.wheel.metadata import installed_path

_ORIGIN = re.compile(r"\$(ORIGIN|\{ORIGIN\})(?=/|$)")
_LOADER = re.compile(r"ld-linux[\w-]*\.so\.\d|ld64\.so\.\d|(ld-musl|libc\.musl)-\w+\.so\.1")
_WINDOWS = re.compile(
    r"((api|ext)-ms-[\w-]+|python3\d*t?|(vcruntime|msvcp|vcomp|concrt)140(_[a-z_]+|_\d)?"
    r"|ucrtbase|msvcrt|ntdll"
    r"|(kernel|user|gdi|advapi|shell|ole|oleaut|comdlg|crypt|secur|cfgmgr|imm|wldap|opengl)32"
    r"|ws2_32|wsock32|mswsock|bcrypt\w*|ncrypt|dbghelp|imagehlp|psapi|shlwapi|setupapi|userenv"
    r"|version|winmm|winhttp|iphlpapi|powrprof|rpcrt4|dxgi|d3d1[12]|pdh)\.dll"
)


def is_system_library(name: str, policy: Policy) -> bool:
    return name in policy.libraries or bool(_LOADER.fullmatch(name) or _WINDOWS.fullmatch(name))


def check_libraries(wheel: Wheel, declared: Declared, wanted: Expectations) -> Iterator[Finding]:
    policy = strictest_policy(wheel)
    for name, binary in native_binaries(wheel).items():
        if outside := [entry or "." for entry in binary.search_path if not _ORIGIN.match(entry)]:
            problem = "Its RPATH leads outside the installed packages"
            yield Finding(Code.RPATH_OUTSIDE, name, problem, tuple(outside))
        itself = (library(name), library(binary.soname))
        if any(each.is_driver for each in itself) and not binary.python_modules:
            yield Finding(Code.LIBRARY_BUNDLED, name, "This is part of the GPU driver")
        elif any(each.is_torch for each in itself) and wheel.name.project != "torch":
            yield Finding(Code.LIBRARY_BUNDLED, name, "This is part of torch")
        missing = []
        for needed in binary.libraries:
            if is_system_library(needed, policy) or _is_provided(needed, declared, wanted):
                continue
            if needed not in wheel.library_paths:
                missing.append(needed)
            elif binary.python_modules and not _reaches(name, binary, wheel.library_paths[needed]):
                problem = f"Its RPATH does not lead to {wheel.library_paths[needed][0]}"
                yield Finding(Code.LIBRARY_UNREACHABLE, name, problem)
        if missing:
            problem = "Nothing provides"
            yield Finding(Code.LIBRARY_MISSING, name, problem, tuple(missing))


def _is_provided(needed: str, declared: Declared, wanted: Expectations) -> bool:
    parsed = library(needed)
    if any(matches(needed, pattern) for pattern in wanted.left_to_users):
        return True
    if "/" in needed or (parsed.is_renamed and not parsed.comes_with_torch):
        return False
    if parsed.is_driver or parsed.is_rocm:
        return True
    # A missing requirement on torch is a finding of its own.
    if parsed.comes_with_torch and (declared.torch is not None or declared.wheel.links_torch):
        return not (wanted.torch and parsed.is_torch) or needed in wanted.torch.libraries
    names = [canonicalize_name(each.name) for each in declared.installed_with]
    package = {"cudart": "cuda-runtime", "cublaslt": "cublas"}.get(parsed.stem, parsed.stem)
    return any(
        f"-{canonicalize_name(package)}-" in f"-{name}-"
        or (parsed.is_cuda and name == "cuda-toolkit")
        for name in names
    )


def _reaches(name: str, binary: Binary, copies: list[str]) -> bool:
    if binary.system == "windows":  # packages add their folders with os.add_dll_directory
        return True
    origin = posixpath.dirname(installed_path(name) or name) or "."
    searched = {
        posixpath.normpath(origin + entry[found.end() :])
        for entry in binary.search_path
        if (found := _ORIGIN.match(entry))
    }
    return any(
        (posixpath.dirname(installed_path(each) or each) or ".") in searched for each in copies
    )

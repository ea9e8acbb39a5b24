"""Checks that the loader will find each library that a binary needs, and only one copy of it."""

import posixpath
import re
from collections import deque
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from wheelyard.audit.expectations import Expectations, matches
from wheelyard.audit.facts.model import Wheel
from wheelyard.audit.findings import Code, Finding
from wheelyard.audit.names import library
from wheelyard.audit.rules.tags import Policy, native_binaries, strictest_policy
from wheelyard.plan.accelerators import Libraries
from wheelyard.plan.model import TorchRow
from wheelyard.plan.settings import words
from wheelyard.plan.targets import Target
from wheelyard.plan.versions import dotted
from wheelyard.wheel.metadata import installed_path

_ORIGIN = re.compile(r"\$(ORIGIN|\{ORIGIN\})(?=/|$)")
_LOADER = re.compile(r"ld-linux[\w-]*\.so\.\d|ld64\.so\.\d|(ld-musl|libc\.musl)-\w+\.so\.1")
_WINDOWS = re.compile(
    r"((api|ext)-ms-[\w-]+|python3\d*t?|(vcruntime|msvcp|vcomp|concrt)140(_[a-z_]+|_\d)?"
    r"|ucrtbase|msvcrt|ntdll"
    r"|(kernel|user|gdi|advapi|shell|ole|oleaut|comdlg|crypt|secur|cfgmgr|imm|wldap|opengl)32"
    r"|ws2_32|wsock32|mswsock|bcrypt\w*|ncrypt|dbghelp|imagehlp|psapi|shlwapi|setupapi|userenv"
    r"|version|winmm|winhttp|iphlpapi|powrprof|rpcrt4|dxgi|d3d1[12]|pdh"
    r"|(comctl|netapi|wtsapi|msimg|odbc|avicap|ktmw|lz|rasapi)32|wininet|mpr|uxtheme|propsys|urlmon"
    r"|oleacc|credui|activeds|aclui|dsound|loadperf|ntdsapi|query|sfc|dwmapi|wintrust)\.dll"
    r"|winspool\.drv"
)


def is_system_library(name: str, policy: Policy) -> bool:
    return name in policy.libraries or bool(_LOADER.fullmatch(name) or _WINDOWS.fullmatch(name))


def check_libraries(wheel: Wheel, wanted: Expectations) -> Iterator[Finding]:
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
        missing = [
            needed
            for needed in binary.libraries
            if needed not in wheel.library_paths
            and not is_system_library(needed, policy)
            and not _is_provided(needed, wheel, wanted)
        ]
        if missing:
            yield Finding(Code.LIBRARY_MISSING, name, "Nothing provides", tuple(missing))
        # On Windows, packages add their folders with os.add_dll_directory.
        if name in wheel.extensions and binary.system == "linux":
            for user, needed in _unreachable(wheel, name):
                if not is_system_library(needed, policy) and not _is_provided(
                    needed, wheel, wanted
                ):
                    whose = "Its RPATH" if user == name else f"The RPATH of {user}"
                    problem = f"{whose} does not lead to {wheel.library_paths[needed][0]}"
                    yield Finding(Code.LIBRARY_UNREACHABLE, name, problem)


def _is_provided(needed: str, wheel: Wheel, wanted: Expectations) -> bool:
    parsed = library(needed)
    if any(matches(needed, pattern) for pattern in wanted.left_to_users):
        return True
    if "/" in needed or (parsed.is_renamed and not parsed.comes_with_torch):
        return False
    vendor, toolkit = parsed.vendor.libraries if parsed.vendor else Libraries(), parsed.toolkit
    if parsed.is_driver or vendor.are_on_system:
        return True
    # A missing requirement on torch is a finding of its own.
    if parsed.comes_with_torch and (wheel.torch is not None or wheel.links_torch):
        toolkits = _toolkits_of_torch(wheel, wanted)
        if not toolkits or toolkit in (None, *toolkits):
            return True
    package = canonicalize_name(vendor.packages.get(parsed.stem, parsed.stem))
    for name in (canonicalize_name(each.name) for each in wheel.installed_with):
        flavour = toolkit and re.search(rf"-({toolkit.kind}\d\d)$", name)
        if f"-{package}-" in f"-{name}-" and (not flavour or flavour[1] == str(toolkit)):
            return True
        if name == vendor.metapackage:
            return True
    return False


def _toolkits_of_torch(wheel: Wheel, wanted: Expectations) -> set[Target]:
    """Returns nothing if they are not known, or if the wheel's label says which torch is meant."""
    if wheel.name.version.local:
        return set()
    if wanted.torch:
        return wanted.torch.toolkits
    rows = [wanted.tables.torch.get(dotted(minor), TorchRow()) for minor in wheel.torch_minors]
    if not all(row.targets for row in rows):
        return set()
    targets = [Target.parse(each) for row in rows for each in words(row.targets or [])]
    return {each.major for each in targets if each.accelerator.libraries.numbered_as_toolkit}


def _unreachable(wheel: Wheel, extension: str) -> Iterator[tuple[str, str]]:
    """Yields the wheel's own libraries that the loader would not find, with what needs each."""
    seen: set[str] = set()
    pending: deque[tuple[str, set[str]]] = deque([(extension, set())])
    while pending:
        name, inherited = pending.popleft()
        binary = wheel.binaries[name]
        searched = {
            posixpath.normpath(_folder(name) + entry[found.end() :])
            for entry in binary.search_path
            if (found := _ORIGIN.match(entry))
        }
        if binary.passes_on_search_path:
            searched = inherited = searched | inherited
        for needed in binary.libraries:
            if needed in wheel.library_paths and needed not in seen:
                seen.add(needed)
                copies = [each for each in wheel.library_paths[needed] if _folder(each) in searched]
                pending += [(each, inherited) for each in copies[:1]]
                if not copies:
                    yield name, needed


def _folder(member: str) -> str:
    return posixpath.dirname(installed_path(member) or member) or "."

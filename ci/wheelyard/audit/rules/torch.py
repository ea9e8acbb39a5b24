"""Checks what the binaries need of torch against what the wheel requires and what torch has."""

import enum
from collections.abc import Collection, Iterator, Mapping

from wheelyard.audit.expectations import Expectations, TorchFacts
from wheelyard.audit.facts.model import Binary, Wheel
from wheelyard.audit.findings import Code, Finding, counted, readable
from wheelyard.audit.names import demangled, is_torch_c, is_torch_cxx, library
from wheelyard.audit.rules.libraries import is_system_library
from wheelyard.audit.rules.tags import native_binaries, strictest_policy
from wheelyard.plan.versions import allows_torch, dotted

FIRST_STABLE_TORCH = (2, 10)
# PyTorch's own x86-64 builds. 2.6 has some of each.
_LAST_OLD_ABI, _FIRST_NEW_ABI = (2, 5), (2, 7)


class TorchAbi(enum.StrEnum):
    NONE = "none"
    STABLE = "stable"
    CXX = "c++"


def _unmet(binary: Binary, providers: Collection[Binary]) -> set[str]:
    unmet = binary.needed.keys() - binary.weak
    for provider in providers:
        unmet -= provider.exported & unmet
    return unmet


def torch_symbols(binaries: Collection[Binary]) -> set[str]:
    own = [each for each in binaries if not library(each.soname).is_torch]
    needed = {symbol for binary in own for symbol in binary.needed}
    needed = {symbol for symbol in needed if is_torch_cxx(symbol) or is_torch_c(symbol)}
    return needed.difference(*(each.exported & needed for each in own))


def torch_abi(binaries: Collection[Binary]) -> TorchAbi:
    symbols = torch_symbols(binaries)
    if any(map(is_torch_cxx, symbols)):
        return TorchAbi.CXX
    return TorchAbi.STABLE if symbols else TorchAbi.NONE


def cxx11_abi(symbols: Collection[str]) -> bool | None:
    """Returns None unless a std::string passes to or from torch."""
    of_torch = [symbol for symbol in symbols if is_torch_cxx(symbol)]
    if any("cxx11" in symbol for symbol in of_torch):
        return True
    old = any("Ss" in symbol and "std::string" in demangled(symbol) for symbol in of_torch)
    return False if old else None


def check_torch(wheel: Wheel, wanted: Expectations) -> Iterator[Finding]:
    binaries = native_binaries(wheel)
    if wheel.name.project == "torch":
        return
    for problem in _requirement_problems(wheel, wanted.torch):
        yield Finding(Code.TORCH_REQUIREMENT, wheel.info_path("METADATA"), problem)
    expected = _expected_abi(wheel, wanted.torch)
    for name, binary in binaries.items():
        found = cxx11_abi(binary.needed)
        if expected and found not in (None, expected[0]):
            problem = (
                f"It has _GLIBCXX_USE_CXX11_ABI={found:d}, but {expected[1]} has {expected[0]:d}"
            )
            yield Finding(Code.TORCH_CXX11_ABI, name, problem)
        yield from _undefined(wheel, name, binaries, wanted.torch)


def _requirement_problems(wheel: Wheel, torch: TorchFacts | None) -> Iterator[str]:
    binaries = native_binaries(wheel).values()
    abi, minors, label = torch_abi(binaries), wheel.torch_minors, wheel.name.label
    requires = wheel.torch_text
    if abi is TorchAbi.CXX and len(minors) != 1:
        yield f"torch's C++ ABI ties the binaries to one minor version, but it requires {requires}"
    elif wheel.torch is None and (abi is TorchAbi.STABLE or wheel.links_torch):
        yield "The binaries need torch, but it does not require torch"
    elif any(minor < FIRST_STABLE_TORCH for minor in minors) and any(
        symbol.startswith("torch_") for symbol in torch_symbols(binaries)
    ):
        floor = dotted(FIRST_STABLE_TORCH)
        yield f"The binaries use the stable ABI of torch {floor}+, but it requires {requires}"
    elif label and label.torch_minor and minors != [label.torch_minor]:
        yield f"The label says torch {dotted(label.torch_minor)}, but it requires {requires}"
    if torch and not allows_torch(wheel.torch, torch.version):
        yield f"It requires {requires}, so it cannot be installed beside torch {torch.version}"


def _expected_abi(wheel: Wheel, torch: TorchFacts | None) -> tuple[bool, str] | None:
    if torch:
        c10 = torch.libraries.get("libc10.so")
        found = cxx11_abi(c10.exported) if c10 else None
        return None if found is None else (found, f"torch {torch.version}")
    minors = wheel.torch_minors
    is_known = minors and (minors[0] >= _FIRST_NEW_ABI or minors[-1] <= _LAST_OLD_ABI)
    if is_known and wheel.name.platforms[0].endswith("x86_64"):
        return minors[0] >= _FIRST_NEW_ABI, f"PyTorch's build of torch{wheel.torch}"
    return None


def _undefined(
    wheel: Wheel, name: str, binaries: Mapping[str, Binary], torch: TorchFacts | None
) -> Iterator[Finding]:
    binary = binaries[name]
    loaded, outside = _loaded_with(wheel, binary, binaries, torch)
    is_module = name in wheel.extensions
    if not is_module:  # whatever loads it may supply what it does not link
        loaded += [*binaries.values(), *(torch.libraries.values() if torch else ())]
    unmet = _unmet(binary, loaded)
    of_torch = {
        symbol
        for symbol in unmet
        if is_torch_cxx(symbol)
        or is_torch_c(symbol)
        or library(binary.needed[symbol].library).is_torch
    }
    lacking = [each for each in outside if library(each).is_torch] if torch else []
    if torch and lacking:
        problem = f"This build of torch {torch.version} is of another flavour, and lacks"
        yield Finding(Code.TORCH_SYMBOL, name, problem, tuple(sorted(lacking)))
    elif torch and of_torch:
        if unlinked := of_torch - _unmet(binary, torch.libraries.values()):
            problem = "It does not link the library of torch that has"
            yield Finding(Code.SYMBOL_UNDEFINED, name, problem, readable(unlinked))
        if absent := of_torch - unlinked:
            problem = (
                f"Neither it nor torch {torch.version} defines {counted(len(absent), 'symbol')}"
            )
            yield Finding(Code.TORCH_SYMBOL, name, problem, readable(absent))
    policy = strictest_policy(wheel)
    # System libraries give their C++ symbols a version, and some vendors' have none.
    if is_module and all(
        is_system_library(each, policy) or library(each).has_no_cxx_symbols for each in outside
    ):
        own = [
            each
            for each in unmet - of_torch
            if each[:2] == "_Z" and not binary.needed[each].version
        ]
        if own:
            yield Finding(Code.SYMBOL_UNDEFINED, name, "Nothing defines", readable(own))


def _loaded_with(
    wheel: Wheel, binary: Binary, binaries: Mapping[str, Binary], torch: TorchFacts | None
) -> tuple[list[Binary], set[str]]:
    """Returns the libraries that the loader searches, and the names of the unread ones."""
    loaded, outside, seen = [], set(), set()
    pending = [(needed, True) for needed in binary.libraries]
    while pending:
        needed, of_wheel = pending.pop()
        if needed in seen:
            continue
        seen.add(needed)
        own = [binaries[path] for path in wheel.library_paths.get(needed, ()) if path in binaries]
        found = own or ([torch.libraries[needed]] if torch and needed in torch.libraries else [])
        if not found and of_wheel:
            outside.add(needed)
        loaded += found
        pending += [(more, bool(own)) for each in found for more in each.libraries]
    return loaded, outside

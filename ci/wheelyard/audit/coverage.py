"""Finds the kernels that each GPU can run. The driver chooses for each source file on its own."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from wheelyard.audit.expectations import matches, meant_archs
from wheelyard.audit.facts.model import Binary, GpuCode, Unit, Wheel
from wheelyard.audit.names import demangled, library
from wheelyard.plan.accelerators import accelerator_of
from wheelyard.plan.archs import GpuArch, in_order, parse_arch
from wheelyard.plan.model import OnlyFor
from wheelyard.plan.versions import Numbers

# CUB puts this in every file that includes it, and never launches it.
_PLACEHOLDER = re.compile(r"_ZN3cub\w*11EmptyKernel")


@dataclass
class Coverage:
    """Holds what one GPU can run of one file."""

    runs: int = 0
    missing: set[str] = field(default_factory=set)
    through_ptx: set[str] = field(default_factory=set)
    ptx: Numbers = ()
    """This is the newest version of PTX among the kernels in `through_ptx`."""


def gpu_binaries(wheel: Wheel) -> dict[str, Binary]:
    """Leaves out the vendors' own libraries, which choose among their kernels when they run."""
    return {
        name: binary
        for name, binary in wheel.binaries.items()
        if binary.units and not library(name).vendor
    }


def binaries_for(binaries: Mapping[str, Binary], gpu: GpuArch) -> Mapping[str, Binary]:
    """A wheel with libraries for both NVIDIA and AMD loads only those of the GPU's maker."""
    of_maker = {
        name: each
        for name, each in binaries.items()
        if any(type(code.arch) is type(gpu) for code in each.gpu_code)
    }
    return of_maker or binaries


def machine_archs(binaries: Iterable[Binary]) -> list[GpuArch]:
    return in_order(code.arch for each in binaries for code in each.gpu_code if not code.ptx)


def ptx_archs(binaries: Iterable[Binary]) -> list[GpuArch]:
    return in_order(code.arch for each in binaries for code in each.gpu_code if code.ptx)


def gpus_of_interest(binaries: Mapping[str, Binary], declared: Sequence[GpuArch]) -> list[GpuArch]:
    built = [code.arch for each in binaries.values() for code in each.gpu_code if code.kernels]
    toolkits = {accelerator_of(arch).toolkit for arch in set(built)}
    current = [parse_arch(name) for each in toolkits if each for name in each.current_gpus]
    return in_order([*current, *(arch.gpu for arch in (*built, *declared))])


def kernels_of(unit: Iterable[GpuCode]) -> set[str]:
    names = set[str]().union(*{code.kernels for code in unit})
    return {name for name in names if not _PLACEHOLDER.match(name)}


def cover(name: str, binary: Binary, gpu: GpuArch, only_for: Sequence[OnlyFor] = ()) -> Coverage:
    """With `gpu` as `9.0+PTX`, only PTX counts."""
    result = Coverage()
    exempt = _exemptions(name, gpu, only_for)
    for unit in binary.units:
        kernels = kernels_of(unit)
        chosen = _chosen(unit, gpu)
        present = kernels & chosen.kernels if chosen else set()
        result.runs += len(present)
        result.missing |= kernels - present
        if chosen and chosen.ptx and present:
            result.through_ptx |= present
            result.ptx = max(result.ptx, chosen.ptx)
    for kernels in (result.missing, result.through_ptx) if exempt else ():
        kernels -= {each for each in kernels if _is_named(each, exempt)}
    return result


def _chosen(unit: Unit, gpu: GpuArch) -> GpuCode | None:
    machine = [code for code in unit if not code.ptx and code.arch.covers(gpu)]
    if machine and gpu == gpu.without_ptx:
        return _newest(machine)
    ptx = [code for code in unit if code.ptx and code.arch.ptx_covers(gpu)]
    return _newest(ptx) if ptx else None


def _newest(codes: list[GpuCode]) -> GpuCode:
    return max(codes, key=lambda code: (getattr(code.arch, "minor", 0), len(code.kernels)))


def _exemptions(name: str, gpu: GpuArch, only_for: Sequence[OnlyFor]) -> tuple[str, ...]:
    """Returns patterns for the kernels of this file that are not meant for this GPU."""
    return tuple(
        rule.kernels
        for rule in only_for
        if matches(name, rule.file) and not any(arch.covers(gpu) for arch in meant_archs(rule))
    )


@functools.lru_cache(maxsize=2**16)
def _is_named(kernel: str, patterns: tuple[str, ...]) -> bool:
    """Matches a kernel by its whole signature, or by its name alone."""
    if "*" in patterns:
        return True
    signature = demangled(kernel)
    plain = signature.removeprefix("void ").replace("(anonymous namespace)::", "")
    names = (kernel, signature, re.split(r"[<(]", plain)[0])
    return any(matches(name, pattern) for name in names for pattern in patterns)

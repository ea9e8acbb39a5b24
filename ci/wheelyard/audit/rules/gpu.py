"""Checks GPU code against the declared architectures, and GPU libraries against the label."""

from collections.abc import Iterator
from dataclasses import replace

from wheelyard.audit.coverage import (
    binaries_for,
    cover,
    gpu_binaries,
    kernels_of,
    machine_archs,
    ptx_archs,
)
from wheelyard.audit.expectations import Expectations
from wheelyard.audit.facts.model import Binary, Wheel
from wheelyard.audit.findings import Code, Finding, Severity, counted, readable
from wheelyard.audit.names import library
from wheelyard.plan.accelerators import ACCELERATORS, accelerator_of
from wheelyard.plan.archs import GpuArch, in_order
from wheelyard.plan.compatibility import driver_for_ptx, listed
from wheelyard.plan.model import Compatibility
from wheelyard.plan.targets import Target
from wheelyard.plan.versions import Numbers, dotted

_LOOSE_CODE = (".cubin", ".fatbin", ".ptx", ".hsaco", ".co", ".kpack")


def driver_text(tables: Compatibility, ptx: Numbers) -> str:
    driver = driver_for_ptx(tables, ptx)
    return f"driver {driver} or newer" if driver else f"a driver that knows PTX {dotted(ptx)}"


def check_gpu(wheel: Wheel, wanted: Expectations) -> Iterator[Finding]:
    target = wheel.name.label.target if wheel.name.label else None
    for name, binary in wheel.binaries.items():
        yield from _runtime(name, binary, target, wanted)
        if binary.gpu_code_elsewhere:
            yield Finding(
                Code.GPU_UNREAD, name, "Its GPU code is in .kpack files, which are not read"
            )
    binaries = gpu_binaries(wheel)
    for name, binary in binaries.items():
        declared = [each for each in wanted.archs if name in binaries_for(binaries, each)]
        yield from _gaps(name, binary, replace(wanted, archs=declared))
    has_kernels = any(kernels_of(binary.gpu_code) for binary in wheel.binaries.values())
    is_for_gpu = target and target.accelerator.toolkit and wheel.binaries
    if not has_kernels and (wanted.archs or is_for_gpu):
        if loose := [each.name for each in wheel.members if each.name.endswith(_LOOSE_CODE)]:
            severity = Severity.ERROR if wanted.archs else Severity.NOTE
            problem = "Its GPU code is in files that are not read"
            yield Finding(Code.GPU_UNREAD, wheel.name.text, problem, tuple(loose), severity)
        else:
            yield Finding(
                Code.GPU_NONE, wheel.name.text, "It is meant for GPUs, but holds no GPU code"
            )


def _gaps(name: str, binary: Binary, wanted: Expectations) -> Iterator[Finding]:
    """Without declared architectures, a file is held to those that some part of it has."""
    built = [code.arch.gpu for code in binary.gpu_code if not code.ptx and kernels_of([code])]
    asked = {arch for each in wanted.archs for arch in (each, each.without_ptx)}
    missing: dict[frozenset[str], list[GpuArch]] = {}
    through_ptx: dict[Numbers, list[GpuArch]] = {}
    for gpu in in_order(asked or built):
        coverage = cover(name, binary, gpu, wanted.only_for)
        if gpu == gpu.without_ptx and coverage.through_ptx:
            if wanted.machine_code:
                coverage.missing |= coverage.through_ptx
            else:
                through_ptx.setdefault(coverage.ptx, []).append(gpu)
        if coverage.missing:
            missing.setdefault(frozenset(coverage.missing), []).append(gpu)
    has = f"has machine code for {listed(machine_archs([binary]))}"
    has += f" and PTX for {listed(ptx)}" if (ptx := ptx_archs([binary])) else ""
    total = len(kernels_of(binary.gpu_code))
    for kernels, gpus in missing.items():
        share = f"{len(kernels)} of {counted(total, 'kernel')}"
        problem = f"It {has}, but no code for {listed(gpus)} in {share}"
        yield Finding(Code.GPU_MISSING, name, problem, readable(kernels))
    for version, gpus in through_ptx.items():
        problem = (
            f"On {listed(gpus)} it runs from PTX, which needs {driver_text(wanted.tables, version)}"
        )
        yield Finding(Code.GPU_PTX_ONLY, name, problem, severity=Severity.NOTE)


def _runtime(
    name: str, binary: Binary, target: Target | None, wanted: Expectations
) -> Iterator[Finding]:
    needs = {each: library(each) for each in binary.libraries}
    runtimes = [each for each, parsed in needs.items() if parsed.is_runtime]
    if wanted.static_cudart and runtimes:
        problem = f"{needs[runtimes[0]].stem} must be static, but it needs {runtimes[0]}"
        yield Finding(Code.CUDART_SHARED, name, problem)
    if not target:
        return
    archs = in_order(code.arch for code in binary.gpu_code)
    for row in ACCELERATORS.values():
        uses = [each for each, parsed in needs.items() if parsed.accelerator is row]
        uses += [f"code for {arch}" for arch in archs if accelerator_of(arch) is row]
        if uses and row is not target.accelerator:
            problem = f"The label says {target}, but it uses {row.title}"
            yield Finding(Code.GPU_LABEL, name, problem, tuple(uses))
    for each, parsed in needs.items():
        if parsed.vendor is target.accelerator and parsed.toolkit not in (None, target.major):
            yield Finding(Code.GPU_LABEL, name, f"The label says {target}, but it needs {each}")

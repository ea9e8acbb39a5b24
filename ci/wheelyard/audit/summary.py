"""An audit as plain data: the JSON output, from which the tables and the diff are made."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from wheelyard.audit.auditing import Audit
from wheelyard.audit.coverage import (
    binaries_for,
    cover,
    gpu_binaries,
    gpus_of_interest,
    kernels_of,
    machine_archs,
    ptx_archs,
)
from wheelyard.audit.declared import Declared
from wheelyard.audit.expectations import Expectations
from wheelyard.audit.facts.model import Binary, Wheel
from wheelyard.audit.rules.destinations import pypi_refusals
from wheelyard.audit.rules.platform import floors
from wheelyard.audit.rules.torch import cxx11_abi, torch_abi, torch_symbols
from wheelyard.plan.archs import GpuArch
from wheelyard.plan.compatibility import driver_for_ptx
from wheelyard.plan.packages import SIZE_LIMITS
from wheelyard.plan.versions import dotted

Json = dict[str, Any]

_LARGEST_FILES = 10


def summarize(audit: Audit) -> Json:
    findings = [
        {
            "code": str(each.code),
            "severity": str(each.severity),
            "file": each.file,
            "message": each.message,
            "items": list(each.items),
            "remedy": each.code.value,
            "waiver": each.waiver,
        }
        for each in audit.findings
    ]
    facts = _facts(audit.wheel, audit.wanted) if audit.wheel else {}
    return {"wheel": audit.path.name, "passed": not audit.errors, "findings": findings} | facts


def _facts(wheel: Wheel, wanted: Expectations) -> Json:
    declared, binaries = Declared(wheel), wheel.binaries.values()
    return {
        "requires": declared.fields.get("requires_dist", []),
        "requires_python": declared.fields.get("requires_python"),
        "symbol_versions": {family: dotted(newest) for family, newest in floors(wheel).items()},
        "torch": {
            "abi": str(torch_abi(binaries)),
            "cxx11_abi": cxx11_abi(torch_symbols(binaries)),
            "requirement": None if declared.torch is None else f"torch{declared.torch}",
            "resolved_against": wanted.torch.version if wanted.torch else None,
        },
        "binaries": [_binary(name, each) for name, each in wheel.binaries.items()],
        "gpus": gpu_table(wheel, wanted),
        "size": _size(wheel),
        "refused_by": _refusals(wheel, declared, wanted),
    }


def _binary(name: str, binary: Binary) -> Json:
    return {
        "file": name,
        "machine": binary.machine,
        "libraries": list(binary.libraries),
        "archs": [str(arch) for arch in machine_archs([binary])],
        "ptx": [str(arch) for arch in ptx_archs([binary])],
        "kernels": len(kernels_of(binary.gpu_code)),
    }


def gpu_table(wheel: Wheel, wanted: Expectations) -> list[Json]:
    binaries = gpu_binaries(wheel)
    return [
        _gpu(binaries_for(binaries, gpu), gpu, wanted)
        for gpu in gpus_of_interest(binaries, wanted.archs)
    ]


def _gpu(binaries: Mapping[str, Binary], gpu: GpuArch, wanted: Expectations) -> Json:
    files = {name: cover(name, each, gpu, wanted.only_for) for name, each in binaries.items()}
    missing = {name: len(each.missing) for name, each in files.items() if each.missing}
    ptx = max((each.ptx for each in files.values() if each.through_ptx), default=None)
    runs_any = any(each.runs for each in files.values())
    return {
        "gpu": str(gpu),
        "runs": "nothing" if not runs_any else "some" if missing else "everything",
        "missing_kernels": missing,
        "ptx": dotted(ptx) if ptx else None,
        "driver": driver_for_ptx(wanted.tables, ptx) if ptx else None,
    }


def _size(wheel: Wheel) -> Json:
    by_arch: Counter[str] = Counter()
    for member in wheel.members:
        for code in wheel.binaries[member.name].gpu_code if member.name in wheel.binaries else ():
            share = code.size * member.stored_size // max(1, member.size)
            by_arch[f"{code.arch}{' PTX' * bool(code.ptx)}"] += share
    largest = sorted(wheel.members, key=lambda member: -member.stored_size)[:_LARGEST_FILES]
    return {
        "bytes": wheel.size,
        "unpacked": sum(member.size for member in wheel.members),
        "by_file": {member.name: member.stored_size for member in largest},
        "by_arch": dict(by_arch.most_common()),
    }


def _refusals(wheel: Wheel, declared: Declared, wanted: Expectations) -> dict[str, list[str]]:
    refusals = {
        name: [f"a file of more than {round(limit / 2**20):,} MiB"] * (wheel.size > limit)
        for name, limit in (SIZE_LIMITS | dict(wanted.destinations)).items()
    }
    refusals["pypi"] += pypi_refusals(wheel, declared)
    return refusals

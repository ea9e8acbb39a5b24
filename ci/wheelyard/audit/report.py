"""Reports an audit as JSON, and prints tables that are made from that JSON."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rich.console import Console
from rich.filesize import decimal

from wheelyard.audit.coverage import (
    binaries_for,
    cover,
    gpu_binaries,
    gpus_of_interest,
    kernels_of,
    machine_archs,
    ptx_archs,
)
from wheelyard.audit.expectations import Expectations
from wheelyard.audit.facts.model import Binary, Wheel
from wheelyard.audit.findings import counted, some
from wheelyard.audit.rules.destinations import pypi_refusals
from wheelyard.audit.rules.tags import floors
from wheelyard.audit.rules.torch import cxx11_abi, torch_abi, torch_symbols
from wheelyard.audit.wheel import Audit
from wheelyard.console import make_console, printable
from wheelyard.plan.archs import GpuArch
from wheelyard.plan.compatibility import driver_for_ptx, listed
from wheelyard.plan.destinations import AUDITED
from wheelyard.plan.versions import dotted

Json = dict[str, Any]

_LARGEST_FILES = 10
_SHOWN_FILES = 3
_WIDEST = 120
_STYLES = {"error": "bold red", "note": "yellow", "waived": "dim"}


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
    binaries = wheel.binaries.values()
    return {
        "requires": wheel.metadata.fields.get("requires_dist", []),
        "requires_python": wheel.metadata.fields.get("requires_python"),
        "symbol_versions": {family: dotted(newest) for family, newest in floors(wheel).items()},
        "torch": {
            "abi": str(torch_abi(binaries)),
            "cxx11_abi": cxx11_abi(torch_symbols(binaries)),
            "requirement": None if wheel.torch is None else f"torch{wheel.torch}",
            "resolved_against": wanted.torch.version if wanted.torch else None,
        },
        "binaries": [_binary(name, each) for name, each in wheel.binaries.items()],
        "gpus": gpu_table(wheel, wanted),
        "size": _size(wheel),
        "refused_by": _refusals(wheel, wanted),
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


def _refusals(wheel: Wheel, wanted: Expectations) -> dict[str, list[str]]:
    refusals = {}
    for name, kind in AUDITED.items():
        limit = wanted.destinations.get(name, kind.size_limit or 0)
        refusals[name] = [f"a file of more than {round(limit / 2**20):,} MiB"] * (
            wheel.size > limit
        )
        refusals[name] += pypi_refusals(wheel) if kind.has_pypi_rules else ()
    return refusals


def print_audit(summary: Json) -> None:
    console = make_console()
    errors = sum(each["severity"] == "error" for each in summary["findings"])
    verdict = counted(errors, "error") if errors else "passed"
    console.print(printable(f"{summary['wheel']}: {verdict}"), style="bold")
    print_rows(console, _rows(summary) if "size" in summary else ())
    groups: dict[tuple[str, str], list[Json]] = {}
    for finding in summary["findings"]:
        groups.setdefault((finding["severity"], finding["code"]), []).append(finding)
    for (severity, code), findings in sorted(groups.items(), key=lambda group: group[0][0]):
        console.print(f"\n{severity}: {code}", style=_STYLES[severity])
        files: dict[str, list[str]] = {}
        for each in findings:
            waiver = f" (waived: {each['waiver']})" if each["waiver"] else ""
            files.setdefault(each["message"] + waiver, []).append(each["file"])
        for message, names in files.items():
            console.print(f"  {_one_line(some(tuple(names)))}\n    {_one_line(message)}")
        if severity != "waived":
            console.print(f"  Remedy: {findings[0]['remedy']}")
    console.print()


def print_rows(console: Console, rows: Iterable[tuple[str, str]]) -> None:
    filled = [(title, _one_line(text)) for title, text in rows if text]
    margin = max((len(title) for title, _ in filled), default=0) + 4
    for title, text in filled:
        lines = textwrap.wrap(
            text,
            width=max(margin + 40, min(console.width, _WIDEST)),
            initial_indent=f"  {title}".ljust(margin),
            subsequent_indent=" " * (margin + 2),
            break_long_words=False,
            break_on_hyphens=False,
        )
        console.print("\n".join(lines))


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def _rows(summary: Json) -> Iterator[tuple[str, str]]:
    if versions := summary["symbol_versions"]:
        yield "System", listed(f"{family} {newest}" for family, newest in versions.items())
    if summary["torch"]["abi"] != "none":
        yield "torch", _torch(summary["torch"])
    code: dict[str, list[str]] = {}
    for binary in summary["binaries"]:
        if archs := [*binary["archs"], *(f"{arch} PTX" for arch in binary["ptx"])]:
            code.setdefault(listed(archs), []).append(binary["file"])
    for number, (text, files) in enumerate(code.items()):
        yield "" if number else "GPU code", f"{text} in {some(tuple(files))}"
    gpus: dict[str, list[str]] = {}
    for gpu in summary["gpus"]:
        gpus.setdefault(_runs(gpu), []).append(gpu["gpu"])
    for number, (text, names) in enumerate(gpus.items()):
        yield "" if number else "GPUs", f"{listed(names)}: {text}"
    size = summary["size"]
    yield "Size", f"{decimal(size['bytes'])}, {decimal(size['unpacked'])} unpacked"
    largest = list(size["by_file"].items())[:_SHOWN_FILES]
    yield (
        "",
        listed(
            f"{name} {decimal(share)}" for name, share in largest if share * 100 > size["bytes"]
        ),
    )
    if size["by_arch"]:
        yield "", listed(f"{arch}: {decimal(share)}" for arch, share in size["by_arch"].items())
    for name, kind in AUDITED.items():
        reasons = summary["refused_by"][name]
        yield kind.title, f"refuses {'; '.join(reasons)}" if reasons else "within its limits"


def _torch(torch: Json) -> str:
    parts = ["C++ ABI" if torch["abi"] == "c++" else "stable ABI"]
    if torch["cxx11_abi"] is not None:
        parts.append(f"_GLIBCXX_USE_CXX11_ABI={torch['cxx11_abi']:d}")
    parts.append(f"requires {torch['requirement'] or 'no torch'}")
    release = torch["resolved_against"]
    parts.append(f"checked against {release}" if release else "symbols unchecked without --torch")
    return "; ".join(parts)


def _runs(gpu: Json) -> str:
    text = f"{gpu['runs']} runs"
    if gpu["runs"] == "some":
        lacking = tuple(f"{count} in {name}" for name, count in gpu["missing_kernels"].items())
        text = f"kernels are missing ({some(lacking)})"
    if gpu["ptx"]:
        driver = f"driver {gpu['driver']}" if gpu["driver"] else f"a driver with PTX {gpu['ptx']}"
        text += f"; its PTX needs {driver} or newer"
    return text

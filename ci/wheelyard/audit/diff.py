"""Shows what a release gained or lost against an earlier one."""

from collections.abc import Iterable
from pathlib import Path

from rich.filesize import decimal

from wheelyard.audit.coverage import cover, gpu_binaries, kernels_of
from wheelyard.audit.expectations import Expectations
from wheelyard.audit.facts.model import Wheel
from wheelyard.audit.findings import readable, some
from wheelyard.audit.report import Json, print_rows, summarize
from wheelyard.audit.wheel import audit_wheel
from wheelyard.console import make_console, printable
from wheelyard.plan.archs import parse_arch
from wheelyard.plan.compatibility import listed

_SETS = {
    "tags": "Tags",
    "archs": "Machine code",
    "ptx": "PTX",
    "gpus": "GPUs that run everything",
    "kernels": "Kernels",
    "requires": "Requirements",
    "libraries": "Outside libraries",
}


def diff_wheels(old_path: Path, new_path: Path) -> Json:
    audits = [audit_wheel(path, Expectations()) for path in (old_path, new_path)]
    wheels = [each.wheel or each.passed_wheel() for each in audits]
    summaries = list(map(summarize, audits))
    old, new = map(_sets, wheels, summaries)
    result: Json = {"old": old_path.name, "new": new_path.name}
    for key in _SETS:
        result[key] = {"gained": _without(new[key], old[key]), "lost": _without(old[key], new[key])}
    shared = set(old["kernels"]) & set(new["kernels"])
    result["kernels_lost_on"] = {
        gpu["gpu"]: lost
        for gpu in summaries[0]["gpus"]
        if gpu["runs"] != "nothing"
        and (lost := sorted(shared & _lacking(wheels[1], gpu) - _lacking(wheels[0], gpu)))
    }
    before, after = map(_values, summaries)
    result["changed"] = {
        key: {"old": before.get(key), "new": after.get(key)}
        for key in before | after
        if before.get(key) != after.get(key)
    }
    result["size"] = dict(zip(("old", "new"), (each["size"] for each in summaries), strict=True))
    return result


def _without(items: Iterable[str], others: Iterable[str]) -> list[str]:
    unwanted = set(others)
    return [each for each in dict.fromkeys(items) if each not in unwanted]


def _sets(wheel: Wheel, summary: Json) -> dict[str, list[str]]:
    def of_binaries(key: str) -> list[str]:
        return [each for binary in summary["binaries"] for each in binary[key]]

    code = [each for binary in gpu_binaries(wheel).values() for each in binary.gpu_code]
    return {
        "tags": sorted(map(str, wheel.name.tags)),
        "archs": of_binaries("archs"),
        "ptx": of_binaries("ptx"),
        "gpus": [gpu["gpu"] for gpu in summary["gpus"] if gpu["runs"] == "everything"],
        # Demangled, since nvcc puts a hash of the path in the names of static kernels.
        "kernels": list(readable(kernels_of(code))),
        "requires": summary["requires"],
        "libraries": _without(of_binaries("libraries"), wheel.library_paths),
    }


def _lacking(wheel: Wheel, gpu: Json) -> set[str]:
    arch, binaries = parse_arch(gpu["gpu"]), gpu_binaries(wheel).items()
    return set(
        readable(each for name, binary in binaries for each in cover(name, binary, arch).missing)
    )


def _values(summary: Json) -> Json:
    return {
        **summary["symbol_versions"],
        "Requires-Python": summary["requires_python"],
        "torch ABI": summary["torch"]["abi"],
        "C++11 ABI": summary["torch"]["cxx11_abi"],
    }


def print_diff(diff: Json) -> None:
    rows = [
        (title, f"{word} {_several(key, diff[key][word])}")
        for key, title in _SETS.items()
        for word in ("lost", "gained")
        if diff[key][word]
    ]
    losses: dict[tuple[str, ...], list[str]] = {}
    for gpu, kernels in diff["kernels_lost_on"].items():
        losses.setdefault(tuple(kernels), []).append(gpu)
    rows += [(f"On {listed(gpus)}", f"lost {some(kernels)}") for kernels, gpus in losses.items()]
    for key, change in diff["changed"].items():
        rows.append((key, " → ".join(str(change[each]).lower() for each in ("old", "new"))))
    old, new = diff["size"]["old"], diff["size"]["new"]
    growth = new["bytes"] / old["bytes"] - 1
    rows.append(("Size", f"{decimal(old['bytes'])} → {decimal(new['bytes'])} ({growth:+.0%})"))
    console = make_console()
    console.print(printable(f"{diff['old']} → {diff['new']}"), style="bold")
    print_rows(console, rows)


def _several(key: str, items: list[str]) -> str:
    return some(tuple(items)) if key == "kernels" else listed(items)

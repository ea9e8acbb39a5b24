"""An audit's summary as tables for people."""

import textwrap
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.filesize import decimal

from wheelyard.audit.findings import counted, some
from wheelyard.audit.summary import Json
from wheelyard.console import make_console, printable
from wheelyard.plan.compatibility import listed

_SHOWN_FILES = 3
_WIDEST = 120
_STYLES = {"error": "bold red", "note": "yellow", "waived": "dim"}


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
    for name, title in (("pypi", "PyPI"), ("github", "GitHub")):
        reasons = summary["refused_by"][name]
        yield title, f"refuses {'; '.join(reasons)}" if reasons else "within its limits"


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

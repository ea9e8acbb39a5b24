"""Builds a session's cells with and without shortcuts, and compares the results."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from wheelyard.audit.equivalence import Comparison, compare_wheels, differences_between
from wheelyard.audit.names import demangled
from wheelyard.build.report import Outcome
from wheelyard.build.schedule import build_cells, raise_failures
from wheelyard.compiler.host_code import without_unused
from wheelyard.console import make_console
from wheelyard.errors import CheckError, SettingsError
from wheelyard.plan.cells import Cell
from wheelyard.plan.matrix import STATE_FOLDER, Comparing, Plan

_SHOWN_DIFFERENCES = 40


def compare_session(plan: Plan, session: str) -> None:
    """Holds the usual build to one without the cache, and the shortcuts to the compilers alone."""
    cells = plan.select(session)
    if obstacle := cells[0].obstacle:
        raise SettingsError(f"{session} cannot be built here: {obstacle}.")
    if cells[0].platform.is_windows:
        raise SettingsError("A Windows build takes no shortcuts, so there is nothing to compare.")
    usual = _build(plan, cells, "usual", "")
    fresh = _build(plan, cells, "afresh", "afresh") if any(each.hits for each in usual) else usual
    fast = _build(plan, cells, "fast", "by function")
    untouched = _build(plan, cells, "untouched", "by function", plain=True)
    for outcomes in zip(usual, fresh, fast, untouched, strict=True):
        if not outcomes[0].served_by:
            _compare(*outcomes)


def _build(
    plan: Plan, cells: Sequence[Cell], name: str, comparing: Comparing, *, plain: bool = False
) -> list[Outcome]:
    make_console().print(f"The {name} build:", style="bold")
    out = plan.root / STATE_FOLDER / "compare" / name
    outcomes = build_cells(replace(plan, comparing=comparing), cells, plain=plain, out=out)
    raise_failures(outcomes)
    return outcomes


def _compare(usual: Outcome, fresh: Outcome, fast: Outcome, untouched: Outcome) -> None:
    assert usual.wheel
    assert fast.wheel
    assert untouched.wheel
    result = compare_wheels(usual.wheel.path, untouched.wheel.path, with_symbols=False)
    by_function = compare_wheels(fast.wheel.path, untouched.wheel.path)
    code = _host_code(fast)
    expected = without_unused(_host_code(untouched), code)
    result.differences += [
        *by_function.differences,
        *_stale_objects(usual, fresh),
        *differences_between(code, expected),
    ]
    if not expected:
        result.differences.append("no host code was compiled one file at a time, to be compared")
    _require_none(usual.wheel.path, result)
    make_console().print(
        f"{usual.wheel.path.name} matches a plain build in {result.kernels} kernels (counted per "
        f"architecture), {sum(map(len, expected.values()))} host functions and variables, and "
        f"{by_function.symbols} symbols."
    )


def _stale_objects(usual: Outcome, fresh: Outcome) -> Iterator[str]:
    compiled = {(event.source, event.digest) for event in fresh.events}
    for event in usual.events:
        if (event.source, event.digest) not in compiled:
            yield f"{event.source}: the cache's object is not what compiling gives"


def _host_code(outcome: Outcome) -> dict[str, list[str]]:
    """Several extensions can each compile one source."""
    code: dict[str, list[str]] = defaultdict(list)
    for event in outcome.events:
        for section, digests in event.code.items():
            kind, found, name = section.rpartition("._Z")
            title = f"{demangled(f'_Z{name}')} in {kind}" if found else section
            code[f"{event.source} has {title}"] += digests
    return code


def require_same(fast: Path, plain: Path) -> int:
    """Compares the kernels of two optimized wheels, and returns how many it compared.

    Their symbols may differ, since gcc inlines by what else a file declares.
    """
    result = compare_wheels(fast, plain, with_symbols=False)
    _require_none(fast, result)
    return result.kernels


def _require_none(wheel: Path, result: Comparison) -> None:
    if differences := list(dict.fromkeys(result.differences)):
        raise CheckError(
            f"{wheel.name} differs from a plain build in {len(differences)} places:\n"
            + "\n".join(differences[:_SHOWN_DIFFERENCES]),
            "Set plain = true in [tool.wheelyard], and please report this.",
        )

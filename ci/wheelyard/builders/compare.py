"""Builds a session's cells with and without shortcuts, and compares the results."""

from pathlib import Path

from wheelyard.audit.equivalence import compare_wheels
from wheelyard.builders.matrix import build_cells, raise_failures
from wheelyard.console import make_console
from wheelyard.errors import CheckError, SettingsError
from wheelyard.plan.matrix import STATE_FOLDER, Plan

_SHOWN_DIFFERENCES = 40


def compare_session(plan: Plan, session: str) -> None:
    cells = plan.select(session)
    if obstacle := cells[0].obstacle:
        raise SettingsError(f"{session} cannot be built here: {obstacle}.")
    wheels: list[list[Path]] = []
    for plain in (False, True):
        out = plan.root / STATE_FOLDER / "compare" / ("plain" if plain else "fast")
        outcomes = build_cells(plan, cells, plain=plain, out=out)
        raise_failures(outcomes)
        wheels.append([outcome.wheel.path for outcome in outcomes if outcome.wheel])
    for fast, plain_wheel in dict.fromkeys(zip(*wheels, strict=True)):
        require_same(fast, plain_wheel)


def require_same(fast: Path, plain: Path) -> int:
    """Returns the number of kernels compared."""
    result = compare_wheels(fast, plain)
    if result.differences:
        raise CheckError(
            f"{fast.name} differs from a plain build in {len(result.differences)} places:\n"
            + "\n".join(result.differences[:_SHOWN_DIFFERENCES]),
            "Set plain = true in [tool.wheelyard], and please report this.",
        )
    console = make_console()
    for difference in result.inlining:
        console.print(f"Inlined differently: {difference}")
    console.print(
        f"{fast.name} matches a plain build in {result.kernels} kernels (counted per "
        f"architecture) and in its {result.symbols} symbols"
        + (f", but for the {len(result.inlining)} above." if result.inlining else ".")
    )
    return result.kernels

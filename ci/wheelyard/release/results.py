"""The test reports of all shards together, and the modules that those tests had to compile."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from wheelyard.console import printable
from wheelyard.errors import CheckError
from wheelyard.plan.matrix import Plan
from wheelyard.release.summary import as_text
from wheelyard.testing.report import Results, read_reports


def misses_table(results: Iterable[Results]) -> str:
    """In Markdown; empty if nothing was compiled."""
    tests = defaultdict(set)
    for each in results:
        for module, own in each.jit_misses.items():
            tests[module, str(each.cell.target)].update(own)
    rows = (
        f"| {_code(module)} | {target} | {', '.join(map(_code, sorted(own)))} |"
        for (module, target), own in sorted(tests.items())
    )
    head = ["### JIT cache misses", "", "| Module | Target | Needed by |", "|---|---|---|"]
    return "\n".join([*head, *rows]) if tests else ""


def _code(name: str) -> str:
    return as_text(printable(name)) if {*"`|\n"} & {*name} else f"`{printable(name)}`"


def check_misses(results: Iterable[Results]) -> None:
    strict = [each for each in results if each.cell.options.fail_on_jit_miss]
    if table := misses_table(strict):
        raise CheckError(
            f"The tests compiled modules that no wheel holds.\n\n{table}\n",
            "Add them to a wheel, or turn off fail-on-jit-miss.",
        )


def show_results(plan: Plan, folder: Path | None) -> None:
    """`invoke report`: of each cell, the wheels that were tested last."""
    reports = read_reports([folder or plan.dist])
    newest = {each.cell: each for each in reports}
    results = [
        Results.among(reports, cell, last.wheels, last.source)
        for cell in plan.cells
        if (last := newest.get(str(cell)))
    ]
    if not results:
        raise CheckError(f"{folder or plan.dist} has no test report.", "Run a test session first.")
    for each in results:
        print(f"{each.cell}: {each.passing or 'not passed'}")
    check_misses(results)
    print(f"\n{misses_table(results) or 'These tests compiled no module.'}")
    if problems := [each.problem for each in results if each.problem]:
        raise CheckError("\n".join(problems))

"""What became of each cell, and what the user sees of that: progress, and a table at the end."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from rich.filesize import decimal
from rich.progress import Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

from wheelyard.build.label import FinishedWheel
from wheelyard.build.load_check import Loaded
from wheelyard.compiler.config import Event
from wheelyard.console import make_console, make_table
from wheelyard.errors import WheelyardError
from wheelyard.plan.cells import Cell
from wheelyard.plan.compatibility import listed


@dataclass
class Outcome:
    cell: Cell
    log: Path
    companion: str | None = None
    seconds: float = 0
    wheel: FinishedWheel | None = None
    loaded: Loaded | None = None
    """This is None if nothing could be loaded, as on Windows."""
    events: list[Event] = field(default_factory=list)
    served_by: Cell | None = None
    """That cell's wheel also covers this one."""
    error: WheelyardError | None = None

    @property
    def hits(self) -> int:
        return sum(event.outcome == "hit" for event in self.events)


def describe(event: Event) -> str:
    if event.outcome == "hit":
        return f"{event.source}: cached"
    note = f", {event.note}" if event.note else ""
    return f"{event.source}: {event.outcome} in {event.seconds:.0f} s{note}"


class Reporter:
    """Shows a spinner for each running cell on a terminal, and otherwise a line for each step."""

    def __init__(self) -> None:
        self._console = make_console()
        self._progress = Progress(
            SpinnerColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
        )
        self._rows: dict[str, TaskID] = {}

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._progress.stop()

    def step(self, cell: Cell, text: str) -> None:
        if not self._console.is_terminal:
            self.line(cell, text)
        elif str(cell) in self._rows:
            self._progress.update(self._rows[str(cell)], description=f"{cell}: {text}")
        else:
            self._rows[str(cell)] = self._progress.add_task(f"{cell}: {text}", total=None)

    def line(self, cell: Cell, text: str) -> None:
        self._console.print(f"{cell}: {text}")

    def done(self, outcome: Outcome) -> None:
        if (row := self._rows.pop(str(outcome.cell), None)) is not None:
            self._progress.remove_task(row)
        if outcome.error:
            self._console.print(f"{outcome.cell}: failed", style="bold red")
            self._console.print(f"{outcome.error}\nThe whole log is in {outcome.log}")


def print_summary(outcomes: Sequence[Outcome], unbuildable: Sequence[Cell]) -> None:
    console = make_console()
    table = make_table("Cell", "Result", "Time", "Size", "Cache hits", "GPUs", "Loaded")
    for outcome in outcomes:
        table.add_row(*_row(outcome))
    for cell in unbuildable:
        table.add_row(str(cell), "not built here")
    console.print(table, soft_wrap=False)
    for cell in unbuildable:
        console.print(f"{cell} cannot be built here: {cell.obstacle}.", style="yellow")
    for outcome in outcomes:
        for path, reason in outcome.loaded.not_loaded.items() if outcome.loaded else ():
            console.print(f"{outcome.cell}: {path} was not loaded: {reason}", style="yellow")
        for path in outcome.loaded.not_watched if outcome.loaded and not outcome.served_by else ():
            text = f"{path} has its own CUDA runtime and was not linked here"
            console.print(
                f"{outcome.cell}: {text}, so its kernels' names were not checked", style="yellow"
            )
        for each in outcome.wheel.findings if outcome.wheel and not outcome.served_by else ():
            text = f"{each.severity} {each.code} in {each.file}: {each.waiver or each.message}"
            console.print(f"{outcome.cell}: {text}", style="yellow")
    wheels = {outcome.wheel.path for outcome in outcomes if outcome.wheel}
    for wheel in sorted(wheels):
        console.print(str(wheel))
    if wheels:
        console.print("Each passed its audit. No tests ran, and no kernel was run.")


def _row(outcome: Outcome) -> list[str]:
    minutes, seconds = divmod(round(outcome.seconds), 60)
    title = f"{outcome.cell} of {outcome.companion}" if outcome.companion else str(outcome.cell)
    time = f"{minutes}:{seconds:02}"
    if not outcome.wheel:
        return [title, "failed", time]
    loaded = outcome.loaded or Loaded([], {}, used_driver_stub=False)
    return [
        title,
        f"as {outcome.served_by.session}" if outcome.served_by else "built",
        time,
        decimal(outcome.wheel.path.stat().st_size),
        "" if outcome.served_by else f"{outcome.hits}/{len(outcome.events)}",
        listed(outcome.wheel.archs),
        (
            f"{len(loaded.files)}/{total}"
            if (total := len(loaded.files) + len(loaded.not_loaded))
            else "no"
        )
        + " (driver stub)" * loaded.used_driver_stub,
    ]

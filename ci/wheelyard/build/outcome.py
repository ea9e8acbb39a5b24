"""What became of a cell."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from wheelyard.build.label import FinishedWheel
from wheelyard.build.load_check import Loaded
from wheelyard.compiler.config import Event
from wheelyard.errors import WheelyardError
from wheelyard.plan.cells import Cell
from wheelyard.plan.matrix import LOGS, Plan
from wheelyard.plan.packages import Package


@dataclass
class Outcome:
    cell: Cell
    log: Path
    companion: str | None = None
    seconds: float = 0
    wheel: FinishedWheel | None = None
    loaded: Loaded | None = None
    events: list[Event] = field(default_factory=list)
    served_by: Cell | None = None
    """The cell whose wheel also covers this one."""
    error: WheelyardError | None = None

    @classmethod
    def started(cls, plan: Plan, package: Package, cell: Cell) -> Self:
        logs = plan.root / LOGS / (package.name or "")
        logs.mkdir(parents=True, exist_ok=True)
        return cls(cell, logs / f"{cell}.log", package.name)

    @property
    def hits(self) -> int:
        return sum(event.outcome == "hit" for event in self.events)

"""What became of a cell."""

from dataclasses import dataclass, field
from pathlib import Path

from wheelyard.builders.finish import FinishedWheel
from wheelyard.builders.loading import Loaded
from wheelyard.compiler.config import Event
from wheelyard.errors import WheelyardError
from wheelyard.plan.cells import Cell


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

    @property
    def hits(self) -> int:
        return sum(event.outcome == "hit" for event in self.events)

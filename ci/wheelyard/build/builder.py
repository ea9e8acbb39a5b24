"""The interface of the builders, and the checks that follow each: repair, label, audit and load.

Repairing and loading need the workspace in which the wheel was compiled. A container therefore runs
`build_cell` itself, and its host audits the wheel again. A Windows wheel gets neither check.
"""

import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement

from wheelyard.audit.expectations import TorchFacts
from wheelyard.audit.facts.reader import read_folder
from wheelyard.build.label import FinishedWheel, Labeller
from wheelyard.build.load_check import load_wheel
from wheelyard.build.repair import repair, stable_floor
from wheelyard.build.report import Outcome, Reporter
from wheelyard.build.workspace import CellBuild, Recipe, Workspace
from wheelyard.errors import BuildError, WheelyardError
from wheelyard.plan.cells import Cell
from wheelyard.plan.packages import Package
from wheelyard.source.snapshot import Snapshot
from wheelyard.toolchain.cache import Cache
from wheelyard.wheel.archive import unpack


@dataclass(frozen=True)
class Order:
    """A builder is given this besides its cells. It can be written to a file."""

    recipe: Recipe
    snapshot: Snapshot
    package: Package
    folder: Path
    """The builder may write here, and the wheels stay here until all cells are done."""


@dataclass(frozen=True)
class RawWheel:
    """A wheel that has yet to pass the checks of its cell."""

    path: Path
    torch: TorchFacts | None = None
    """The audit resolves the wheel's symbols in these libraries."""
    workspaces: Sequence[Workspace] = ()
    """There is one for each CPU level, and none unless this process can load the wheel."""
    is_labelled: bool = False
    """An earlier cell, or a container, has already repaired and labelled it."""


class Builder(ABC):
    """Makes the raw wheels of cells that differ only in their Python."""

    def __init__(self, order: Order, cells: Sequence[Cell], served: Mapping[Cell, Path]) -> None:
        """`served` has the wheels of earlier groups that may stand in for some of the builds."""
        self.order, self.cells, self.served = order, cells, served

    @abstractmethod
    def raw_wheel(
        self, build: CellBuild, outcome: Outcome, served: Path | None
    ) -> AbstractContextManager[RawWheel]:
        """Yields the cell's wheel, which is `served` if that is given.

        The first cell goes alone, and then the others may go at once. What a builder sees along
        the way, such as each compiled file, goes into `outcome`, also if the build fails.
        """


def build_cell(
    builder: Builder,
    outcome: Outcome,
    reporter: Reporter,
    served: Path | None = None,
    audited: FinishedWheel | None = None,
) -> None:
    """Builds and checks the outcome's cell, and records there its wheel or its error.

    `audited` is the served wheel, if it has already passed an audit beside this cell's torch.
    """
    order, cell, started = builder.order, outcome.cell, time.monotonic()
    with outcome.log.open("w", encoding="utf-8", buffering=1) as log:

        def announce(text: str, *, lasting: bool = False) -> None:
            print(f"== {text}", file=log)
            (reporter.line if lasting else reporter.step)(cell, text)

        build = CellBuild(order.recipe, cell, Cache.from_environment(), log, announce)
        try:
            with builder.raw_wheel(build, outcome, served) as raw:
                if audited and raw.is_labelled and raw.path.name == audited.path.name:
                    wheel = audited
                else:
                    wheel = finish_wheel(build, raw, order.folder / str(cell), order.snapshot.tree)
                if raw.workspaces:
                    announce("loading")
                    outcome.loaded = load_wheel(raw.workspaces[0], wheel)
            outcome.wheel = wheel
        except (WheelyardError, OSError, InvalidRequirement) as error:
            print(error, file=log)
            outcome.error = error if isinstance(error, WheelyardError) else BuildError(str(error))
    outcome.seconds = outcome.seconds or time.monotonic() - started
    reporter.done(outcome)


def finish_wheel(build: CellBuild, raw: RawWheel, folder: Path, tree: str | None) -> FinishedWheel:
    """Repairs and labels the wheel into `folder`, unless that has been done, and audits it."""
    provided = raw.workspaces[0].environment.torch_libraries if raw.workspaces else {}
    labeller = Labeller(build.cell, build.recipe.tables, raw.torch, provided)
    if raw.is_labelled:
        build.announce(f"auditing {raw.path.name}")
        return labeller.audit(raw.path)
    unpacked = Path(tempfile.mkdtemp(dir=raw.path.parent))
    if raw.workspaces:
        build.announce("repairing, labelling and auditing")
        name, binaries = repair(raw.workspaces, raw.path, unpacked)
        floor = stable_floor(raw.workspaces[0])
    else:
        build.announce("labelling and auditing")
        unpack(raw.path, unpacked)
        name, binaries, floor = raw.path.name, read_folder(unpacked), None
    folder.mkdir(exist_ok=True)
    return labeller.audit(labeller.label(unpacked, name, binaries, folder, tree, floor))

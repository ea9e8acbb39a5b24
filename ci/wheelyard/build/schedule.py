"""Builds a list of cells: their order, what they share, and when a wheel may enter `dist/`."""

import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from wheelyard.audit.expectations import Expectations
from wheelyard.build.builder import Builder, Order, build_cell
from wheelyard.build.container import ContainerBuilder
from wheelyard.build.local import LocalBuilder
from wheelyard.build.report import Outcome, Reporter, print_summary
from wheelyard.build.windows import WindowsBuilder
from wheelyard.build.workspace import Recipe
from wheelyard.compiler.budget import machine_budget
from wheelyard.errors import BuildError, CheckError, SettingsError, ToolchainError
from wheelyard.files import copy_whole
from wheelyard.plan.builders import CIBUILDWHEEL
from wheelyard.plan.cells import Cell
from wheelyard.plan.compatibility import listed
from wheelyard.plan.matrix import LOGS, Plan
from wheelyard.plan.packages import Package
from wheelyard.source.snapshot import Snapshot, take_snapshot
from wheelyard.toolchain.cache import Cache


def build_session(plan: Plan, session: str | None, *, plain: bool = False) -> None:
    """Builds one session's cells into `dist/`, or with None, all that this machine can build."""
    cells = plan.select(session) if session else plan.cells
    unbuildable = [cell for cell in cells if cell.obstacle]
    buildable = [cell for cell in cells if not cell.obstacle]
    outcomes = build_cells(plan, buildable, plain=plain or plan.settings.plain)
    print_summary(outcomes, unbuildable)
    raise_failures(outcomes)


def raise_failures(outcomes: Sequence[Outcome]) -> None:
    if not outcomes:
        raise ToolchainError("None of these cells can be built on this machine.")
    if failed := [outcome for outcome in outcomes if outcome.error]:
        only_settings = all(isinstance(outcome.error, SettingsError) for outcome in failed)
        kind = SettingsError if only_settings else BuildError
        raise kind(f"No wheel for {listed(outcome.cell for outcome in failed)}.")


def build_cells(
    plan: Plan, cells: Sequence[Cell], *, plain: bool = False, out: Path | None = None
) -> list[Outcome]:
    """Builds these cells of each package that is built per cell."""
    with take_snapshot(plan, Cache.from_environment()) as snapshot:
        return [
            outcome
            for package in plan.packages
            if package.is_per_cell
            for outcome in build_package(plan, snapshot, package, cells, plain=plain, out=out)
        ]


def build_package(
    plan: Plan,
    snapshot: Snapshot,
    package: Package,
    cells: Sequence[Cell],
    *,
    plain: bool,
    out: Path | None = None,
    private: Path | None = None,
) -> list[Outcome]:
    """Tries every cell; one that fails has its error in its outcome.

    The wheels go to `out`, which is `dist/` by default. `private` gets a second copy of each.
    """
    for cell in cells:  # a misspelt waiver should not cost a build
        Expectations.of_cell(cell, plan.settings.compatibility)
    recipe, out = Recipe.of(plan, snapshot, plain=plain), out or plan.dist
    logs = plan.root / LOGS / (package.name or "")
    logs.mkdir(parents=True, exist_ok=True)
    with Cache.from_environment().work_folder() as folder, Reporter() as reporter:
        order = Order(recipe, snapshot, package, folder)
        schedule = _Schedule(order, reporter, logs, [private, out] if private else [out])
        for _, group in itertools.groupby(cells, key=lambda cell: cell.group):
            schedule.build_group(list(group))
    # Until now they named this run's own files, which no other build can replace.
    for outcome in schedule.outcomes:
        if wheel := outcome.wheel:
            outcome.wheel = replace(wheel, path=out / wheel.path.name)
    return schedule.outcomes


def _builder_of(cell: Cell) -> type[Builder]:
    if cell.builder != CIBUILDWHEEL:
        return LocalBuilder
    return WindowsBuilder if cell.platform.is_windows else ContainerBuilder


@dataclass
class _Schedule:
    order: Order
    reporter: Reporter
    logs: Path
    folders: Sequence[Path]
    """Each of these folders gets a copy of each checked wheel."""
    outcomes: list[Outcome] = field(default_factory=list)

    def build_group(self, cells: Sequence[Cell]) -> None:
        """The first Python goes alone: its objects, or even its wheel, serve the others."""
        served = {
            cell: server.wheel.path
            for cell in cells
            if (server := self._server(cell)) and server.wheel
        }
        builder = _builder_of(cells[0])(self.order, cells, served)
        self._settle(builder, self._attempt(builder, cells[0], self._server(cells[0])))
        pool = ThreadPoolExecutor(machine_budget(self.order.recipe.memory_per_job))
        try:
            # Chosen before any starts, so that the result does not depend on their timing.
            servers = [self._server(cell) for cell in cells[1:]]
            for outcome in pool.map(partial(self._attempt, builder), cells[1:], servers):
                self._settle(builder, outcome)
        finally:
            pool.shutdown(cancel_futures=True)

    def _server(self, cell: Cell) -> Outcome | None:
        """Returns an earlier outcome whose wheel may stand in for this cell's own."""
        for earlier in self.outcomes:
            if (
                earlier.wheel
                and cell.is_served_by(earlier.wheel.path.name)
                and (not cell.torch or cell.torch.is_within(earlier.wheel.torch))
                and set(cell.archs) <= set(earlier.cell.archs)
            ):
                return earlier
        return None

    def _attempt(self, builder: Builder, cell: Cell, server: Outcome | None) -> Outcome:
        outcome = Outcome(cell, self.logs / f"{cell}.log", self.order.package.name)
        if not server or not (wheel := server.wheel):
            build_cell(builder, outcome, self.reporter)
            return outcome
        maker = server.served_by or server.cell
        audited = wheel if maker.torch == cell.torch else None
        build_cell(builder, outcome, self.reporter, wheel.path, audited)
        if outcome.wheel and outcome.wheel.path.name == wheel.path.name:
            outcome.wheel, outcome.served_by = wheel, maker
        return outcome

    def _settle(self, builder: Builder, outcome: Outcome) -> None:
        """Delivers a checked wheel, unless an earlier cell has given that name its bytes."""
        if outcome.wheel and not outcome.served_by:
            name = outcome.wheel.path.name
            if not any(each.wheel and each.wheel.path.name == name for each in self.outcomes):
                for folder in self.folders:
                    copy_whole(outcome.wheel.path, folder / name)
            elif server := self._server(outcome.cell):
                outcome = self._attempt(builder, outcome.cell, server)
            else:
                outcome.wheel = None
                outcome.error = CheckError(
                    f"Two cells made different wheels named {name}.",
                    "Give this target one torch version, or one list of archs.",
                )
                self.reporter.done(outcome)
        self.outcomes.append(outcome)

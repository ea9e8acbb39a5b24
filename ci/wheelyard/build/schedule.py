"""Builds a list of cells: the order, what they share, and when a wheel may enter `dist/`."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from packaging.requirements import InvalidRequirement

from wheelyard.audit.expectations import Expectations
from wheelyard.build.backend import Sources, build_requirements, ready_backend, sources_of
from wheelyard.build.container import build_with_cibuildwheel
from wheelyard.build.load_check import Loaded, load_wheel
from wheelyard.build.outcome import Outcome
from wheelyard.build.repair import finish_wheel, sealer_of
from wheelyard.build.report import Reporter, describe, print_summary
from wheelyard.build.workspace import Job, Workspace, clean_workspace
from wheelyard.compiler.budget import machine_budget
from wheelyard.compiler.config import read_events
from wheelyard.errors import BuildError, CheckError, SettingsError, ToolchainError, WheelyardError
from wheelyard.files import copy_whole
from wheelyard.plan.builders import CIBUILDWHEEL
from wheelyard.plan.cells import Cell
from wheelyard.plan.compatibility import listed
from wheelyard.plan.cpu import CpuLevel
from wheelyard.plan.matrix import Plan
from wheelyard.plan.packages import Package
from wheelyard.source.snapshot import Snapshot, take_snapshot
from wheelyard.toolchain.cache import Cache, Entry
from wheelyard.toolchain.lockfile import Lock
from wheelyard.variants.levels import combine_levels

_POLL_SECONDS = 0.5


def build_session(plan: Plan, session: str | None, *, plain: bool = False) -> None:
    """One session's cells, or with None all that this machine can build, into `dist/`."""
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
    """For each package that is built per cell."""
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
    python: Entry | None = None,
    private: Path | None = None,
    earlier: Sequence[Outcome] = (),
) -> list[Outcome]:
    """Tries every cell; one that fails has its error in its outcome.

    `private` gets a second copy of each wheel. The wheels of `earlier` may serve these cells.
    """
    for cell in cells:  # a misspelt waiver should not cost a build
        Expectations.of_cell(cell, plan.settings.compatibility)
    cache, lock = Cache.from_environment(), Lock.load(plan.root)
    with cache.work_folder() as folder, Reporter() as reporter:
        run = _Run(plan, cache, lock, plain, folder, snapshot, package, reporter, python, private)
        run.outcomes += earlier
        for _, group in itertools.groupby(cells, key=lambda cell: cell.group):
            run.build_group(list(group), out or plan.dist)
        return run.delivered(out or plan.dist)[len(earlier) :]


@dataclass
class _Run:
    plan: Plan
    cache: Cache
    lock: Lock
    plain: bool
    folder: Path
    snapshot: Snapshot
    package: Package
    reporter: Reporter
    python: Entry | None
    private: Path | None
    outcomes: list[Outcome] = field(default_factory=list)
    sources: dict[object, Sources] = field(default_factory=dict)
    sources_lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def project(self) -> Path:
        return self.snapshot.project / self.package.path

    def build_group(self, cells: Sequence[Cell], out: Path) -> None:
        """The first Python goes alone: its objects, or even its wheel, serve the others."""
        if cells[0].builder == CIBUILDWHEEL:
            return self._delegate(cells, out)
        self._settle(self._attempt(cells[0]), out)
        pool = ThreadPoolExecutor(machine_budget(self.plan.settings.memory_per_job))
        try:
            # Chosen before any starts, so that the result does not depend on their timing.
            servers = [self._server(cell) for cell in cells[1:]]
            for outcome in pool.map(self._attempt_with, cells[1:], servers):
                self._settle(outcome, out)
        finally:
            pool.shutdown(cancel_futures=True)

    def _delegate(self, cells: Sequence[Cell], out: Path) -> None:
        """A wheel of an earlier torch goes along, to be audited and loaded beside this one."""
        servers = {cell: server for cell in cells if (server := self._server(cell))}
        made = build_with_cibuildwheel(
            self.plan,
            self.snapshot,
            self.package,
            cells,
            servers,
            self.folder / cells[0].group,
            self.reporter,
            plain=self.plain,
        )
        checked: set[str] = set()
        for cell, outcome in made.items():
            server = self._server(cell)
            name = server.wheel.path.name if server and server.wheel else None
            if name in checked and not outcome.wheel and not outcome.loaded:
                # cibuildwheel passes over a Python that an abi3 wheel of the same torch serves.
                outcome.error, outcome.loaded = None, Loaded([], {}, used_driver_stub=False)
            is_same = not outcome.wheel or outcome.wheel.path.name == name
            if server and is_same and not outcome.error:
                outcome.wheel, outcome.served_by = server.wheel, server.served_by or server.cell
            checked |= {outcome.wheel.path.name} if outcome.wheel else set()
            self.reporter.done(outcome)
            self._settle(outcome, out)

    def _server(self, cell: Cell) -> Outcome | None:
        for earlier in self.outcomes:
            if (
                earlier.wheel
                and cell.is_served_by(earlier.wheel.path.name)
                and (not cell.torch or cell.torch.is_within(earlier.wheel.torch))
                and set(cell.archs) <= set(earlier.cell.archs)
            ):
                return earlier
        return None

    def _attempt(self, cell: Cell) -> Outcome:
        return self._attempt_with(cell, self._server(cell))

    def _attempt_with(self, cell: Cell, server: Outcome | None) -> Outcome:
        outcome = Outcome.started(self.plan, self.package, cell)
        started = time.monotonic()
        with outcome.log.open("w", encoding="utf-8", buffering=1) as log:

            def announce(step: str) -> None:
                print(f"== {step}", file=log)
                self.reporter.step(cell, step)

            job = Job(
                self.plan, cell, self.cache, self.lock, self.plain, log, announce, self.python
            )
            try:
                announce("getting the toolchain" + " and torch" * bool(cell.torch))
                if server:
                    self._load_served(job, outcome, server)
                else:
                    self._build(job, outcome)
            except (WheelyardError, OSError, InvalidRequirement) as error:
                print(error, file=log)
                known = error if isinstance(error, WheelyardError) else BuildError(str(error))
                outcome.wheel, outcome.error = None, known
        outcome.seconds = time.monotonic() - started
        self.reporter.done(outcome)
        return outcome

    def _build(self, job: Job, outcome: Outcome) -> None:
        requires = build_requirements(self.project)
        sources = self._sources(job)
        if not job.cell.python.is_within(sources.requires_python):
            raise SettingsError(
                f"The project requires Python {sources.requires_python}, so nobody could install "
                f"a wheel for {job.cell.python}.",
                "Take it out of python in [tool.wheelyard].",
            )
        with ExitStack() as stack:
            workspaces = []
            built: dict[CpuLevel, Path] = {}
            for each in _passes(job, self.package):
                backend = stack.enter_context(
                    ready_backend(each, "wheel", requires, sources.fill, sources.version)
                )
                workspaces.append(backend.workspace)
                level = f" for {each.level.name}" if each.level else ""
                job.announce(f"compiling{level}, {job.jobs} at a time")
                with _repeating(partial(self._relay_events, job, workspaces, outcome)):
                    raw = backend.build(backend.workspace.path / "raw")
                built |= {each.level: raw} if each.level else {}
            if built:
                raw = combine_levels(built, job.cell.cpu_levels, workspaces[0].path / "combined")
            job.announce("repairing, labelling and auditing")
            (self.folder / str(job.cell)).mkdir()
            outcome.wheel = finish_wheel(
                workspaces, raw, self.folder / str(job.cell), self.snapshot.tree
            )
            job.announce("loading")
            outcome.loaded = load_wheel(workspaces[0], outcome.wheel)

    def _load_served(self, job: Job, outcome: Outcome, server: Outcome) -> None:
        assert server.wheel
        outcome.wheel, outcome.served_by = server.wheel, server.served_by or server.cell
        environment = job.environment(build_requirements(self.project))
        with clean_workspace(job, environment, None) as workspace:
            job.announce(f"loading the wheel of {outcome.served_by}")
            if job.cell.torch != outcome.served_by.torch:
                sealer_of(workspace).audit(server.wheel.path)
            outcome.loaded = load_wheel(workspace, server.wheel)

    def _sources(self, job: Job) -> Sources:
        """One for each target and torch, because a setup.py may list other sources for each."""
        key = job.cell.group
        with self.sources_lock:
            if key not in self.sources:
                folder = self.folder / f"sdist-{job.cell}"
                self.sources[key] = sources_of(job, self.snapshot, self.package, folder)
            return self.sources[key]

    def _relay_events(self, job: Job, workspaces: Sequence[Workspace], outcome: Outcome) -> None:
        events = [event for each in workspaces for event in read_events(each.path)]
        for event in events[len(outcome.events) :]:
            outcome.events.append(event)
            print(f"== {describe(event)}", file=job.log)
            self.reporter.line(job.cell, describe(event))

    def _settle(self, outcome: Outcome, out: Path) -> None:
        """Copy a checked wheel to `out`, unless an earlier cell has given that name its bytes."""
        if outcome.wheel and not outcome.served_by:
            path = out / outcome.wheel.path.name
            if not any(each.wheel and each.wheel.path.name == path.name for each in self.outcomes):
                for folder in filter(None, (self.private, out)):
                    copy_whole(outcome.wheel.path, folder / path.name)
            elif self._server(outcome.cell):
                outcome = self._attempt(outcome.cell)
            else:
                outcome.wheel = None
                outcome.error = CheckError(
                    f"Two cells made different wheels named {path.name}.",
                    "Give this target one torch version, or one list of archs.",
                )
                self.reporter.done(outcome)
        self.outcomes.append(outcome)

    def delivered(self, out: Path) -> list[Outcome]:
        """Until now they named this run's own files, which no other build can replace."""
        return [
            replace(each, wheel=replace(each.wheel, path=out / each.wheel.path.name))
            if each.wheel
            else each
            for each in self.outcomes
        ]


def _passes(job: Job, package: Package) -> list[Job]:
    """One for each CPU level. The lowest also gives the modules that have no levels."""
    wanted = {} if package.name else job.cell.cpu_levels
    passes: list[Job] = []
    for level in sorted({level for each in wanted.values() for level in each}):
        is_floor = not passes and level.rank > 0  # then it holds for the whole package
        modules = [] if is_floor else [name for name in wanted if level in wanted[name]]
        passes.append(replace(job, level=level, level_modules=modules))
    return passes or [job]


@contextmanager
def _repeating(action: Callable[[], None]) -> Iterator[None]:
    """Do `action` now and then while the block runs, and once after it."""
    finished = threading.Event()

    def repeat() -> None:
        while not finished.wait(_POLL_SECONDS):
            action()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
        action()

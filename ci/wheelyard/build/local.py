"""The builder that compiles in this process's own workspaces, with the launcher's shortcuts."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from wheelyard.audit.torch_release import installed_torch
from wheelyard.build.backend import ProjectFiles, build_requirements, project_files, ready_backend
from wheelyard.build.builder import Builder, Order, RawWheel
from wheelyard.build.report import Outcome, describe
from wheelyard.build.workspace import CellBuild, Workspace, clean_workspace
from wheelyard.compiler.config import read_events
from wheelyard.errors import SettingsError
from wheelyard.plan.cells import Cell
from wheelyard.plan.cpu import CpuLevel
from wheelyard.toolchain.cache import Entry
from wheelyard.variants.levels import combine_levels

_POLL_SECONDS = 0.5


class LocalBuilder(Builder):
    def __init__(
        self,
        order: Order,
        cells: Sequence[Cell],
        served: Mapping[Cell, Path],
        python: Entry | None = None,
    ) -> None:
        """A container names its image's `python`. Otherwise each cell's is fetched."""
        super().__init__(order, cells, served)
        self._python, self._lock = python, threading.Lock()
        self._files: ProjectFiles | None = None

    @contextmanager
    def raw_wheel(
        self, build: CellBuild, outcome: Outcome, served: Path | None
    ) -> Iterator[RawWheel]:
        build = replace(build, given_python=self._python)
        build.announce("getting the toolchain" + " and torch" * bool(build.cell.torch))
        requires = build_requirements(self.order.snapshot.project / self.order.package.path)
        with ExitStack() as stack:
            if served:
                workspace = clean_workspace(build, build.environment(requires), None)
                yield raw_wheel_in([stack.enter_context(workspace)], served, is_labelled=True)
            else:
                yield self._compile(build, outcome, requires, stack)

    def _compile(
        self, build: CellBuild, outcome: Outcome, requires: Sequence[str], stack: ExitStack
    ) -> RawWheel:
        """The workspaces last as long as `stack`."""
        files = self._project_files(build)
        if not build.cell.python.is_within(files.requires_python):
            raise SettingsError(
                f"The project requires Python {files.requires_python}, so nobody could install "
                f"a wheel for {build.cell.python}.",
                "Take it out of python in [tool.wheelyard].",
            )
        workspaces: list[Workspace] = []
        built: dict[CpuLevel, Path] = {}
        # Only the main package has CPU levels.
        for each in [build] if self.order.package.name else _passes(build):
            backend = stack.enter_context(ready_backend(each, "wheel", requires, files))
            workspaces.append(backend.workspace)
            level = f" for {each.level.name}" if each.level else ""
            build.announce(f"compiling{level}, {build.jobs} at a time")
            with _repeating(partial(_relay_events, workspaces, outcome)):
                wheel = backend.build(backend.workspace.path / "raw")
            built |= {each.level: wheel} if each.level else {}
        if built:
            wheel = combine_levels(built, build.cell.cpu_levels, workspaces[0].path / "combined")
        return raw_wheel_in(workspaces, wheel)

    def _project_files(self, build: CellBuild) -> ProjectFiles:
        """Each group has its own sdist, because a setup.py may list other files for each torch."""
        order = self.order
        with self._lock:
            if not self._files:
                folder = order.folder / f"sdist-{build.cell}"
                self._files = project_files(build, order.snapshot, order.package, folder)
            return self._files


def raw_wheel_in(
    workspaces: Sequence[Workspace], path: Path, *, is_labelled: bool = False
) -> RawWheel:
    environment = workspaces[0].environment
    torch = installed_torch(environment.site / "torch") if environment.torch else None
    return RawWheel(path, torch, workspaces, is_labelled)


def _passes(build: CellBuild) -> list[CellBuild]:
    """Returns a build for each CPU level. The lowest also gives the modules that have no levels."""
    wanted = build.cell.cpu_levels
    passes: list[CellBuild] = []
    for level in sorted({level for each in wanted.values() for level in each}):
        is_floor = not passes and level.rank > 0  # then it holds for the whole package
        modules = [] if is_floor else [name for name in wanted if level in wanted[name]]
        passes.append(replace(build, level=level, level_modules=modules))
    return passes or [build]


def _relay_events(workspaces: Sequence[Workspace], outcome: Outcome) -> None:
    events = [event for each in workspaces for event in read_events(each.path)]
    for event in events[len(outcome.events) :]:
        outcome.events.append(event)
        workspaces[0].build.announce(describe(event), lasting=True)


@contextmanager
def _repeating(action: Callable[[], None]) -> Iterator[None]:
    """Does `action` now and then while the block runs, and once after it."""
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

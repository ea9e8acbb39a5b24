"""What the container and Windows builders share: one run of cibuildwheel for all their Pythons."""

import sys
import tempfile
import threading
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelyard import credentials, process
from wheelyard.build.builder import Builder, Order
from wheelyard.build.workspace import CellBuild
from wheelyard.errors import BuildError
from wheelyard.git import environ_outside_git
from wheelyard.plan.cells import Cell


@dataclass(frozen=True)
class Run:
    """A finished run of cibuildwheel."""

    cells: Sequence[Cell]
    exchange: Path
    """The builder may pass files to the builds, and back, through this folder."""
    output: Path
    finished: process.Finished
    first: Cell
    """Its output is in the log of this cell."""

    def failure(self, cell: Cell, passed: Collection[Cell]) -> BuildError:
        """Says why a cell has no wheel. cibuildwheel goes on only from a Python that passed."""
        stopped = next((each for each in self.cells if each not in passed), cell)
        reason = f"failed:\n{self.finished.tail}" if stopped == cell else f"stopped at {stopped}."
        where = "" if cell == self.first else f"Its output is in the log of {self.first}."
        return BuildError(f"cibuildwheel {reason}", where)


class CibuildwheelBuilder(Builder):
    def __init__(self, order: Order, cells: Sequence[Cell], served: Mapping[Cell, Path]) -> None:
        super().__init__(order, cells, served)
        self._lock = threading.Lock()
        self._run: Run | None = None

    @abstractmethod
    def prepare(
        self, build: CellBuild, checkout: Path, project: Path, exchange: Path
    ) -> tuple[Path, dict[str, str]]:
        """Returns the folder that cibuildwheel is to build, and its variables."""

    def run_once(self, build: CellBuild, cells: Sequence[Cell]) -> Run:
        """The first cell that asks has cibuildwheel build all of `cells`."""
        with self._lock:
            self._run = self._run or self._start(build, cells)
            return self._run

    def _start(self, build: CellBuild, cells: Sequence[Cell]) -> Run:
        folder = Path(tempfile.mkdtemp(dir=self.order.folder))
        checkout, exchange, output = (folder / name for name in ("checkout", "exchange", "made"))
        project = self.order.snapshot.copy_to(checkout, ".")
        exchange.mkdir()
        package, variables = self.prepare(build, checkout, project, exchange)
        command = [sys.executable, "-P", "-m", "cibuildwheel", f"--output-dir={output}"]
        if (project / "pyproject.toml").is_file():
            command.append(f"--config-file={project}/pyproject.toml")
        build.announce(
            "running cibuildwheel" + (f"; its log is {build.log.name}" if build.log else "")
        )
        finished = process.attempt(
            [*command, package],
            cwd=checkout,
            env=environ_outside_git() | selection(cells) | variables,
            secrets=build.secrets | credentials.for_installers(),
            log=build.log,
        )
        return Run(cells, exchange, output, finished, build.cell)


def selection(cells: Sequence[Cell]) -> dict[str, str]:
    """The plan decides what is built, whatever [tool.cibuildwheel] selects for a plain run."""
    platform = cells[0].platform
    return {
        "CIBW_PLATFORM": platform.system,
        "CIBW_ARCHS": "AMD64" if platform.is_windows else platform.machine,
        "CIBW_BUILD": " ".join(map(_identifier, cells)),
        "CIBW_SKIP": "",
        "CIBW_BUILD_FRONTEND": "build; args: --no-isolation --skip-dependency-check",
        # wheelyard's own steps take the place of these.
        "CIBW_REPAIR_WHEEL_COMMAND": "",
        "CIBW_AUDIT_COMMAND": "",
    }


def _identifier(cell: Cell) -> str:
    platform = "win_amd64" if cell.platform.is_windows else f"manylinux_{cell.platform.machine}"
    return f"{cell.python.abi_tag}-{platform}"

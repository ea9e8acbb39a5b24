"""What a test session leaves behind, and a release requires."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from wheelyard.audit.findings import counted
from wheelyard.plan.cells import Cell
from wheelyard.wheel.artifact import Artifact

REPORTS = "reports"
_SUFFIX = ".test.json"


class Report(msgspec.Struct, frozen=True, kw_only=True):
    cell: str
    wheels: dict[str, str]
    """Their hashes by name."""
    source: str | None
    """The git tree that the tests came from."""
    command: str | None
    failure: str | None = None
    gpu: str | None = None
    packages: list[str] = []
    needs_driver: list[str] = []
    """Packages that could not be imported without one."""
    passed: int | None = None
    """None if the command does not run pytest."""
    skipped: int = 0
    skipped_for_gpu: int = 0

    def __str__(self) -> str:
        if self.failure:
            return self.failure
        imported = f"not imported ({', '.join(self.needs_driver)} needs a driver)"
        imported = imported if self.needs_driver else "imported" if self.packages else "installed"
        if not self.command:
            return f"{imported}; no tests ran"
        ran = "the test command" if self.passed is None else counted(self.passed, "test")
        text = f"{imported}; {ran} passed {f'on {self.gpu}' if self.gpu else 'without a GPU'}"
        if self.skipped_for_gpu:
            text += f", {self.skipped_for_gpu} skipped for lack of a GPU"
        return text + (f", {self.skipped} skipped otherwise" if self.skipped else "")


def report_path(dist: Path, cell: Cell) -> Path:
    return dist / REPORTS / f"{cell}{_SUFFIX}"


def read_reports(folders: Iterable[Path]) -> list[Report]:
    """One that cannot be read is as good as missing."""
    reports = []
    for path in sorted(path for folder in folders for path in folder.rglob(f"*{_SUFFIX}")):
        with suppress(msgspec.DecodeError):
            reports.append(msgspec.json.decode(path.read_bytes(), type=Report))
    return reports


def passing_report(
    reports: Iterable[Report], cell: Cell, wheels: Sequence[Artifact], source: str | None
) -> Report | None:
    """For these very bytes, and the tests of this very commit."""
    wanted = (str(cell), source, {each.name: each.sha256 for each in wheels}, None)
    return next(
        (each for each in reports if (each.cell, each.source, each.wheels, each.failure) == wanted),
        None,
    )

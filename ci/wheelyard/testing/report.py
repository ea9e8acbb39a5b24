"""Stores and judges the reports that a test session leaves behind and a release requires."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec

from wheelyard.audit.findings import counted
from wheelyard.plan.cells import Cell
from wheelyard.plan.compatibility import listed
from wheelyard.plan.shards import Shard, all_shards, planned_shards
from wheelyard.wheel.distribution import Distribution

REPORTS = "reports"
_SUFFIX = ".test.json"
_TOO_MANY_SHARDS = 1000


class Report(msgspec.Struct, frozen=True, kw_only=True):
    cell: str
    wheels: dict[str, str]
    """This has the hash of each wheel, by its name."""
    source: str | None
    """The tests came from this git tree."""
    command: str | None
    shard: Shard = Shard(1, 1)
    failure: str | None = None
    gpu: str | None = None
    packages: list[str] = []
    needs_driver: list[str] = []
    """These packages could not be imported without a GPU driver."""
    passed: int | None = None
    """This is None if the command does not run pytest."""
    skipped: int = 0
    skipped_for_gpu: int = 0
    collected: list[str] = []
    """All shards must agree on these digests of the tests that were shared out."""
    jit_misses: dict[str, list[str]] = {}
    """These modules were compiled, and each comes with the tests that needed it."""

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
        text += f", {self.skipped} skipped otherwise" if self.skipped else ""
        return text + (f"; compiled {listed(self.jit_misses)}" if self.jit_misses else "")


def report_path(dist: Path, cell: Cell, shard: Shard) -> Path:
    return dist / REPORTS / f"{cell}{shard.suffix}{_SUFFIX}"


def report_files(folder: Path) -> list[Path]:
    return list(folder.rglob(f"*{_SUFFIX}"))


def read_reports(folders: Iterable[Path]) -> list[Report]:
    """Returns the reports that can be read, with the newest last."""
    found = []
    for path in sorted(path for folder in folders for path in report_files(folder)):
        with suppress(FileNotFoundError, ValueError):
            report = msgspec.json.decode(path.read_bytes(), type=Report)
            if 1 <= report.shard.number <= report.shard.count < _TOO_MANY_SHARDS:
                found.append((path.stat().st_mtime_ns, report))
    return [report for _, report in sorted(found, key=lambda each: each[0])]


@dataclass(frozen=True)
class Results:
    """Holds the reports of one cell's shards, for one set of wheels and one commit's tests."""

    cell: Cell
    count: int
    reports: Mapping[Shard, Report]

    @classmethod
    def among(
        cls, reports: Iterable[Report], cell: Cell, wheels: Mapping[str, str], tree: str | None
    ) -> Self:
        """Picks the planned shards, unless the tests were split otherwise and all parts passed."""
        wanted = (str(cell), tree, wheels)
        own = {
            each.shard: each for each in reports if (each.cell, each.source, each.wheels) == wanted
        }
        counts = dict.fromkeys([len(planned_shards(cell)), *(shard.count for shard in own)])
        splits = [
            cls(cell, count, {shard: own[shard] for shard in sorted(own) if shard.count == count})
            for count in counts
        ]
        if any(each.failure for each in splits[0].reports.values()):
            return splits[0]
        return min(splits, key=lambda each: (bool(each.remaining), not each.reports))

    @property
    def remaining(self) -> list[Shard]:
        """These shards have not passed. If they did not split the same tests, all remain."""
        if self.disagree:
            return all_shards(self.count)
        passed = {shard for shard, each in self.reports.items() if not each.failure}
        return [each for each in all_shards(self.count) if each not in passed]

    @property
    def disagree(self) -> bool:
        return (
            len({tuple(each.collected) for each in self.reports.values() if not each.failure}) > 1
        )

    @property
    def problem(self) -> str | None:
        if self.disagree:
            return (
                f"The shards of {self.cell} collected different tests, so some may not have run. "
                "Give every test a name that is the same on each run and machine."
            )
        failed = [shard.of(self.cell) for shard, each in self.reports.items() if each.failure]
        if failed:
            return f"The tests failed for {listed(failed)}."
        missing = [shard.of(self.cell) for shard in self.remaining]
        return f"There is no test report for {listed(missing)}." if missing else None

    @property
    def jit_misses(self) -> dict[str, list[str]]:
        tests = defaultdict(set)
        for report in self.reports.values():
            for module, own in report.jit_misses.items():
                tests[module].update(own)
        return {module: sorted(tests[module]) for module in sorted(tests)}

    @property
    def passing(self) -> Report | None:
        """Joins all shards into one report. It names a GPU only if each of them had one."""
        if self.remaining:
            return None
        parts = list(self.reports.values())
        return msgspec.structs.replace(
            parts[0],
            shard=Shard(1, 1),
            gpu=parts[0].gpu if all(each.gpu for each in parts) else None,
            passed=None
            if all(each.passed is None for each in parts)
            else sum(each.passed or 0 for each in parts),
            skipped=sum(each.skipped for each in parts),
            skipped_for_gpu=sum(each.skipped_for_gpu for each in parts),
            jit_misses=self.jit_misses,
        )


def hashes_of(wheels: Iterable[Distribution]) -> dict[str, str]:
    return {each.name: each.sha256 for each in wheels}

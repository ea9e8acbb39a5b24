"""Shares the cells among CI machines."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from wheelyard.plan.cells import Cell
from wheelyard.plan.matrix import Plan
from wheelyard.plan.platforms import LINUX, RUNNERS, Platform
from wheelyard.plan.shards import Shard, planned_shards

MOST_JOBS = 256
ONCE = "packages"


@dataclass(frozen=True)
class CiJob:
    name: str
    runner: str
    cells: tuple[Cell, ...]
    """The job for the packages that are built once has none."""


@dataclass(frozen=True)
class CiTestJob:
    name: str
    runner: str
    after: CiJob
    shards: tuple[tuple[Cell, Shard], ...]


def plan_jobs(plan: Plan, most: int = MOST_JOBS) -> list[CiJob]:
    """Cells that share objects stay together, and so do those whose merged wheel must be tested."""
    groups: dict[str, list[Cell]] = defaultdict(list)
    for cell in plan.cells:
        if cell.target.accelerator.is_buildable:
            merged = next((cells for cells in plan.merges if cell in cells), [cell])
            groups[min(each.group for each in merged)].append(cell)
    jobs = [CiJob(name, _build_runner(cells), tuple(cells)) for name, cells in groups.items()]
    once = [each for each in plan.packages if not each.is_per_cell]
    tooled = [plan.toolchain_cell(each) for each in once if each.kind == "toolchain"]
    first_jobs = [CiJob(ONCE, _runner(tooled[0]) if tooled else RUNNERS[str(LINUX)], ())] * bool(
        once
    )
    while len(jobs) > most - len(first_jobs) and (pair := _smallest_pair(jobs)):
        first, second = pair
        jobs.remove(second)
        jobs[jobs.index(first)] = CiJob(first.name, first.runner, first.cells + second.cells)
    return first_jobs + jobs


def plan_test_jobs(plan: Plan, most: int = MOST_JOBS) -> list[CiTestJob]:
    """Returns one for each shard of each build job, or for several if that makes too many."""
    builds = plan_jobs(plan, most)
    for together in range(1, MOST_JOBS + 1):
        if len(jobs := [each for job in builds for each in _test_jobs(job, together)]) <= most:
            break
    return jobs


def _test_jobs(build: CiJob, together: int) -> Iterator[CiTestJob]:
    """Each cell is tested where its own target says, whichever cells it was built with."""
    parts: dict[tuple[str, int], list[tuple[Cell, Shard]]] = defaultdict(list)
    for cell in build.cells:
        runner = _runner(cell, cell.options.test_runners)
        for shard in () if cell.platform.is_windows else planned_shards(cell):
            parts[runner, (shard.number - 1) // together].append((cell, shard))
    for number, ((runner, _), shards) in enumerate(parts.items(), 1):
        name = f"test-{build.name}" + f"-{number}of{len(parts)}" * (len(parts) > 1)
        yield CiTestJob(name, runner, build, tuple(shards))


def _build_runner(cells: list[Cell]) -> str:
    """Of merged targets, one that names a machine decides, and one for a GPU before the CPU's."""
    usual = RUNNERS[str(cells[0].platform)]
    return _runner(
        max(cells, key=lambda cell: (_runner(cell) != usual, cell.target.accelerator.is_gpu))
    )


def _runner(cell: Cell, preferred: Mapping[str, str] | None = None) -> str:
    named = [*cell.options.runners.items(), *(preferred or {}).items()]
    chosen = {Platform.parse(name): label for name, label in named}
    return chosen.get(cell.platform, RUNNERS[str(cell.platform)])


def _smallest_pair(jobs: list[CiJob]) -> tuple[CiJob, CiJob] | None:
    """Returns the two smallest jobs that one machine could run."""
    waiting: dict[str, CiJob] = {}
    for job in sorted(jobs, key=lambda each: len(each.cells)):
        if (other := waiting.setdefault(job.runner, job)) is not job:
            return other, job
    return None

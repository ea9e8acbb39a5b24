"""Shares the cells among CI machines."""

from collections import defaultdict
from dataclasses import dataclass

from wheelyard.plan.cells import Cell
from wheelyard.plan.matrix import Plan
from wheelyard.plan.platforms import RUNNERS, Platform

MOST_JOBS = 256


@dataclass(frozen=True)
class CiJob:
    name: str
    runner: str
    cells: tuple[Cell, ...]


def plan_jobs(plan: Plan, most: int = MOST_JOBS) -> list[CiJob]:
    """Cells that share objects stay together, and so do those whose merged wheel must be tested."""
    groups: dict[str, list[Cell]] = defaultdict(list)
    for cell in plan.cells:
        if cell.target.kind != "musa":
            merged = next((cells for cells in plan.merges if cell in cells), [cell])
            groups[min(each.group for each in merged)].append(cell)
    jobs = [CiJob(name, _runner(cells[0]), tuple(cells)) for name, cells in groups.items()]
    while len(jobs) > most and (pair := _smallest_pair(jobs)):
        first, second = pair
        jobs.remove(second)
        jobs[jobs.index(first)] = CiJob(first.name, first.runner, first.cells + second.cells)
    return jobs


def _runner(cell: Cell) -> str:
    chosen = {Platform.parse(name): label for name, label in cell.options.runners.items()}
    return chosen.get(cell.platform, RUNNERS[str(cell.platform)])


def _smallest_pair(jobs: list[CiJob]) -> tuple[CiJob, CiJob] | None:
    """Of those that one machine could run."""
    waiting: dict[str, CiJob] = {}
    for job in sorted(jobs, key=lambda each: len(each.cells)):
        if (other := waiting.setdefault(job.runner, job)) is not job:
            return other, job
    return None

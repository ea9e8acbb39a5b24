"""CPU time to build nerfacc for five Pythons, beside plain builds of it."""

import argparse
import os
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from published import NERFACC
from wheelyard.builders.backend import build_requirements, ready_backend
from wheelyard.builders.compare import require_same
from wheelyard.builders.finish import finish_wheel
from wheelyard.builders.source import stage
from wheelyard.builders.workspace import Job
from wheelyard.errors import exit_on_error
from wheelyard.plan.matrix import load_plan
from wheelyard.toolchain.cache import Cache
from wheelyard.toolchain.lockfile import Lock


@dataclass
class Cost:
    cpu: float = 0
    wall: float = 0


@contextmanager
def measured() -> Iterator[Cost]:
    """User and system time of all child processes. ccache has no daemon that could escape it."""

    def now() -> Cost:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return Cost(usage.ru_utime + usage.ru_stime, time.monotonic())

    cost, before = Cost(), now()
    yield cost
    after = now()
    cost.cpu, cost.wall = after.cpu - before.cpu, after.wall - before.wall


def plain_build(job: Job, out: Path) -> tuple[Cost, Path]:
    """Only the backend's `build_wheel` is timed: not the sdist, the repair or the checks."""
    project = job.plan.root
    requires = build_requirements(project)
    with ready_backend(job, "wheel", requires, lambda to: stage(project, to, None)) as backend:
        with measured() as cost:
            raw = backend.build(backend.workspace.path / "raw")
        out.mkdir(exist_ok=True)
        return cost, finish_wheel([backend.workspace], raw, out, None).path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every-plain", action="store_true", help="five plain builds, not one")
    options = parser.parse_args()
    project = NERFACC.adopt()
    os.environ["WHEELYARD_OBJECT_CACHE"] = str(project / ".nox/objects")
    plan, cache = load_plan(project), Cache.from_environment()
    jobs = [Job(plan, cell, cache, Lock(None), True, None, print) for cell in plan.cells]
    with cache.in_use():
        print("Fetching toolchains, which neither side is charged for.", flush=True)
        for job in jobs:
            print(job.compilers.prefix, job.environment(build_requirements(project)).path)
        with measured() as fast:
            subprocess.run([sys.executable, "-m", "nox", "-s", "build"], cwd=project, check=True)
        costs = []
        for job in jobs if options.every_plain else jobs[-1:]:
            print(f"Building {job.cell} plainly.", flush=True)
            cost, reference = plain_build(job, project / ".nox/plain")
            costs.append(cost)
            if not require_same(project / "dist" / reference.name, reference):
                sys.exit("No kernel was found to compare.")
    scale = len(jobs) / len(costs)
    plain = Cost(sum(each.cpu for each in costs) * scale, sum(each.wall for each in costs) * scale)
    print(f"\n{'':32}{'CPU s':>8}{'Wall s':>8}")
    for title, cost in (
        (f"Plain ({len(costs)} measured, x {scale:g})", plain),
        ("wheelyard", fast),
    ):
        print(f"{title:32}{cost.cpu:8.0f}{cost.wall:8.0f}")
    print(f"{'Ratio':32}{plain.cpu / fast.cpu:8.1f}{plain.wall / fast.wall:8.1f}")


if __name__ == "__main__":
    with exit_on_error():
        main()

"""Runs a command as a user would, and says what it cost."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from results import Row, record


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float


def measure(
    program: str, *arguments: str | Path, cwd: Path | None = None, expect: str = ""
) -> Cost:
    """With `expect`, the output must hold that text; without, the command must succeed."""
    started = time.monotonic()
    command = [Path(sys.executable).with_name(program), *arguments]
    with subprocess.Popen(
        command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as child:
        assert child.stdout
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if expect not in output or (status and not expect):
        sys.exit(f"{program} did not do its work:\n{output}")
    return Cost(time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 977)


def median(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def compare(work: str, goal: float, costs: dict[str, Cost]) -> None:
    """The peer comes first, and wheelyard last."""
    print(f"{'':32}{'Wall s':>8}{'CPU s':>8}{'MB':>8}")
    for title, cost in costs.items():
        print(f"{title:32}{cost.wall:8.2f}{cost.cpu:8.2f}{cost.megabytes:8.0f}")
    (name, peer), (_, own) = costs.items()
    record(Row(work, f"`{name}`", "Wall s", peer.wall, own.wall, goal))

"""How many compilers fit on this machine, and the slots that hold all builds to that number."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

_POLL_SECONDS = 0.1


def job_budget(cores: int, memory: int, gigabytes_per_job: float) -> int:
    return max(1, min(cores, int(memory / (gigabytes_per_job * 1e9))))


def machine_budget(gigabytes_per_job: float, system: Path = Path("/")) -> int:
    """Within the limits of this process's cgroups, and of MAX_JOBS."""
    import psutil

    cores, memory = [len(psutil.Process().cpu_affinity())], [psutil.virtual_memory().total]
    if (asked := os.environ.get("MAX_JOBS", "")).isdecimal():
        cores.append(int(asked))
    for group in _cgroups(system):
        memory += _numbers(group, "memory.max", "memory.limit_in_bytes")
        quota = _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2:
            cores.append(math.ceil(quota[0] / quota[1]))
    return job_budget(min(cores), min(memory), gigabytes_per_job)


def _cgroups(system: Path) -> Iterator[Path]:
    """Versions 1 and 2. A parent's limit binds as well."""
    membership = system / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            yield system / "sys/fs/cgroup" / controllers / folder


def _numbers(group: Path, *names: str) -> list[int]:
    """`max` and `-1`, which mean no limit, give nothing."""
    texts = [(group / name).read_text() for name in names if (group / name).is_file()]
    return [int(word) for text in texts for word in text.split() if word.isdecimal()]


@contextmanager
def job_slot(locks: Path, budget: int) -> Iterator[None]:
    """Wait for a slot. A killed holder frees its slot."""
    slots = [locks / f"slot-{number}" for number in range(budget)]
    with ExitStack() as held:
        while not any(_take(held, slot) for slot in slots):
            time.sleep(_POLL_SECONDS)
        yield


def _take(held: ExitStack, slot: Path) -> bool:
    with suppress(Timeout):
        held.enter_context(FileLock(slot, timeout=0))
        return True
    return False

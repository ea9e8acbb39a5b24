import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from projects import write_files
from wheelyard.compiler.budget import job_slot, machine_budget

GB = 10**9


@pytest.fixture
def large_machine(monkeypatch, tmp_path):
    """96 cores and 768 GB, as the kernel would describe them outside any container."""
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: range(96))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=768 * GB))

    def budget(membership, files):
        write_files(tmp_path, {"proc/self/cgroup": membership})
        write_files(tmp_path / "sys/fs/cgroup", {name: str(text) for name, text in files.items()})
        return machine_budget(3, tmp_path)

    return budget


@pytest.mark.parametrize(
    ("membership", "files", "jobs"),
    [
        ("0::/", {"memory.max": 16 * GB}, 5),
        ("0::/ci/job", {"ci/memory.max": 16 * GB, "ci/job/memory.max": "max"}, 5),
        ("4:memory:/job", {"memory/job/memory.limit_in_bytes": 16 * GB}, 5),
        ("0::/", {"memory.max": 1 * GB}, 1),
        ("0::/", {"memory.max": "max", "cpu.max": "max 100000"}, 96),
        ("0::/", {"cpu.max": "350000 100000"}, 4),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 96),
    ],
)
def test_jobs_fit_the_cgroup(large_machine, membership, files, jobs):
    assert large_machine(membership, files) == jobs


def test_max_jobs_can_only_lower_the_budget(large_machine, monkeypatch):
    for asked, jobs in (("2", 2), ("64", 5)):
        monkeypatch.setenv("MAX_JOBS", asked)
        assert large_machine("0::/", {"memory.max": 16 * GB}) == jobs


def test_all_compilers_share_one_budget(tmp_path):
    running, peaks, guard = [], [], threading.Lock()

    def compile_one(number):
        with job_slot(tmp_path, 5):
            with guard:
                running.append(number)
                peaks.append(len(running))
            time.sleep(0.05)
            with guard:
                running.remove(number)

    with ThreadPoolExecutor(24) as pool:
        list(pool.map(compile_one, range(48)))
    assert len(peaks) == 48
    assert 1 < max(peaks) <= 5

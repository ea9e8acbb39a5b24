"""Time and memory to audit a 536 MB wheel, beside `auditwheel show`."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from published import FOLDER, LINUX, download

RUNS = 5


def measure(program: str, *arguments: str | Path) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak megabytes."""
    started = time.monotonic()
    command = [Path(sys.executable).with_name(program), *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        assert child.stdout
        if b"2.27" not in (output := child.stdout.read()) and b"2_27" not in output:
            sys.exit(f"{program} did not find the wheel's need of glibc 2.27.")
        *_, usage = os.wait4(child.pid, 0)
    return time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 977


def main() -> None:
    wheel = download("sgl-kernel", "0.3.21", FOLDER, LINUX)
    print(f"{'':20}{'Wall s':>8}{'CPU s':>8}{'MB':>8}")
    walls = []
    for command in (("auditwheel", "show"), ("wheelyard", "audit")):
        runs = [measure(*command, wheel) for _ in range(RUNS)]
        wall, cpu, memory = map(statistics.median, zip(*runs, strict=True))
        print(f"{' '.join(command):20}{wall:8.1f}{cpu:8.1f}{memory:8.0f}")
        walls.append(wall)
    print(f"{'Ratio':20}{walls[0] / walls[1]:8.1f}")


if __name__ == "__main__":
    main()

"""What the first cell downloads into an empty cache, and what one more Python adds."""

import os
import tempfile
import time

import psutil

from published import FOLDER, NERFACC
from wheelyard.build.backend import build_requirements
from wheelyard.build.workspace import CellBuild, Recipe
from wheelyard.plan.matrix import load_plan
from wheelyard.toolchain.cache import Cache, disk_files, total_size


def _received() -> int:
    return sum(each.bytes_recv for each in psutil.net_io_counters(pernic=True).values())


def main() -> None:
    """The download is all that this machine receives meanwhile."""
    plan = load_plan(NERFACC.adopt())
    with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
        os.environ["WHEELYARD_CACHE"] = folder
        cache, disk = Cache.from_environment(), 0
        first, second = (CellBuild(Recipe.of(plan), cell, cache) for cell in plan.cells[:-3:-1])
        requires = build_requirements(plan.root)
        for title, fetch in (
            ("gcc and CUDA", lambda: first.compilers),
            ("Python and torch", lambda: first.environment(requires)),
            ("One more Python", lambda: second.environment(requires)),
        ):
            received, started = _received(), time.monotonic()
            fetch()
            seconds, received = (
                time.monotonic() - started,
                _received() - received,
            )
            before, disk = disk, total_size([disk_files(cache.root)])
            print(
                f"{title:20}{received / 1e6:7.0f} MB received{(disk - before) / 1e6:7.0f} MB on "
                f"disk{seconds:5.0f} s"
            )


if __name__ == "__main__":
    main()

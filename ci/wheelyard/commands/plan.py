"""Tables of the plan and of the cache."""

import time

from rich.filesize import decimal

from wheelyard.console import make_console, make_table
from wheelyard.plan.compatibility import listed
from wheelyard.plan.matrix import Plan
from wheelyard.toolchain.cache import Cache, disk_files, total_size


def print_plan(plan: Plan) -> None:
    console = make_console()
    table = make_table("Session", "torch", "GPUs", "Expected file")
    for cell in plan.cells:
        row = (
            f"build-{cell.session}",
            cell.torch or "none",
            listed(cell.archs),
            cell.expected_file,
        )
        table.add_row(*map(str, row))
    console.print(table, soft_wrap=False)
    for cells in plan.merges:
        builds = {f"{cell.target} with torch {cell.torch or 'none'}" for cell in cells}
        console.print(f"Merged into one wheel for each Python: {listed(sorted(builds))}.")
    for cell in plan.cells:
        if cell.obstacle:
            console.print(f"{cell} cannot be built here: {cell.obstacle}.")


def print_cache(cache: Cache) -> None:
    table = make_table("Entry", "Size", "Last used")
    rows = [
        (entry.title, entry.path, time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.last_used)))
        for entry in reversed(cache.entries())
    ]
    rows += [("downloads", cache.downloads, ""), ("compiled objects", cache.objects, "")]
    groups = []
    for title, path, last_used in rows:
        groups.append(disk_files(path))
        table.add_row(title, decimal(total_size(groups[-1:])), last_used)
    console = make_console()
    console.print(table, soft_wrap=False)
    console.print(
        f"{cache.root} holds {decimal(total_size(groups))}; the limit is {decimal(cache.limit)}. "
        "Entries share files, so their sizes add up to more."
    )

"""Tables of the plan and of the cache."""

import time

from rich.filesize import decimal

from wheelyard.console import make_console, make_table
from wheelyard.plan.compatibility import listed
from wheelyard.plan.files import expected_files
from wheelyard.plan.matrix import Plan
from wheelyard.toolchain.cache import Cache, disk_files, total_size


def print_plan(plan: Plan) -> None:
    console = make_console()
    cells = make_table("Session", "torch", "GPUs")
    for cell in plan.cells:
        torch = str(cell.torch or "none")
        cells.add_row(f"build-{cell.session}", torch, listed(cell.archs))
    files = make_table("File of a release", "Goes to")
    for each in expected_files(plan):
        files.add_row(each.pattern, listed(each.destinations))
    for table in (cells, "", files):
        console.print(table, soft_wrap=False)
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

"""What is done of a release and what remains, from git and the destinations themselves."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from wheelyard.audit.findings import some
from wheelyard.audit.report import print_rows
from wheelyard.console import make_console
from wheelyard.errors import PublishError
from wheelyard.index.manifest import Record, records_of
from wheelyard.plan.matrix import Plan
from wheelyard.release.destinations.base import Destination
from wheelyard.release.outlets import open_destinations, open_index
from wheelyard.release.shipment import Shipment
from wheelyard.release.state import Release, chosen_cells
from wheelyard.release.stock import Stock, package_of
from wheelyard.source.checkout import changes
from wheelyard.toolchain.cache import Cache


def show_status(plan: Plan, only: str | None, elsewhere: Path | None) -> None:
    release = Release.inspect(plan, chosen_cells(plan, only), elsewhere)
    with Cache.from_environment().work_folder() as folder:
        stock, shipment = (
            release.stock(folder, hold=False),
            Shipment(plan, open_destinations(plan, release.version), folder),
        )
        shipment.pack(stock)
        print_status(release, stock, shipment)


def print_status(release: Release, stock: Stock, shipment: Shipment) -> None:
    console = make_console()
    console.print(f"Release {release.version}, of the commit {release.commit[:10]}", style="bold")
    print_rows(console, _rows(release, stock, shipment))


def _rows(release: Release, stock: Stock, shipment: Shipment) -> Iterator[tuple[str, str]]:
    plan, repository = release.plan, release.repository
    changed = changes(plan.root, [*plan.outputs, *release.folders])
    yield "tree", f"to commit: {some(tuple(changed))}" if changed else "clean"
    yield (
        "build",
        _progress(
            len(stock.found | stock.unmerged), stock.missing, "planned files are here", "to build"
        ),
    )
    for title, files in (("stale", stock.stale), ("stray", stock.stray)):
        yield "", f"{title}: {some(tuple(each.name for each in files))}" if files else ""
    reports = release.reports(stock)
    untested = [cell for cell, report in reports.items() if not report]
    verb = (
        "to test"
        if any(cell.options.test_command for cell in reports)
        else "to import (there is no test-command)"
    )
    yield "test", _progress(len(reports) - len(untested), untested, "cells have a report", verb)
    tag = "made" if repository.tagged_commit(release.tag) else "to make"
    if repository.remote:
        is_pushed = release.tag in repository.pushed_tags()
        tag += f"; {'on' if is_pushed else 'to push to'} {repository.remote}"
    if repository.git.resolve("HEAD") != release.commit:
        tag += ". Later commits are not in it: `invoke bump` starts their release"
    yield "tag", f"{release.tag} {tag}"
    index = open_index(plan)
    listed = [
        each
        for each in records_of(index.records(), release.version)
        if each.targets and package_of(plan, each.project)
    ]
    for destination in shipment.destinations.values():
        yield str(destination), _uploads(release, stock, shipment, destination, listed)
    if any(each.place.kind != "pypi" for each in shipment.destinations.values()):
        names = {each.name for each in listed}
        unlisted = [
            each.file.name
            for each in shipment.parcels
            if each.is_indexed and each.file.name not in names
        ]
        coming = [
            slot
            for slot in (*stock.missing, *stock.unmerged)
            if not slot.is_sdist and not slot.is_among(names)
        ]
        yield (
            "index",
            _progress(
                len(listed), [*unlisted, *coming], f"wheels are listed in {index}", "to list"
            ),
        )


def _uploads(
    release: Release,
    stock: Stock,
    shipment: Shipment,
    destination: Destination,
    listed: list[Record],
) -> str:
    try:
        pending = [each.name for each in shipment.pending(destination)]
    except PublishError as error:
        return str(error).splitlines()[0]
    projects = {*(each.project for each in listed), *(each.project for each in stock.files)}
    held = {name for name in destination.held(projects) if not name.endswith(".metadata")}
    is_pypi = destination.place.kind == "pypi"
    coming = [
        slot
        for slot in (*stock.missing, *stock.unmerged)
        if str(destination) in slot.package.places
        and not (is_pypi and slot.cell and slot.cell.target != release.plan.default_target)
        and not slot.is_among(held)
    ]
    remaining = [*(name for name in pending if not name.endswith(".metadata")), *coming]
    text = _progress(len(held - {*pending}), remaining, "files are there", "to upload")
    return text + "; the draft is to be published" * (destination.is_draft() and bool(held))


def _progress(done: int, remaining: Sequence[object], state: str, verb: str) -> str:
    if not remaining:
        return f"done: {done} {state}"
    return f"{done} of {done + len(remaining)} {state}; {verb}: {some(tuple(map(str, remaining)))}"

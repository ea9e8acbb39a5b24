"""What is done of a release and what remains, as a table."""

import re
from collections.abc import Iterator, Sequence

from wheelyard.audit.findings import some
from wheelyard.audit.report import print_rows
from wheelyard.console import make_console
from wheelyard.errors import PublishError
from wheelyard.release.destinations.base import Upload
from wheelyard.release.staging import loses_label
from wheelyard.release.state import Holdings, ReleaseState
from wheelyard.source.checkout import changes


def print_status(state: ReleaseState) -> None:
    console, release = make_console(), state.release
    console.print(f"Release {release.version}, of the commit {release.commit[:10]}", style="bold")
    print_rows(console, _rows(state))


def _rows(state: ReleaseState) -> Iterator[tuple[str, str]]:
    release, inventory = state.release, state.inventory
    changed = changes(release.plan.root, [*release.plan.outputs, *release.folders])
    yield "tree", f"to commit: {some(tuple(changed))}" if changed else "clean"
    built = len(inventory.parts) - len(inventory.missing)
    yield "build", _progress(built, inventory.missing, "planned files are here", "to build")
    for title, files in (("stale", inventory.stale), ("stray", inventory.stray)):
        yield "", f"{title}: {some(tuple(each.name for each in files))}" if files else ""
    has_command = any(cell.options.test_command for cell in state.results)
    verb = "to test" if has_command else "to import (there is no test-command)"
    tested = len(state.results) - len(state.untested)
    yield "test", _progress(tested, [*state.untested], "cells have a report", verb)
    if tested and inventory.unmerged:
        yield "", "a release tests again if its merged wheel is not the one in the report"
    yield "tag", _tag(state)
    for destination, holdings in state.published.holdings.items():
        yield str(destination), _uploads(state, holdings)
    if release.hosts:
        yield "index", _listing(state)


def _tag(state: ReleaseState) -> str:
    release, published = state.release, state.published
    text = f"{release.tag} {'made' if published.is_tagged else 'to make'}"
    if remote := release.repository.remote:
        text += f"; {'on' if published.is_pushed else 'to push to'} {remote}"
    if release.repository.git.resolve("HEAD") != release.commit:
        text += ". Later commits are not in it: `invoke bump` starts their release"
    return text


def _uploads(state: ReleaseState, holdings: Holdings) -> str:
    """A file that is ready as it will be sent counts by its hash, and any other by its name."""
    to, ready = holdings.destination, state.inventory.ready
    own = [each for each in state.inventory.expected if to in each.destinations]
    files = dict.fromkeys(ready[each] for each in own if each in ready)
    unchanged = [
        Upload(each.path, each.project, each.sha256) for each in files if not loses_label(each, to)
    ]
    try:
        lacking = [each.name for each in holdings.lacking(unchanged)]
    except PublishError as error:
        return str(error).splitlines()[0]
    held = {name for name in holdings.hashes if not name.endswith(".metadata")}
    renamed = (re.sub(r"\+[^-]+", "", each.name) for each in files if loses_label(each, to))
    lacking += [name for name in renamed if name not in held]
    coming = [each for each in own if each not in ready and not each.is_among(held)]
    text = _progress(len(held - {*lacking}), [*lacking, *coming], "files are there", "to upload")
    return text + "; the draft is to be published" * (holdings.is_draft and bool(held))


def _listing(state: ReleaseState) -> str:
    ready, names = state.inventory.ready, {each.name for each in state.published.listed}
    wheels = (each for each in state.inventory.expected if each.package.host and not each.is_sdist)
    remaining = {
        ready[each].name if each in ready else str(each): None
        for each in wheels
        if (ready[each].name not in names if each in ready else not each.is_among(names))
    }
    return _progress(
        len(names), [*remaining], f"wheels are listed in {state.release.index}", "to list"
    )


def _progress(done: int, remaining: Sequence[object], state: str, verb: str) -> str:
    if not remaining:
        return f"done: {done} {state}"
    return f"{done} of {done + len(remaining)} {state}; {verb}: {some(tuple(map(str, remaining)))}"

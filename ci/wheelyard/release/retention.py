"""Removes old nightlies: only those that the manifest lists as published by this project."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelyard.errors import CheckError
from wheelyard.files import files_like
from wheelyard.index.manifest import EVERY_TARGET, Record, records_of
from wheelyard.plan.matrix import Plan
from wheelyard.plan.settings import stated_name
from wheelyard.plan.tags import is_nightly, nightly_tag
from wheelyard.release.outlets import open_destinations, open_index
from wheelyard.release.stock import named_projects
from wheelyard.source.repository import Repository
from wheelyard.testing.report import report_files
from wheelyard.wheel.distribution import Distribution


def prune(plan: Plan, elsewhere: Path | None) -> None:
    """`elsewhere` has the wheels that other machines built for this nightly."""
    if keep := plan.settings.keep_nightlies:
        projects = _own_projects(plan, elsewhere)
        own = [
            each
            for each in open_index(plan).records()
            if each.checks
            and each.project in projects
            and each.release
            and is_nightly(each.release)
        ]
        for version in _expired(plan, own, keep):
            _remove(plan, version, records_of(own, version))
    _clear_builds(plan)


def _own_projects(plan: Plan, elsewhere: Path | None) -> set[str]:
    """An index may list other repositories' nightlies too. In doubt, none counts as this one's."""
    named = named_projects(plan)
    if stated_name(plan.root):
        return named
    folders = filter(None, [elsewhere, plan.dist.parent])
    wheels = (path.name for folder in folders for path in files_like(folder, "**/*.whl"))
    main = {canonicalize_name(name.partition("-")[0]) for name in wheels} - named
    return named | main if len(main) == 1 else set()


def _expired(plan: Plan, own: list[Record], keep: int) -> Iterator[Version]:
    by_target: dict[str, set[Version]] = defaultdict(set)
    for record in own:
        for target in record.targets:
            by_target[target].update(filter(None, [record.release]))
    # Counted for each target, so that nights with --only do not empty the other channels.
    channels = {EVERY_TARGET, *(str(cell.target) for cell in plan.cells)}
    kept = {version for name in channels for version in sorted(by_target[name])[-keep:]}
    offered = set().union(*by_target.values())
    for version in sorted({each.release for each in own if each.release} - kept - {plan.nightly}):
        if version not in offered or sum(version < each for each in kept) >= keep:
            yield version


def _remove(plan: Plan, version: Version, records: list[Record]) -> None:
    """The pages go first, so that no link is dead. The manifest goes last: a rerun reads it."""
    index, names = open_index(plan), {each.name for each in records}

    def is_chosen(record: Record) -> bool:
        return bool(record.checks) and record.name in names

    index.update(
        lambda old: [replace(each, targets=()) if is_chosen(each) else each for each in old],
        f"Withdraw {version}",
    )
    files = {each.name: each.sha256 or "" for each in records}
    files |= {f"{each.name}.metadata": each.metadata_sha256 or "" for each in records}
    may_untag = [each.remove(files) for each in open_destinations(plan, version).values()]
    if all(may_untag):
        Repository(plan).delete_tag(nightly_tag(version))
    index.update(lambda old: [each for each in old if not is_chosen(each)], f"Remove {version}")
    print(f"Removed the nightly {version}.")


def _clear_builds(plan: Plan) -> None:
    """Removes what earlier nightlies built in `dist/`, and nothing that people put there."""
    for folder in plan.dist.parent.glob("*.dev*"):
        with suppress(InvalidVersion):
            if plan.nightly and Version(folder.name) < plan.nightly and not folder.is_symlink():
                _clear(folder)


def _clear(folder: Path) -> None:
    for path in report_files(folder):
        path.unlink()
    for path in sorted(folder.rglob("*"), reverse=True):
        if path.name.endswith((".whl", ".tar.gz")):
            with suppress(CheckError):
                if Distribution.read(path).is_stamped:
                    path.unlink()
        elif path.is_dir():
            _remove_if_empty(path)
    _remove_if_empty(folder)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()

"""Whether a nightly is due, and the removal of old ones that this project's manifest lists."""

import sys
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
from wheelyard.index.store import Index
from wheelyard.plan.files import expected_files
from wheelyard.plan.matrix import Plan
from wheelyard.plan.settings import stated_name
from wheelyard.plan.tags import is_nightly, nightly_of, nightly_tag
from wheelyard.release.destinations import open_clients
from wheelyard.release.inventory import named_projects, package_of
from wheelyard.release.state import Release
from wheelyard.source.repository import Repository
from wheelyard.testing.report import report_files
from wheelyard.wheel.distribution import Distribution


def is_due(plan: Plan, index: Index) -> bool:
    """Returns False if a nightly of this commit is out. The index comes last, so it tells."""
    assert plan.nightly
    repository = Repository(plan)
    commit, tags = repository.git("rev-parse", "HEAD"), _nightlies(repository)
    own = [version for version, tagged in tags.items() if tagged == commit]
    records = index.records() if own else []
    wheels = [each for each in expected_files(plan) if each.destinations and not each.is_sdist]
    for version in own:
        listed = [each for each in records_of(records, version) if each.targets]
        owners = {each.name: package_of(plan, each.project) for each in listed}
        if wheels and all(
            wheel.is_among({name for name, owner in owners.items() if owner == wheel.package})
            for wheel in wheels
        ):
            print(f"{commit[:10]} is already out, as {nightly_tag(version)}.", file=sys.stderr)
            return False
    if (other := tags.get(plan.nightly, commit)) != commit:
        raise CheckError(
            f"{nightly_tag(plan.nightly)} is of another commit, {other:.10}, and published files "
            "never change.",
            "The next day's nightly will have this one. To finish that one, check out its tag.",
        )
    return True


def _nightlies(repository: Repository) -> dict[Version, str]:
    """Returns the commit of each, by version."""
    return {
        version: commit
        for tag, commit in repository.all_tags().items()
        if (version := nightly_of(tag))
    }


def prune(release: Release) -> None:
    plan = release.plan
    if keep := plan.settings.keep_nightlies:
        projects = _own_projects(plan, release.given)
        own = [
            each
            for each in release.index.records()
            if each.checks
            and each.project in projects
            and each.release
            and is_nightly(each.release)
        ]
        for version in _expired(plan, own, keep):
            _remove(release, version, records_of(own, version))
    _clear_builds(plan)


def _own_projects(plan: Plan, given: Path | None) -> set[str]:
    """An index may list other repositories' nightlies too. In doubt, none counts as this one's."""
    named = named_projects(plan)
    if stated_name(plan.root):
        return named
    folders = filter(None, [given, plan.dist.parent])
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


def _remove(release: Release, version: Version, records: list[Record]) -> None:
    """The pages go first, so that no link is dead. The manifest goes last: a rerun reads it."""
    index, names = release.index, {each.name for each in records}

    def is_chosen(record: Record) -> bool:
        return bool(record.checks) and record.name in names

    index.update(
        lambda old: [replace(each, targets=()) if is_chosen(each) else each for each in old],
        f"Withdraw {version}",
    )
    files = {each.name: each.sha256 or "" for each in records}
    files |= {f"{each.name}.metadata": each.metadata_sha256 or "" for each in records}
    may_untag = [each.remove(files) for each in open_clients(release.plan, version).values()]
    if all(may_untag):
        release.repository.delete_tag(nightly_tag(version))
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

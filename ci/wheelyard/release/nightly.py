"""`invoke nightly`: a release of a dated version, to channels of its own, and the old ones' end."""

import shutil
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from wheelyard.errors import CheckError
from wheelyard.index.manifest import EVERY_TARGET, Record
from wheelyard.plan.cells import Cell
from wheelyard.plan.matrix import Plan
from wheelyard.plan.model import DestinationSettings
from wheelyard.plan.nightlies import nightly_of, nightly_tag, nightly_version, parse_date
from wheelyard.plan.packages import Place
from wheelyard.plan.version_files import released_in, shared_version
from wheelyard.release.outlets import index_root, open_destinations, open_index
from wheelyard.release.releasing import run_release
from wheelyard.release.repository import Repository
from wheelyard.release.state import chosen_cells
from wheelyard.release.stock import plan_slots
from wheelyard.release.summary import records_of


def nightly_plan(plan: Plan, date: str | None) -> Plan:
    """PyPI gets no nightly, since nothing can be pruned there. Its packages go with the others."""
    day = parse_date(date)
    version = nightly_version(shared_version(plan), released_in(Repository(plan).all_tags()), day)
    places = tuple(each for each in plan.places if each.kind != "pypi")
    places = places or (Place("folder", "folder", DestinationSettings()),)
    names = tuple(each.name for each in places)
    packages = tuple(
        replace(each, places=tuple(name for name in each.places if name in names) or names)
        if each.places
        else each
        for each in plan.packages
    )
    return replace(plan, nightly=version, places=places, packages=packages)


def run_nightly(
    plan: Plan, only: str | None, elsewhere: Path | None, *, dry_run: bool, yes: bool
) -> None:
    Repository(plan).require_clean(list(filter(None, [elsewhere])))
    if is_due(plan, chosen_cells(plan, only)):
        run_release(plan, only, elsewhere, dry_run=dry_run, yes=yes)
    elif not dry_run:  # a run may have been killed between the manifest and the pages
        open_index(plan).update(lambda records: records, "Finish the nightly's pages")
    if not dry_run:
        _prune(plan)


def is_due(plan: Plan, cells: Sequence[Cell]) -> bool:
    """False if a nightly of this commit is out. The index comes last, so it tells."""
    assert plan.nightly
    repository = Repository(plan)
    commit, tags = repository.git("rev-parse", "HEAD"), _nightlies(repository)
    own = [version for version, tagged in tags.items() if tagged == commit]
    records = open_index(plan).records() if own else []
    slots = [each for each in plan_slots(plan, cells) if each.package.places and not each.is_sdist]
    for version in own:
        names = {each.name for each in records_of(records, version)}
        if all(slot.is_among(names) for slot in slots):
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
    """By version, the commit of each."""
    return {
        version: commit
        for tag, commit in repository.all_tags().items()
        if (version := nightly_of(tag))
    }


def _prune(plan: Plan) -> None:
    """The index first, so that no link is ever dead. The tag last, which a rerun goes by."""
    assert plan.nightly
    for old in plan.dist.parent.glob("*.dev*"):
        if old != plan.dist:
            shutil.rmtree(old)
    if not (keep := plan.settings.keep_nightlies):
        return
    repository, records = Repository(plan), open_index(plan).records()
    tagged = sorted(_nightlies(repository))
    projects = _own_projects(plan, records, tagged)
    by_target: dict[str, list[Version]] = defaultdict(list)
    for version in tagged:
        for target in {
            name
            for each in records_of(records, version)
            if each.project in projects
            for name in each.targets
        }:
            by_target[target].append(version)
    # Counted for each target, so that nights with --only do not empty the other channels.
    channels = {EVERY_TARGET, *(str(cell.target) for cell in plan.cells)}
    kept = {version for name in channels for version in by_target[name][-keep:]}
    # A nightly that this index does not list may be in another, so only its age tells.
    for version in tagged:
        if version not in (*kept, plan.nightly) and sum(version < each for each in kept) >= keep:
            _remove(plan, version, projects)


def _own_projects(plan: Plan, records: list[Record], tagged: list[Version]) -> set[str]:
    """Those of the newest nightly. The index may also list other repositories' nightlies."""
    newest = max((each for each in tagged if records_of(records, each)), default=None)
    if not newest:
        return set()
    folders = _folders(plan, newest)
    return {each.project for each in records if each.url.startswith(folders)}


def _folders(plan: Plan, version: Version) -> tuple[str, ...]:
    """Where the index links to."""
    root, destinations = index_root(open_index(plan)), open_destinations(plan, version)
    hosts = {destinations[each.places[0]] for each in plan.packages if each.places}
    return tuple(f"{each.base_url(root)}/" for each in hosts)


def _remove(plan: Plan, version: Version, projects: set[str]) -> None:
    folders = _folders(plan, version)

    def without(records: list[Record]) -> list[Record]:
        own = {
            each
            for each in records_of(records, version)
            if each.project in projects or each.url.startswith(folders)
        }
        return [each for each in records if each not in own]

    open_index(plan).update(without, f"Remove {version}")
    for destination in open_destinations(plan, version).values():
        destination.remove()
    Repository(plan).delete_tag(nightly_tag(version))
    print(f"Removed the nightly {version}.")

"""`invoke nightly`: a release of a dated version, to channels of its own, and the old ones' end."""

import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from wheelyard.errors import CheckError
from wheelyard.index.manifest import Record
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
    elif not yes:  # pruning, which a killed run may have left undone, needs consent too
        return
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
    repository, index = Repository(plan), open_index(plan)
    tagged, records = _nightlies(repository), index.records()
    listed = [version for version in sorted(tagged) if records_of(records, version)]
    kept = {*listed[-keep:], plan.nightly}
    # One that is tagged but not listed may be on its way, unless a later one is out.
    expired = [each for each in sorted(tagged) if each not in kept and listed and each < listed[-1]]
    for version in expired:
        _remove(plan, repository, version)


def _remove(plan: Plan, repository: Repository, version: Version) -> None:
    index, destinations = open_index(plan), open_destinations(plan, version).values()
    # By address, since the index may hold other repositories' nightlies of the same version.
    folders = tuple(f"{each.base_url(index_root(index))}/" for each in destinations)

    def without(records: list[Record]) -> list[Record]:
        return [each for each in records if not each.url.startswith(folders)]

    index.update(without, f"Remove {version}")
    for destination in destinations:
        destination.remove()
    repository.delete_tag(nightly_tag(version))
    print(f"Removed the nightly {version}.")

"""`invoke nightly`: a release of a dated version, to channels of its own."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from wheelyard.errors import CheckError
from wheelyard.index.manifest import records_of
from wheelyard.plan.cells import Cell
from wheelyard.plan.matrix import Plan
from wheelyard.plan.model import DestinationSettings
from wheelyard.plan.packages import Place
from wheelyard.plan.tags import nightly_of, nightly_tag, nightly_version, parse_date
from wheelyard.release.outlets import open_index
from wheelyard.release.releasing import release_in_turn
from wheelyard.release.retention import prune
from wheelyard.release.state import chosen_cells
from wheelyard.release.stock import package_of, plan_slots
from wheelyard.source.repository import Repository
from wheelyard.source.versions import released_in, shared_version


def nightly_plan(plan: Plan, date: str | None) -> Plan:
    """Returns the plan without PyPI, where no nightly could ever be pruned."""
    day = parse_date(date)
    version = nightly_version(shared_version(plan), released_in(Repository(plan).all_tags()), day)
    places = tuple(each for each in plan.places if each.kind != "pypi")
    places = places or (Place("folder", "folder", DestinationSettings()),)
    names = tuple(each.name for each in places)
    packages = tuple(
        replace(each, places=names)
        if each.settings.publish is None
        else replace(each, places=tuple(name for name in each.places if name in names))
        for each in plan.packages
    )
    return replace(plan, nightly=version, places=places, packages=packages)


def run_nightly(
    plan: Plan, only: str | None, elsewhere: Path | None, *, dry_run: bool, yes: bool
) -> None:
    repository = Repository(plan)
    with nullcontext() if dry_run else repository.releasing():
        repository.require_clean(list(filter(None, [elsewhere])))
        if is_due(plan, chosen_cells(plan, only)):
            release_in_turn(plan, only, elsewhere, dry_run=dry_run, yes=yes)
        elif not dry_run:  # a run may have been killed between the manifest and the pages
            open_index(plan).update(lambda records: records, "Finish the nightly's pages")
        if not dry_run:
            prune(plan, elsewhere)


def is_due(plan: Plan, cells: Sequence[Cell]) -> bool:
    """False if a nightly of this commit is out. The index comes last, so it tells."""
    assert plan.nightly
    repository = Repository(plan)
    commit, tags = repository.git("rev-parse", "HEAD"), _nightlies(repository)
    own = [version for version, tagged in tags.items() if tagged == commit]
    records = open_index(plan).records() if own else []
    slots = [each for each in plan_slots(plan, cells) if each.package.places and not each.is_sdist]
    for version in own:
        listed = [each for each in records_of(records, version) if each.targets]
        owners = {each.name: package_of(plan, each.project) for each in listed}
        if slots and all(
            slot.is_among({name for name, owner in owners.items() if owner == slot.package})
            for slot in slots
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
    """By version, the commit of each."""
    return {
        version: commit
        for tag, commit in repository.all_tags().items()
        if (version := nightly_of(tag))
    }

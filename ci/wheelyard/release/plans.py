"""The plans of a nightly, a trial and a partial release, each made from the project's own."""

from dataclasses import replace

import msgspec

from wheelyard.errors import SettingsError, nearest
from wheelyard.plan.compatibility import listed
from wheelyard.plan.destinations import DEFAULT_DESTINATION, trial_destination
from wheelyard.plan.matrix import Plan, Scope, Step
from wheelyard.plan.model import IndexSettings
from wheelyard.plan.settings import words
from wheelyard.plan.tags import nightly_version, parse_date
from wheelyard.plan.targets import Target
from wheelyard.source.repository import Repository
from wheelyard.source.versions import released_in, shared_version


def partial_plan(plan: Plan, only: str | None) -> Plan:
    """Returns the plan for the targets that `only` names, or without it, for all."""
    known = {cell.target for cell in plan.cells}
    targets = set(map(Target.parse, words([only]))) if only else known
    if not targets:
        raise SettingsError(f"--only {only!r} names no target.", nearest("", map(str, known)))
    for unknown in sorted(targets - known):
        raise SettingsError(
            f"{unknown} is not one of the targets.", nearest(str(unknown), map(str, known))
        )
    for merged in ({cell.target for cell in cells} for cells in plan.merges):
        if merged & targets and merged - targets:
            raise SettingsError(
                f"{listed(sorted(merged))} are merged into one wheel.", "Name them all in --only."
            )
    cells = tuple(cell for cell in plan.cells if cell.target in targets)
    return replace(plan, scope=replace(plan.scope, cells=cells))


def nightly_plan(plan: Plan, date: str | None) -> Plan:
    """Returns the plan without the destinations from which no nightly could ever be pruned."""
    day = parse_date(date)
    version = nightly_version(shared_version(plan), released_in(Repository(plan).all_tags()), day)
    kept = tuple(each for each in plan.destinations if each.kind.can_delete)
    kept = kept or (DEFAULT_DESTINATION,)
    packages = tuple(
        replace(package, destinations=kept)
        if package.settings.publish is None
        else replace(
            package, destinations=tuple(each for each in package.destinations if each in kept)
        )
        for package in plan.packages
    )
    return replace(plan, nightly=version, destinations=kept, packages=packages)


def trial_plan(plan: Plan) -> Plan:
    """Returns the plan of what would go to PyPI, with TestPyPI in its place and no tag."""
    trial = trial_destination(plan.destinations)
    public = {each for each in plan.destinations if each.has_trial}
    packages = tuple(
        replace(each, destinations=(trial,) if public.intersection(each.destinations) else ())
        for each in plan.packages
    )
    if not any(each.destinations for each in packages):
        raise SettingsError(
            "A trial uploads what a release would send to PyPI, and that is nothing.",
            "To publish there, add [tool.wheelyard.destinations.pypi].",
        )
    settings = msgspec.structs.replace(plan.settings, index=IndexSettings(), remote=None)
    default = [cell for cell in plan.cells if cell.target == plan.default_target]
    merged = [cell for cells in plan.merges if cells.intersection(default) for cell in cells]
    scope = Scope(steps=tuple(each for each in Step if each is not Step.TAG))
    plan = replace(plan, settings=settings, destinations=(trial,), packages=packages, scope=scope)
    return partial_plan(plan, ",".join({str(cell.target) for cell in (*default, *merged)}))

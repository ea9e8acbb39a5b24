"""What can be known to fail before a build or a tag is said before it."""

from collections.abc import Callable, Sequence

from wheelyard.errors import CheckError, SettingsError
from wheelyard.plan.compatibility import listed
from wheelyard.plan.destinations import Destination
from wheelyard.plan.matrix import Step
from wheelyard.plan.tags import is_nightly
from wheelyard.release.notes import check_misses, index_change
from wheelyard.release.safekeeping import Ledger
from wheelyard.release.staging import Delivery, Stage, requirements_of, uploads_to
from wheelyard.release.state import ReleaseState
from wheelyard.source.changelog import find_changelog


def preflight(state: ReleaseState) -> None:
    """Runs the checks of the steps that the plan has."""
    release = state.release
    release.repository.require_clean(release.folders)
    checks: list[tuple[Step, Callable[[ReleaseState], None]]] = [
        (Step.UPLOAD, _check_version),
        (Step.UPLOAD, _check_routes),
        (Step.TAG, lambda _: release.repository.check_tagging(release.tag, release.commit)),
        (Step.BUILD, _check_buildable),
        (Step.TEST, _check_testable),
        (Step.UPLOAD, _check_reports),
        (Step.UPLOAD, _check_access),
        (Step.INDEX, _check_index),
    ]
    for step, check in checks:
        if release.does(step):
            check(state)


def _check_version(state: ReleaseState) -> None:
    release = state.release
    release.repository.require_forwards(release.version, release.commit)
    find_changelog(release.plan)  # which fails if the settings name one that is missing


def _check_routes(state: ReleaseState) -> None:
    """Checks that every planned wheel has somewhere to go."""
    plan = state.release.plan
    if not any(package.destinations for package in plan.packages):
        which = " that takes nightlies" * bool(plan.nightly)
        raise SettingsError(f"No package has a destination{which}.", "Name one in publish.")
    for package in plan.packages:
        takes_one = any(not each.kind.takes_labels for each in package.destinations)
        if not takes_one or not package.is_per_cell:
            continue
        if not plan.default_target:
            raise SettingsError(
                f"PyPI takes the wheels of one target of {package}.", "Name it in default-target."
            )
        homeless = {
            str(cell.target)
            for file in state.inventory.expected
            if file.package == package and not file.destinations
            if plan.default_target not in {each.target for each in file.merge}
            for cell in file.cells
        }
        if homeless:
            raise SettingsError(
                f"PyPI takes only the default target, so {listed(sorted(homeless))} of "
                f"{package} would go nowhere.",
                "Add a github or folder destination, or pass --only.",
            )


def _check_buildable(state: ReleaseState) -> None:
    """Checks that what is missing can be made here, and that nothing is there by mistake."""
    release, inventory = state.release, state.inventory
    if inventory.stray:
        raise CheckError(
            f"These are no files of {release.version}'s plan: "
            f"{listed(each.path for each in inventory.stray)}.",
            "Remove them, or correct the settings. `invoke plan` lists what is expected.",
        )
    if release.given and inventory.stale:
        raise CheckError(
            f"These were not built from {release.commit[:10]}, as {release.version}: "
            f"{listed(each.path for each in inventory.stale)}.",
            "Build them again from that commit, with no changes in the working tree.",
        )
    lacking = [
        each
        for each in inventory.missing
        if each.cell and (each.cell.obstacle or (release.given and not each.is_sdist))
    ]
    if lacking:
        raise CheckError(
            f"{release.folders[-1]} lacks {listed(lacking)}, which will not be built here.",
            "Add what is missing, or leave its target out with --only.",
        )


def _check_testable(state: ReleaseState) -> None:
    lacking = [each for each in state.inventory.missing if not each.is_sdist]
    if lacking and not state.release.does(Step.BUILD):
        raise CheckError(
            f"dist/ lacks {listed(lacking)}.", "Put the build jobs' files there first."
        )


def _check_reports(state: ReleaseState) -> None:
    """Checks that each cell is tested, or can be."""
    release, cells = state.release, {*map(str, state.release.plan.chosen_cells)}
    # Testing again here, perhaps without a GPU, must not overrule another machine's failure.
    for report in state.given_reports:
        if report.failure and report.source == release.tree and report.cell in cells:
            raise CheckError(
                f"The tests failed for {report.shard.of(report.cell)} on another machine. "
                f"{report.failure}",
                "Nothing was published.",
            )
    for results in state.results.values() if release.given else ():
        # A shard that died there must not be made up for here.
        if results.count > 1 and results.problem:
            raise CheckError(results.problem, "Nothing was published.")
    if impossible := [cell for cell in state.untested if cell.test_obstacle]:
        raise CheckError(
            f"There is no passing test report for {listed(impossible)}, which cannot be tested "
            "here.",
            'Add the reports, or set test-command = "" for that target.',
        )
    if (
        Step.TEST in state.remaining
        and release.repository.git.resolve("HEAD^{tree}") != release.tree
    ):
        raise CheckError(
            f"{release.tag} is on {release.commit[:10]}, which is not what is checked out.",
            "For a new release, run `invoke bump`. To finish that one, run `git switch "
            f"--detach {release.tag}`.",
        )
    check_misses(state.results.values())


def _check_access(state: ReleaseState) -> None:
    url = state.release.repository.push_url
    for client in state.release.clients.values():
        client.check_access()
        if url:
            client.check_remote(url)


def _check_index(state: ReleaseState) -> None:
    release = state.release
    if not release.hosts:
        return
    if is_nightly(release.version) and not release.plan.nightly:
        raise SettingsError(
            f"{release.version} is the version of a nightly, which no stable channel takes.",
            "Run `invoke nightly`, which adds the date itself.",
        )
    for host in release.hosts:
        release.clients[host].base_url(release.index.folder)  # which fails if it cannot be linked
    release.index.check_access()
    if ledger := Ledger.of(release):
        ledger.require_whole(state.published.records, release.tag)


def check_deliveries(state: ReleaseState, stage: Stage) -> None:
    """Checks that each destination, and the index, would take the files that are ready."""
    release, deliveries = state.release, stage.deliveries(state.inventory)
    _check_names(deliveries)
    _check_sizes(deliveries)
    if not state.inventory.missing:
        _check_companions(state, deliveries)
        if release.plan.nightly:
            _check_pins(state, deliveries)
    stage.audits(deliveries)
    for destination, holdings in state.published.holdings.items():
        release.clients[destination].check_room(
            holdings.lacking(uploads_to(destination, deliveries))
        )
    index_change(state, stage)([*state.published.records])


def _check_names(deliveries: Sequence[Delivery]) -> None:
    first: dict[tuple[Destination, str], Delivery] = {}
    for each in deliveries:
        if (other := first.setdefault((each.destination, each.file.name), each)) is not each:
            raise CheckError(
                f"Without their labels, {other.expected} and {each.expected} would both be "
                f"{each.file.name} on {each.destination}.",
                "Give the default target one version of torch, or merge its versions.",
            )


def _check_sizes(deliveries: Sequence[Delivery]) -> None:
    for each in deliveries:
        size, limit = each.file.path.stat().st_size, each.destination.size_limit
        if limit and size > limit:
            raise CheckError(
                f"{each.file.name} has {size:,} bytes, and {each.destination} takes "
                f"{limit:,} at most.",
                "`wheelyard audit` shows its size by file and by architecture.",
            )


def _check_companions(state: ReleaseState, deliveries: Sequence[Delivery]) -> None:
    """A package is useless without those that it requires, and some uploads cannot be undone."""
    for delivery in (each for each in deliveries if not each.destination.kind.can_delete):
        to, file = delivery.destination, delivery.file
        coming = {each.file.project for each in deliveries if each.destination == to}
        for name in sorted(dict(requirements_of(file)).keys() & state.inventory.projects - coming):
            if not state.release.clients[to].held([name]):
                raise CheckError(
                    f"{file.project} requires {name}, which would not be on {to}.",
                    f"Release the default target too, and have {name} published there.",
                )


def _check_pins(state: ReleaseState, deliveries: Sequence[Delivery]) -> None:
    """Nobody could install a nightly that pins a companion which has no nightly."""
    absent = state.inventory.projects - {each.file.project for each in deliveries}
    for file in (each.file for each in deliveries):
        for name, needed in requirements_of(file):
            if name in absent and any(
                each.version == file.version.public for each in needed.specifier
            ):
                raise CheckError(
                    f"{file.project} requires {needed}, which would be published nowhere.",
                    f"Add a folder or github destination to the publish setting of {name}.",
                )

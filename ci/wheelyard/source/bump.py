"""`invoke bump` and `invoke tag`."""

from datetime import UTC, datetime
from pathlib import Path

from packaging.version import Version

from wheelyard.errors import CheckError, SettingsError, nearest
from wheelyard.files import read_bytes
from wheelyard.plan.matrix import Plan
from wheelyard.plan.tags import tag_of
from wheelyard.source.changelog import dated, find_changelog
from wheelyard.source.committing import committing
from wheelyard.source.repository import Repository
from wheelyard.source.snapshot import repository_of
from wheelyard.source.versioning.copies import Copies
from wheelyard.source.versioning.sites import Site, VersionFromGitError
from wheelyard.source.versions import (
    PackageVersion,
    current_version,
    package_versions,
    parse_version,
    requirements_between,
    shown,
    version_edits,
)

PARTS = ("major", "minor", "patch", "rc", "post")


def bump(plan: Plan, wanted: str) -> None:
    repository, top = Repository(plan), repository_of(plan.root)
    assert top
    with committing(top, wanted) as committer:
        if message := committer.recover():
            print(f'The last run has already committed "{message}".')
            return
        repository.require_clean()
        packages = package_versions(plan)
        sources = _sources(packages, top)
        version = _chosen(repository, wanted, [each.version for each in sources])
        _check_ranges(packages, min(each.version for each in sources), version)
        for each in packages:
            if each.written:
                Copies(each.project, each.written).check_room(version)
        edits = version_edits(plan, version) | _dated_changelog(plan, version)
        # A submodule's files cannot be part of this commit. Its pins are left to it.
        edits = {path: content for path, content in edits.items() if _is_in(top, path)}
        committer.commit(edits, f"Bump the version to {version}")
    print(f"Committed {version} to {', '.join(shown(path, plan.root) for path in edits)}.")


def _sources(packages: list[PackageVersion], top: Path) -> list[Site]:
    """Returns where each build takes its version from, unless there is any doubt."""
    sources = []
    for each in packages:
        try:
            source = each.source()
        except VersionFromGitError:
            if not any(other.written for other in packages):
                raise
            continue  # the release's tag will give it the version of the others
        if not source:
            continue
        if not _is_in(top, source.path):
            raise SettingsError(
                f"{shown(source.path, each.plan.root)} is in a submodule or outside the "
                "repository, which a bump cannot change.",
                "Have that package's build read its version from a variable, and name it in "
                "version-env.",
            )
        if not each.package.settings.version_file and (
            doubts := list(Copies(each.project, source).doubts())
        ):
            raise SettingsError(
                "\n".join(doubts),
                "Make them agree, or name the file that is this package's own in version-file.",
            )
        sources.append(source)
    return sources


def _is_in(top: Path, path: Path) -> bool:
    return repository_of(path.parent) == top.resolve()


def _chosen(repository: Repository, wanted: str, current: list[Version]) -> Version:
    if wanted in PARTS:
        version = next_version(current_version(repository.plan), wanted)
    elif not wanted.strip().lstrip("vV")[:1].isdigit():
        raise SettingsError(
            f"{wanted!r} is neither a version nor a part of one.", nearest(wanted, PARTS)
        )
    else:
        version = parse_version(wanted, "You asked for")
    if version < max(current) or version == min(current):
        raise CheckError(f"{version} is not later than the current version, {max(current)}.")
    if repository.tagged_commit(tag_of(version)):
        raise CheckError(f"{tag_of(version)} is already a tag.", "Choose a later version.")
    repository.require_forwards(version)
    return version


def _check_ranges(packages: list[PackageVersion], old: Version, new: Version) -> None:
    """Otherwise the packages of one release could not be installed together."""
    for requirements in requirements_between(packages):
        for file, each in requirements.ranges():
            if each.specifier.contains(old, True) and not each.specifier.contains(new, True):
                raise CheckError(
                    f"{file} requires {each}, which rules out {new}.",
                    "Widen that, or pin it with ==, which a bump keeps current.",
                )


def _dated_changelog(plan: Plan, version: Version) -> dict[Path, bytes]:
    if not (path := find_changelog(plan)):
        return {}
    if text := dated(read_bytes(path), version, datetime.now(UTC).date()):
        return {path.resolve(): text}
    print(f'{path.name} has no "Unreleased" heading to date.')
    return {}


def next_version(current: Version, part: str) -> Version:
    """From a release candidate, a part that it has already raised gives its final release."""
    release, epoch = (*current.release, 0, 0)[:3], f"{current.epoch}!"
    is_early = current.is_prerelease and current.post is None
    if part == "post":
        if is_early:
            raise SettingsError(f"{current} is not a final release, so it has no post-release.")
        return Version(f"{current.base_version}.post{(current.post or 0) + 1}")
    if part == "rc":
        number = (
            current.pre[1] + (current.dev is None) if current.pre and current.pre[0] == "rc" else 1
        )
        return Version(
            f"{current.base_version if is_early else next_version(current, 'patch')}rc{number}"
        )
    index = PARTS.index(part)
    step = 0 if is_early and not any(release[index + 1 :]) else 1
    raised = (*release[:index], release[index] + step, 0, 0)[:3]
    return Version(epoch + ".".join(map(str, raised)))


def tag(plan: Plan) -> None:
    repository = Repository(plan)
    repository.require_clean()
    version, commit = current_version(plan), repository.git("rev-parse", "HEAD")
    repository.require_forwards(version)
    repository.tag(tag_of(version), commit, is_claimed=False)
    print(f"{tag_of(version)} is on {commit[:10]}. It has not been pushed.")

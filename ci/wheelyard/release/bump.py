"""`invoke bump` and `invoke tag`."""

from datetime import UTC, datetime
from pathlib import Path

from packaging.version import Version

from wheelyard.builders.source import repository_of
from wheelyard.errors import CheckError, SettingsError, nearest
from wheelyard.index.hosting import tag_of
from wheelyard.plan.matrix import Plan
from wheelyard.plan.version_files import (
    current_version,
    parse_version,
    version_edits,
    version_sites,
)
from wheelyard.release.changelog import dated, find_changelog
from wheelyard.release.repository import Repository

PARTS = ("major", "minor", "patch", "rc", "post")


def bump(plan: Plan, wanted: str) -> None:
    repository = Repository(plan)
    repository.require_clean()
    sites = [site for package in plan.packages for site in version_sites(plan.root, package)]
    if not sites:
        raise SettingsError(
            "No file has the project's version.",
            "Name the file in version-file. If the build takes it from git, make the tag yourself.",
        )
    if wanted in PARTS:
        version = next_version(current_version(plan), wanted)
    elif not wanted.lstrip("v")[:1].isdigit():
        raise SettingsError(
            f"{wanted!r} is neither a version nor a part of one.", nearest(wanted, PARTS)
        )
    else:
        version = parse_version(wanted, "You asked for")
    current = [site.version for site in sites]
    if version < max(current) or version == min(current):
        raise CheckError(f"{version} is not later than the current version, {max(current)}.")
    if repository.tagged_commit(tag_of(version)):
        raise CheckError(f"{tag_of(version)} is already a tag.", "Choose a later version.")
    repository.require_forwards(version)
    # A submodule's files cannot be part of this commit. Its pins are left to it.
    top = repository_of(plan.root)
    for site in sites:
        if repository_of(site.path.parent) != top:
            raise SettingsError(
                f"{site.path.relative_to(plan.root)} is in a submodule, which a bump cannot "
                "change.",
                "Have that package's build read its version from a variable, and name it in "
                "version-env.",
            )
    edits = {
        path: content
        for path, content in version_edits(plan, version).items()
        if repository_of(path.parent) == top
    }
    changelog = find_changelog(plan)
    if changelog and (text := dated(changelog.read_bytes(), version, datetime.now(UTC).date())):
        edits[changelog] = text
    elif changelog:
        print(f'{changelog.name} has no "Unreleased" heading to date.')
    _commit(repository, edits, version)
    print(
        f"Committed {version} to {', '.join(str(path.relative_to(plan.root)) for path in edits)}."
    )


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


def _commit(repository: Repository, edits: dict[Path, bytes], version: Version) -> None:
    before = {path: path.read_bytes() for path in edits}
    try:
        for path, content in edits.items():
            path.write_bytes(content)
        paths = [path.resolve() for path in edits]
        repository.git(
            "commit", "--quiet", f"--message=Bump the version to {version}", "--", *paths
        )
    except BaseException:  # a hook may refuse, or the user may stop it
        for path, content in before.items():
            path.write_bytes(content)
        raise


def tag(plan: Plan) -> None:
    repository = Repository(plan)
    repository.require_clean()
    version, commit = current_version(plan), repository.git("rev-parse", "HEAD")
    repository.require_forwards(version)
    repository.tag(tag_of(version), commit)
    print(f"{tag_of(version)} is on {commit[:10]}. It has not been pushed.")

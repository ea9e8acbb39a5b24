"""`invoke bump` and `invoke tag`."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from filelock import FileLock
from packaging.version import Version

from wheelyard.errors import CheckError, SettingsError, nearest
from wheelyard.files import read_bytes, rewrite_together, write_whole
from wheelyard.git import Git
from wheelyard.plan.matrix import Plan
from wheelyard.plan.tags import tag_of
from wheelyard.source.changelog import dated, find_changelog
from wheelyard.source.checkout import repository_of
from wheelyard.source.repository import Repository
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
    with _committing(top, wanted) as committer:
        if message := committer.recover():
            print(f'The last run has already committed "{message}".')
            return
        repository.require_clean()
        packages = package_versions(plan)
        sites = _version_sites(packages, top)
        version = _chosen(repository, wanted, [each.version for each in sites])
        _check_ranges(packages, min(each.version for each in sites), version)
        for each in packages:
            if each.written:
                Copies(each.project, each.written).check_room(version)
        edits = version_edits(plan, version) | _dated_changelog(plan, version)
        # A submodule's files cannot be part of this commit. Its pins are left to it.
        edits = {path: content for path, content in edits.items() if _is_in(top, path)}
        committer.commit(edits, f"Bump the version to {version}")
    print(f"Committed {version} to {', '.join(shown(path, plan.root) for path in edits)}.")


def _version_sites(packages: list[PackageVersion], top: Path) -> list[Site]:
    """Returns where each build takes its version from, unless there is any doubt."""
    sites = []
    for each in packages:
        try:
            site = each.site()
        except VersionFromGitError:
            if not any(other.written for other in packages):
                raise
            continue  # the release's tag will give it the version of the others
        if not site:
            continue
        if not _is_in(top, site.path):
            raise SettingsError(
                f"{shown(site.path, each.plan.root)} is in a submodule or outside the "
                "repository, which a bump cannot change.",
                "Have that package's build read its version from a variable, and name it in "
                "version-env.",
            )
        if not each.package.settings.version_file and (
            doubts := list(Copies(each.project, site).doubts())
        ):
            raise SettingsError(
                "\n".join(doubts),
                "Make them agree, or name the file that is this package's own in version-file.",
            )
        sites.append(site)
    return sites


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
    """Refuses a version with which the packages could not be installed together."""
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


class _Change(msgspec.Struct):
    path: bytes
    before: bytes
    after: bytes

    @property
    def name(self) -> str:
        return os.fsdecode(self.path)


class _Intent(msgspec.Struct):
    """It is written before the first file changes, and removed after the commit."""

    request: str
    parent: str
    message: str
    changes: list[_Change]


@dataclass(frozen=True)
class _Committer:
    """Commits new contents of files, so that a kill at any moment leaves nothing half done."""

    git: Git
    """It runs at the top of the repository."""
    journal: Path
    request: str
    """This is what the user typed, which tells a second try from a new wish."""

    def recover(self) -> str | None:
        """Undoes what a killed run began. Returns its message if it did make this commit."""
        if not self.journal.exists():
            return None
        try:
            intent = msgspec.json.decode(self.journal.read_bytes(), type=_Intent)
        except msgspec.DecodeError:
            self.journal.unlink()  # any change that it told of is then refused as the user's own
            return None
        if self.git.resolve("HEAD") == intent.parent:
            self._undo([each for each in intent.changes if self._is_untouched(each)])
        is_done = self.git.resolve("HEAD^") == intent.parent and all(
            self._content(each) == each.after for each in intent.changes
        )
        self.journal.unlink()
        return intent.message if is_done and intent.request == self.request else None

    def commit(self, contents: Mapping[Path, bytes], message: str) -> None:
        changes = [
            _Change(
                os.fsencode(path.relative_to(self.git.folder).as_posix()),
                path.read_bytes(),
                content,
            )
            for path, content in contents.items()
        ]
        names = {each.name for each in changes}
        intent = _Intent(self.request, self.git("rev-parse", "HEAD"), message, changes)
        write_whole(self.journal, msgspec.json.encode(intent))
        try:
            rewrite_together(contents)
            # Given the names, `git commit` would hold its lock while the hooks run, and a kill
            # would leave that behind.
            self.git("add", "--update", "--", *names)
            staged = self.git("diff", "--cached", "--name-only", "--no-renames", "-z").split("\0")
            if odd := sorted(names.symmetric_difference(staged[:-1])):
                raise CheckError(
                    f"git would not commit just what was changed: look at {', '.join(odd)}.",
                    "Each must be tracked, and not marked assume-unchanged or skip-worktree.",
                )
            self.git("commit", "--quiet", f"--message={message}")
        except BaseException:  # a hook may refuse, or the user may stop it
            if self.git.resolve("HEAD") == intent.parent:
                self._undo(changes)
                self.journal.unlink()
            raise
        self.journal.unlink()

    def _content(self, change: _Change) -> bytes | None:
        path = self.git.folder / change.name
        return path.read_bytes() if path.is_file() else None

    def _is_untouched(self, change: _Change) -> bool:
        """An edit that the user has made since stays."""
        return self._content(change) in (change.before, change.after)

    def _undo(self, changes: list[_Change]) -> None:
        rewrite_together({self.git.folder / each.name: each.before for each in changes})
        if changes:
            self.git("reset", "--quiet", "--", *(each.name for each in changes))


@contextmanager
def _committing(top: Path, request: str) -> Iterator[_Committer]:
    """Lets only one bump run at a time in a working tree."""
    git = Git(top.resolve())
    journal = Path(git("rev-parse", "--absolute-git-dir"), "wheelyard-bump.json")
    with FileLock(journal.with_suffix(".lock")):
        yield _Committer(git, journal, request)

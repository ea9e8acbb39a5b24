"""The project's commits and tags, as a release sees them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from wheelyard.builders.source import changes, repository_of
from wheelyard.errors import CheckError, SettingsError
from wheelyard.git import Git
from wheelyard.index.hosting import tag_of
from wheelyard.plan.matrix import Plan
from wheelyard.release.versions import shared_version

_SHOWN_CHANGES = 8


@dataclass(frozen=True)
class Repository:
    plan: Plan

    def __post_init__(self) -> None:
        if not repository_of(self.plan.root) or not self.git.resolve("HEAD"):
            raise SettingsError(
                f"{self.plan.root} is not committed to git.",
                "A release is of a commit. Run `git init`, and make one.",
            )

    @property
    def git(self) -> Git:
        return Git(self.plan.root)

    @property
    def remote(self) -> str | None:
        """Where the tag is pushed. A GitHub release needs it there."""
        on_github = any(place.kind == "github" for place in self.plan.places)
        return self.plan.settings.remote or ("origin" if on_github else None)

    def require_clean(self, outputs: Sequence[Path] = ()) -> None:
        if found := changes(self.plan.root, [*self.plan.outputs, *outputs]):
            more = " and more" * (len(found) > _SHOWN_CHANGES)
            raise CheckError(
                f"The working tree has changes: {', '.join(found[:_SHOWN_CHANGES])}{more}.",
                "Commit them, stash them, or have git ignore them.",
            )

    def version(self) -> Version:
        """From the files, or for a project that has it in none, from the tag on this commit."""
        version = shared_version(self.plan) or max(
            self._tagged("--points-at", "HEAD"), default=None
        )
        if not version:
            raise SettingsError(
                "No file has the project's version.",
                "Name the file in version-file. If the build takes it from git, make the tag "
                "first.",
            )
        return version

    def require_forwards(self, version: Version, commit: str = "HEAD") -> None:
        """Tags on other branches do not count, so that an old line can still get fixes."""
        newest = max(self._tagged("--merged", commit), default=version)
        if newest > version:
            raise CheckError(
                f"{version} would go backwards from {tag_of(newest)}.",
                "Run `invoke bump` with a later version.",
            )

    def _tagged(self, *which: str) -> list[Version]:
        versions = []
        for name in self.git("tag", "--list", "--no-column", "v*", *which).split():
            with suppress(InvalidVersion):
                versions.append(Version(name))
        return versions

    def tagged_commit(self, version: Version) -> str | None:
        return self.git.resolve(f"refs/tags/{tag_of(version)}^{{commit}}")

    def pushed_commit(self, version: Version) -> str | None:
        """The commit that the remote's tag is on."""
        ref = f"refs/tags/{tag_of(version)}"
        lines = self.git("ls-remote", "--", self.remote, ref, f"{ref}^{{}}") if self.remote else ""
        return lines.splitlines()[-1].split()[0] if lines else None

    def tag(self, version: Version, commit: str) -> None:
        found = self.tagged_commit(version)
        if not found:
            self.git("tag", "--annotate", f"--message=Release {version}", tag_of(version), commit)
        elif found != commit:
            raise CheckError(
                f"{tag_of(version)} is already on the commit {found[:10]}.", "Run `invoke bump`."
            )

    def push_tag(self, version: Version) -> None:
        if self.remote and not self.pushed_commit(version):
            self.git("push", "--quiet", "--", self.remote, f"refs/tags/{tag_of(version)}")

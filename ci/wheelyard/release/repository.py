"""The project's commits and tags, as a release sees them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from wheelyard.builders.source import changes, repository_of
from wheelyard.errors import CheckError, SettingsError
from wheelyard.git import Git
from wheelyard.index.hosting import tag_of
from wheelyard.plan.matrix import Plan
from wheelyard.plan.version_files import tagged_versions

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

    def require_forwards(self, version: Version, commit: str = "HEAD") -> None:
        """Tags on other branches do not count, so that an old line can still get fixes."""
        newest = max(tagged_versions(self.git, "--merged", commit), default=version)
        if newest > version:
            raise CheckError(
                f"{version} would go backwards from {tag_of(newest)}.",
                "Run `invoke bump` with a later version.",
            )

    def tagged_commit(self, tag: str) -> str | None:
        return self.git.resolve(f"refs/tags/{tag}^{{commit}}")

    def pushed_tags(self) -> dict[str, str]:
        """Each of the remote's tags, with its commit."""
        return _commits(self.git("ls-remote", "--tags", "--", self.remote) if self.remote else "")

    def all_tags(self) -> dict[str, str]:
        """Here or on the remote, since a clone may lack some."""
        return (
            _commits(self.git.ask("show-ref", "--tags", "--dereference") or "") | self.pushed_tags()
        )

    def tag(self, tag: str, commit: str) -> None:
        found = self.tagged_commit(tag)
        if not found:
            self.git("tag", "--annotate", f"--message=Release {tag.removeprefix('v')}", tag, commit)
        elif found != commit:
            raise CheckError(f"{tag} is already on the commit {found[:10]}.", "Run `invoke bump`.")

    def push_tag(self, tag: str) -> None:
        if self.remote and tag not in self.pushed_tags():
            self.git("push", "--quiet", "--", self.remote, f"refs/tags/{tag}")

    def delete_tag(self, tag: str) -> None:
        if self.remote and tag in self.pushed_tags():
            self.git("push", "--quiet", "--delete", "--", self.remote, f"refs/tags/{tag}")
        self.git("update-ref", "-d", f"refs/tags/{tag}")


def _commits(listing: str) -> dict[str, str]:
    """An annotated tag's second line, with `^{}`, has its commit."""
    rows = (line.split() for line in listing.splitlines())
    return {ref.removeprefix("refs/tags/").removesuffix("^{}"): commit for commit, ref in rows}

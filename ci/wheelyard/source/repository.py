"""The project's commits and tags, as a release sees them.

A claim tells the release workflow that a tag is already being released from another machine. A tag
that a release makes says so in its message, whoever pushes it later. A tag that the user made is
theirs and may be signed, so a release that pushes it pushes a reference to it first.
"""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from packaging.version import Version

from wheelyard.errors import CheckError, SettingsError
from wheelyard.git import Git
from wheelyard.plan.matrix import Plan
from wheelyard.plan.tags import tag_of
from wheelyard.process import ProcessError
from wheelyard.source.checkout import changes, hidden_edits, repository_of
from wheelyard.source.versions import tagged_versions
from wheelyard.toolchain.lockfile import LOCK_NAME

_SHOWN_CHANGES = 8
_CLAIM = "Published-by: invoke release"
_CLAIMS = "refs/wheelyard/claims"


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
        """The tag is pushed to this remote. A GitHub release needs it there."""
        is_needed = any(each.kind.needs_pushed_tag for each in self.plan.destinations)
        return self.plan.settings.remote or ("origin" if is_needed else None)

    def require_clean(self, outputs: Sequence[Path] = ()) -> None:
        if found := changes(self.plan.root, [*self.plan.outputs, *outputs]):
            more = " and more" * (len(found) > _SHOWN_CHANGES)
            raise CheckError(
                f"The working tree has changes: {', '.join(found[:_SHOWN_CHANGES])}{more}.",
                "Commit them, stash them, or have git ignore them.",
            )
        settings = {self.plan.root / name for name in ("pyproject.toml", LOCK_NAME)}
        top = repository_of(self.plan.root) or self.plan.root
        # Other hidden edits do no harm, since a release builds from git's objects.
        for name in (each for each in hidden_edits(top) if top / each in settings):
            raise CheckError(
                f"{name} has changes that git was told to overlook, and a release would use them.",
                f"To see them, run `git update-index --no-skip-worktree {name}`, and the same with "
                "--no-assume-unchanged.",
            )

    @contextmanager
    def releasing(self) -> Iterator[None]:
        """Lets one release or nightly at a time publish from this repository."""
        lock = FileLock(self.git.common_folder / "wheelyard-release.lock")
        try:
            held = lock.acquire(blocking=False)
        except Timeout:
            print("Waiting for another release from this repository.", flush=True)
            held = lock.acquire()
        with held:
            yield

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
        """Returns the commit of each of the remote's tags."""
        return _commits(self.git("ls-remote", "--tags", "--", self.remote) if self.remote else "")

    def all_tags(self) -> dict[str, str]:
        """Returns the tags that are here or on the remote, since a clone may lack some."""
        return (
            _commits(self.git.ask("show-ref", "--tags", "--dereference") or "") | self.pushed_tags()
        )

    def check_tagging(self, tag: str, commit: str) -> None:
        """Tries all that making and pushing the tag takes, and changes nothing."""
        pushed = self.pushed_tags()
        if pushed.get(tag, commit) != commit:
            raise CheckError(
                f"On {self.remote}, {tag} is on another commit, {pushed[tag]:.10}.",
                "Run `git fetch --tags` to finish that release, or `invoke bump` for a new one.",
            )
        for other in (each for each in self.all_tags() if each.startswith(f"{tag}/")):
            raise CheckError(f"git cannot have {tag} beside the tag {other}.", "Rename that one.")
        if not self.tagged_commit(tag):
            self._try_a_tag(tag)
        if self.remote and tag not in pushed:
            # A hook is not told that a push is a trial, so it could upload something.
            trial = ("--dry-run", "--no-verify", "--", self.remote, f"{commit}:refs/tags/{tag}")
            self.git("push", "--quiet", *trial)

    def _try_a_tag(self, tag: str) -> None:
        """Makes the tag in an empty repository, with this one's identity and signing key."""
        if (left := self.git.common_folder / f"refs/tags/{tag}.lock").exists():
            raise CheckError(f"A git that was killed has left {left}.", "Remove it.")
        with tempfile.TemporaryDirectory() as folder:
            git = Git(Path(folder), self.git.settings_like(r"^(user|committer|tag|gpg)\."))
            git("init", "--quiet", "--template=")
            try:
                git("tag", "--annotate", "--message=trial", tag, git("mktree"))
            except ProcessError as error:
                raise CheckError(
                    f"git would not make the tag {tag}:\n{error.finished.tail}",
                    "Give git a name and an address, and the key if tag.gpgSign is on.",
                ) from None

    @property
    def push_url(self) -> str | None:
        """This is the remote's address as the user wrote it."""
        if not self.remote:
            return None
        urls = (self.git.ask("config", f"remote.{self.remote}.{key}") for key in ("pushurl", "url"))
        return next(filter(None, urls), self.remote)

    def tag(self, tag: str, commit: str, *, is_claimed: bool = True) -> None:
        """The release workflow leaves a claimed tag to the machine that made it."""
        found = self.tagged_commit(tag)
        if not found:
            message = f"Release {tag.removeprefix('v')}" + f"\n\n{_CLAIM}" * is_claimed
            self.git("tag", "--annotate", f"--message={message}", tag, commit)
        elif found != commit:
            raise CheckError(f"{tag} is already on the commit {found[:10]}.", "Run `invoke bump`.")

    def push_tag(self, tag: str) -> None:
        if self.remote and tag not in self.pushed_tags():
            # Other hosts have no such workflow, and may refuse the reference.
            if (self.plan.root / ".github").is_dir() and not _has_claim_in_message(self.git, tag):
                claim = f"refs/tags/{tag}:{_CLAIMS}/{tag}"
                self.git("push", "--quiet", "--force", "--", self.remote, claim)
            self.git("push", "--quiet", "--", self.remote, f"refs/tags/{tag}")

    def delete_tag(self, tag: str) -> None:
        if self.remote and tag in self.pushed_tags():
            self.git("push", "--quiet", "--delete", "--", self.remote, f"refs/tags/{tag}")
        self.git("update-ref", "-d", f"refs/tags/{tag}")


def is_claimed(git: Git, tag: str) -> bool:
    """Says whether another machine releases the tag. The claims must have been fetched."""
    claimed = git.resolve(f"{_CLAIMS}/{tag}")
    is_referred_to = bool(claimed and claimed == git.resolve(f"refs/tags/{tag}"))
    return is_referred_to or _has_claim_in_message(git, tag)


def _has_claim_in_message(git: Git, tag: str) -> bool:
    return _CLAIM in (git.ask("cat-file", "tag", f"refs/tags/{tag}") or "").splitlines()


def _commits(listing: str) -> dict[str, str]:
    """An annotated tag's second line, with `^{}`, has its commit."""
    rows = re.findall(r"(?m)^(\w+)[ \t](.+)", listing)  # a name may hold other kinds of space
    return {ref.removeprefix("refs/tags/").removesuffix("^{}"): commit for commit, ref in rows}

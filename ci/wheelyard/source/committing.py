"""Commits new contents of files, so that a kill at any moment leaves nothing half done."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
from filelock import FileLock

from wheelyard.errors import CheckError
from wheelyard.files import rewrite_together, write_whole
from wheelyard.git import Git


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
class Committer:
    git: Git
    """At the top of the repository."""
    journal: Path
    request: str
    """What the user typed, by which a second try is told from a new wish."""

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
def committing(top: Path, request: str) -> Iterator[Committer]:
    """Only one runs at a time in a working tree."""
    git = Git(top.resolve())
    journal = Path(git("rev-parse", "--absolute-git-dir"), "wheelyard-bump.json")
    with FileLock(journal.with_suffix(".lock")):
        yield Committer(git, journal, request)

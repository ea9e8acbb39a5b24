"""Keeps what is published from getting lost, and notices when an index has lost some of it."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.request import url2pathname

from wheelyard.errors import CheckError
from wheelyard.git import Git
from wheelyard.index.hosting import FILES, locked
from wheelyard.index.manifest import Record
from wheelyard.index.pages import is_relative
from wheelyard.index.store import GitIndex, Index
from wheelyard.plan.compatibility import listed
from wheelyard.plan.destinations import DEFAULT_FOLDER
from wheelyard.plan.tags import tag_of
from wheelyard.release.state import Release
from wheelyard.source.checkout import repository_of
from wheelyard.source.repository import Repository
from wheelyard.source.versions import released_in


def keep_from_git_clean(folder: Path, project: Path) -> None:
    """Makes an ignored folder an empty repository of its own, which `git clean -fdx` leaves."""
    top = repository_of(project)
    if not top or project.is_relative_to(folder) or not folder.resolve().is_relative_to(top):
        return
    git, folder = Git(top), folder.resolve()
    if (folder / ".git").exists():
        return
    # git cleans within any folder that has committed files, such as pages beside ignored wheels.
    kept = next((each for each in (folder, folder / FILES) if not git.files("--", each)), None)
    with locked(folder):
        if not kept or (kept / ".git").exists():
            return
        if not git.ask("--no-literal-pathspecs", "check-ignore", "--", kept / "any file"):
            if kept != project / DEFAULT_FOLDER:
                return  # it is there to be committed, which a repository within it would prevent
            _exclude(git, kept.relative_to(top).as_posix())
        kept.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=kept, prefix=".") as draft:
            Git(Path(draft))("init", "--quiet", "--template=")
            Path(draft, ".git").rename(kept / ".git")


def _exclude(git: Git, folder: str) -> None:
    path, pattern = git.common_folder / "info/exclude", re.sub(r"[\\*?[]", r"\\\g<0>", folder)
    path.parent.mkdir(exist_ok=True)
    with path.open("ab") as file:
        file.write(os.fsencode(f"\n/{pattern}/\n"))


@dataclass(frozen=True)
class Ledger:
    """Keeps a git ref for each version that an index has got, so that its loss would show."""

    repository: Repository
    index: Index

    @classmethod
    def of(cls, release: Release) -> Self | None:
        """Nightlies have none, since their index is meant to lose them."""
        is_kept = release.hosts and not release.plan.nightly
        return cls(release.repository, release.index) if is_kept else None

    def add(self, tag: str, commit: str) -> None:
        git, ref = self.repository.git, self._prefix + tag
        if git.resolve(ref) != commit:
            git("update-ref", ref, commit)
        if self._remote and tag not in self._pushed():
            git("push", "--quiet", "--no-verify", "--", self._remote, f"{ref}:{ref}")

    def require_whole(self, records: Iterable[Record], releasing: str) -> None:
        """A lost version may be released again, since that puts it back."""
        here, pushed = self._here(), self._pushed()
        kept = {each.release for each in records if not self._is_gone(each)}
        lost = [tag_of(each) for each in sorted(released_in(here | pushed)) if each not in kept]
        if not lost or releasing in lost:
            return
        forget = [f"git update-ref -d {self._prefix}{tag}" for tag in lost if tag in here]
        forget += [f"git push {self._remote} :{self._prefix}{tag}" for tag in lost if tag in pushed]
        raise CheckError(
            f"{self.index} has lost {listed(lost)}, which it had published.",
            "Restore it, with its yanks, from a backup. Or check out each tag, and release it "
            "again. To give those versions up, run:\n  " + "\n  ".join(forget),
        )

    def _is_gone(self, record: Record) -> bool:
        """Only a file that lies beside the index is looked for."""
        if not self.index.folder or not is_relative(record.url):
            return False
        return not (self.index.folder / url2pathname(record.url.partition("?")[0])).exists()

    @property
    def _prefix(self) -> str:
        """An index in another place starts a ledger of its own."""
        index = self.index
        if isinstance(index, GitIndex):
            place = f"{index.remote} {index.branch} {Path(index.path).as_posix()}"
        else:
            place = Path(os.path.relpath(index.root, self.repository.plan.root)).as_posix()
        return f"refs/wheelyard/{hashlib.sha256(os.fsencode(place)).hexdigest()[:8]}/"

    @property
    def _remote(self) -> str | None:
        """Only an index in git is the same one for every clone."""
        return self.repository.remote if isinstance(self.index, GitIndex) else None

    def _here(self) -> set[str]:
        return self._tags(self.repository.git("for-each-ref", self._prefix))

    def _pushed(self) -> set[str]:
        git, remote = self.repository.git, self._remote
        return self._tags(git("ls-remote", "--", remote, f"{self._prefix}*") if remote else "")

    def _tags(self, listing: str) -> set[str]:
        return set(re.findall(rf"{self._prefix}(.+)", listing))

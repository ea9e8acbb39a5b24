"""Clones that a build works in, and a commit's files as git's objects have them."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from wheelyard.git import Git
from wheelyard.plan.tags import TAG_PREFIX
from wheelyard.source.lfs import fill_pointers

_GITLINK = "160000"
_SYMLINK = "120000"
_AT_ONCE = 200
# Nothing in the user's own settings may change a file on its way out of a commit.
_AS_COMMITTED = (
    ("core.attributesFile", os.devnull),
    ("core.autocrlf", "false"),
    ("core.eol", "lf"),
    ("core.fsmonitor", "false"),
    ("core.hooksPath", os.devnull),
    ("core.sparseCheckout", "false"),
    ("submodule.recurse", "false"),
)


def empty_clone(top: Path, destination: Path) -> Git:
    """Makes a clone with no files, for builds that ask git. It borrows the objects."""
    Git(top)("clone", "--quiet", "--shared", "--no-checkout", "--template=", top, destination)
    git = Git(destination, _AS_COMMITTED)
    # `git describe` would take a release's version from a nightly's tag.
    delete_tags(git, f"{TAG_PREFIX}*")
    return git


def delete_tags(clone: Git, *which: str, but: str | None = None) -> None:
    names = clone("tag", "--list", "--no-column", *which).split("\n")
    in_batches(clone, ("tag", "--delete"), [name for name in names if name and name != but])


def in_batches(git: Git, command: Sequence[str], names: Sequence[str]) -> list[str]:
    """Runs the command for more names than a command line holds. Returns the lines of output."""
    batches = (names[start : start + _AT_ONCE] for start in range(0, len(names), _AT_ONCE))
    return [line for each in batches for line in git(*command, "--", *each).split("\n")]


def submodules_of(folder: Path) -> dict[str, str]:
    """Returns the commit of each, by its path."""
    return _entries(folder, _GITLINK)


def _entries(folder: Path, mode: str) -> dict[str, str]:
    entries = (line.partition("\t") for line in Git(folder).files("--stage"))
    return {path: details.split()[1] for details, _, path in entries if details.startswith(mode)}


def check_out(top: Path, commit: str, destination: Path) -> None:
    """Reads no file of the working tree. A submodule that is not checked out stays empty."""
    git = empty_clone(top, destination)
    (destination / ".git/info").mkdir(exist_ok=True)
    (destination / ".git/info/attributes").write_text("* -filter\n")
    if Git(top).settings_like(r"^remote\..*\.promisor$"):
        # A partial clone fetches the files that it lacks once something reads them.
        nothing = Git(top)("hash-object", "-t", "tree", os.devnull)
        Git(top)("diff", "--shortstat", "--no-renames", nothing, commit)
    git("reset", "--quiet", "--hard", commit)
    filled = fill_pointers(top, destination, git.files())
    in_batches(git, ("update-index", "--assume-unchanged"), filled)
    for name, pinned in submodules_of(destination).items():
        if (top / name / ".git").exists():
            check_out(top / name, pinned, destination / name)


def links_out_of(clone: Path, within: Path | None = None) -> Iterator[Path]:
    """Yields the committed links through which a build would read this machine's own files."""
    folder = within or clone
    for link in (folder / name for name in _entries(folder, _SYMLINK)):
        if link.exists() and not link.resolve().is_relative_to(clone.resolve()):
            yield link.relative_to(clone)
    for name in submodules_of(folder):
        if (folder / name / ".git").exists():
            yield from links_out_of(clone, folder / name)


def hidden_edits(top: Path) -> Iterator[str]:
    """Yields the edited files that skip-worktree or assume-unchanged hides from `git status`."""
    git, flagged = Git(top), {}
    for details, _, name in (line.partition("\t") for line in git.files("-v", "--stage")):
        flag, mode, blob, _ = details.split()
        if mode == _GITLINK and (top / name / ".git").exists():
            yield from (f"{name}/{each}" for each in hidden_edits(top / name))
        elif flag != "H" and mode != _SYMLINK and (top / name).is_file():
            flagged[name] = blob
    on_disk = in_batches(git, ("hash-object",), list(flagged))
    yield from (name for name, blob in zip(flagged, on_disk, strict=True) if blob != flagged[name])

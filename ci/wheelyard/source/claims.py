"""Tells the release workflow that a tag is already being released from another machine.

A tag that a release makes says so in its message, whoever pushes it later. A tag that the user
made is theirs and may be signed, so a release that pushes it pushes a reference to it first.
"""

from wheelyard.git import Git

CLAIM = "Published-by: invoke release"


def push_claim(git: Git, remote: str, tag: str) -> None:
    # Other hosts have no such workflow, and may refuse the reference.
    if (git.folder / ".github").is_dir() and not _says_so(git, tag):
        git("push", "--quiet", "--force", "--", remote, f"refs/tags/{tag}:{_reference(tag)}")


def is_claimed(git: Git, tag: str) -> bool:
    """The workflow has fetched the tag and the references."""
    claimed = git.resolve(_reference(tag))
    return _says_so(git, tag) or bool(claimed and claimed == git.resolve(f"refs/tags/{tag}"))


def _says_so(git: Git, tag: str) -> bool:
    return CLAIM in (git.ask("cat-file", "tag", f"refs/tags/{tag}") or "").splitlines()


def _reference(tag: str) -> str:
    return f"refs/wheelyard/claims/{tag}"

"""What a build can start from: a working tree, a commit or an sdist."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class WorkingTree:
    """A project's folder as it is now, with or without git."""

    project: Path


@dataclass(frozen=True)
class Commit:
    """A project's folder as a commit of its repository has it."""

    project: Path
    revision: str
    tag: str | None = None
    """A build that asks git for its version sees no other release tag on the commit."""


@dataclass(frozen=True)
class Sdist:
    """A source distribution, from which wheels are built as it is."""

    archive: Path


Source = WorkingTree | Commit | Sdist

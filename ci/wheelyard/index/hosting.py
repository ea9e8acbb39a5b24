"""Keeps wheels in a folder that an index links to."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock

from wheelyard.errors import CheckError, PublishError
from wheelyard.files import remove_drafts, replacing, sha256_of

# No label has a hyphen, so no channel can have this name.
FILES = "wheel-files"
_LOCK = ".wheelyard.lock"


def file_url(base: str, name: str) -> str:
    """Some hosts take a bare `+` for a space."""
    return quote(base.rstrip("/"), safe=":/%@~,;=&!$'()*[]") + "/" + quote(name)


@contextmanager
def locked(root: Path) -> Iterator[None]:
    """Holds the lock that every writer takes of the files, pages and manifest in `root`."""
    with FileLock(root / _LOCK):
        yield


def is_published(path: Path, sha256: str) -> bool:
    """Says whether `path` has these bytes already. Other bytes there are an error."""
    if path.exists() and sha256_of(path) != sha256:
        raise PublishError(
            f"{path} is published with other bytes.",
            "Published files never change. Release this as a new version.",
        )
    return path.exists()


def publish_file(source: Path, path: Path, sha256: str) -> None:
    """Puts just the bytes with this hash at `path`, if nothing is there. It needs the lock."""
    if is_published(path, sha256):
        return
    remove_drafts(path.parent)
    with replacing(path) as draft:
        shutil.copyfile(source, draft)
        if sha256_of(draft) != sha256:
            raise CheckError(f"{source} changed after it was checked.", "Run the command again.")


def require_writable(folder: Path) -> None:
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise PublishError(f"{nearest} is not a folder that can be written to.")

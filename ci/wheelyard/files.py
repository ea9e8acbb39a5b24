"""Files that appear whole or not at all."""

import hashlib
import os
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from wheelyard.errors import SettingsError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Write to the path that this yields. It takes the place of `path` if all goes well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(8).hex()}.part")  # which no other writer has
    try:
        yield draft
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: Path) -> None:
    """Removes what killed writers left. It needs the lock of all the folder's writers."""
    for draft in folder.glob(f".{'[0-9a-f]' * 16}.part"):
        draft.unlink()


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


def copy_whole(source: Path, destination: Path) -> None:
    with replacing(destination) as draft:
        shutil.copyfile(source, draft)


def rewrite_together(contents: Mapping[Path, bytes]) -> None:
    """Replaces a user's files once all are written, keeping their modes and the links to them.

    The drafts have fixed names, so that a second try removes those of one that was killed.
    """
    real = {path.resolve(): content for path, content in contents.items()}
    drafts = {path: path.with_name(f".{path.name}.wheelyard-draft") for path in real}
    changed = [path for path in real if not path.exists() or path.read_bytes() != real[path]]
    try:
        for path in changed:
            path.parent.mkdir(parents=True, exist_ok=True)
            with drafts[path].open("wb") as draft:
                draft.write(real[path])
                draft.flush()
                os.fsync(draft.fileno())  # some file systems report a full disk only here
            if path.exists():
                shutil.copymode(path, drafts[path])
        for path in changed:
            os.replace(drafts[path], path)
    finally:
        for each in drafts.values():
            each.unlink(missing_ok=True)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_script(path: Path, text: str) -> None:
    """Never through what is there, which may be a link into a shared toolchain."""
    write_whole(path, os.fsencode(text))
    path.chmod(0o755)


def write_forwarder(path: Path, *command: str | Path) -> None:
    """A script that runs `command`, followed by its own arguments."""
    write_script(path, f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')


def read_bytes(path: Path) -> bytes:
    """Reads a text file whose encoding an edit will keep."""
    content = path.read_bytes()
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise SettingsError(f"{path} is UTF-16.", "Save it as UTF-8.")
    return content


def typed_path(text: str, base: Path) -> Path:
    """Reads a path as people type it: from `base`, or from `~`, which no shell has expanded."""
    if "\0" in text:
        raise SettingsError(f"{text!r} is not a path.")
    return Path(os.path.abspath(base / os.path.expanduser(text)))


def files_like(folder: Path, pattern: str) -> list[Path]:
    """Leaves out folders, and hidden files such as the `._` twins that macOS makes."""
    found = folder.glob(pattern)
    return sorted(path for path in found if not path.name.startswith(".") and not path.is_dir())

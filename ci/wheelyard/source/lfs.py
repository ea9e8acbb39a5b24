"""Puts the content of Git LFS files in the place of their pointers."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from wheelyard.audit.findings import some
from wheelyard.errors import CheckError
from wheelyard.files import sha256_of
from wheelyard.git import Git
from wheelyard.process import ProcessError

_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\n(?:ext-.*\n)*"
    rb"oid sha256:([0-9a-f]{64})\r?\nsize \d+\s*"
)
_LARGEST_POINTER = 1024
_REMEDY = "Install git-lfs, and run `git lfs pull`."


def pointers_in(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """Returns the hash of the content that each pointer among the files stands for."""
    pointers = {}
    for name in names:
        path = folder / name
        is_small = path.is_file() and path.stat().st_size <= _LARGEST_POINTER
        if is_small and not path.is_symlink() and (found := _POINTER.fullmatch(path.read_bytes())):
            pointers[name] = found[1].decode()
    return pointers


def fill_pointers(repository: Path | None, copy: Path, names: Iterable[str]) -> list[str]:
    """Fills those in `copy` from the repository's store, or its remote. Returns their names."""
    if not (pointers := pointers_in(copy, names)):
        return []
    problem = f"These are Git LFS pointers, and their content is missing: {some(tuple(pointers))}."
    if not repository:
        raise CheckError(problem, "Build from a clone, rather than from an archive of it.")
    git = Git(repository)
    store = git.common_folder / (git.ask("config", "--path", "lfs.storage") or "lfs") / "objects"
    stored = {name: store / oid[:2] / oid[2:4] / oid for name, oid in pointers.items()}
    if not all(map(Path.is_file, stored.values())):
        try:
            git("lfs", "fetch", "--include=", "--exclude=")  # whatever the user's settings omit
        except ProcessError as error:
            raise CheckError(f"{problem}\n{error}", _REMEDY) from None
    for name, path in stored.items():
        if not path.is_file():
            raise CheckError(problem, _REMEDY)
        shutil.copyfile(path, copy / name)
        if sha256_of(copy / name) != pointers[name]:
            raise CheckError(
                f"{path}, the Git LFS content of {name}, is damaged.",
                "Remove it, so that it is fetched again.",
            )
    return list(pointers)

"""A clean copy of the checkout, so that no build writes to it or picks up its leftovers."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from wheelyard import process
from wheelyard.audit.facts.reading import read_host_facts
from wheelyard.errors import CheckError, SettingsError, nearest
from wheelyard.toolchain.cache import CACHE_TAG

_OUTPUT_FOLDERS = {"build", "dist", "releases", ".nox", ".tox", ".eggs"}
_GITLINK = "160000"
_GIT_PLACES = re.compile(
    r"GIT_((COMMON_)?DIR|(IMPLICIT_)?WORK_TREE|(INDEX|GRAFT|SHALLOW)_FILE|PREFIX|NAMESPACE|CONFIG"
    r"|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES)"
)


def stage(project: Path, destination: Path, submodules: Sequence[str] | None) -> Path:
    """Copy what a commit of everything would hold. Returns the project's place in the copy."""
    top = _repository_of(project)
    if top is None:
        for path in _loose_files(project):
            _copy(path, destination / path.relative_to(project))
        return destination
    _check_submodules(project, submodules)
    _stage_repository(top, destination, project)
    return destination / project.relative_to(top)


def environ_outside_git() -> dict[str, str]:
    """A git hook exports the user's repository and index, which git in a copy would then edit."""
    return {name: value for name, value in os.environ.items() if not _GIT_PLACES.fullmatch(name)}


def _git(folder: Path, *arguments: str | Path) -> str:
    command = ["git", "--no-optional-locks", "--literal-pathspecs", *arguments]
    purpose = f"run git {arguments[0]} in {folder}"
    return process.read(command, purpose, cwd=folder, env=environ_outside_git())


def _listed(folder: Path, *arguments: str | Path) -> list[str]:
    return _git(folder, "ls-files", "-z", *arguments).split("\0")[:-1]


def _repository_of(project: Path) -> Path | None:
    """Not a repository that the project merely lies in, such as an unpacked sdist's."""
    for folder in (project, *project.parents):
        if (folder / ".git").exists():
            return folder if folder == project or _listed(project) else None
    return None


def _submodules(folder: Path) -> list[str]:
    entries = (line.partition("\t") for line in _listed(folder, "--stage"))
    return [path for details, _, path in entries if details.startswith(_GITLINK)]


def _check_submodules(project: Path, needed: Sequence[str] | None) -> None:
    known = _submodules(project)
    for name in known if needed is None else (Path(each).as_posix() for each in needed):
        if name not in known:
            raise SettingsError(f"{name!r} is not a git submodule.", nearest(name, known))
        if not (project / name / ".git").exists():
            raise SettingsError(
                f"The git submodule {project / name} is not checked out.",
                "Run `git submodule update --init --recursive`. If the build does not need it, "
                "list those that it does need in the submodules setting.",
            )
        if needed is None:
            _check_submodules(project / name, None)


def _stage_repository(top: Path, destination: Path, project: Path) -> None:
    # With history, for builds that take their version from git. The objects are borrowed.
    _git(top, "clone", "--quiet", "--shared", "--no-checkout", "--template=", top, destination)
    if _git(top, "rev-list", "--all", "--max-count=1"):
        _git(destination, "reset", "--quiet")
    new = _listed(top, "--others", "--exclude-standard", "--", project)
    # A vendored library is committed; one that git has never seen was left by a build.
    new = [name for name in new if not _is_leftover(project, top / name) and name[-3:] != ".so"]
    for name in {*_listed(top), *new}:
        path = top / name
        if (path / ".git").exists() and not path.is_symlink():
            _stage_repository(path, destination / name, path)
        elif path.is_symlink() or path.is_file():
            _copy(path, destination / name)
        elif path.is_dir():  # a submodule that is not checked out
            (destination / name).mkdir(parents=True, exist_ok=True)
    # So that backends which ask git for the list of files see the new ones too.
    if added := [name for name in _listed(destination, "--others") if name[-1] != "/"]:
        names = destination / ".git/new-files"
        names.write_bytes(b"\0".join(map(os.fsencode, added)))
        _git(destination, "add", "-fN", "--pathspec-file-nul", f"--pathspec-from-file={names}")


def _loose_files(project: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(project):
        here = Path(parent)
        folders[:] = [name for name in folders if not _is_leftover(project, here / name)]
        links = [name for name in folders if (here / name).is_symlink()]
        yield from (here / name for name in files + links if name != ".git")


def _is_leftover(project: Path, path: Path) -> bool:
    parts = path.relative_to(project).parts
    if parts[0] in _OUTPUT_FOLDERS or {"__pycache__", ".git"}.intersection(parts):
        return True
    # An old SOURCES.txt would hide gaps in MANIFEST.in, but an sdist's own may be its only list.
    if any(part.endswith(".egg-info") for part in parts):
        return not (project / "PKG-INFO").exists()
    folders = (path, project / parts[0])
    return any((each / tag).exists() for each in folders for tag in ("pyvenv.cfg", CACHE_TAG))


def _copy(path: Path, destination: Path) -> None:
    if path.suffix == ".pyd" or (path.suffix == ".so" and _is_old_extension(path)):
        return
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(path, destination, follow_symlinks=False)


def _is_old_extension(path: Path) -> bool:
    if any(tag in path.name for tag in (".cpython-", ".abi3.")):
        return True
    with suppress(CheckError, OSError):
        if binary := read_host_facts(path):
            return binary.is_extension
    return True  # not a library that anything could load

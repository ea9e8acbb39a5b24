"""Copies of a commit or of a working tree, made without the leftovers of earlier builds."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

from wheelyard.errors import CheckError, SettingsError, nearest
from wheelyard.files import sha256_of
from wheelyard.git import Git
from wheelyard.plan.destinations import DEFAULT_FOLDER
from wheelyard.plan.tags import TAG_PREFIX
from wheelyard.process import ProcessError
from wheelyard.toolchain.cache import CACHE_TAG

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
_OUTPUT_FOLDERS = {"build", "dist", DEFAULT_FOLDER, ".nox", ".tox", ".eggs"}
_OF_AN_INDEX = re.compile(r"(^|/)(index\.html|wheelyard-index\.json)$")
_LFS_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\n(?:ext-.*\n)*"
    rb"oid sha256:([0-9a-f]{64})\r?\nsize \d+\s*"
)
_LARGEST_POINTER = 1024
_LFS_REMEDY = "Install git-lfs, and run `git lfs pull`."
_SHOWN_POINTERS = 3
_LIBRARY_OF_TORCH = re.compile(r"lib(torch|c10)[._-]")


def repository_of(project: Path) -> Path | None:
    """Returns the top of the project's repository. One that tracks none of it does not count."""
    for folder in (project, *project.parents):
        if (folder / ".git").exists():
            return folder if folder == project or Git(project).files() else None
    return None


def source_files(project: Path) -> list[str]:
    """Returns the paths of the project's files, without those of submodules."""
    if repository_of(project):
        return Git(project).files("--cached", "--others", "--exclude-standard")
    return sorted(path.relative_to(project).as_posix() for path in _loose_files(project, ()))


def changes(project: Path, outputs: Sequence[Path]) -> list[str]:
    """Returns the files that a build would see otherwise than they are committed."""
    top = repository_of(project) or project
    return list(_changes(top, project, outputs))


def _changes(top: Path, project: Path, outputs: Sequence[Path]) -> Iterator[str]:
    options = ("--no-renames", "--untracked-files=no", "--ignore-submodules=dirty")
    for entry in Git(top)("status", "--porcelain", "-z", *options).split("\0")[:-1]:
        name = entry[3:]
        # An index that is committed beside the sources is changed by the release itself.
        if not (any(map((top / name).is_relative_to, outputs)) and _OF_AN_INDEX.search(name)):
            yield name
    yield from _new_files(top, project, outputs)
    for name in _submodules_of(top):
        if (top / name / ".git").exists():
            yield from (f"{name}/{each}" for each in _changes(top / name, top / name, ()))


def hidden_edits(top: Path) -> Iterator[str]:
    """Yields the edited files that skip-worktree or assume-unchanged hides from `git status`."""
    git, flagged = Git(top), {}
    for details, _, name in (line.partition("\t") for line in git.files("-v", "--stage")):
        flag, mode, blob, _ = details.split()
        if mode == _GITLINK and (top / name / ".git").exists():
            yield from (f"{name}/{each}" for each in hidden_edits(top / name))
        elif flag != "H" and mode != _SYMLINK and (top / name).is_file():
            flagged[name] = blob
    on_disk = _in_batches(git, ("hash-object",), list(flagged))
    yield from (name for name, blob in zip(flagged, on_disk, strict=True) if blob != flagged[name])


def check_out(top: Path, commit: str, destination: Path) -> None:
    """Copies a commit from git's objects. A submodule that is not checked out stays empty."""
    git = _empty_clone(top, destination)
    (destination / ".git/info").mkdir(exist_ok=True)
    (destination / ".git/info/attributes").write_text("* -filter\n")
    if Git(top).settings_like(r"^remote\..*\.promisor$"):
        # A partial clone fetches the files that it lacks once something reads them.
        nothing = Git(top)("hash-object", "-t", "tree", os.devnull)
        Git(top)("diff", "--shortstat", "--no-renames", nothing, commit)
    git("reset", "--quiet", "--hard", commit)
    filled = _fill_pointers(top, destination, git.files())
    _in_batches(git, ("update-index", "--assume-unchanged"), filled)
    for name, pinned in _submodules_of(destination).items():
        if (top / name / ".git").exists():
            check_out(top / name, pinned, destination / name)


def links_out_of(clone: Path, within: Path | None = None) -> Iterator[Path]:
    """Yields the committed links through which a build would read this machine's own files."""
    folder = within or clone
    for link in (folder / name for name in _entries(folder, _SYMLINK)):
        if link.exists() and not link.resolve().is_relative_to(clone.resolve()):
            yield link.relative_to(clone)
    for name in _submodules_of(folder):
        if (folder / name / ".git").exists():
            yield from links_out_of(clone, folder / name)


def stage(
    project: Path, destination: Path, submodules: Sequence[str] | None, outputs: Sequence[Path] = ()
) -> Path:
    """Copies the working tree without its leftovers. Returns the project's place in the copy."""
    top = repository_of(project)
    if top is None:
        paths = (path for path in _loose_files(project, outputs) if not _is_old_extension(path))
        names = [path.relative_to(project).as_posix() for path in paths]
        for name in names:
            _copy(project / name, destination / name)
        _fill_pointers(None, destination, names)
        return destination
    check_submodules(project, submodules)
    _stage_repository(top, destination, project, outputs)
    return destination / project.relative_to(top)


def _stage_repository(top: Path, destination: Path, project: Path, outputs: Sequence[Path]) -> None:
    git, tracked = _empty_clone(top, destination), Git(top).files()
    if Git(top).resolve("HEAD"):
        git("reset", "--quiet")
    for name in {*tracked, *_new_files(top, project, outputs)}:
        path = top / name
        if (path / ".git").exists() and not path.is_symlink():
            _stage_repository(path, destination / name, path, ())
        elif path.is_symlink() or path.is_file():
            _copy(path, destination / name)
        elif path.is_dir():  # a submodule that is not checked out
            (destination / name).mkdir(parents=True, exist_ok=True)
    # Some backends pack what git lists, so it must list here just what it lists in the checkout.
    committed, present = set(git.files()), {*git.files("--others")}
    _in_batches(git, ("update-index", "--force-remove"), sorted(committed - {*tracked}))
    _in_batches(git, ("add", "--force", "--intent-to-add"), sorted(present.intersection(tracked)))
    filled = committed.intersection(_fill_pointers(top, destination, tracked))
    _in_batches(git, ("update-index", "--assume-unchanged"), sorted(filled))


def _new_files(top: Path, project: Path, outputs: Sequence[Path]) -> list[str]:
    new = Git(top).files("--others", "--exclude-standard", "--", project)
    # A vendored library is committed; one that git has never seen was left by a build.
    return [
        name
        for name in new
        if not name.endswith((".so", ".pyd")) and not _is_leftover(project, top / name, outputs)
    ]


def _loose_files(project: Path, outputs: Sequence[Path]) -> Iterator[Path]:
    for parent, folders, files in os.walk(project):
        here = Path(parent)
        folders[:] = [name for name in folders if not _is_leftover(project, here / name, outputs)]
        links = [name for name in folders if (here / name).is_symlink()]
        yield from (here / name for name in files + links if name != ".git")


def _is_leftover(project: Path, path: Path, outputs: Sequence[Path]) -> bool:
    if any(path.is_relative_to(each) and not project.is_relative_to(each) for each in outputs):
        return True
    parts = path.relative_to(project).parts
    if parts[0] in _OUTPUT_FOLDERS or {"__pycache__", ".git"}.intersection(parts):
        return True
    # An old SOURCES.txt would hide gaps in MANIFEST.in, but an sdist's own may be its only list.
    if any(part.endswith(".egg-info") for part in parts):
        return not (project / "PKG-INFO").exists()
    folders = (path, project / parts[0])
    return any((each / tag).exists() for each in folders for tag in ("pyvenv.cfg", CACHE_TAG))


def _copy(path: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(path, destination, follow_symlinks=False)


def _is_old_extension(path: Path) -> bool:
    """Without git, only a file's name and content tell it from a vendored library."""
    if path.suffix != ".so":
        return path.suffix == ".pyd"
    if any(tag in path.name for tag in (".cpython-", ".abi3.")):
        return True
    from elftools.elf.elffile import ELFFile

    # The library raises errors of many kinds for a file that is no whole ELF file.
    with suppress(Exception), path.open("rb") as file:
        elf = ELFFile(file)
        dynamic: Any = elf.get_section_by_name(".dynamic")
        symbols: Any = elf.get_section_by_name(".dynsym")
        if any(_LIBRARY_OF_TORCH.match(tag.needed) for tag in dynamic.iter_tags("DT_NEEDED")):
            return True
        return any(
            each.name.startswith(("PyInit_", "PyModExport_")) and each["st_shndx"] != "SHN_UNDEF"
            for each in symbols.iter_symbols()
        )
    return False


def check_submodules(project: Path, needed: Sequence[str] | None) -> None:
    known = _submodules_of(project)
    for name in known if needed is None else (PureWindowsPath(each).as_posix() for each in needed):
        if name not in known:
            raise SettingsError(f"{name!r} is not a git submodule.", nearest(name, known))
        if not (project / name / ".git").exists():
            raise SettingsError(
                f"The git submodule {project / name} is not checked out.",
                "Run `git submodule update --init --recursive`. If the build does not need it, "
                "list those that it does need in the submodules setting.",
            )
        if needed is None:
            check_submodules(project / name, None)


def _empty_clone(top: Path, destination: Path) -> Git:
    """Makes a clone with no files, for builds that ask git. It borrows the objects."""
    Git(top)("clone", "--quiet", "--shared", "--no-checkout", "--template=", top, destination)
    git = Git(destination, _AS_COMMITTED)
    # `git describe` would take a release's version from a nightly's tag.
    delete_tags(git, f"{TAG_PREFIX}*")
    return git


def delete_tags(clone: Git, *which: str, but: str | None = None) -> None:
    names = clone("tag", "--list", "--no-column", *which).split("\n")
    _in_batches(clone, ("tag", "--delete"), [name for name in names if name and name != but])


def _in_batches(git: Git, command: Sequence[str], names: Sequence[str]) -> list[str]:
    """Runs the command for more names than a command line holds. Returns the lines of output."""
    batches = (names[start : start + _AT_ONCE] for start in range(0, len(names), _AT_ONCE))
    return [line for each in batches for line in git(*command, "--", *each).split("\n")]


def _submodules_of(folder: Path) -> dict[str, str]:
    """Returns the commit of each submodule, by its path."""
    return _entries(folder, _GITLINK)


def _entries(folder: Path, mode: str) -> dict[str, str]:
    entries = (line.partition("\t") for line in Git(folder).files("--stage"))
    return {path: details.split()[1] for details, _, path in entries if details.startswith(mode)}


def _pointers_in(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """Returns the hash of the content that each pointer among the files stands for."""
    pointers = {}
    for name in names:
        path = folder / name
        is_small = path.is_file() and path.stat().st_size <= _LARGEST_POINTER
        if (
            is_small
            and not path.is_symlink()
            and (found := _LFS_POINTER.fullmatch(path.read_bytes()))
        ):
            pointers[name] = found[1].decode()
    return pointers


def _fill_pointers(repository: Path | None, copy: Path, names: Iterable[str]) -> list[str]:
    """Replaces the Git LFS pointers in `copy` with their content, and returns their names."""
    if not (pointers := _pointers_in(copy, names)):
        return []
    shown = "; ".join([*pointers][:_SHOWN_POINTERS])
    if (more := len(pointers) - _SHOWN_POINTERS) > 0:
        shown += f"; and {more} more"
    problem = f"These are Git LFS pointers, and their content is missing: {shown}."
    if not repository:
        raise CheckError(problem, "Build from a clone, rather than from an archive of it.")
    git = Git(repository)
    store = git.common_folder / (git.ask("config", "--path", "lfs.storage") or "lfs") / "objects"
    stored = {name: store / oid[:2] / oid[2:4] / oid for name, oid in pointers.items()}
    if not all(map(Path.is_file, stored.values())):
        try:
            git("lfs", "fetch", "--include=", "--exclude=")  # whatever the user's settings omit
        except ProcessError as error:
            raise CheckError(f"{problem}\n{error}", _LFS_REMEDY) from None
    for name, path in stored.items():
        if not path.is_file():
            raise CheckError(problem, _LFS_REMEDY)
        shutil.copyfile(path, copy / name)
        if sha256_of(copy / name) != pointers[name]:
            raise CheckError(
                f"{path}, the Git LFS content of {name}, is damaged.",
                "Remove it, so that it is fetched again.",
            )
    return list(pointers)

"""A clean copy of the checkout, so that no build writes to it or picks up its leftovers."""

import codecs
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

from packaging.version import Version

from wheelyard.audit.facts.reader import read_host_facts
from wheelyard.errors import CheckError, SettingsError, nearest
from wheelyard.git import Git
from wheelyard.plan.compatibility import listed
from wheelyard.plan.matrix import Plan
from wheelyard.plan.packages import DEFAULT_FOLDER
from wheelyard.source.clones import (
    check_out,
    delete_tags,
    empty_clone,
    hidden_edits,
    in_batches,
    links_out_of,
    submodules_of,
)
from wheelyard.source.lfs import fill_pointers
from wheelyard.source.versions import shared_version, version_edits
from wheelyard.toolchain.cache import CACHE_TAG, Cache

_OUTPUT_FOLDERS = {"build", "dist", DEFAULT_FOLDER, ".nox", ".tox", ".eggs"}
_OF_AN_INDEX = re.compile(r"(^|/)(index\.html|wheelyard-index\.json)$")


@dataclass(frozen=True)
class Snapshot:
    """One copy serves a whole run, so that an edit does not reach only some of the wheels."""

    checkout: Path
    project: Path
    source: str | None
    """Git's ID of the tree, if the copy is exactly what is committed."""

    def copy_to(self, destination: Path, path: str) -> Path:
        """Returns the place in the new copy of the project's folder `path`."""
        shutil.copytree(self.checkout, destination, symlinks=True)
        return destination / self.project.relative_to(self.checkout) / path


@contextmanager
def take_snapshot(
    plan: Plan, cache: Cache, commit: str | None = None, tag: str | None = None
) -> Iterator[Snapshot]:
    """Copies `commit`, whose release has `tag`, or without one, the working tree."""
    with cache.in_use(), cache.work_folder() as folder:
        checkout, top = folder / "checkout", repository_of(plan.root)
        if top and (chosen := commit or _unchanged_commit(top, plan)):
            snapshot = _of_commit(plan, top, chosen, checkout)
            if commit:
                _require_self_contained(plan, snapshot)
        else:
            project = stage(plan.root, checkout, plan.settings.submodules, plan.outputs)
            snapshot = Snapshot(checkout, project, None)
        _refuse_byte_order_marks(plan)
        if plan.nightly:
            _stamp(replace(plan, root=snapshot.project), plan.nightly)
        elif tag and Git(checkout).resolve(f"refs/tags/{tag}"):
            # `git describe` could choose a release candidate's tag on the same commit.
            delete_tags(Git(checkout), "--points-at", "HEAD", "v*", but=tag)
        yield snapshot


def _unchanged_commit(top: Path, plan: Plan) -> str | None:
    commit = Git(top).resolve("HEAD")
    return None if changes(plan.root, plan.outputs) or any(hidden_edits(top)) else commit


def _of_commit(plan: Plan, top: Path, commit: str, checkout: Path) -> Snapshot:
    _check_submodules(plan.root, plan.settings.submodules)
    check_out(top, commit, checkout)
    tree = None if any(links_out_of(checkout)) else Git(checkout)("rev-parse", "HEAD^{tree}")
    return Snapshot(checkout, checkout / plan.root.relative_to(top), tree)


def _require_self_contained(plan: Plan, snapshot: Snapshot) -> None:
    if not snapshot.source:
        raise CheckError(
            "These links lead out of the commit, to files of this machine: "
            f"{listed(links_out_of(snapshot.checkout))}.",
            "Make them relative links within the repository, or have git ignore them.",
        )
    here, committed = (
        shared_version(replace(plan, root=each)) for each in (plan.root, snapshot.project)
    )
    if here != committed:
        raise CheckError(
            f"The version is {here} in the working tree, but {committed} in the commit.",
            "Commit the file that has it. git may have been told to overlook its changes.",
        )


def _refuse_byte_order_marks(plan: Plan) -> None:
    for package in plan.packages:
        settings = plan.root / package.path / "pyproject.toml"
        if settings.is_file() and settings.read_bytes().startswith(codecs.BOM_UTF8):
            raise SettingsError(
                f"{settings} starts with a byte-order mark, which pip and setuptools refuse.",
                "Save it as UTF-8 without one.",
            )


def _stamp(copy: Plan, version: Version) -> None:
    """For builds that ask git, the copy gets the version's tag, and still looks unchanged."""
    for path, content in version_edits(copy, version).items():
        real = path.resolve()
        if not real.is_relative_to(repository_of(copy.root) or copy.root):
            raise SettingsError(
                f"{path.name} links to {real}, which a nightly would have to change.",
                "Make the link relative.",
            )
        real.write_bytes(content)
        Git(real.parent)("update-index", "--assume-unchanged", "--", real.name)
    git = Git(copy.root, (("user.name", "wheelyard"), ("user.email", "wheelyard@example.invalid")))
    delete_tags(git, "--points-at", "HEAD")
    git("tag", "--annotate", "--no-sign", "--message=nightly", f"v{version}")


def changes(project: Path, outputs: Sequence[Path]) -> list[str]:
    """The files that a build would see otherwise than they are committed."""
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
    for name in submodules_of(top):
        if (top / name / ".git").exists():
            yield from (f"{name}/{each}" for each in _changes(top / name, top / name, ()))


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
        fill_pointers(None, destination, names)
        return destination
    _check_submodules(project, submodules)
    _stage_repository(top, destination, project, outputs)
    return destination / project.relative_to(top)


def source_files(project: Path) -> list[str]:
    """Within the project, and without those of submodules."""
    if repository_of(project):
        return Git(project).files("--cached", "--others", "--exclude-standard")
    return sorted(path.relative_to(project).as_posix() for path in _loose_files(project, ()))


def repository_of(project: Path) -> Path | None:
    """Not a repository that the project merely lies in, such as an unpacked sdist's."""
    for folder in (project, *project.parents):
        if (folder / ".git").exists():
            return folder if folder == project or Git(project).files() else None
    return None


def _check_submodules(project: Path, needed: Sequence[str] | None) -> None:
    known = submodules_of(project)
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
            _check_submodules(project / name, None)


def _stage_repository(top: Path, destination: Path, project: Path, outputs: Sequence[Path]) -> None:
    git, tracked = empty_clone(top, destination), Git(top).files()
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
    in_batches(git, ("update-index", "--force-remove"), sorted(committed - {*tracked}))
    in_batches(git, ("add", "--force", "--intent-to-add"), sorted(present.intersection(tracked)))
    filled = committed.intersection(fill_pointers(top, destination, tracked))
    in_batches(git, ("update-index", "--assume-unchanged"), sorted(filled))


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
    with suppress(CheckError, OSError):
        return bool((binary := read_host_facts(path)) and binary.is_extension)
    return False

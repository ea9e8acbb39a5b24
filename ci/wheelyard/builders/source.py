"""A clean copy of the checkout, so that no build writes to it or picks up its leftovers."""

import codecs
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from wheelyard.audit.facts.reading import read_host_facts
from wheelyard.errors import CheckError, SettingsError, nearest
from wheelyard.git import Git
from wheelyard.plan.matrix import Plan
from wheelyard.plan.nightlies import TAG_PREFIX
from wheelyard.plan.packages import DEFAULT_FOLDER
from wheelyard.plan.version_files import version_edits
from wheelyard.toolchain.cache import CACHE_TAG, Cache

_OUTPUT_FOLDERS = {"build", "dist", DEFAULT_FOLDER, ".nox", ".tox", ".eggs"}
_OF_AN_INDEX = re.compile(r"(^|/)(index\.html|wheelyard-index\.json)$")
_GITLINK = "160000"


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
def take_snapshot(plan: Plan, cache: Cache, outputs: Sequence[Path] = ()) -> Iterator[Snapshot]:
    outputs = [*plan.outputs, *outputs]
    with cache.in_use(), cache.work_folder() as folder:
        before = committed_tree(plan.root, outputs)
        project = stage(plan.root, folder / "checkout", plan.settings.submodules, outputs)
        is_steady = before == committed_tree(plan.root, outputs)
        for package in plan.packages:
            settings = plan.root / package.path / "pyproject.toml"
            if settings.is_file() and settings.read_bytes().startswith(codecs.BOM_UTF8):
                raise SettingsError(
                    f"{settings} starts with a byte-order mark, which pip and setuptools refuse.",
                    "Save it as UTF-8 without one.",
                )
        if plan.nightly:
            _stamp(replace(plan, root=project), plan.nightly)
        yield Snapshot(folder / "checkout", project, before if is_steady else None)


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
    for other in git("tag", "--list", "--no-column", "--points-at", "HEAD").split():
        git("tag", "--delete", other)
    git("tag", "--annotate", "--no-sign", "--message=nightly", f"v{version}")


def committed_tree(project: Path, outputs: Sequence[Path]) -> str | None:
    top = repository_of(project)
    return Git(top).resolve("HEAD^{tree}") if top and not changes(project, outputs) else None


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
    for name in _submodules(top):
        if (top / name / ".git").exists():
            yield from (f"{name}/{each}" for each in _changes(top / name, top / name, ()))


def stage(
    project: Path, destination: Path, submodules: Sequence[str] | None, outputs: Sequence[Path] = ()
) -> Path:
    """Copy what a commit of everything would hold. Returns the project's place in the copy."""
    top = repository_of(project)
    if top is None:
        for path in _loose_files(project, outputs):
            _copy(path, destination / path.relative_to(project))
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


def _submodules(folder: Path) -> list[str]:
    entries = (line.partition("\t") for line in Git(folder).files("--stage"))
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


def _stage_repository(top: Path, destination: Path, project: Path, outputs: Sequence[Path]) -> None:
    # With history, for builds that take their version from git. The objects are borrowed.
    Git(top)("clone", "--quiet", "--shared", "--no-checkout", "--template=", top, destination)
    if Git(top)("rev-list", "--all", "--max-count=1"):
        Git(destination)("reset", "--quiet")
    # `git describe` would take a release's version from a nightly's tag.
    if nightlies := Git(destination)("tag", "--list", "--no-column", f"{TAG_PREFIX}*").split():
        Git(destination)("tag", "--delete", *nightlies)
    for name in {*Git(top).files(), *_new_files(top, project, outputs)}:
        path = top / name
        if (path / ".git").exists() and not path.is_symlink():
            _stage_repository(path, destination / name, path, ())
        elif path.is_symlink() or path.is_file():
            _copy(path, destination / name)
        elif path.is_dir():  # a submodule that is not checked out
            (destination / name).mkdir(parents=True, exist_ok=True)
    # So that backends which ask git for the list of files see the new ones too.
    if added := [name for name in Git(destination).files("--others") if name[-1] != "/"]:
        names = destination / ".git/new-files"
        names.write_bytes(b"\0".join(map(os.fsencode, added)))
        Git(destination)("add", "-fN", "--pathspec-file-nul", f"--pathspec-from-file={names}")


def _new_files(top: Path, project: Path, outputs: Sequence[Path]) -> list[str]:
    new = Git(top).files("--others", "--exclude-standard", "--", project)
    # A vendored library is committed; one that git has never seen was left by a build.
    return [
        name
        for name in new
        if name[-3:] != ".so" and not _is_leftover(project, top / name, outputs)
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

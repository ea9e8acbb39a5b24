"""A clean copy of a source, so that no build writes to it or picks up its leftovers."""

import codecs
import gzip
import os
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from packaging.version import Version

from wheelyard.errors import CheckError, SettingsError
from wheelyard.files import sha256_of
from wheelyard.git import Git
from wheelyard.plan.compatibility import listed
from wheelyard.plan.matrix import STATE_FOLDER, Plan
from wheelyard.plan.sources import Commit, Sdist, Source, WorkingTree
from wheelyard.source.checkout import (
    changes,
    check_out,
    check_submodules,
    delete_tags,
    hidden_edits,
    links_out_of,
    repository_of,
    stage,
)
from wheelyard.source.versions import shared_version, version_edits
from wheelyard.toolchain.cache import Cache
from wheelyard.wheel.distribution import SDIST_ERRORS

_BLOCK = 2**20
# A hard link to nothing, an impossible time, or one name for both a file and a folder.
_ODD_MEMBERS = (KeyError, OverflowError, FileExistsError, IsADirectoryError, NotADirectoryError)


@dataclass(frozen=True)
class Snapshot:
    """One copy serves a whole run, so that an edit does not reach only some of the wheels."""

    checkout: Path
    project: Path
    original: Path
    """This is the project's working tree if that is the plan's source, and otherwise `project`."""
    tree: str | None = None
    """This is git's ID of the tree, if the copy is exactly what is committed."""
    sdist_hash: str | None = None
    """This is the SHA-256 of the archive, if the source is an sdist."""

    @property
    def identity(self) -> str | None:
        """Equal identities mean equal files. A working tree with changes has none."""
        return self.tree or self.sdist_hash

    def copy_to(self, destination: Path, path: str) -> Path:
        """Returns the place in the new copy of the project's folder `path`."""
        shutil.copytree(self.checkout, destination, symlinks=True)
        return destination / self.project.relative_to(self.checkout) / path


@contextmanager
def take_snapshot(plan: Plan, cache: Cache, commit: Commit | None = None) -> Iterator[Snapshot]:
    """Copies the plan's source. A release names the `commit` that stands for its working tree."""
    with cache.in_use(), cache.work_folder() as folder:
        snapshot = _copy(plan, commit or plan.source or WorkingTree(plan.root), folder / "checkout")
        if commit:
            _require_same_version(plan, snapshot)
            snapshot = replace(snapshot, original=plan.root)
        _refuse_byte_order_marks(plan, snapshot.original)
        if plan.nightly:
            _stamp(replace(plan, root=snapshot.project), plan.nightly)
        yield snapshot


def _copy(plan: Plan, source: Source, checkout: Path) -> Snapshot:
    match source:
        case WorkingTree(project):
            return _of_working_tree(plan, project.resolve(), checkout)
        case Commit():
            return _of_commit(plan, source, checkout)
        case Sdist(archive):
            unpack_sdist(archive, checkout)
            return Snapshot(checkout, checkout, checkout, sdist_hash=sha256_of(archive))


def _of_working_tree(plan: Plan, project: Path, checkout: Path) -> Snapshot:
    if not project.is_dir():
        raise SettingsError(f"{project} is not a folder.")
    # The plan's own folder may lie within a source that it names.
    outputs = plan.outputs + ([plan.dist, plan.root / STATE_FOLDER] if plan.source else [])
    top = repository_of(project)
    head = Git(top).resolve("HEAD") if top else None
    if top and head and not changes(project, outputs) and not any(hidden_edits(top)):
        return replace(_checked_out(plan, top, project, head, checkout), original=project)
    return Snapshot(checkout, stage(project, checkout, plan.settings.submodules, outputs), project)


def _of_commit(plan: Plan, source: Commit, checkout: Path) -> Snapshot:
    project = source.project.resolve()
    top = repository_of(project)
    if not top or not (commit := Git(top).resolve(f"{source.revision}^{{commit}}")):
        raise SettingsError(f"{project} is in no repository with the commit {source.revision}.")
    snapshot = _checked_out(plan, top, project, commit, checkout)
    if not snapshot.tree:
        raise CheckError(
            "These links lead out of the commit, to files of this machine: "
            f"{listed(links_out_of(checkout))}.",
            "Make them relative links within the repository, or have git ignore them.",
        )
    if source.tag and Git(checkout).resolve(f"refs/tags/{source.tag}"):
        # `git describe` could choose a release candidate's tag on the same commit.
        delete_tags(Git(checkout), "--points-at", "HEAD", "v*", but=source.tag)
    return snapshot


def _checked_out(plan: Plan, top: Path, project: Path, commit: str, checkout: Path) -> Snapshot:
    check_submodules(project, plan.settings.submodules)
    check_out(top, commit, checkout)
    tree = None if any(links_out_of(checkout)) else Git(checkout)("rev-parse", "HEAD^{tree}")
    copy = checkout / project.relative_to(top)
    return Snapshot(checkout, copy, copy, tree)


def _require_same_version(plan: Plan, snapshot: Snapshot) -> None:
    here, committed = (
        shared_version(replace(plan, root=each)) for each in (plan.root, snapshot.project)
    )
    if here != committed:
        raise CheckError(
            f"The version is {here} in the working tree, but {committed} in the commit.",
            "Commit the file that has it. git may have been told to overlook its changes.",
        )


def _refuse_byte_order_marks(plan: Plan, project: Path) -> None:
    for package in plan.packages:
        settings = project / package.path / "pyproject.toml"
        if settings.is_file() and settings.read_bytes().startswith(codecs.BOM_UTF8):
            raise SettingsError(
                f"{settings} starts with a byte-order mark, which pip and setuptools refuse.",
                "Save it as UTF-8 without one.",
            )


def _stamp(copy: Plan, version: Version) -> None:
    """For builds that ask git, the copy gets the version's tag, and still looks unchanged."""
    if not (top := repository_of(copy.root)):
        raise SettingsError("A nightly is built from a git repository, and this source has none.")
    for path, content in version_edits(copy, version).items():
        real = path.resolve()
        if not real.is_relative_to(top):
            raise SettingsError(
                f"{path.name} links to {real}, which a nightly would have to change.",
                "Make the link relative.",
            )
        real.write_bytes(content)
        Git(real.parent)("update-index", "--assume-unchanged", "--", real.name)
    git = Git(copy.root, (("user.name", "wheelyard"), ("user.email", "wheelyard@example.invalid")))
    delete_tags(git, "--points-at", "HEAD")
    git("tag", "--annotate", "--no-sign", "--message=nightly", f"v{version}")


def unpack_sdist(sdist: Path, destination: Path) -> Path:
    """Makes `destination` the sdist's one top folder, and writes nothing outside it."""
    try:
        with gzip.open(sdist) as packed, tarfile.open(fileobj=packed, mode="r:") as archive:
            destination.mkdir()
            _extract(archive, destination.resolve())
            # gzip checks its sum only at the end, and tarfile takes a bad header for the end.
            packed.seek(archive.offset)
            while rest := packed.read(_BLOCK):
                if any(rest):
                    raise tarfile.ReadError("a file's header is damaged")
    except (*SDIST_ERRORS, *_ODD_MEMBERS) as error:
        raise CheckError(
            f"{sdist.name} cannot be unpacked: {error}.", "Download it or build it again."
        ) from None
    if not (destination / "PKG-INFO").is_file():
        raise CheckError(f"{sdist.name} is not an sdist: its top folder has no PKG-INFO.")
    return destination


def _extract(archive: tarfile.TarFile, folder: Path) -> None:
    """Links are made last, so that no file is written through one."""
    tops: set[str] = set()
    links: dict[Path, str] = {}
    for member in archive:
        name = PurePosixPath(member.name)
        tops.update(name.parts[:1])
        path = Path(os.path.normpath(folder.joinpath(*name.parts[1:])))
        if len(tops) > 1 or name.is_absolute() or not path.is_relative_to(folder):
            raise tarfile.ReadError(f"{member.name!a} is outside its one top folder")
        if member.isdir():
            path.mkdir(parents=True, exist_ok=True)
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        if member.issym():
            links[path] = member.linkname
        elif content := archive.extractfile(member):
            with path.open("wb") as file:
                shutil.copyfileobj(content, file)
            path.chmod(0o755 if member.mode & 0o100 else 0o644)
            os.utime(path, (member.mtime, member.mtime))
        else:
            raise tarfile.ReadError(f"{member.name!a} is not a file, a folder or a link")
    for path, target in links.items():
        path.symlink_to(target)
    for path, target in links.items():
        if os.path.isabs(target) or not Path(os.path.realpath(path)).is_relative_to(folder):
            raise tarfile.ReadError(f"the link {path.name!a} leads out of it")

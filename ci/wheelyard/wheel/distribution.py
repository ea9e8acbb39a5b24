"""Reads a finished wheel or sdist, and stamps it with the git tree that it was built from."""

import gzip
import json
import re
import tarfile
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidSdistFilename, parse_sdist_filename
from packaging.version import Version

from wheelyard.errors import CheckError
from wheelyard.files import copy_whole, replacing, sha256_of
from wheelyard.plan.cells import Cell
from wheelyard.plan.targets import split_label
from wheelyard.plan.versions import allows_torch
from wheelyard.wheel.archive import open_archive
from wheelyard.wheel.metadata import Metadata, WheelName, relabelled, torch_range
from wheelyard.wheel.writer import Content, contents, is_info, write_wheel

STAMP = "wheelyard.json"
SDIST_ERRORS = (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError)
_STAMPED = re.compile(r'\{"source": (?:null|"(\w+)")\}')
_SDIST_TIME = 315532800


def stamp(tree: str | None) -> bytes:
    return json.dumps({"source": tree}).encode()


@dataclass(frozen=True)
class Distribution:
    path: Path
    project: str
    version: Version
    metadata: bytes
    is_stamped: bool
    tree: str | None
    """This is git's ID of the tree. It is None for a checkout with changes, or without git."""

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            if path.suffix == ".whl":
                name = WheelName.parse(path.name)
                project, version, (metadata, stamped) = name.project, name.version, _of_wheel(path)
            else:
                (project, version), (metadata, stamped) = (
                    parse_sdist_filename(path.name),
                    _of_sdist(path),
                )
        except (CheckError, InvalidSdistFilename, *SDIST_ERRORS) as error:
            raise CheckError(
                f"{path} cannot be read. {error}", "Remove it, or build it again."
            ) from None
        found = _STAMPED.fullmatch(stamped)
        return cls(path, project, version, metadata, bool(found), found[1] if found else None)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def is_wheel(self) -> bool:
        return self.path.suffix == ".whl"

    @property
    def is_merged(self) -> bool:
        return len(split_label(self.version.local or "")) > 1

    @cached_property
    def sha256(self) -> str:
        return sha256_of(self.path)

    @cached_property
    def core(self) -> Metadata:
        return Metadata(self.metadata)

    @cached_property
    def fields(self) -> dict[str, str]:
        """These are the fields that have one value, by names such as `Requires-Python`."""
        fields = self.core.fields.items()
        return {
            key.title().replace("_", "-"): each for key, each in fields if isinstance(each, str)
        }

    @cached_property
    def requirements(self) -> list[Requirement]:
        try:
            return list(map(Requirement, self.core.fields.get("requires_dist", [])))
        except InvalidRequirement as error:
            raise CheckError(f"{self.name} has an invalid requirement: {error}") from None

    def held_in(self, folder: Path) -> Self:
        """Returns a copy in a private folder, where no other build can change it."""
        copy_whole(self.path, folder / self.name)
        copy = self.read(folder / self.name)
        if replace(copy, path=self.path) != self:
            raise CheckError(f"{self.path} has just changed.", "Run the same command again.")
        return copy

    def serves(self, cell: Cell) -> bool:
        if not self.is_wheel or not cell.is_served_by(self.name):
            return False
        allowed = torch_range(each for each in self.requirements if not each.marker)
        # A wheel for this minor version may ask for any of its patch releases.
        is_bound = str(cell.target) not in split_label(self.version.local or "")
        return not cell.torch or is_bound or allows_torch(allowed, str(cell.torch))


def _of_wheel(path: Path) -> tuple[bytes, str]:
    with open_archive(path) as archive:
        info = {each.name.partition("/")[2]: each for each in archive.members if is_info(each.name)}
        metadata, stamped = (
            archive.read(info[name]) if name in info else b"" for name in ("METADATA", STAMP)
        )
        return metadata, stamped.decode(errors="replace")


def _of_sdist(path: Path) -> tuple[bytes, str]:
    with tarfile.open(path) as archive:
        for member in archive:
            if member.name.split("/")[1:] == ["PKG-INFO"] and (file := archive.extractfile(member)):
                return file.read(), archive.pax_headers.get("comment", "")
    raise CheckError("It has no PKG-INFO.")


def copy_stamped(built: Path, folder: Path, tree: str | None) -> Distribution:
    """Stamps a copy, without times and owners, so that building it again gives the same bytes."""
    with replacing(folder / built.name) as draft:
        (_stamp_wheel if built.suffix == ".whl" else _stamp_sdist)(built, draft, stamp(tree))
    return Distribution.read(folder / built.name)


def _stamp_wheel(built: Path, path: Path, stamped: bytes) -> None:
    with open_archive(built) as archive:
        files: dict[str, Content] = {**contents(archive)}
        info = next(filter(is_info, files)).partition("/")[0]
        write_wheel(path, files | {f"{info}/{STAMP}": stamped})


def _stamp_sdist(built: Path, path: Path, stamped: bytes) -> None:
    comment = {"comment": stamped.decode()}  # where `git archive` keeps its commit
    with (
        tarfile.open(built) as old,
        path.open("wb") as file,
        gzip.GzipFile("", "wb", 6, file, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w", pax_headers=comment) as new,
    ):
        for member in old:
            member.mtime, member.pax_headers = _SDIST_TIME, {}
            member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
            member.mode = 0o755 if member.mode & 0o100 else 0o644
            new.addfile(member, old.extractfile(member) if member.isreg() else None)


def copy_unlabelled(wheel: Distribution, folder: Path) -> Distribution:
    with open_archive(wheel.path) as archive:
        name, files = relabelled(wheel.name, contents(archive), wheel.metadata, None)
        write_wheel(folder / name, files)
    return Distribution.read(folder / name)

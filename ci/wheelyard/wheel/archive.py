"""Unpacks wheels and sdists."""

import os
import tarfile
import tempfile
import zipfile
from pathlib import Path

from wheelyard.errors import CheckError


def unpack(wheel: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.infolist():
                path = archive.extract(member, folder)
                if member.external_attr >> 16 & 0o100:
                    os.chmod(path, 0o755)
    except zipfile.BadZipFile as error:
        raise CheckError(f"{wheel.name} is not a whole wheel: {error}") from None


def unpack_sdist(sdist: Path, destination: Path) -> Path:
    """`destination` becomes the sdist's one top folder."""
    try:
        with tarfile.open(sdist) as tar, tempfile.TemporaryDirectory(dir=destination.parent) as out:
            tar.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
            tar.extractall(out)
            return next(Path(out).iterdir()).rename(destination)
    except tarfile.TarError as error:
        raise CheckError(f"{sdist.name} cannot be unpacked: {error}") from None


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def dist_info(folder: Path) -> Path:
    found = list(folder.glob("*.dist-info"))
    if len(found) != 1:
        raise CheckError(f"A wheel has one .dist-info folder, but this one has {len(found)}.")
    return found[0]

"""Unpacks wheels, and packs them so that equal files give equal bytes."""

import csv
import hashlib
import io
import os
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path

from wheelyard.errors import CheckError
from wheelyard.wheel.stream import record_hash

_TIMESTAMP = (1980, 1, 1, 0, 0, 0)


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


def pack(folder: Path, wheel: Path) -> None:
    """Write `folder` as a wheel, with a new RECORD."""
    info = dist_info(folder)
    record_path = info / "RECORD"
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    with zipfile.ZipFile(wheel, "w") as archive:
        # The metadata goes last, where installers that fetch ranges look for it.
        for path in sorted(files_in(folder), key=lambda path: path.is_relative_to(info)):
            if path == record_path:
                continue
            member = _member(path.relative_to(folder), executable=os.access(path, os.X_OK))
            member.file_size = path.stat().st_size
            with path.open("rb") as source, archive.open(member, "w") as packed:
                digest = hashlib.file_digest(source, "sha256").digest()
                source.seek(0)
                shutil.copyfileobj(source, packed, 1 << 20)
            rows.writerow([member.filename, record_hash("sha256", digest), member.file_size])
        member = _member(record_path.relative_to(folder), executable=False)
        rows.writerow([member.filename, "", ""])
        archive.writestr(member, record.getvalue())


def _member(name: Path, *, executable: bool) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name.as_posix(), _TIMESTAMP)
    member.external_attr = (0o100755 if executable else 0o100644) << 16
    member.compress_type = zipfile.ZIP_DEFLATED
    return member

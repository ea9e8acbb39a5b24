"""A build backend that needs nothing and packs everything, so a test sees all that a build saw."""

import base64
import hashlib
import io
import tarfile
import tomllib
import zipfile
from pathlib import Path

_WHEEL = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def _project():
    table = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    metadata = f"Metadata-Version: 2.1\nName: {table['name']}\nVersion: {table['version']}\n"
    metadata += "".join(f"Requires-Dist: {each}\n" for each in table.get("dependencies", ()))
    return table["name"], f"{table['name']}-{table['version']}", metadata.encode()


def _files(folder):
    paths = (path for path in sorted(Path(folder).rglob("*")) if path.is_file())
    own = (path for path in paths if {".git", "__pycache__"}.isdisjoint(path.parts))
    return {path.as_posix(): path.read_bytes() for path in own}


def build_sdist(folder, config_settings=None):
    _, stem, metadata = _project()
    with tarfile.open(f"{folder}/{stem}.tar.gz", "w:gz") as archive:
        for name, content in (_files(".") | {"PKG-INFO": metadata}).items():
            member = tarfile.TarInfo(f"{stem}/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return f"{stem}.tar.gz"


def build_wheel(folder, config_settings=None, metadata_directory=None):
    package, stem, metadata = _project()
    files = _files(package) | {
        f"{stem}.dist-info/METADATA": metadata,
        f"{stem}.dist-info/WHEEL": _WHEEL,
    }
    rows = [f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in files.items()]
    files[f"{stem}.dist-info/RECORD"] = "".join([*rows, f"{stem}.dist-info/RECORD,,\n"]).encode()
    with zipfile.ZipFile(f"{folder}/{stem}-py3-none-any.whl", "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return f"{stem}-py3-none-any.whl"


def _digest(content):
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")

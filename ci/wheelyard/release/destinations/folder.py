"""A folder, which needs no account."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from urllib.parse import quote

from packaging.version import Version

from wheelyard.errors import SettingsError
from wheelyard.files import remove_drafts, sha256_of
from wheelyard.index.hosting import FILES, locked, publish_file, require_writable
from wheelyard.plan.destinations import Destination
from wheelyard.release.destinations.base import Client, Upload


def _identity(path: Path) -> tuple[str, int, int, int]:
    status = path.stat()
    return path.name, status.st_ino, status.st_size, status.st_ctime_ns


class Folder(Client):
    def __init__(self, destination: Destination, version: Version, tag: str, project: Path) -> None:
        super().__init__(destination, version, tag)
        self._root = destination.folder_in(project) or project
        self._files = self._root / FILES / self.tag
        self._hashes: dict[tuple[str, int, int, int], str] = {}

    def check_access(self) -> None:
        require_writable(self._files)

    def held(self, projects: Collection[str]) -> dict[str, str]:
        return {
            path.name: self._sha256(path) for path in self._files.glob("[!.]*") if path.is_file()
        }

    def upload(self, upload: Upload) -> None:
        path = self._files / upload.name
        with locked(self._root):
            publish_file(upload.path, path, upload.sha256)  # which hashes the copy
            self._hashes[_identity(path)] = upload.sha256

    def served_sha256(self, upload: Upload) -> str | None:
        path = self._files / upload.name
        return self._sha256(path) if path.exists() else None

    def _sha256(self, path: Path) -> str:
        """A file is read again only if it has changed."""
        if (key := _identity(path)) not in self._hashes:
            self._hashes[key] = sha256_of(path)
        return self._hashes[key]

    def remove(self, files: Mapping[str, str]) -> bool:
        if self._files.exists():
            with locked(self._root):
                for name, _ in self.held(()).items() & files.items():
                    (self._files / name).unlink()
                remove_drafts(self._files)
                if self._files.exists() and not any(self._files.iterdir()):
                    self._files.rmdir()
        return True

    def base_url(self, index_root: Path | None) -> str:
        if url := self.destination.settings.url:
            return f"{url.rstrip('/')}/{FILES}/{self.tag}"
        if not index_root:
            raise SettingsError(
                f"An index in git cannot link to the folder {self._root}.",
                f"Set destinations.{self}.url to where that folder is served.",
            )
        return quote(Path(os.path.relpath(self._files, index_root)).as_posix())

"""A folder, which needs no account."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from urllib.parse import quote

from packaging.version import Version

from wheelyard.errors import SettingsError
from wheelyard.files import remove_drafts, sha256_of
from wheelyard.index.hosting import FILES, locked, publish_file, require_writable
from wheelyard.plan.packages import Place
from wheelyard.release.destinations.base import Destination, Upload


class Folder(Destination):
    def __init__(self, place: Place, version: Version, tag: str, project: Path) -> None:
        super().__init__(place, version, tag)
        self._root = place.folder_in(project)
        self._files = self._root / FILES / self.tag

    def check_access(self) -> None:
        require_writable(self._files)

    def held(self, projects: Collection[str]) -> dict[str, str]:
        return {path.name: sha256_of(path) for path in self._files.glob("[!.]*") if path.is_file()}

    def upload(self, upload: Upload) -> None:
        with locked(self._root):
            publish_file(upload.path, self._files / upload.name, upload.sha256)

    def served_sha256(self, upload: Upload) -> str | None:
        path = self._files / upload.name
        return sha256_of(path) if path.exists() else None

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
        if url := self.place.settings.url:
            return f"{url.rstrip('/')}/{FILES}/{self.tag}"
        if not index_root:
            raise SettingsError(
                f"An index in git cannot link to the folder {self._root}.",
                f"Set destinations.{self}.url to where that folder is served.",
            )
        return quote(Path(os.path.relpath(self._files, index_root)).as_posix())

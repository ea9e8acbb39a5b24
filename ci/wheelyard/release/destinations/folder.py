"""A folder, which needs no account."""

import os
import shutil
from collections.abc import Collection
from pathlib import Path
from urllib.parse import quote

from packaging.version import Version

from wheelyard.errors import PublishError, SettingsError
from wheelyard.files import copy_whole, sha256_of
from wheelyard.index.hosting import FILES
from wheelyard.plan.packages import Place
from wheelyard.release.destinations.base import Destination, Upload


class Folder(Destination):
    def __init__(self, place: Place, version: Version, tag: str, project: Path) -> None:
        super().__init__(place, version, tag)
        self._files = project / place.folder / FILES / self.tag

    def check_access(self) -> None:
        nearest = next(each for each in (self._files, *self._files.parents) if each.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise PublishError(f"{nearest} is not a folder that can be written to.")

    def held(self, projects: Collection[str]) -> dict[str, str]:
        return {path.name: sha256_of(path) for path in self._files.glob("[!.]*") if path.is_file()}

    def upload(self, upload: Upload) -> None:
        copy_whole(upload.path, self._files / upload.name)

    def served_sha256(self, upload: Upload) -> str | None:
        path = self._files / upload.name
        return sha256_of(path) if path.exists() else None

    def remove(self) -> None:
        if self._files.exists():
            shutil.rmtree(self._files)

    def base_url(self, index_root: Path | None) -> str:
        if url := self.place.settings.url:
            return f"{url.rstrip('/')}/{FILES}/{self.tag}"
        if not index_root:
            raise SettingsError(
                f"An index in git cannot link to the folder {self.place.folder}.",
                f"Set destinations.{self}.url to where that folder is served.",
            )
        return quote(Path(os.path.relpath(self._files, index_root)).as_posix())

"""PyPI, TestPyPI or a private repository, through twine."""

import os
import re
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from urllib.parse import urljoin, urlsplit

from packaging.utils import (
    InvalidSdistFilename,
    InvalidWheelFilename,
    parse_sdist_filename,
    parse_wheel_filename,
)
from packaging.version import Version

from wheelyard import credentials, process, web
from wheelyard.errors import PublishError
from wheelyard.index.adoption import read_links
from wheelyard.plan.destinations import PYPI, TESTPYPI, Destination
from wheelyard.release.destinations.base import Client, Upload

_ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.5"
_OPEN_FOR = timedelta(days=14)
_PROJECT_LIMIT = 10 * 2**30
_TRUSTED_PUBLISHING = ("ACTIONS_ID_TOKEN_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_TOKEN")
_PASSING = re.compile(r"HTTPError: (5\d\d|429)|ConnectionError|Timeout")


@dataclass(frozen=True)
class _Listed:
    name: str
    url: str
    sha256: str | None
    size: int = 0
    uploaded: str | None = None

    @property
    def version(self) -> Version | None:
        with suppress(InvalidWheelFilename, InvalidSdistFilename):
            return (parse_wheel_filename if self.name.endswith(".whl") else parse_sdist_filename)(
                self.name
            )[1]
        return None


def _urls(destination: Destination) -> tuple[str, str]:
    """Returns the address for uploads, and that of the simple index."""
    from twine.repository import TEST_WAREHOUSE, WAREHOUSE_WEB
    from twine.utils import DEFAULT_REPOSITORY, TEST_REPOSITORY

    upload, site = (
        (TEST_REPOSITORY, TEST_WAREHOUSE)
        if destination.name == TESTPYPI
        else (DEFAULT_REPOSITORY, WAREHOUSE_WEB)
    )
    return destination.settings.url or upload, destination.settings.index_url or f"{site}simple"


def _is_twines_own(destination: Destination, named: Sequence[Destination]) -> bool:
    """Says whether twine's variables can only be meant for this destination."""
    if [each for each in named if each.kind is PYPI] != [destination]:
        return False
    if url := os.environ.get("TWINE_REPOSITORY_URL"):
        return url.rstrip("/") == _urls(destination)[0].rstrip("/")
    return (os.environ.get("TWINE_REPOSITORY") or destination.name) == destination.name


class PackageIndex(Client):
    def __init__(
        self, destination: Destination, version: Version, tag: str, named: Sequence[Destination]
    ) -> None:
        """`named` are the destinations in the settings, which a trial's may not be among."""
        super().__init__(
            destination, version, tag, ["TWINE_PASSWORD"] * _is_twines_own(destination, named)
        )
        self._upload_url, self._index_url = _urls(destination)

    def check_access(self) -> None:
        if not self._secrets:
            raise PublishError(
                f"There is no token for {self}.",
                f"Set {self.token_variables}. For trusted publishing, give the workflow "
                "`id-token: write`.",
            )

    def held(self, projects: Collection[str]) -> dict[str, str]:
        listed = (each for project in projects for each in self._listing(project))
        return {
            each.name: each.sha256 or web.served_sha256(each.url, self._auth(each.url)) or ""
            for each in listed
            if each.version == self.version
        }

    def check_room(self, uploads: Sequence[Upload]) -> None:
        """Only PyPI's own form of the index gives times and sizes."""
        for project in sorted({each.project for each in uploads}):
            listed = self._listing(project)
            times = [
                datetime.fromisoformat(each.uploaded)
                for each in listed
                if each.uploaded and each.version == self.version
            ]
            if times and datetime.now(UTC) - min(times).astimezone(UTC) > _OPEN_FOR:
                raise PublishError(
                    f"{project} {self.version} is over 14 days old, so {self} takes no more files "
                    "for it.",
                    "Run `invoke bump post`.",
                )
            used = sum(each.size for each in listed)
            new = sum(each.path.stat().st_size for each in uploads if each.project == project)
            if used and used + new > _PROJECT_LIMIT and not self.destination.settings.size_limit:
                raise PublishError(
                    f"{project} would have {used + new:,} bytes on {self}, which allows 10 GiB.",
                    f"Ask for higher limits, and then set destinations.{self}.size-limit.",
                )

    def upload(self, upload: Upload) -> None:
        command = [sys.executable, "-P", "-m", "twine", "--no-color", "upload", "--non-interactive"]
        command += [
            "--disable-progress-bar",
            f"--repository-url={self._upload_url}",
            str(upload.path),
        ]
        env = os.environ | {
            "COLUMNS": "200",
            "PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring",
        }
        secrets = self._secrets | credentials.named(["TWINE_CERT"])
        secrets["TWINE_USERNAME"] = self._username

        def attempt() -> None:
            finished = process.attempt(command, env=env, secrets=secrets)
            # Not twine's --skip-existing, which goes by the name alone.
            if not finished.status or self.held([upload.project]).get(upload.name) == upload.sha256:
                return
            if _PASSING.search(finished.output):
                raise web.TryAgainError(finished.tail.splitlines()[-1])
            raise PublishError(f"{self} refused {upload.name}:\n{finished.tail}")

        web.persistently(f"upload {upload.name} to {self}", attempt)

    def served_sha256(self, upload: Upload) -> str | None:
        def listed_url() -> str:
            for each in self._listing(upload.project):
                if each.name == upload.name:
                    return each.url
            raise web.TryAgainError("its index does not list it", 10)

        url = web.persistently(f"find {upload.name} on {self}", listed_url)
        return web.served_sha256(url, self._auth(url))

    @property
    def _secrets(self) -> dict[str, str]:
        """These are the password, or else what twine exchanges for one in trusted publishing."""
        if self.token:
            return {"TWINE_PASSWORD": self.token}
        return {} if self.destination.settings.url else credentials.named(_TRUSTED_PUBLISHING)

    @property
    def _username(self) -> str:
        usual = os.environ.get("TWINE_USERNAME") if self._usual else None
        return self.destination.settings.username or usual or "__token__"

    def _auth(self, url: str) -> tuple[str, str] | None:
        """A private repository wants the password for reading too. No other host gets it."""
        own = self.destination.settings.url
        is_own = own and urlsplit(url)[:2] == urlsplit(own)[:2]
        return (self._username, self.token) if is_own and self.token else None

    def _listing(self, project: str) -> list[_Listed]:
        url = f"{self._index_url.rstrip('/')}/{project}/"

        def fetch() -> list[_Listed]:
            # A private index may redirect to a public one for a project that it lacks.
            response = web.client().get(
                url, headers={"Accept": _ACCEPT}, auth=self._auth(url), follow_redirects=False
            )
            if response.status_code in (302, 303, 404):
                return []
            if "json" not in web.checked(response, f"read {url}").headers.get("content-type", ""):
                return [
                    _Listed(each.name, urljoin(url, each.url), each.sha256)
                    for each in read_links(response.text)
                ]
            return [
                _Listed(
                    each["filename"],
                    urljoin(url, each["url"]),
                    each["hashes"].get("sha256"),
                    each.get("size", 0),
                    each.get("upload-time"),
                )
                for each in response.json()["files"]
            ]

        return web.persistently(f"read {url}", fetch)

"""Asks whether a file is at the address that an index is about to give for it."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.request import url2pathname

import httpx

from wheelyard import web
from wheelyard.errors import CheckError
from wheelyard.index.pages import is_relative

_PATIENCE = 15


@dataclass
class Probe:
    root: Path
    unreachable: str | None = None
    """Why the host gives no answer. An index may be made before its server runs, or offline."""

    def require(self, url: str, size: int) -> None:
        if path := self._local(url):
            found, length = path.is_file(), str(path.stat().st_size) if path.is_file() else ""
        elif (response := self._ask("HEAD", url)) is None:
            return
        elif response.is_success or response.status_code in (404, 410):
            found, length = response.is_success, response.headers.get("content-length", str(size))
        else:
            self.unreachable = f"{url} answered {response.status_code}"
            return
        if not found or length != str(size):
            raise CheckError(
                f"{url} {'is a file of another size' if found else 'does not exist'}.",
                "Upload the wheel first, or correct --base-url. If you upload it later, pass "
                "--no-verify. The index is unchanged.",
            )

    def serves(self, url: str, size: int) -> bool:
        with suppress(CheckError):
            self.require(url, size)
            return not self.unreachable
        return False

    def has(self, url: str, content: bytes) -> bool:
        if path := self._local(url):
            return path.is_file() and path.read_bytes() == content
        response = self._ask("GET", url)
        return response is not None and response.is_success and response.content == content

    def _local(self, url: str) -> Path | None:
        if is_relative(url) or url.startswith("file:"):
            return Path(os.path.normpath(self.root / url2pathname(url.removeprefix("file://"))))
        return None

    def _ask(self, method: str, url: str) -> httpx.Response | None:
        try:
            return (
                None if self.unreachable else web.client().request(method, url, timeout=_PATIENCE)
            )
        except (httpx.RequestError, httpx.InvalidURL) as error:
            self.unreachable = f"{url} gave no answer ({error})"
            return None

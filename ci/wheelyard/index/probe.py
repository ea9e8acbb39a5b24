"""Asks whether a file is at the address that an index is about to give for it."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.request import url2pathname

import httpx

from wheelyard import web
from wheelyard.errors import CheckError
from wheelyard.files import sha256_of
from wheelyard.index.pages import is_relative

_PATIENCE = 15


@dataclass
class Probe:
    root: Path
    unreachable: str | None = None
    """This says why the host gives no answer. An index may be made before its server runs."""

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

    def hashes(self, urls: Iterable[str]) -> dict[str, str | None]:
        """Returns the hash at each address that answers, or None if it has no file."""
        found: dict[str, str | None] = {}
        for url in urls:
            if path := self._local(url):
                found[url] = sha256_of(path) if path.is_file() else None
                continue
            with (
                suppress(httpx.RequestError, httpx.InvalidURL),
                web.client().stream("GET", url, timeout=_PATIENCE) as response,
            ):
                if response.is_success or response.status_code in (404, 410):
                    found[url] = web.sha256_of_body(response) if response.is_success else None
        return found

    def has(self, url: str, content: bytes) -> bool:
        if path := self._local(url):
            return path.is_file() and path.read_bytes() == content
        response = self._ask("GET", url)
        return response is not None and response.is_success and response.content == content

    def _local(self, url: str) -> Path | None:
        if is_relative(url) or url.startswith("file:"):
            path = url2pathname(url.removeprefix("file://").partition("?")[0])
            return Path(os.path.normpath(self.root / path))
        return None

    def _ask(self, method: str, url: str) -> httpx.Response | None:
        try:
            return (
                None if self.unreachable else web.client().request(method, url, timeout=_PATIENCE)
            )
        except (httpx.RequestError, httpx.InvalidURL) as error:
            self.unreachable = f"{url} gave no answer ({error})"
            return None

"""GitHub Releases: a draft that is filled, and only then published."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx
from packaging.version import Version

from wheelyard import web
from wheelyard.errors import PublishError
from wheelyard.index.hosting import file_url
from wheelyard.plan.destinations import GITHUB, Destination
from wheelyard.release.destinations.base import Client, Upload

Json = dict[str, Any]

_API = "https://api.github.com"
_MAX_ASSETS = 1000
_MAX_NOTES = 120_000
_BEGIN, _END = "<!-- wheelyard -->", "<!-- /wheelyard -->"


def _api(destination: Destination) -> str:
    return (destination.settings.url or _API).rstrip("/")


class GitHub(Client):
    def __init__(
        self, destination: Destination, version: Version, tag: str, named: Sequence[Destination]
    ) -> None:
        """`named` are the destinations in the settings. GITHUB_TOKEN is for one server only."""
        servers = {_api(each) for each in named if each.kind is GITHUB}
        issuer = os.environ.get("GITHUB_API_URL") or (min(servers) if len(servers) == 1 else _API)
        is_issuer = issuer.rstrip("/") == _api(destination)
        self._name = destination.settings.repository or ""
        super().__init__(destination, version, tag, ["GITHUB_TOKEN", "GH_TOKEN"] * is_issuer)

    def check_access(self) -> None:
        if not self.token:
            raise PublishError(f"There is no token for {self}.", f"Set {self.token_variables}.")
        if self._repository["private"]:
            raise PublishError(
                f"{self._name} is private, so pip could not download its release files."
            )
        # A workflow's token is told that it has no permission at all, which says nothing.
        permissions = self._repository.get("permissions", {})
        if permissions.get("pull") and not permissions.get("push"):
            raise PublishError(f"The token for {self} cannot write to {self._name}.")

    def held(self, projects: Collection[str]) -> dict[str, str]:
        self._forget()
        uploaded = (each for each in self._assets.values() if each["state"] == "uploaded")
        return {each["name"]: self._sha256(each) for each in uploaded}

    def is_draft(self) -> bool:
        return not self._release or self._release["draft"]

    def may_replace(self) -> bool:
        return self.is_draft() and _BEGIN in ((self._release or {}).get("body") or "")

    def check_remote(self, url: str) -> None:
        """A wrong address of another kind, such as an ssh alias, shows only after the push."""
        page = self._repository["html_url"]
        host = re.escape(urlsplit(page).hostname or "")
        found = re.search(rf"[/@]{host}[:/](?:.*/)?([\w.-]+/[\w.-]+?)(?:\.git)?/?$", url)
        if not found or found[1].lower() == self._name.lower():
            return
        # A repository that was renamed still answers to its old name.
        other = self._call("GET", f"{_api(self.destination)}/repos/{found[1]}", may_lack=True)
        if not other.is_success or other.json()["html_url"] != page:
            raise PublishError(
                f"The tag would be pushed to {found[1]}, not to {self._name}.",
                "Set remote to the git remote of that repository.",
            )

    def check_room(self, uploads: Sequence[Upload]) -> None:
        if uploads and self._release and self._release.get("immutable"):
            raise PublishError(
                f"The release {self.tag} is immutable, and lacks {uploads[0].name}.",
                "Release all targets at once, under a new version.",
            )
        if (count := len({*self._assets, *(each.name for each in uploads)})) > _MAX_ASSETS:
            raise PublishError(
                f"{self.tag} would have {count} files, and GitHub takes {_MAX_ASSETS}."
            )
        for upload in uploads:
            if re.search(r"[^\w.+@-]", upload.name, re.ASCII):
                raise PublishError(f"GitHub would rename {upload.name}.")

    def check_tag(self, commit: str) -> None:
        """Otherwise GitHub would make the tag itself, on its default branch."""
        response = self._call("GET", f"{self._url}/commits/tags/{self.tag}", may_lack=True)
        if not response.is_success or response.json()["sha"] != commit:
            raise PublishError(
                f"{self._name} does not have {self.tag} on {commit[:10]}.",
                "Set remote to the git remote of that repository.",
            )

    def upload(self, upload: Upload) -> None:
        def attempt() -> None:
            try:
                self._upload(upload)
            except (web.TryAgainError, httpx.RequestError):
                self._forget()  # it may have had its effect, or half of it
                raise

        web.persistently(f"upload {upload.name} to {self}", attempt)

    def _upload(self, upload: Upload) -> None:
        if not self._release:
            draft = {"tag_name": self.tag, "name": self.tag, "draft": True, "body": _BEGIN + _END}
            self._release = self._send("POST", f"{self._url}/releases", json=draft).json()
        assert self._release
        if old := self._assets.get(upload.name):
            if old["state"] == "uploaded" and self._sha256(old) == upload.sha256:
                return
            if old["state"] == "uploaded" and not self.may_replace():
                raise PublishError(f"{self} has published other bytes as {upload.name}.")
            self._send("DELETE", old["url"])
            del self._assets[upload.name]
        headers = {"Content-Type": "application/octet-stream"}
        with upload.path.open("rb") as content:
            url = self._release["upload_url"].partition("{")[0]
            asset = self._send(
                "POST", url, headers, params={"name": upload.name}, content=content
            ).json()
        if asset["name"] != upload.name or self._sha256(asset) != upload.sha256:
            self._send("DELETE", asset["url"])
            raise web.TryAgainError(
                f"it arrived as {asset['name']}, with other bytes or another name"
            )
        self._assets[upload.name] = asset

    def publish(self, notes: str) -> None:
        if not self._release:
            return
        old = self._release["body"] or ""
        before, _, rest = old.partition(_BEGIN)
        body = f"{before}{_BEGIN}\n{notes[:_MAX_NOTES]}\n{_END}{rest.partition(_END)[2]}"
        changes: Json = {"body": body} if body != old else {}
        if self.is_draft():
            early = self.version.is_prerelease
            # "legacy" keeps a fix to an old version from becoming the latest release.
            changes |= {
                "draft": False,
                "prerelease": early,
                "make_latest": "false" if early else "legacy",
            }
        if changes:
            self._release = self._call(
                "PATCH", self._release["url"], json={"tag_name": self.tag, **changes}
            ).json()

    def served_sha256(self, upload: Upload) -> str | None:
        return web.served_sha256(file_url(self.base_url(None), upload.name))

    def remove(self, files: Mapping[str, str]) -> bool:
        """A release that also holds other files stays, with those and its tag."""
        is_gone = True
        for release in self._releases():
            assets = [*self._pages(f"{release['url']}/assets")]
            own = [each for each in assets if self._is_among(each, files)]
            if own == assets and (own or _BEGIN in (release["body"] or "")):
                self._call("DELETE", release["url"])
                continue
            is_gone = False
            for asset in () if release.get("immutable") else own:
                self._call("DELETE", asset["url"])
        self._forget()
        return is_gone

    def _is_among(self, asset: Json, files: Mapping[str, str]) -> bool:
        is_whole = asset["state"] == "uploaded"
        return asset["name"] in files and (
            not is_whole or self._sha256(asset) == files[asset["name"]]
        )

    def base_url(self, index_root: Path | None) -> str:
        return f"{self._repository['html_url']}/releases/download/{self.tag}"

    @property
    def _url(self) -> str:
        return f"{_api(self.destination)}/repos/{self._name}"

    @cached_property
    def _repository(self) -> Json:
        return dict(self._call("GET", self._url).json())

    @cached_property
    def _release(self) -> Json | None:
        return min(self._releases(), key=lambda each: (each["draft"], each["id"]), default=None)

    def _releases(self) -> list[Json]:
        """Only the list shows drafts, and several of those can name one tag."""
        every = self._pages(f"{self._url}/releases")
        return [each for each in every if each["tag_name"] == self.tag]

    @cached_property
    def _assets(self) -> dict[str, Json]:
        listed = self._pages(f"{self._release['url']}/assets") if self._release else ()
        return {each["name"]: each for each in listed}

    def _forget(self) -> None:
        for name in ("_release", "_assets"):
            self.__dict__.pop(name, None)

    def _sha256(self, asset: Json) -> str:
        def download() -> str:
            response = self._send(
                "GET", asset["url"], {"Accept": "application/octet-stream"}, stream=True
            )
            return web.sha256_of_body(response)

        if not asset.get("digest"):  # assets from before June 2025 have none
            asset["digest"] = web.persistently(f"download {asset['name']}", download)
        return str(asset["digest"]).removeprefix("sha256:")

    def _pages(self, url: str) -> Iterator[Json]:
        following: str | None = f"{url}?per_page=100"
        while following:
            response = self._call("GET", following)
            yield from response.json()
            following = response.links.get("next", {}).get("url")

    def _call(self, method: str, url: str, **request: Any) -> httpx.Response:
        return web.persistently(f"{method} {url}", lambda: self._send(method, url, **request))

    def _send(
        self,
        method: str,
        url: str,
        headers: Json | None = None,
        *,
        stream: bool = False,
        may_lack: bool = False,
        **request: Any,
    ) -> httpx.Response:
        usual = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
        usual |= {"Authorization": f"Bearer {self.token}"} if self.token else {}
        prepared = web.client().build_request(
            method, url, headers=usual | (headers or {}), **request
        )
        response = web.client().send(prepared, stream=stream)
        if response.status_code in ((404, 422) if may_lack else (404,) * (method == "DELETE")):
            return response
        if response.is_success and not stream and response.content and not web.is_json(response):
            raise PublishError(
                f"{url} answered with a web page.", "Check that url is GitHub's API."
            )
        if response.status_code == 422 and "already_exists" in response.text:
            raise web.TryAgainError("another upload has just taken its name")
        return web.checked(response, f"{method} {url}")

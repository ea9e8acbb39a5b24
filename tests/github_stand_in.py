"""GitHub's releases API on loopback, with the rules that the real one documents."""

import hashlib
import itertools
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "stand-in-secret"
_REPO = "/api/repos/acme/tiny"


class GitHub:
    def __init__(self, commit_of):
        self.url, self.commit_of = None, commit_of
        self.releases, self.assets, self.ids = {}, {}, itertools.count(1)
        self.page_limit, self.digests, self.immutable = 3, True, False
        self.private, self.can_push = False, True
        self.troubles, self.requests = [], []
        """A trouble is a method, a part of the path, and the fate of the next such request."""

    def add_release(self, tag_name, draft=False, **fields):
        number = next(self.ids)
        self.releases[number] = {
            "id": number,
            "tag_name": tag_name,
            "draft": draft,
            "prerelease": False,
            "immutable": False,
            "body": None,
            "url": f"{self.url}{_REPO}/releases/{number}",
            "upload_url": f"{self.url}/uploads/{number}/assets{{?name,label}}",
        } | fields
        return self.releases[number]

    def add_asset(self, release, name, content, state="uploaded"):
        number = next(self.ids)
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}" if self.digests else None
        url = f"{self.url}{_REPO}/releases/assets/{number}"
        asset = {"id": number, "name": name, "state": state, "digest": digest, "url": url}
        self.assets[number] = (release["id"], asset, content)
        return asset

    def files(self, release):
        return {
            asset["name"]: data
            for owner, asset, data in self.assets.values()
            if owner == release["id"]
        }

    def answer(self, method, path, query, headers, body):
        signed_in = headers.get("Authorization") == f"Bearer {TOKEN}"
        if found := re.fullmatch(r"/web/acme/tiny/releases/download/([^/]+)/([^/]+)", path):
            assert "Authorization" not in headers
            for release in self.releases.values():
                content = self.files(release).get(unquote(found[2].replace("+", " ")))
                if release["tag_name"] == found[1] and not release["draft"] and content:
                    return 200, content
            return 404, {}
        if ("Authorization" in headers or method != "GET") and not signed_in:
            return 401, {"message": "Bad credentials"}
        if not headers.get("X-GitHub-Api-Version"):
            return 400, {}
        if found := re.fullmatch(r"/uploads/(\d+)/assets", path):
            return self._upload(self.releases[int(found[1])], query["name"][0], headers, body)
        return self._api(method, path.removeprefix(_REPO).split("/")[1:], query, signed_in, body)

    def _api(self, method, parts, query, signed_in, body):
        match method, parts:
            case "GET", []:
                permissions = {"pull": True, "push": self.can_push}
                return 200, {
                    "private": self.private,
                    "html_url": f"{self.url}/web/acme/tiny",
                    "permissions": permissions,
                }
            case "GET", ["releases"]:
                seen = [each for each in self.releases.values() if signed_in or not each["draft"]]
                return self._page(seen, parts, query)
            case "GET", ["commits", "tags", name]:
                return (200, {"sha": self.commit_of(name)}) if self.commit_of(name) else (422, {})
            case "POST", ["releases"]:
                return 201, self._published(self.add_release(**json.loads(body)))
            case "PATCH", ["releases", number]:
                self.releases[int(number)] |= json.loads(body)
                return 200, self._published(self.releases[int(number)])
            case "GET", ["releases", "assets", number]:
                return 200, self.assets[int(number)][2]
            case "DELETE", ["releases", "assets", number] if int(number) in self.assets:
                if self.releases[self.assets[int(number)][0]]["immutable"]:
                    return 422, {}
                del self.assets[int(number)]
                return 204, b""
            case "DELETE", ["releases", number] if int(number) in self.releases:
                del self.releases[int(number)]
                return 204, b""
            case "GET", ["releases", number, "assets"]:
                own = [asset for owner, asset, _ in self.assets.values() if owner == int(number)]
                return self._page(own, parts, query)
        return 404, {}

    def _published(self, release):
        if not release["draft"]:
            # The real one would make the tag itself, on the default branch.
            assert self.commit_of(release["tag_name"])
            release["immutable"] = self.immutable
        return release

    def _page(self, items, parts, query):
        size = min(self.page_limit, int(query.get("per_page", [30])[0]))
        page = int(query.get("page", [1])[0])
        link = f'<{self.url}{_REPO}/{"/".join(parts)}?page={page + 1}&per_page={size}>; rel="next"'
        return (
            200,
            items[(page - 1) * size : page * size],
            {"Link": link} if page * size < len(items) else {},
        )

    def _upload(self, release, name, headers, body):
        name = re.sub(r"[^\w+@-]", ".", name)
        if "Content-Length" not in headers or "Content-Type" not in headers or release["immutable"]:
            return 422, {}
        if name in self.files(release):
            return 422, {"errors": [{"code": "already_exists"}]}
        return 201, self.add_asset(release, name, body)

    def troubled(self, method, path, query, headers, body):
        self.requests.append((method, path))
        for trouble in self.troubles:
            if trouble[0] == method and trouble[1] in f"{path}?{query.get('name', [''])[0]}$":
                self.troubles.remove(trouble)
                match trouble[2]:
                    case "starter":
                        self.add_asset(
                            self.releases[int(path.split("/")[2])], query["name"][0], b"", "starter"
                        )
                    case "lost answer":
                        self.answer(method, path, query, headers, body)
                    case "garbled":
                        return self.answer(method, path, query, headers, body[1:])
                    case answer:
                        return answer
                return 502, {}
        return self.answer(method, path, query, headers, body)


@contextmanager
def running_github(commit_of):
    github = GitHub(commit_of)

    class Handler(BaseHTTPRequestHandler):
        def handle_any(self):
            url = urlsplit(self.path)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, content, *more = github.troubled(
                self.command, url.path, parse_qs(url.query), self.headers, body
            )
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.send_response(status)
            for name, value in {
                "Content-Length": len(content),
                **(more[0] if more else {}),
            }.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PATCH = do_DELETE = handle_any

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        github.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield github
        server.shutdown()

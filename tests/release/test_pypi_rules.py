"""PyPI's own rules, which pypiserver lacks, against a mock of its JSON listing."""

import json
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from packaging.version import Version

from wheelyard import web
from wheelyard.errors import PublishError, SettingsError
from wheelyard.plan.destinations import plan_destinations
from wheelyard.plan.settings import parse_settings
from wheelyard.release.destinations.base import Upload
from wheelyard.release.destinations.pypi import PackageIndex


def destination(name="pypi", others=(), **table):
    places = plan_destinations(parse_settings({"destinations": {name: table, **dict(others)}}))
    return PackageIndex(places[0], Version("1.0"), "v1.0", places)


@pytest.fixture
def listing(monkeypatch):
    """No request leaves this process."""
    files = []

    def answer(request):
        assert "authorization" not in request.headers
        content_type = {"content-type": "application/vnd.pypi.simple.v1+json"}
        return httpx.Response(200, headers=content_type, content=json.dumps({"files": files}))

    monkeypatch.setattr(web, "client", lambda: httpx.Client(transport=httpx.MockTransport(answer)))
    monkeypatch.setenv("TWINE_PASSWORD", "secret")
    return files


@pytest.mark.parametrize(
    ("version", "days", "size", "message"),
    [
        ("1.0", 13, 1, None),
        ("1.0", 15, 1, "over 14 days"),
        ("0.9", 15, 1, None),
        ("0.9", 1, 10 * 2**30, "10 GiB"),
    ],
)
def test_old_releases_and_full_projects(listing, tmp_path, version, days, size, message):
    uploaded = f"{datetime.now(UTC) - timedelta(days):%Y-%m-%dT%H:%M:%S.%f}Z"
    name = f"tiny-{version}.tar.gz"
    listing.append(
        {
            "filename": name,
            "url": name,
            "hashes": {"sha256": "a"},
            "size": size,
            "upload-time": uploaded,
        }
    )
    (tmp_path / "new.whl").write_text("new")
    pypi = destination()
    assert pypi.held(["tiny"]) == ({name: "a"} if version == "1.0" else {})
    pypi.check_room([])
    if message:
        with pytest.raises(PublishError, match=message):
            pypi.check_room([Upload(tmp_path / "new.whl", "tiny", "")])
    else:
        pypi.check_room([Upload(tmp_path / "new.whl", "tiny", "")])


def test_which_credentials_count(monkeypatch):
    monkeypatch.delenv("ACTIONS_ID_TOKEN_REQUEST_URL", raising=False)
    monkeypatch.setenv("TWINE_PASSWORD", "secret")
    destination().check_access()
    with pytest.raises(PublishError, match="Set WHEELYARD_TOKEN_TESTPYPI"):
        destination("testpypi", {"pypi": {}}).check_access()
    monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_URL", "set")
    destination("testpypi", {"pypi": {}}).check_access()


@pytest.mark.parametrize(
    ("name", "table", "message"),
    [
        ("guthub", {}, "Did you mean 'github'"),
        ("github", {}, 'repository = "owner/name"'),
        ("github", {"repository": "a/b", "path": "x"}, "path does not apply"),
        ("own", {"kind": "pypi"}, "both url and index-url"),
        ("pypi", {"url": "https://me:secret@example.invalid"}, "holds a password"),
    ],
)
def test_bad_destinations(name, table, message):
    with pytest.raises(SettingsError, match=message) as raised:
        destination(name, **table)
    assert "secret" not in str(raised.value)

import os

import pytest

from projects import Project

pytest_plugins = ["compiled"]


@pytest.fixture(scope="session", autouse=True)
def _private_object_cache(tmp_path_factory):
    """Toolchains come from the user's cache, as they take gigabytes. Objects start out empty."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WHEELYARD_OBJECT_CACHE", str(tmp_path_factory.mktemp("objects")))
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        for role in ("AUTHOR", "COMMITTER"):
            patch.setenv(f"GIT_{role}_NAME", "test")
            patch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")
        patch.delenv("MAX_JOBS", raising=False)
        yield


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELYARD_OBJECT_CACHE", str(tmp_path / "objects"))
    return Project(tmp_path / "my projéct")

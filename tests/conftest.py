import os

import pytest

from projects import Project

pytest_plugins = ["compiled", "release_fixtures"]

# These need no torch or compiler, but for their tests that ask for the fixture `cell_build`.
QUICK = (
    "plan/*",
    "source/test_bump.py",
    "source/test_snapshot.py",
    "source/test_version_sources.py",
    "index/test_index.py",
    "release/test_pypi_rules.py",
    "audit/test_archive.py",
    "variants/test_loader.py",
    "compiler/test_budget.py",
    "toolchain/test_cache.py",
)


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


@pytest.fixture(autouse=True)
def _no_toolchain_for_a_quick_test(request, tmp_path_factory, monkeypatch):
    if not request.node.get_closest_marker("quick"):
        yield
        return
    cache = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("WHEELYARD_CACHE", str(cache))
    yield
    assert not [*cache.glob("entries/*")], "It fetched a toolchain, so it is not quick."


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The slowest files go first, so that neither worker is left alone with one at the end."""
    slow = (
        "kernel_wheels",
        "narrowing",
        "workflows",
        "example",
        "docs",
        "releasing",
        "build_faults",
    )
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in slow)
    for item in items:
        if item.path.parent.name == "long":
            item.add_marker(pytest.mark.long)
        elif any(map(item.path.match, QUICK)) and "cell_build" not in item.fixturenames:
            item.add_marker(pytest.mark.quick)

"""Fixtures for releases: projects, their git remotes, and stand-ins for their destinations."""

import shutil
from types import SimpleNamespace

import pytest

from github_stand_in import TOKEN, GitHub, running_github
from projects import Project, run
from pure_projects import PureProject
from wheelyard import web
from wheelyard.build.pure import build_sdist
from wheelyard.git import Git
from wheelyard.source.snapshot import take_snapshot
from wheelyard.toolchain.cache import Cache
from worlds import FILES, PASSWORD, SETTINGS, World, network_settings, running_pypiserver


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The pauses between tries, which are listed rather than taken."""
    waits = []
    monkeypatch.setattr(web, "time", SimpleNamespace(sleep=waits.append, time=lambda: 1000))
    for name in ("GH_TOKEN", "TWINE_PASSWORD", "TWINE_USERNAME", "GITHUB_STEP_SUMMARY"):
        monkeypatch.delenv(name, raising=False)
    for name in ("GITHUB_API_URL", "TWINE_REPOSITORY", "TWINE_REPOSITORY_URL"):
        monkeypatch.delenv(name, raising=False)
    return waits


@pytest.fixture
def pure(tmp_path):
    return PureProject(tmp_path / "my projéct")


@pytest.fixture
def github(pure, monkeypatch):
    """A stand-in of its own, whose repository is the remote of `pure`."""
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    remote = Git(pure.root.parent / "remote.git")
    with running_github(lambda tag: remote.resolve(f"{tag}^{{commit}}")) as github:
        github.setting = (
            f'destinations.github = {{ repository = "acme/tiny", url = "{github.url}/api" }}\n'
        )
        yield github


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pypiserver")
    with running_github(None) as github, running_pypiserver(folder) as url:
        yield github, url, folder / "packages"


@pytest.fixture(scope="session")
def built(servers, tmp_path_factory):
    """A committed project whose wheels are built and tested, as CI jobs would leave them."""
    project = Project(tmp_path_factory.mktemp("built") / "project")
    project.write(FILES | {"pyproject.toml": SETTINGS + network_settings(*servers[:2])}).commit()
    project.command("nox", "-s", "build", "test-3.12-cpu", "test-3.12-cu121")
    plan = project.plan()
    with take_snapshot(plan, Cache.from_environment()) as snapshot:
        build_sdist(plan, snapshot, plan.packages[0], plan.cells[-1])
    return project


@pytest.fixture
def new_world(servers, built, tmp_path_factory, monkeypatch):
    github, _, packages = servers
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    monkeypatch.setenv("WHEELYARD_TOKEN_PRIVATE", PASSWORD)

    def new_world():
        folder = tmp_path_factory.mktemp("world")
        project = Project(shutil.copytree(built.root, folder / "my projéct"))
        run("git", "init", "-q", "--bare", folder / "remote.git")
        project.git("remote", "add", "origin", "../remote.git")
        world, url = World(project, github, packages), github.url
        GitHub.__init__(github, lambda tag: Git(world.remote.root).resolve(f"{tag}^{{commit}}"))
        github.url = url
        for path in packages.iterdir():
            path.unlink()
        return world

    return new_world


@pytest.fixture
def world(new_world):
    return new_world()

"""`invoke nightly`: its version, its channels, and the end of old ones."""

import re
import sys
from datetime import date

import pytest
from packaging.version import Version

from projects import Project, run
from wheelyard.errors import SettingsError, WheelyardError
from wheelyard.plan.tags import nightly_version, parse_date
from wheelyard.release.plans import nightly_plan, partial_plan
from wheelyard.release.steps import run_release
from worlds import folder_content


def nightly(world, day):
    run_release(partial_plan(nightly_plan(world.project.plan(), day), "cpu"))


def move_on(world):
    world.project.git("commit", "-q", "--allow-empty", "-m", "more")


@pytest.mark.parametrize(
    ("written", "released", "expected"),
    [
        ("0.5.0", [], "0.5.1"),
        ("0.5.0", ["0.5.0", "0.5.3", "0.4.9"], "0.5.4"),
        ("0.6.0rc1", ["0.6.0rc1"], "0.6.1"),
        ("0.6.0.dev0", ["0.5.0"], "0.6.0"),
        ("0.6.0.dev0", ["0.6.0rc1"], "0.6.1"),
        ("1.0.post2", ["1.0.post2"], "1.0.1"),
        ("1!2.0.0.1", ["2024.1"], "1!2.0.1"),
        (None, ["0.9", "0.10"], "0.10.1"),
    ],
)
def test_a_nightly_sorts_above_every_release(written, released, expected):
    version = nightly_version(
        written and Version(written), map(Version, released), date(2027, 1, 2)
    )
    assert str(version) == f"{expected}.dev20270102"
    assert all(version > Version(each) for each in released)


def test_a_release_on_a_side_branch_that_only_the_remote_has(world):
    assert str(nightly_plan(world.project.plan(), "20270102").nightly) == "1.0.1.dev20270102"
    move_on(world)
    world.project.git("push", "-q", "origin", "HEAD:refs/tags/v1.0.4")
    world.project.git("reset", "-q", "HEAD^")
    assert str(nightly_plan(world.project.plan(), "20270102").nightly) == "1.0.5.dev20270102"


@pytest.mark.parametrize(
    "text", ["202701021", "2027012", "20270230", "2027-0102", "01/02/2027", "2027W011"]
)
def test_what_is_no_date(text):
    with pytest.raises(SettingsError, match="is not a date"):
        parse_date(text)


def test_published_bytes_stay_and_stable_channels_are_apart(world):
    world.release()
    stable = world.state()
    checkout = world.project.git("status", "--porcelain")
    world.invoke("nightly", "--date", "2027-01-02", "--only", "cpu", "--yes")
    assert world.project.git("status", "--porcelain") == checkout
    state = world.state()
    fields, assets = state["github"][1]
    assert fields[:3] == ["nightly-v1.0.1-20270102", False, True]
    assert "zhelper-1.0.1.dev20270102-py3-none-any.whl" in assets
    assert "/pages/whl/nightly/cpu/" in fields[3]
    assert state["pypi"] == stable["pypi"]
    assert {
        name: each for name, each in state["index"].items() if not name.startswith("nightly/")
    } == stable["index"]
    world.assert_no_dead_link()

    assert "already out" in world.invoke("nightly", "-y", "--only=cpu", "--date=20270103").stdout
    move_on(world)
    done = world.invoke("nightly", "-y", "--only=cpu", "--date=20270102", check=False)
    assert (done.returncode, "published files never change" in done.stdout) == (1, True)
    assert world.invoke("nightly", "-y", "--date=202701021", check=False).returncode == 2
    world.release()
    assert world.state() == state


@pytest.mark.long
def test_old_nightlies_are_pruned_index_first_and_releases_never(world):
    world.release()
    stable = world.state()
    settings = (world.root / "pyproject.toml").read_text()
    world.project.write({"pyproject.toml": f"{settings}keep-nightlies = 1\n"})
    world.project.git("commit", "-qam", "keep one")
    nightly(world, "20270102")
    move_on(world)
    world.github.troubles = [("DELETE", "/releases/", (400, {}))]
    with pytest.raises(WheelyardError, match="400"):
        nightly(world, "20270103")
    assert len(world.github.releases) == 3
    assert "20270102" not in (world.pages() / "nightly/cpu/tiny/index.html").read_text()
    nightly(world, "20270104")  # this commit is out, so only the pruning is left
    state = world.state()
    assert [fields[0] for fields, _ in state["github"]] == ["v1.0", "nightly-v1.0.1-20270103"]
    assert state["github"][0] == stable["github"][0]
    assert stable["mirror"].items() < state["mirror"].items()
    assert (
        "20270102" not in f"{(world.pages() / 'nightly/wheelyard-index.json').read_text()}"
        f"{state} {world.project.git('tag')} {folder_content(world.root / 'dist')}"
    )
    world.assert_no_dead_link()


def test_a_nightly_that_another_index_lists_is_kept_until_its_time(world):
    settings = (world.root / "pyproject.toml").read_text()
    world.project.write({"pyproject.toml": f"{settings}keep-nightlies = 2\n"})
    world.project.git("push", "-q", "origin", "HEAD:refs/tags/nightly-v1.0.1-20270101")
    world.project.git("commit", "-qam", "keep two")
    nightly(world, "20270102")
    assert "20270101" in world.state()["tags"]


PURE = """
[tool.wheelyard]
kind = "pure"
python = ["3.12"]
targets.cpu.torch = []
"""


def installed_versions(project, tmp_path, *wanted):
    index = f"--index-url={(project.root / 'releases/nightly/cpu').as_uri()}"
    run(
        sys.executable, "-m", "pip", "install", "--pre", index, f"--target={tmp_path}/site", *wanted
    )
    return sorted(path.stem for path in tmp_path.glob("site/*.dist-info"))


@pytest.mark.long
def test_a_companion_in_a_submodule_takes_its_version_from_a_variable(project, tmp_path):
    setup = """
        import os, setuptools
        setuptools.setup(name="fork", version=os.environ.get("FORK_VERSION", "9.9"), py_modules=[])
    """
    fork = (
        Project(tmp_path / "fork")
        .write({"python/setup.py": setup, "python/version.py": "version = '9.9'"})
        .commit()
    )
    own = '[project]\nname = "main"\nversion = "0.5.0"\ndependencies = ["fork==0.5.0"]\n'
    package = 'packages.fork.path = "third_party/fork/python"\n'
    project.configure("cpu").write({"main.py": "", ".gitignore": "__pycache__"})
    project.write(
        {"pyproject.toml": f'{own}[tool.setuptools]\npy-modules = ["main"]\n{PURE}{package}'}
    )
    project.commit().git("submodule", "add", "-q", fork.root, "third_party/fork")
    assert "version-env" in project.commit().command("invoke", "bump", "10.0", check=False).stdout
    with (project.root / "pyproject.toml").open("a") as settings:
        settings.write('packages.fork.version-env = "FORK_VERSION"\n')
    project.commit().command("invoke", "bump", "minor")
    output = project.command("invoke", "release", "-y").stdout
    assert re.findall(r"Uploading (\S+)-py3\S+whl ", output) == ["fork-0.6.0", "main-0.6.0"]
    project.command("invoke", "nightly", "-y", "--date=20270102")
    assert installed_versions(project, tmp_path, "main") == [
        "fork-0.6.1.dev20270102",
        "main-0.6.1.dev20270102",
    ]


def test_a_version_that_comes_from_git(project, tmp_path):
    settings = """
[build-system]
requires = ["setuptools>=77", "setuptools-scm"]
[project]
name = "main"
dynamic = ["version"]
[tool.setuptools]
py-modules = ["main"]
[tool.setuptools_scm]
"""
    project.configure("cpu").write(
        {"pyproject.toml": settings + PURE, "main.py": "", ".gitignore": "__pycache__"}
    )
    project.commit().git("tag", "v0.5.0")
    project.command("invoke", "nightly", "-y", "--date=20270102")
    assert installed_versions(project, tmp_path, "main") == ["main-0.5.1.dev20270102"]
    assert "Released 0.5.0" in project.command("invoke", "release", "-y").stdout

"""Builds of a folder, an sdist or an old commit that has no [tool.wheelyard] table."""

import tarfile

import pytest

from projects import plan_for_source
from wheelyard.build.schedule import build_cells
from wheelyard.errors import CheckError
from wheelyard.plan.matrix import LOGS
from wheelyard.plan.sources import Commit, Sdist, WorkingTree
from wheelyard.wheel.distribution import Distribution

# These are the build requirements of the other tests, whose environment is then shared.
BUILD_SYSTEM = '[build-system]\nrequires = ["setuptools>=77"]\n'


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def built(root, source, **settings):
    plan = plan_for_source(root, source, **settings)
    (outcome,) = build_cells(plan, plan.cells)
    assert outcome.error is None
    assert outcome.loaded.files == ["ext.cpython-312-x86_64-linux-gnu.so"]
    assert (outcome.wheel.path.parent, outcome.log.parent) == (root / "dist", root / LOGS)
    return outcome


@pytest.fixture
def sdist(project, tmp_path):
    """Its setup.py cannot make another sdist, and needs to be told its version."""
    before = 'import sys; assert "sdist" not in sys.argv; version = os.environ["GIVEN"]'
    metadata = "Metadata-Version: 2.1\nName: tiny\nVersion: 2.5\n"
    project.without_torch(before=before)
    project.write({"PKG-INFO": metadata, "pyproject.toml": BUILD_SYSTEM})
    path = tmp_path / "downloads/tiny-2.5.tar.gz"
    path.parent.mkdir()
    with tarfile.open(path, "w:gz") as archive:
        archive.add(project.root, "tiny-2.5")
    return path


def test_a_folder_with_only_a_setup_script_is_built_and_left_as_it_was(project, tmp_path):
    before = contents(project.without_torch().root)
    outcome = built(tmp_path / "own", WorkingTree(project.root))
    assert outcome.wheel.path.name.startswith("tiny-1.0+cpu-cp312-")
    assert contents(project.root) == before


def test_an_sdist_is_built_as_it_is(sdist, tmp_path):
    before = contents(sdist.parent)
    outcome = built(tmp_path / "own", Sdist(sdist), env={"GIVEN": "{version}"})
    assert outcome.wheel.path.name.startswith("tiny-2.5+cpu-cp312-")
    assert contents(sdist.parent) == before


def test_a_damaged_sdist_is_refused_before_anything_is_built(sdist, tmp_path):
    sdist.write_bytes(sdist.read_bytes()[:-20])
    with pytest.raises(CheckError, match=r"tiny-2\.5\.tar\.gz cannot be unpacked"):
        built(tmp_path / "own", Sdist(sdist))
    assert not (tmp_path / "own").exists()


def test_an_old_commit_is_built_with_its_own_version_and_stamp(project, tmp_path):
    project.without_torch(before='version = os.environ["GIVEN"]')
    project.write({"pyproject.toml": BUILD_SYSTEM, "version.txt": "1.2"}).commit()
    project.write({"version.txt": "2.0"}).commit()
    outcome = built(tmp_path / "own", Commit(project.root, "HEAD^"), **{"version-env": "GIVEN"})
    wheel = Distribution.read(outcome.wheel.path)
    assert wheel.version.public == "1.2"
    assert wheel.tree == project.git("rev-parse", "HEAD^^{tree}").strip()

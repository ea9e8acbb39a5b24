"""Snapshots of a working tree, a commit or an sdist, for settings that lie elsewhere."""

import gzip
import io
import random
import tarfile
from dataclasses import replace

import pytest
from packaging.version import Version

from projects import plan_for_source
from wheelyard.errors import CheckError, SettingsError
from wheelyard.files import sha256_of
from wheelyard.plan.sources import Commit, Sdist, WorkingTree
from wheelyard.source.snapshot import take_snapshot, unpack_sdist
from wheelyard.toolchain.cache import Cache


@pytest.fixture
def snapshot_of(tmp_path):
    def snapshot_of(source, **changes):
        plan = replace(plan_for_source(tmp_path / "own", source), **changes)
        return take_snapshot(plan, Cache(tmp_path / "cache", tmp_path / "objects", 10**9))

    return snapshot_of


def member(name, content=b"", **fields):
    info = tarfile.TarInfo(name)
    info.size = len(content)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, io.BytesIO(content)


def link(name, target):
    return member(name, type=tarfile.SYMTYPE, linkname=target)


def sdist_of(folder, *members):
    path = folder / "tiny-1.0.tar.gz"
    with tarfile.open(path, "w:gz", format=tarfile.GNU_FORMAT) as archive:
        for each in (member("tiny-1.0/PKG-INFO", b"Version: 1.0"), *members):
            archive.addfile(*each)
    return path


def test_a_working_tree_has_an_identity_only_while_it_is_as_committed(project, snapshot_of):
    project.write({"setup.py": ""}).commit()
    with snapshot_of(WorkingTree(project.root)) as snapshot:
        assert snapshot.identity == project.git("rev-parse", "HEAD^{tree}").strip()
    project.write({"setup.py": "edited"})
    with snapshot_of(WorkingTree(project.root)) as snapshot:
        assert (snapshot.identity, (snapshot.project / "setup.py").read_text()) == (None, "edited")


def test_an_old_commit_is_copied_whatever_the_working_tree_holds(project, snapshot_of):
    project.write({"version.txt": "1.0"}).commit().git("tag", "v1.0")
    project.write({"version.txt": "2.0"}).commit().write({"version.txt": "3.0"})
    with snapshot_of(Commit(project.root, "v1.0")) as snapshot:
        assert (snapshot.project / "version.txt").read_text() == "1.0"
        assert snapshot.identity == project.git("rev-parse", "v1.0^{tree}").strip()


def test_a_source_that_does_not_exist_is_named(project, snapshot_of):
    with (
        pytest.raises(SettingsError, match="is not a folder"),
        snapshot_of(WorkingTree(project.root)),
    ):
        pass
    missing = Commit(project.write({"setup.py": ""}).commit().root, "v9")
    with pytest.raises(SettingsError, match="with the commit v9"), snapshot_of(missing):
        pass


def test_an_sdist_is_known_by_its_hash_and_keeps_its_modes_and_links(tmp_path, snapshot_of):
    script = member("tiny-1.0/tools/run.sh", b"true", mode=0o4777)
    twin = member("tiny-1.0/twin.sh", type=tarfile.LNKTYPE, linkname="tiny-1.0/tools/run.sh")
    archive = sdist_of(tmp_path, script, twin, link("tiny-1.0/bin", "tools"))
    with snapshot_of(Sdist(archive)) as snapshot:
        assert (snapshot.identity, snapshot.tree) == (sha256_of(archive), None)
        assert (snapshot.project / "bin/run.sh").stat().st_mode & 0o7777 == 0o755
        assert (snapshot.project / "twin.sh").read_text() == "true"


def test_a_nightly_of_an_sdist_is_refused(tmp_path, snapshot_of):
    nightly = snapshot_of(Sdist(sdist_of(tmp_path)), nightly=Version("1.1.dev20270101"))
    with pytest.raises(SettingsError, match="git repository"), nightly:
        pass


@pytest.mark.parametrize(
    "members",
    [
        [member("tiny-1.0/../escaped")],
        [member("other/file")],
        [link("tiny-1.0/up", "..")],
        [link("tiny-1.0/up", ".."), member("tiny-1.0/up/escaped")],
        [link("tiny-1.0/here", "."), link("tiny-1.0/up", "here/..")],
        [member("tiny-1.0/twin", type=tarfile.LNKTYPE, linkname="../escaped")],
        [member("tiny-1.0/pipe", type=tarfile.FIFOTYPE)],
    ],
)
def test_an_sdist_that_reaches_out_of_its_folder_is_refused(tmp_path, members):
    with pytest.raises(CheckError, match=r"tiny-1\.0\.tar\.gz cannot be unpacked"):
        unpack_sdist(sdist_of(tmp_path, *members), tmp_path / "copy")
    assert not (tmp_path / "escaped").exists()


def flipped(content, place):
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda packed: b"", id="empty"),
        pytest.param(lambda packed: b"<html>Not found</html>", id="no archive"),
        pytest.param(lambda packed: packed[: len(packed) // 2], id="cut in a file"),
        pytest.param(lambda packed: packed[:-4], id="cut at the end"),
        pytest.param(lambda packed: flipped(packed, len(packed) // 2), id="changed content"),
        pytest.param(
            lambda packed: gzip.compress(flipped(gzip.decompress(packed), 1030)), id="bad header"
        ),
    ],
)
def test_a_damaged_sdist_is_refused(tmp_path, damage):
    archive = sdist_of(tmp_path, member("tiny-1.0/data", random.Random(0).randbytes(10**5)))
    archive.write_bytes(damage(archive.read_bytes()))
    with pytest.raises(CheckError, match=r"cannot be unpacked: .*\nDownload it or build it again"):
        unpack_sdist(archive, tmp_path / "copy")


def test_an_archive_without_metadata_is_not_taken_for_an_sdist(tmp_path):
    with tarfile.open(tmp_path / "main.tar.gz", "w:gz") as archive:
        archive.addfile(*member("main/setup.py"))
    with pytest.raises(CheckError, match="has no PKG-INFO"):
        unpack_sdist(tmp_path / "main.tar.gz", tmp_path / "copy")

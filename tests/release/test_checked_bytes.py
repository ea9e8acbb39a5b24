"""The bytes that passed are those that are published, and they never change."""

import gzip
import io
import os
import shutil
import sys
import tarfile

import pytest
from filelock import FileLock, Timeout

from indexes import ANY
from pure_projects import SDIST, WHEEL, unpacked
from wheels import TAG, make_wheel
from wheelyard.audit.sdist import audit_sdist
from wheelyard.errors import CheckError
from wheelyard.files import replacing, sha256_of
from wheelyard.wheel.distribution import Distribution
from worlds import folder_content

PKG_INFO = b"Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n"


def test_a_build_while_the_tests_run_does_not_reach_the_release(pure):
    meddle = f"""
        cd "{pure.root}" && echo "UNCOMMITTED = 1" >> tiny/__init__.py
        {sys.executable} -m nox -s build && rm -r dist/reports; echo rubbish > dist/{SDIST}
    """
    pure.start('test-command = "sh tests/meddle"', {"tests/meddle": meddle})
    assert "the test command passed" in pure.release()
    assert b"UNCOMMITTED" in unpacked(pure.root / "dist" / WHEEL)["tiny/__init__.py"]
    assert {pure.published(each)["tiny/__init__.py"] for each in (WHEEL, SDIST)} == {b""}
    (record,) = pure.records()
    assert record.sha256 == sha256_of(pure.root / "releases" / record.url)
    assert "the test command passed" in record.checks


def test_files_from_elsewhere_that_are_overwritten_during_the_tests(pure, tmp_path):
    command = f"for each in {tmp_path}/given/tiny*; do echo rubbish > $each; done"
    pure.start(f"test-command = '{command}'").build()
    given = folder_content((pure.root / "dist").rename(tmp_path / "given"))
    pure.release("--wheels", tmp_path / "given")
    assert folder_content(tmp_path / "given") != given
    assert given.items() < folder_content(pure.root / "releases/wheel-files/v1.0").items()


def test_an_sdist_that_lost_its_end_is_not_published(pure):
    sdist = pure.start().build().root / "dist" / SDIST
    sdist.write_bytes(sdist.read_bytes()[:-6])
    assert f"archive-damaged in {SDIST}" in pure.release(status=1)
    assert (pure.git("tag"), (pure.root / "releases").exists()) == ("", False)


def tar_of(*more, metadata=PKG_INFO, top="tiny-1.0", script="setup.py"):
    """Each of `more` is a member's name, or that with its type and its link."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for each in (f"{top}/PKG-INFO", f"{top}/{script}", *more):
            name, *link = [each] if isinstance(each, str) else each
            member = tarfile.TarInfo(name)
            member.type, member.linkname = link or (tarfile.REGTYPE, "")
            member.size = 0 if link else len(metadata)
            archive.addfile(member, io.BytesIO(metadata))
    return buffer.getvalue()


def flipped(content, position):
    return content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]


def packed(*more, **options):
    return gzip.compress(tar_of(*more, **options), mtime=0)


SDISTS = {
    "CRC check failed": flipped(packed(), -6),
    "Not a gzipped file": packed() + b"more",
    "A header is damaged": gzip.compress(flipped(tar_of("tiny-1.0/a"), 2048), mtime=0),
    "no plain relative path": packed("tiny-1.0/../a"),
    "link leads out": packed(("tiny-1.0/a", tarfile.SYMTYPE, "../../a")),
    "neither a file nor a folder": packed(("tiny-1.0/a", tarfile.FIFOTYPE, "")),
    "has it 2 times": packed("tiny-1.0/setup.py"),
    "several top folders": packed("other/a"),
    "It says tiny 2.0": packed(metadata=PKG_INFO.replace(b"1.0", b"2.0")),
    "It says other 1.0": packed(top="other-1.0"),
    "metadata-invalid": packed(metadata=PKG_INFO + b"Requires-Dist: a b c\n"),
    "neither pyproject.toml nor setup.py": packed(script="a.py"),
    "PyPI refuses the classifier": packed(metadata=PKG_INFO + b"Classifier: Private :: Ours\n"),
}


@pytest.mark.parametrize("message", SDISTS)
def test_an_sdist_is_audited_as_wholly_as_a_wheel(tmp_path, message):
    (tmp_path / SDIST).write_bytes(packed(("tiny-1.0/a", tarfile.SYMTYPE, "setup.py")))
    audit_sdist(Distribution.read(tmp_path / SDIST), for_pypi=True)
    (tmp_path / SDIST).write_bytes(SDISTS[message])
    with pytest.raises(CheckError, match=message):
        audit_sdist(Distribution.read(tmp_path / SDIST), for_pypi=True)


def test_indexing_never_replaces_a_file_that_another_index_lists(pure):
    pure.start('index.path = "site"').release()
    before = folder_content(pure.root / "releases")
    shutil.rmtree(pure.root / "dist")
    for version in ("0.9", "1.0"):
        make_wheel(pure.root / "dist", version=version, tag=ANY)
    assert f"{WHEEL} is published with other bytes" in pure.invoke("index", status=1)
    assert folder_content(pure.root / "releases") == before


def test_indexing_refuses_a_wheel_that_is_not_of_its_release(pure):
    pure.start().git("tag", "v1.0")
    pure.write({"tiny/later.py": ""}).build()
    assert "was built from a tree with changes" in pure.invoke("index", status=1)
    assert "from another commit than v1.0" in pure.commit().build().invoke("index", status=1)
    assert not pure.records()


@pytest.mark.parametrize("command", [["index"], ["release", "--yes"]])
def test_every_published_file_and_page_is_written_under_the_lock(pure, monkeypatch, command):
    folder, written, original = pure.start().build().root / "releases", [], os.replace

    def replace(draft, path):
        if path.is_relative_to(folder):
            written.append(path.name)
            with pytest.raises(Timeout):
                FileLock(folder / ".wheelyard.lock").acquire(blocking=False)
        original(draft, path)

    monkeypatch.setattr(os, "replace", replace)
    pure.invoke(*command)
    assert {WHEEL, f"{WHEEL}.metadata", "wheelyard-index.json", "index.html"} <= {*written}


def test_two_writers_of_one_name_do_not_share_a_draft(tmp_path):
    with replacing(tmp_path / WHEEL) as first:
        first.write_text("first")
        with replacing(tmp_path / WHEEL) as second:
            second.write_text("second")
        assert (tmp_path / WHEEL).read_text() == "second"
    assert folder_content(tmp_path).keys() == {WHEEL}
    assert (tmp_path / WHEEL).read_text() == "first"


@pytest.mark.parametrize(
    ("torch", "requires", "tag", "is_recognised"),
    [
        ("2.4", "torch>=2.4.1", TAG, True),
        ("2.4", "torch>=2.5", TAG, False),
        ("2.4.0", "torch>=2.4.1", TAG, False),
        ("2.4", "torch", "cp312-cp312-manylinux1_x86_64", True),
    ],
)
def test_which_wheel_is_recognised_as_a_cells(pure, torch, requires, tag, is_recognised):
    settings = f'[tool.wheelyard]\npython = ["3.12"]\ntargets.cpu.torch = ["{torch}"]'
    pure.start().write({"pyproject.toml": '[project]\nname = "tiny"\nversion = "1.0"\n' + settings})
    make_wheel(pure.root / "given", version="1.0+cpu", tag=tag, requires=[requires])
    status = pure.invoke("status", "--wheels=given")
    assert ("done: 1 planned files are here" in status, "stray" in status) == (
        is_recognised,
        not is_recognised,
    )

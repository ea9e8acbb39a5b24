"""The archive and the metadata."""

import io
import struct
import warnings
import zipfile

import pytest

from wheels import TAG, findings, make_wheel, only, wheel_files, write_zip

NAME = f"tiny-1.0-{TAG}.whl"
MODULE = 'extern "C" void* PyInit_ext() { return nullptr; }'


@pytest.fixture
def files(gxx):
    return {"tiny/__init__.py": "x = 1\n" * 99, "tiny/ext.so": gxx(MODULE).read_bytes()}


@pytest.fixture
def wheel(tmp_path, files):
    wheel = make_wheel(tmp_path, files)
    assert findings(wheel) == {}
    return wheel


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        (f"tiny-1.1-{TAG}.whl", "metadata-mismatch", "METADATA: It says tiny 1.0, but"),
        (f"tiny-1.0+cpu-{TAG}.whl", "metadata-mismatch", "the file name says tiny 1.0+cpu"),
        (f"other-1.0-{TAG}.whl", "metadata-mismatch", "the file name says other 1.0"),
        (NAME.replace("2_28", "2_17"), "tags-mismatch", f"It has the tags {TAG}"),
        (f"tiny-1.0-2-{TAG}.whl", "tags-mismatch", "the file name has '2'"),
        ("tiny-1.0.whl", "name-invalid", "wrong number of parts"),
        (NAME.replace(".whl", " (1).whl"), "name-invalid", "(1)"),
    ],
)
def test_a_renamed_wheel_is_refused(wheel, name, code, message):
    assert message in only(code, wheel.rename(wheel.with_name(name)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"INFO/WHEEL": f"Wheel-Version: 2.0\nTag: {TAG}\n"}, "Wheel-Version"),
        ({"INFO/WHEEL": None}, "WHEEL: It is missing"),
        ({"INFO/entry_points.txt": "[console_scripts]\nrun = tiny\n"}, "module:function"),
        ({"INFO/entry_points.txt": "run = tiny:main\n"}, "cannot be read"),
        ({"other-1.0.dist-info/METADATA": ""}, "but this has 2"),
    ],
)
def test_metadata_that_installers_refuse_is_a_finding(tmp_path, changes, message):
    assert message in only("metadata-invalid", make_wheel(tmp_path, changes))


@pytest.mark.parametrize("requirement", ["torch===+x", "torch==" + "9" * 5000])
def test_an_odd_requirement_is_no_traceback(tmp_path, requirement):
    wheel = make_wheel(tmp_path, requires=[requirement], version="1+cputorch2.4")
    assert "The label says torch 2.4" in only("torch-requirement", wheel)


def test_a_wheel_that_no_python_can_install_is_refused(tmp_path):
    only("metadata-mismatch", make_wheel(tmp_path, headers="Requires-Python: >=3.13\n"))
    assert findings(make_wheel(tmp_path, headers="Requires-Python: >=3.12.4\n")) == {}


def test_an_invalid_requirement_is_a_finding(tmp_path):
    assert "torch>=2.x" in only("metadata-invalid", make_wheel(tmp_path, requires=["torch>=2.x"]))


@pytest.mark.parametrize(
    "name", ["../a.py", "a/../../b", "/etc/a", "C:/a", "a\\b", "a\x1b[2J", "tiny-1.0.data/bin/a"]
)
def test_a_path_that_leads_elsewhere_is_refused(tmp_path, files, name):
    assert name in only("archive-path", make_wheel(tmp_path, files | {name: ""}))


def test_a_duplicate_member_is_refused(wheel, files):
    with zipfile.ZipFile(wheel, "a") as archive, warnings.catch_warnings(action="ignore"):
        archive.writestr("tiny/__init__.py", files["tiny/__init__.py"])
    assert "tiny/__init__.py: The archive has it 2 times" in only("archive-duplicate", wheel)


@pytest.mark.parametrize("name", ["tiny", "tiny-1.0.data/platlib/tiny/__init__.py"])
def test_files_that_would_be_installed_over_each_other_are_refused(tmp_path, files, name):
    only("archive-duplicate", make_wheel(tmp_path, files | {name: ""}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tiny/__init__.py": b"x = 2\n" * 99}, "wrong or weak hash for: tiny/__init__.py"),
        ({"tiny/new.py": b""}, "does not list: tiny/new.py"),
        ({"tiny-1.0.dist-info/RECORD": b"a,b\n"}, "three fields"),
        ({"tiny-1.0.dist-info/RECORD": b"gone.py,sha256=a,1\n"}, "the wheel lacks: gone.py"),
        ({"tiny-1.0.dist-info/RECORD": b"tiny/ext.so,,\n"}, "wrong or weak hash for: tiny/ext.so"),
    ],
)
def test_a_wrong_record_is_refused(tmp_path, files, change, message):
    wheel = write_zip(tmp_path / NAME, wheel_files(files) | change)
    assert message in only("record-mismatch", wheel)


def test_data_descriptors_are_refused(tmp_path, files):
    class Pipe(io.BytesIO):
        def seek(self, *_):
            raise OSError

    (tmp_path / NAME).write_bytes(write_zip(Pipe(), wheel_files(files)).getvalue())
    assert "data descriptor" in only("archive-feature", tmp_path / NAME)


def test_a_compression_method_that_pypi_refuses_is_a_finding(tmp_path, files):
    wheel = write_zip(tmp_path / NAME, wheel_files(files), zipfile.ZIP_BZIP2)
    assert "compression method 12" in findings(wheel)["archive-feature"]


@pytest.fixture
def zip64(tmp_path, files, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 200)
    wheel = make_wheel(tmp_path, files)
    assert findings(wheel) == {}
    return wheel


@pytest.mark.parametrize(
    ("marker", "offset", "message"),
    [
        (b"PK\6\6", 40, "ZIP64 end record"),
        (b"PK\6\7", 8, "ZIP64 end record"),
        (b"tiny/ext.so\1\0\x18", 13, "The ZIP64 header of tiny/ext.so"),
        (b"tiny/ext.so\1\0\x10", 15, "two headers of tiny/ext.so disagree"),
    ],
)
def test_a_bad_zip64_header_is_refused(zip64, marker, offset, message):
    data = bytearray(zip64.read_bytes())
    data[data.rindex(marker) + offset] ^= 8
    zip64.write_bytes(data)
    assert message in only("archive-damaged", zip64)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[: len(data) // 2], "its end is missing"),
        (lambda data: data[:-1], "its end is missing"),
        (lambda data: b"", "not a ZIP archive"),
        (lambda data: b"<html>Not found</html>", "not a ZIP archive"),
        (lambda data: data + b"\n", "not at the end of the file"),
        (lambda data: b"#!/bin/sh\n" + data, "not where its last record says"),
        (lambda data: data.replace(b"tiny/ext.so", b"tiny/EXT.so", 1), "two headers"),
    ],
)
def test_a_damaged_file_is_refused(wheel, change, message):
    wheel.write_bytes(change(wheel.read_bytes()))
    assert message in only("archive-damaged", wheel)


def test_a_flipped_bit_is_blamed_on_the_archive(tmp_path, files):
    wheel = write_zip(tmp_path / NAME, wheel_files(files), zipfile.ZIP_STORED)
    assert findings(wheel) == {}
    wheel.write_bytes(wheel.read_bytes().replace(b"\x7fELF\2", b"\x7fELF\1"))
    assert "tiny/ext.so does not have the CRC" in only("archive-damaged", wheel)


def test_a_member_that_is_larger_than_it_says_is_refused(tmp_path):
    wheel = make_wheel(tmp_path, {"zeros": bytes(3 * 2**20)})
    claimed = wheel.read_bytes().replace(struct.pack("<I", 3 * 2**20), struct.pack("<I", 2**20))
    wheel.write_bytes(claimed)
    assert "zeros does not have the size" in only("archive-damaged", wheel)


def test_limits_are_applied_before_anything_is_inflated(tmp_path):
    wheel = make_wheel(tmp_path, {f"zeros{number}": bytes(7777) for number in range(9)})
    assert findings(wheel) == {}
    data = wheel.read_bytes()
    for size, message in ((2**24, "the limit is 50 times"), (2**32 - 2, "the limit is 32 GiB")):
        wheel.write_bytes(data.replace(struct.pack("<I", 7777), struct.pack("<I", size)))
        assert message in only("archive-limit", wheel)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"version": "1.0+cpu"}, "the label +cpu"),
        ({"tag": "cp312-cp312-linux_x86_64"}, "the platform linux_x86_64"),
        ({"project": "Tiny"}, "not normalized"),
        ({"requires": ["a @ file:///a"]}, "a URL"),
        ({"headers": "Classifier: Private :: Do Not Upload\n"}, "the classifier"),
        ({"headers": "Description-Content-Type: text/html\n"}, "its metadata"),
        ({"headers": "Summary: a\nSummary: b\n"}, "repeated field summary"),
        ({"headers": "\n" + "".join(f"{' ' * n}a\n\n" for n in range(400))}, "reStructuredText"),
        ({"headers": "\n`broken <link"}, "reStructuredText"),
    ],
)
def test_what_only_pypi_refuses_is_a_finding_for_pypi(tmp_path, options, message):
    wheel = make_wheel(tmp_path, **options)
    assert findings(wheel, destinations={"github": 2**30}) == {}
    assert message in only("pypi-refuses", wheel, destinations={"pypi": 2**30})


def test_a_wheel_is_held_to_the_size_limit_of_its_destination(wheel):
    size = wheel.stat().st_size
    assert findings(wheel, destinations={"pypi": size}) == {}
    assert f"{size:,} bytes" in only("size-limit", wheel, destinations={"pypi": size - 1})

"""Seeded properties of the parsers: right on good input, and a clear refusal on any other."""

import io
import random
import tracemalloc
import zipfile

import pytest

from published import FOLDER, WINDOWS, download
from wheels import findings, make_wheel, write_zip
from wheelyard.audit.facts.elf import read_elf
from wheelyard.audit.facts.pe import read_pe
from wheelyard.audit.facts.sections import Elf
from wheelyard.errors import DamagedError, LimitError
from wheelyard.wheel.archive import Archive, MemberReader

KERNEL = "__global__ void first(float* x) { *x = 1; }"


def mutations(data, places, count, seed):
    generator = random.Random(seed)
    for _ in range(count):
        changed = bytearray(data)
        for _ in range(generator.choice((1, 1, 3))):
            at = generator.choice(generator.choice(places))
            new = generator.choice((generator.randbytes(1), b"\0" * 4, b"\xff" * 4, b"\xff" * 8))
            changed[at : at + len(new)] = new
        yield bytes(changed[: generator.choice([len(data)] * 9 + [generator.randrange(len(data))])])


def refusals(read, inputs):
    """Any other exception fails the test."""
    count = 0
    for data in inputs:
        try:
            read(io.BytesIO(data))
        except (DamagedError, LimitError):
            count += 1
    return count


@pytest.mark.parametrize("seed", range(6))
def test_any_reads_and_seeks_match_the_content(seed):
    generator = random.Random(seed)
    size = generator.choice((0, 1, 2**20, 2**20 + 1, 12 * 2**20))
    content = generator.randbytes(size // 2).ljust(size, b"a")
    archive = Archive(write_zip(io.BytesIO(), {"a": content}, (0, 8)[seed % 2]))
    reader = MemberReader(archive, archive.members[0])
    for _ in range(7):
        start, length = generator.randrange(size + 9), generator.randrange(3 * 2**20)
        reader.seek(start)
        assert reader.read(length) == content[start : start + length]
    assert reader.finish() == MemberReader(archive, archive.members[0]).finish()


@pytest.mark.parametrize("limit", [zipfile.ZIP64_LIMIT, 20], ids=["zip", "zip64"])
def test_a_damaged_wheel_fails_or_zipfile_reads_the_same_files(tmp_path, monkeypatch, limit):
    def content(path):
        with zipfile.ZipFile(path) as archive:
            return {each.filename: archive.read(each) for each in archive.infolist()}

    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", limit)
    wheel = make_wheel(tmp_path, {"a.py": "a = 1\n" * 50})
    data, original, failed = wheel.read_bytes(), content(wheel), 0
    for damaged in mutations(data, [range(len(data))], 1500, limit):
        wheel.write_bytes(damaged)
        if findings(wheel):
            failed += 1
        else:
            assert content(wheel) == original
    assert failed > 1000


def test_damaged_metadata_is_a_finding_and_no_traceback(tmp_path):
    text = b"Metadata-Version: 2.4\nName: tiny\nVersion: 1.0\nLicense-File: a\n"
    text += b"Requires-Dist: torch>=2.4; python_version > '3.1'\nRequires-Python: >=3.9\n\nText"
    failed = sum(
        bool(findings(make_wheel(tmp_path, {"INFO/METADATA": each}), destinations={"pypi": 2**20}))
        for each in mutations(text, [range(len(text))], 300, 0)
    )
    assert failed > 200


def test_damaged_elf_tables_give_no_traceback(gxx):
    data = gxx("#include <math.h>\nfloat f(float x) { return logf(x); }").read_bytes()
    named = Elf(io.BytesIO(data)).named
    tables = [named[name] for name in (".dynsym", ".dynamic", ".gnu.version", ".gnu.version_r")]
    places = [range(64), range(len(data) - 1700, len(data))]
    places += [range(each.offset, each.offset + each.size) for each in tables]
    assert refusals(read_elf, mutations(data, places, 3000, 1)) > 300


@pytest.mark.parametrize("kind", ["lz4", "zstd", "plain", "hip", "compressed hip"])
def test_damaged_gpu_code_gives_no_traceback(nvcc, hipcc, kind):
    if kind.endswith("hip"):
        flags = "--offload-arch=gfx90a" + " --offload-compress" * (kind != "hip")
        data, name = hipcc((KERNEL, flags)), ".hip_fatbin"
    else:
        flags = "-arch=sm_80" + " -Xfatbin=-compress-all" * (kind != "plain")
        target = "cu130" if kind == "zstd" else "cu121"
        data, name = nvcc(target, (KERNEL, flags), link="-cudart=shared"), ".nv_fatbin"
    start, size, *_ = Elf(io.BytesIO(data)).named[name]
    places = [range(start, start + 160), range(start, start + size)]
    assert refusals(read_elf, mutations(data, places, 1500, 2)) > 200


def test_damaged_pe_files_give_no_traceback():
    with zipfile.ZipFile(download("autoawq-kernels", "0.0.9", FOLDER, WINDOWS)) as archive:
        data = archive.read("exl_ext.cp312-win_amd64.pyd")
    assert refusals(read_pe, mutations(data, [range(1024)], 60, 3)) > 3


def test_memory_does_not_grow_with_a_library(nvcc, tmp_path):
    library = nvcc("cu121", (KERNEL, "-arch=sm_80"))
    peaks = []
    for megabytes in (20, 60):
        # The section table moves behind a gap, as if there were that much more code.
        table = int.from_bytes(library[40:48], "little")
        grown = bytearray(library[:table] + bytes(megabytes * 2**20) + library[table:])
        grown[40:48] = (table + megabytes * 2**20).to_bytes(8, "little")
        wheel = make_wheel(tmp_path, {"libk.so": bytes(grown)})
        tracemalloc.start()
        assert findings(wheel, "8.0") == {}
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 4 * 2**20

"""Merging wheels of really compiled modules."""

import sys
import zipfile

import pytest
from packaging.specifiers import SpecifierSet
from uv import find_uv_bin

from projects import dist_info_file, members, run
from wheels import findings, only
from wheelyard.errors import WheelyardError
from wheelyard.variants.merge import any_torch_of
from wheelyard.wheel.archive import open_archive

LOOP = "void scale(float* x) { for (int i = 0; i < 4096; ++i) x[i] *= 3; }"


def for_torch(build, minor, **options):
    options["requires"] = [f"torch=={minor}.*", *options.get("requires", [])]
    return build(f"cputorch{minor}", int(minor[2:]), **options)


def refusal(action, *arguments):
    with pytest.raises(WheelyardError) as raised:
        action(*arguments)
    return str(raised.value)


def test_each_version_of_torch_gets_its_own_build(build, merge, imported, tmp_path):
    old, new = (
        for_torch(build, "2.8"),
        for_torch(build, "2.10", tag="cp310-abi3-manylinux_2_34_x86_64"),
    )
    wheel = merge(new, old)
    assert wheel.name == "tiny-1.0+cputorch2.8.cputorch2.10-cp310-abi3-manylinux_2_34_x86_64.whl"
    assert "Requires-Dist: torch!=2.9.*,<2.11,>=2.8\n" in dist_info_file(wheel, "METADATA")
    assert findings(wheel) == {}
    assert imported(wheel, "2.8.0") == "8 torch2.8"
    assert imported(wheel, "2.10.0a0+git1") == "10 torch2.10"
    assert imported(wheel, "2.8.0", TINY_VARIANT="torch2.10") == "10 torch2.10"
    assert "must be made of these words" in imported(wheel, "2.8.0", TINY_VARIANT="avx9")
    before = wheel.read_bytes()
    assert merge(old, new).read_bytes() == before


def test_the_loader_says_why_no_variant_fits(build, merge, imported):
    wheel = merge(for_torch(build, "2.8"), for_torch(build, "2.10"))
    assert imported(wheel, "2.9.1+cu128", "12.8").partition("ImportError: ")[2].splitlines() == [
        "tiny.ext has no build for this environment.",
        "torch 2.9.1+cu128 is installed, for CUDA 12.8.",
        "  torch2.10 needs torch==2.10.*",
        "  torch2.8 needs torch==2.8.*",
        "Install what one of those needs, or a build of tiny for what you have.",
    ]
    assert "torch is not installed" in imported(wheel)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"project": "other"}, "differ in their name"),
        ({"version": "1.1+cpu"}, "public version"),
        ({"version": "1.0"}, "differ in their label"),
        ({"tag": "cp312-abi3-manylinux_2_28_x86_64"}, "Python tag"),
        ({"tag": "cp310-abi3-manylinux_2_28_aarch64"}, "platform"),
        ({"files": {"tiny/__init__.py": "x = 1"}}, "tiny/__init__.py differs"),
        ({"headers": "Requires-Python: >=3.11\n"}, "METADATA: Requires-Python"),
        ({"requires": ["numpy>=2"]}, "requires numpy<2, and"),
    ],
)
def test_any_other_difference_is_refused_by_name(build, merge, options, message, tmp_path):
    found = refusal(
        merge, for_torch(build, "2.10", requires=["numpy<2"]), for_torch(build, "2.8", **options)
    )
    assert message in found
    assert not list(tmp_path.glob("out/*"))


def test_nothing_is_dropped_or_picked_up(build, merge, module, tmp_path):
    trees = [{f"tiny/cu{major}/ext.abi3.so": module(major)} for major in (12, 13)]
    first = for_torch(
        build,
        "2.8",
        files=trees[0],
        requires=["rich", "a; extra == 'a'"],
        headers="Provides-Extra: a\n",
    )
    (tmp_path / "out").mkdir()
    other = for_torch(build, "2.4").rename(tmp_path / "out/tiny-1.0+cputorch2.4-cp310-abi3-any.whl")
    wheel = merge(first, for_torch(build, "2.9", files=trees[1]))
    assert [name for name in members(wheel) if "dist-info" not in name] == [
        "tiny/__init__.py",
        "tiny/cu12/ext.abi3.so",
        "tiny/cu13/ext.abi3.so",
        "tiny/ext.py",
        "tiny/ext.torch2.8.abi3.so",
        "tiny/ext.torch2.9.abi3.so",
    ]
    lines = dist_info_file(wheel, "METADATA").splitlines()
    assert {"Requires-Dist: rich", 'Requires-Dist: a; extra == "a"', "Provides-Extra: a"} <= {
        *lines
    }
    assert sorted(tmp_path.glob("out/*")) == sorted([wheel, other])


def test_members_are_copied_as_they_are_stored(build, merge):
    def stored(wheel):
        with open_archive(wheel) as archive:
            return {
                b"".join(archive.stored(each))
                for each in archive.members
                if each.name.endswith(".so")
            }

    inputs = for_torch(build, "2.8"), for_torch(build, "2.9")
    for wheel in inputs:  # at a level that wheelyard does not use
        with zipfile.ZipFile(wheel) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
        with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
    assert stored(merge(*inputs)) == stored(inputs[0]) | stored(inputs[1])


def test_a_merge_works_past_the_zip64_boundary(build, merge, monkeypatch, tmp_path):
    """With the boundary lowered; the benchmark can cross the real one."""
    inputs = for_torch(build, "2.8"), for_torch(build, "2.9")
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 3000)
    wheel = merge(*inputs)
    assert b"PK\6\6" in wheel.read_bytes()
    assert findings(wheel) == {}
    run(
        find_uv_bin(),
        "pip",
        "install",
        "--no-cache",
        "--no-deps",
        f"--target={tmp_path}/site",
        wheel,
    )


def test_a_merged_wheel_can_be_merged_again(build, merge, imported):
    wheel = merge(merge(for_torch(build, "2.8"), for_torch(build, "2.9")), for_torch(build, "2.10"))
    assert findings(wheel) == {}
    assert [imported(wheel, f"2.{minor}.0") for minor in (8, 9, 10)] == [
        f"{minor} torch2.{minor}" for minor in (8, 9, 10)
    ]


def test_cpu_levels_are_read_from_the_code(build, merge, imported):
    plain, wide = build("cpu", 1, more=LOOP), build("cpu", 2, "-mavx2", more=LOOP)
    wheel = merge(plain, wide)
    assert (wheel.name, findings(wheel)) == (plain.name, {})
    assert imported(wheel) == "2 avx2"
    assert imported(wheel, TINY_VARIANT="baseline") == "1 baseline"
    assert "for the same torch, GPU stack and CPU level" in refusal(merge, plain, build("cpu", 3))


@pytest.mark.parametrize(
    ("code", "is_refused"),
    [
        ("torch.ops.load_library(find_spec(NAME).origin)", True),
        ('for path in here.glob("*.so"): ctypes.CDLL(path)', True),
        ('spec_from_file_location("ext", next(here.glob("ext*")))', True),
        ('ctypes.CDLL(f"{here}/{name}.abi3.so")', True),
        ("load = torch.ops.load_library", True),
        ('HAS_IT = exists(here / "ext.abi3.so")', True),
        ('"""Not torch.ops.load_library(path)."""\n__all__ = ["ext"]\nCDLL("libcuda.so.1")', False),
        ("from . import ext\ntorch.ops.load_library(ext.__file__)", False),
        ('import_module(".ext", __name__)\nctypes.CDLL("libcuda.so.1")', False),
    ],
)
def test_loading_by_path_works_or_is_refused(build, merge, code, is_refused):
    inputs = [for_torch(build, minor, files={"tiny/ops.py": code}) for minor in ("2.8", "2.9")]
    if is_refused:
        assert "tiny/ops.py, line 1, loads a library by its path" in refusal(merge, *inputs)
    else:
        assert findings(merge(*inputs)) == {}


def test_a_differing_library_that_is_no_module_is_refused(build, merge, gxx):
    inputs = [
        for_torch(build, f"2.{n}", files={"tiny/_C.so": gxx(f"int x = {n};").read_bytes()})
        for n in (8, 9)
    ]
    assert "It is no Python module" in refusal(merge, *inputs)


def test_the_audit_holds_each_part_to_its_own_label(build, merge, nvcc):
    def part(label, major, target):
        library = nvcc(
            target, ("__global__ void k() {}", "-arch=sm_80"), link="-cudart=shared -nodlink"
        )
        files = {f"tiny/cu{major}/libk.so": library}
        return build(
            label, 1, files=files, requires=[f"nvidia-cuda-runtime-cu{12 + (target == 'cu130')}"]
        )

    twelve = part("cu121", 12, "cu121")
    assert findings(merge(twelve, part("cu130", 13, "cu130")), "8.0") == {}
    wrong = merge(twelve, part("cu128", 13, "cu130"))
    assert "cu13/libk.so: The label says cu128" in only("gpu-label", wrong, "8.0")


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        (["==2.4.*", "==2.5.*"], ">=2.4,<2.6"),
        (["==2.8.*", ">=2.10"], ">=2.8,!=2.9.*"),
        (["==2.4.*,!=2.4.0", "==2.5.*"], ">=2.4,<2.6,!=2.4.0"),
        ([">=2.10", ">=2.11"], ">=2.10"),
    ],
)
def test_the_requirement_on_torch_is_true_of_the_whole(conditions, expected):
    assert SpecifierSet(any_torch_of(conditions)) == SpecifierSet(expected)


def test_other_ways_to_say_which_torch(build, merge, imported):
    floors = [build(f"cpu.{minor}", minor, requires=[f"torch>=2.{minor}"]) for minor in (8, 9)]
    assert [imported(merge(*floors), f"2.{minor}.0") for minor in (8, 10)] == [
        "8 torch2.8",
        "9 torch2.9",
    ]
    foreign = [
        build(f"cu12torch2.{minor}cxx11abitrue", minor, requires=["torch[a]"]) for minor in (8, 9)
    ]
    assert "Requires-Dist: torch[a]<2.10,>=2.8\n" in dist_info_file(merge(*foreign), "METADATA")
    marked = [
        build("cpu", minor, requires=[f"torch==2.{minor}.*; os_name == 'posix'"])
        for minor in (8, 9)
    ]
    assert imported(merge(*marked), "2.9.0") == "9 torch2.9"


@pytest.mark.parametrize(
    ("label", "requires", "message"),
    [
        ("musa43", "torch", "could not tell whether musa43"),
        ("xpu", "torch", "could not tell whether xpu"),
        ("rocm6.4", "numpy", "could not tell whether rocm6.4"),
        ("cu128", "torch==2.9.0rc1", "pre-releases"),
        ("cu128", "torch @ file:///torch.whl", "the loader needs a version"),
        ("cu128." + "x" * 140, "torch==2.9.*", "too long"),
    ],
)
def test_what_one_wheel_cannot_say_is_refused(build, merge, label, requires, message):
    assert message in refusal(merge, for_torch(build, "2.8"), build(label, 1, requires=[requires]))


def test_a_module_that_another_binary_links_is_refused(build, merge, gxx):
    linked = gxx("int answer() { return 1; }", "-Wl,-soname,ext.abi3.so")
    files = {
        "tiny/libuser.so": gxx("int answer(); int f() { return answer(); }", linked).read_bytes()
    }
    inputs = [for_torch(build, minor, files=files) for minor in ("2.8", "2.9")]
    assert "tiny/libuser.so links ext.abi3.so" in refusal(merge, *inputs)


def test_a_module_that_only_the_newer_cpus_wheel_has(build, merge, module):
    fast = {"tiny/fast/ext.abi3.so": module(3, "-mavx2", more=LOOP)}
    wheel = merge(build("cpu", 1, more=LOOP), build("cpu", 2, "-mavx2", more=LOOP, files=fast))
    assert {"tiny/fast/ext.py", "tiny/fast/ext.avx2.abi3.so"} <= {*members(wheel)}


def test_threads_and_reloading_get_the_native_module(build, merge, imported, tmp_path):
    imported(merge(for_torch(build, "2.8"), for_torch(build, "2.9")), "2.9.0")
    (site,) = tmp_path.glob("site-*")
    with (site / "torch.py").open("a") as torch:
        torch.write("import time; time.sleep(0.3)")
    script = """if True:
        import importlib, sys
        from concurrent.futures import ThreadPoolExecutor
        def use(_):
            from tiny.ext import answer
            return answer()
        assert list(ThreadPoolExecutor(3).map(use, range(3))) == [9, 9, 9]
        ext = sys.modules["tiny.ext"]
        ext.load = 1
        assert importlib.reload(ext) is ext
        assert (ext.answer(), ext.load, ext.__file__[-3:]) == (9, 1, ".so")
    """
    run(sys.executable, "-c", script, cwd=site)

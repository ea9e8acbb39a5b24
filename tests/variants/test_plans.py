"""Variants as settings ask for them, built for real."""

import json

import pytest

from projects import Project, cell_build_for, environment_of, extracted, members, run, write_files
from published import FOLDER, download
from wheels import findings, make_wheel, only
from wheelyard.errors import SettingsError
from wheelyard.index.manifest import read_manifest
from wheelyard.source.snapshot import unpack_sdist
from worlds import FILES, SETTINGS

BY_LEVEL = """
#ifdef __AVX512F__
int answer() { return 512; }
#elif defined __AVX2__
int answer() { return 256; }
#else
int answer() { return 128; }
#endif
"""
WIDE = 'void zero(void* x) { asm("vmovups %%zmm0, (%0)" :: "r"(x)); }'


def test_a_module_is_built_at_several_levels(project, tmp_path):
    levels = 'cpu-levels.ext = ["AVX2", "baseline", "amx", "dotprod"]'
    project.configure("cpu", torch=False, extra=levels)
    outcome = project.without_torch('extra_compile_args=["-march=native"]', answer=BY_LEVEL).build()
    assert [name.split(".")[1] for name in members(outcome.wheel.path)[:4]] == [
        "amx",
        "avx2",
        "baseline",
        "py",
    ]
    assert len(outcome.loaded.files) + len(outcome.loaded.not_loaded) == 3
    python, site = (
        environment_of(cell_build_for(project.plan())).python,
        extracted(outcome.wheel.path, tmp_path / "site"),
    )
    for level, answer in (("baseline", "128\n"), ("avx2", "256\n")):
        use = "import ext; print(ext.answer())"
        assert run(python, "-c", use, cwd=site, env={"TINY_VARIANT": level}).stdout == answer


def test_own_flags_that_make_two_levels_alike_are_refused(project):
    project.configure("cpu", torch=False, extra='cpu-levels.ext = ["baseline", "avx2"]')
    source = "void f(float* x) { for (int i = 0; i < 999; ++i) x[i] *= 3; }" + BY_LEVEL
    project.without_torch('extra_compile_args=["-mavx2"]', answer=source)
    assert "It is the baseline variant, but uses" in project.failure()


def test_a_generated_file_that_differs_between_levels_is_refused(project):
    extra = 'cpu-levels.ext = ["baseline", "avx2"]\nenv.LEVEL = "{cpu_level}"'
    project.configure("cpu", torch=False, extra=extra).write({"pkg/__init__.py": ""})
    project.without_torch(
        before='open("pkg/level.py", "w").write(os.environ["LEVEL"])', setup='packages=["pkg"]'
    )
    assert "for avx2 makes its own pkg/level.py" in project.failure()


def test_an_avx512_instruction_in_the_avx2_variant_is_refused(project):
    project.configure("cpu", torch=False, extra='cpu-levels.ext = ["avx2", "avx512"]')
    message = project.without_torch(answer=BY_LEVEL + WIDE).failure()
    assert "It is the avx2 variant, but uses: avx512f (vmovups" in message
    assert "ext.avx512" not in message
    waiver = '\nwaive = [{ code = "cpu-level", file = "ext.avx2.*", reason = "It asks CPUID" }]'
    project.configure("cpu", torch=False, extra='cpu-levels.ext = ["avx2", "avx512"]' + waiver)
    assert [each.waiver for each in project.build().wheel.findings] == ["It asks CPUID"]


@pytest.mark.parametrize("level", ["baseline", "dotprod"])
def test_a_dot_product_in_the_arm_baseline_is_refused(llvm, tmp_path, level):
    write_files(
        tmp_path, {"a.c": 'void PyInit_ext(void) { __asm__("sdot v0.4s, v1.16b, v2.16b"); }'}
    )
    flags = ["--no-default-config", "--target=aarch64-linux-gnu", "-march=armv8-a+dotprod"]
    run(llvm / "clang", *flags, "-c", "a.c", cwd=tmp_path)
    run(llvm / "ld.lld", "-shared", "a.o", "-o", "ext.so", cwd=tmp_path)
    variants = json.dumps({"modules": {"ext": [{"file": "ext.x.so", "cpu": level}]}})
    files = {
        "ext.x.so": (tmp_path / "ext.so").read_bytes(),
        "ext.py": "",
        "INFO/wheelyard-variants.json": variants,
    }
    tag = "cp312-cp312-manylinux_2_28_aarch64"
    assert list(findings(make_wheel(tmp_path, files, tag=tag))) == ["cpu-level"] * (
        level == "baseline"
    )
    only("variant-mismatch", make_wheel(tmp_path, files | {"ext.x.so": None}, tag=tag))


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ('cpu-levels.ext = ["avx3"]', "Did you mean 'avx2'"),
        ('cpu-levels.pkg.ext = ["avx2"]', "put the name in quotes"),
        ('[[tool.wheelyard.merge]]\ntargets = ["cpu"]', "two targets, or two versions"),
        ('[[tool.wheelyard.merge]]\ntargets = ["cpu", "cu121"]', "cu121, which is no target"),
    ],
)
def test_bad_settings_of_variants_name_the_cause(project, extra, message):
    with pytest.raises(SettingsError, match=message):
        project.configure("cpu", torch=False, extra=extra).plan()


def test_a_release_publishes_the_merged_wheel_in_each_channel(project):
    merge = 'merge = [{ targets = ["cpu", "cu121"] }]\n'
    project.write(FILES | {"pyproject.toml": SETTINGS + merge}).commit()
    assert "Name them all" in project.command("invoke", "release", "--only=cpu", check=False).stdout
    project.command("invoke", "release", "--yes")
    (record,) = (
        each for each in read_manifest(project.root / "releases") if each.project == "tiny"
    )
    assert (record.version, record.targets) == ("1.0+cu121.cpu", ("cpu", "cu121"))
    assert "1 test passed" in record.checks
    assert "; to " not in project.command("invoke", "status").stdout


@pytest.mark.long
def test_torchsort_for_two_versions_of_torch(tmp_path):
    project = Project(unpack_sdist(download("torchsort", "0.1.10", FOLDER), tmp_path / "torchsort"))
    settings = """
        [build-system]
        requires = ["setuptools>=77", "torch"]
        [tool.wheelyard]
        python = ["3.12"]
        merge = [{ targets = ["cpu"] }]
        targets.cpu.torch = ["2.4.1", "2.10.0"]
    """
    project.write({"pyproject.toml": settings, "noxfile.py": FILES["noxfile.py"]})
    project.command("nox", "-s", "build")
    site = extracted(*project.root.glob("dist/merged/*.whl"), tmp_path / "site")
    use = """import torch, torchsort
ranks = torchsort.soft_rank(torch.tensor([[8., 0, 5]]), regularization_strength=0.1)
print(ranks.tolist(), torchsort.isotonic_cpu.__variant__)"""
    plan = project.plan()
    for cell in plan.cells:
        python = environment_of(cell_build_for(plan, cell)).python
        expected = f"[[3.0, 1.0, 2.0]] torch{cell.torch.minor[0]}.{cell.torch.minor[1]}\n"
        assert run(python, "-c", use, cwd=site).stdout.endswith(expected)
    third = environment_of(
        cell_build_for(Project(tmp_path / "third").configure("cu130").plan())
    ).python
    message = run(third, "-c", use, cwd=site, check=False).stdout
    assert "torch 2.11.0+cu130 is installed" in message
    assert "torch2.4 needs torch==2.4.*" in message

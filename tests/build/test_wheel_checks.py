"""What happens between the backend's wheel and dist/."""

import re

import pytest

from projects import (
    KERNEL,
    Project,
    cell_build_for,
    dist_info_file,
    extracted,
    members,
    write_files,
)
from wheelyard.audit.equivalence import compare_wheels
from wheelyard.plan.archs import CudaArch
from wheelyard.toolchain.environment import Environment

USES_TORCH = """
#include <c10/util/Exception.h>
#include <omp.h>
int answer() { TORCH_CHECK(omp_get_max_threads() > 0); return 42; }
"""


def test_a_wheel_bound_to_torch_says_so_and_leaves_its_libraries_out(project):
    project.configure("cpu").with_torch(
        "CppExtension",
        'extra_compile_args=["-fopenmp"], extra_link_args=["-fopenmp"]',
        setup='install_requires=["torch>=2.1,!=2.4.0", "rich"]',
    )
    wheel = project.write({"answer.cpp": USES_TORCH}).build().wheel
    assert wheel.path.name == "tiny-1.0+cputorch2.4-cp312-cp312-manylinux_2_28_x86_64.whl"
    metadata = dist_info_file(wheel.path, "METADATA").splitlines()
    assert "Version: 1.0+cputorch2.4" in metadata
    requirements = [line for line in metadata if line.startswith("Requires-Dist")]
    assert requirements == ["Requires-Dist: rich", "Requires-Dist: torch!=2.4.0,==2.4.*"]
    (binary,) = wheel.binaries.values()
    assert "libgomp.so.1" in binary.libraries
    assert binary.search_path == ("$ORIGIN/torch/lib",)


def test_a_requirement_that_excludes_the_cells_torch_is_refused(project):
    project.configure("cpu").without_torch(setup='install_requires=["torch>=2.6"]')
    assert "requires torch>=2.6, but this cell builds against torch 2.4.1" in project.failure()


def test_the_projects_own_pin_limits_what_a_wheel_serves(project):
    project.configure("cpu").without_torch(setup='install_requires=["torch==2.4.1+cpu"]')
    assert str(project.build().wheel.torch) == "==2.4.1"


def test_only_torchs_own_requirements_provide_libraries(tmp_path):
    packages = {
        "torch": ["cuda-toolkit[cublas]", "nvidia-nvjpeg; extra == 'images'"],
        "cuda-toolkit": ["nvidia-cublas; extra == 'cublas'", "nvidia-npp; extra == 'npp'"],
        **{f"nvidia-{name}": [] for name in ("cublas", "npp", "nvjpeg")},
    }
    for name, requires in packages.items():
        library = f"nvidia/cu13/lib/lib{name[7:]}.so.13" if name[0] == "n" else "other.py"
        lines = [f"Name: {name}", *(f"Requires-Dist: {each}" for each in requires)]
        info = f"{name.replace('-', '_')}-1.dist-info"
        files = {f"{info}/METADATA": "\n".join(lines), f"{info}/RECORD": f"{library},,"}
        write_files(tmp_path, files | {library: ""})
    assert list(Environment(tmp_path, tmp_path, tmp_path, None).torch_libraries) == [
        "libcublas.so.13"
    ]


def test_without_torch_cudart_is_bundled_or_static(project):
    project.configure("cu121", torch=False).with_nvcc()
    wheel = project.build().wheel.path
    assert wheel.name.startswith("tiny-1.0+cu121-")
    assert "torch" not in dist_info_file(wheel, "METADATA")
    assert any(name.startswith("tiny.libs/libcudart-") for name in members(wheel))
    wheel = project.configure("cu121", torch=False, extra="static-cudart = true").build().wheel
    (binary,) = wheel.binaries.values()
    assert not any("cudart" in library for library in binary.libraries)
    assert "cudaLaunchKernel" not in binary.needed.keys() | binary.exported


def test_the_driver_is_left_out_and_stubbed(project):
    kernel = "#include <cuda.h>\nint start() { return cuInit(0); }\n" + KERNEL
    project.configure("cu121", torch=False).with_nvcc('"cudart_static", "rt", "cuda"', kernel)
    outcome = project.build()
    (binary,) = outcome.wheel.binaries.values()
    assert "libcuda.so.1" in binary.libraries
    assert (len(outcome.loaded.files), outcome.loaded.not_loaded) == (1, {})


def test_what_could_not_be_loaded_is_reported(project):
    build_library = """
        if not os.path.exists("libvendor.so"):
            os.system("echo 'int vendor;' | gcc -shared -xc - -o libvendor.so")
    """
    project.without_torch('libraries=["vendor"], library_dirs=["."]', build_library)
    assert "libvendor.so" in project.configure("cpu", torch=False).failure()
    project.configure("cpu", torch=False, extra='repair-exclude = ["libvendor*"]')
    output = project.command("nox", "-s", "build").stdout
    assert "was not loaded: it needs libvendor.so" in output
    assert " 0/1" in output


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ("int absent(float); int answer() { return absent(1); }", "Nothing defines: absent(float)"),
        ('extern "C" int absent(); int answer() { return absent(); }', "nothing defines absent"),
        ("int answer() { return 1; } int early = (__builtin_trap(), 0);", "it ended Python"),
    ],
)
def test_a_module_that_cannot_load_never_reaches_dist(project, answer, message):
    assert message in project.configure("cpu", torch=False).without_torch(answer=answer).failure()


def test_two_folders_and_empty_object_caches_give_the_same_bytes(tmp_path, monkeypatch):
    kernel = "#include <cassert>\nstatic __global__ void check(int* x) { assert(x); }\n" + KERNEL
    flags = 'extra_compile_args={"cxx": ["-g"], "nvcc": ["-lineinfo"]}'
    wheels = []
    for name in ("one", "another/further down"):
        monkeypatch.setenv("WHEELYARD_OBJECT_CACHE", str(tmp_path / f"objects{len(wheels)}"))
        project = Project(tmp_path / name).configure("cu121").with_torch(arguments=flags)
        outcome = project.write({"kernel.cu": kernel}).build()
        assert outcome.hits == 0
        wheels.append(outcome.wheel.path)
    assert wheels[0].read_bytes() == wheels[1].read_bytes()
    (library,) = extracted(wheels[0], tmp_path / "wheel").glob("*.so")
    assert str(cell_build_for(project.plan()).cache.root).encode() not in library.read_bytes()


@pytest.mark.long
def test_comparing_finds_changed_kernels_and_symbols(project, tmp_path):
    project.configure("cu121", torch=False).with_nvcc()
    output = project.command("invoke", "compare", "3.12-cu121").stdout
    assert "matches a plain build in 2 kernels" in output  # its machine code and its PTX
    assert re.search(r"kernel.cu: compiled in \d+ s, untouched", output)
    added = "inline int helper() { return 1; } int (*added)() = helper;"
    before = project.build().wheel.path.rename(tmp_path / "before.whl")
    after = project.with_nvcc(kernel=KERNEL.replace("*= 2", "*= 3") + added).build().wheel
    comparison = compare_wheels(after.path, before)
    # Inlining decides whether `helper` is exported, so that is no difference.
    assert [line.partition(".so ")[2] for line in comparison.differences] == [
        "exports added: fast build only",
        "has PTX for 8.0: different code",
        "has _Z5twicePf for 8.0: different code",
    ]


@pytest.mark.parametrize(
    ("built", "wanted", "covered"),
    [
        ("8.0", "8.9", True),
        ("8.6", "8.0", False),
        ("8.0", "9.0", False),
        ("8.0", "8.7", False),
        ("9.0a", "9.0", True),
        ("10.0a", "10.3", False),
        ("10.0f", "10.3", True),
        ("12.0a", "12.0f", False),
    ],
)
def test_which_code_runs_where(built, wanted, covered):
    assert CudaArch.parse(built).covers(CudaArch.parse(wanted)) is covered


def test_a_build_audits_each_kernel_and_honours_the_projects_exceptions(project):
    project.configure("cu121", torch=False, extra='archs = ["8.0", "9.0"]').with_nvcc()
    assert "no code for 9.0 in 1 of 1 kernel: twice(float*)" in project.failure()
    only_for = 'only-for = [{ kernels = "twice", archs = ["8.0"] }]'
    project.configure("cu121", torch=False, extra=f'archs = ["8.0", "9.0"]\n{only_for}')
    assert project.build().wheel.findings == []

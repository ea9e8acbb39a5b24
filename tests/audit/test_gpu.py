"""GPU code from real compilers."""

import json

import pytest

from projects import run
from wheels import findings, make_wheel, only
from wheelyard import cli
from wheelyard.plan.model import OnlyFor

FIRST = "__global__ void first(float* x) { *x = 1; }"
SECOND = """
namespace ops { template <int N> __global__ void second(float* x) { *x = N; } }
template __global__ void ops::second<1>(float*);
template __global__ void ops::second<2>(float*);
"""


def sm(*names):
    return " ".join(f"-gencode=arch=compute_{name},code=sm_{name}" for name in names)


@pytest.fixture
def wheel_of(tmp_path):
    def wheel_of(library, label="cu121", folder="", **options):
        files = {"tiny/sub/libk.so": library}
        return make_wheel(tmp_path / folder, files, version=f"1.0+{label}", **options)

    return wheel_of


@pytest.fixture
def gap(nvcc):
    return nvcc("cu121", (FIRST, sm(80, 90)), (SECOND, sm(80)))


@pytest.fixture
def whole(nvcc):
    return nvcc("cu121", (FIRST, sm(80, 90)), (SECOND, sm(80, 90)))


@pytest.mark.parametrize("archs", ["", "8.0 9.0"])
def test_a_source_file_that_lacks_an_architecture_is_found(wheel_of, gap, whole, archs):
    message = only("gpu-missing", wheel_of(gap), archs)
    assert "no code for 9.0 in 2 of 3 kernels: void ops::second<1>(float*); void ops" in message
    assert findings(wheel_of(whole), archs) == {}
    assert findings(wheel_of(gap), "8.0 8.6") == {}


def test_a_kernel_that_one_pass_of_the_compiler_leaves_out_is_found(nvcc, wheel_of):
    source = f"{SECOND}\n#if __CUDA_ARCH__ != 800\n{FIRST}\n#endif"
    wheel = wheel_of(nvcc("cu121", (source, sm(80, 90))))
    assert "no code for 8.0 in 1 of 3 kernels: first(float*)" in only("gpu-missing", wheel)


@pytest.mark.parametrize(
    ("rule", "passes"),
    [
        (OnlyFor(archs=["8.0"], kernels="ops::second"), True),
        (OnlyFor(archs=["8.0"], kernels="*second*", file="tiny/sub/libk.so"), True),
        (OnlyFor(archs=["8.0"], file="*/libk.so"), True),
        (OnlyFor(archs=["8.0"], kernels="*second<1>*"), False),
        (OnlyFor(archs=["8.0"], file="other.so"), False),
        (OnlyFor(archs=["8.0", "9.0a"], kernels="*second*"), False),
    ],
)
def test_kernels_can_be_meant_for_some_gpus_only(wheel_of, gap, rule, passes):
    assert (findings(wheel_of(gap), "8.0 9.0", only_for=[rule]) == {}) == passes


@pytest.mark.parametrize(("built", "covered"), [("100a", False), ("100f", True), ("100", True)])
def test_the_suffix_decides_whether_code_runs_on_a_later_gpu(nvcc, wheel_of, built, covered):
    wheel = wheel_of(nvcc("cu130", (FIRST, sm(built))), "cu130")
    assert findings(wheel, "10.0") == {}
    assert list(findings(wheel, "10.3")) == ([] if covered else ["gpu-missing"])
    only("gpu-missing", wheel, "12.0")


@pytest.mark.parametrize(("target", "driver"), [("cu121", 530), ("cu130", 580)])
def test_ptx_names_the_driver_that_it_needs(nvcc, wheel_of, target, driver):
    wheel = wheel_of(nvcc(target, (FIRST, "-arch=sm_90")), target)
    assert findings(wheel, "9.0+PTX") == {}
    assert f"needs driver {driver} or newer" in only("gpu-ptx-only", wheel, "10.3")
    only("gpu-missing", wheel, "10.3", machine_code=True)
    only("gpu-missing", wheel, "8.9")


def test_ptx_for_one_gpu_serves_no_other(nvcc, wheel_of, whole):
    wheel = wheel_of(nvcc("cu130", (FIRST, "-gencode=arch=compute_90a,code=compute_90a")), "cu130")
    only("gpu-ptx-only", wheel, "9.0")
    only("gpu-missing", wheel, "10.0")
    assert "no code for 9.0+PTX" in only("gpu-missing", wheel_of(whole), "9.0+PTX")


@pytest.mark.parametrize(
    ("target", "flags"),
    [
        ("cu121", "-Xfatbin=-compress-all"),
        ("cu130", "-Xfatbin=-compress-all"),
        ("cu130", "--no-compress"),
        ("cu130", "-rdc=true"),
    ],
    ids=["lz4", "zstd", "plain", "relocatable"],
)
def test_every_encoding_gives_the_kernels(nvcc, wheel_of, target, flags):
    helper = "__device__ __noinline__ float helper(float x) { return x; }\n"
    source = f"{helper}static __global__ void own(float* x) {{ *x = helper(*x); }}"
    source += "void launch() { own<<<1, 1>>>(nullptr); }"
    library = nvcc(target, (source, f"-arch=sm_80 {flags}"), link="-arch=sm_80")
    assert "in 1 of 1 kernel: own(float*)\n" in only(
        "gpu-missing", wheel_of(library, target), "7.5"
    )


def test_the_runtime_must_match_the_label(nvcc, wheel_of):
    library = nvcc("cu130", (FIRST, sm(80)), link="-cudart=shared")
    runtime = {"requires": ["nvidia-cuda-runtime"]}
    assert findings(wheel_of(library, "cu130", **runtime)) == {}
    assert "cu121, but it needs libcudart.so.13" in only("gpu-label", wheel_of(library, **runtime))
    assert "it uses CUDA" in only("gpu-label", wheel_of(library, "cpu", **runtime))
    only("library-missing", wheel_of(library, "cu130"))


@pytest.mark.parametrize(
    ("requirement", "has_it"),
    [("torch==2.11.0", True), ("torch==2.4.1", False), ("nvidia-cuda-runtime-cu12", False)],
)
def test_an_unlabelled_wheel_must_require_its_runtime(nvcc, tmp_path, requirement, has_it):
    files = {"libk.so": nvcc("cu130", (FIRST, sm(80)), link="-cudart=shared")}
    found = findings(make_wheel(tmp_path, files, requires=[requirement]))
    assert list(found) == ([] if has_it else ["library-missing"])


def test_libraries_for_two_makers_are_not_held_to_each_others_gpus(whole, hipcc, tmp_path):
    files = {"libnv.so": whole, "libamd.so": hipcc((FIRST, "--offload-arch=gfx90a"))}
    assert findings(make_wheel(tmp_path, files), "8.0 gfx90a") == {}


def test_a_shared_runtime_is_found_in_a_subfolder(nvcc, wheel_of, whole):
    library = nvcc("cu121", (FIRST, sm(80)), link="-cudart=shared")
    message = only("cudart-shared", wheel_of(library, requires=["torch"]), static_cudart=True)
    assert message.startswith("tiny/sub/libk.so: ")
    assert findings(wheel_of(whole), static_cudart=True) == {}


def test_nothing_found_is_not_a_pass(gxx, wheel_of, tmp_path):
    only("gpu-none", wheel_of(gxx("int x;").read_bytes()))
    only("gpu-none", make_wheel(tmp_path), "8.0")
    only("gpu-unread", make_wheel(tmp_path, {"a.cubin": ""}), "8.0")


@pytest.mark.parametrize("flags", ["", "--offload-compress"])
def test_a_second_hip_bundle_that_lacks_a_target_is_found(hipcc, wheel_of, flags):
    one = f"--offload-arch=gfx90a:xnack- {flags}"
    both = f"{one} --offload-arch=gfx1100"
    wheel = wheel_of(hipcc((FIRST, both), (SECOND, one)), "rocm6.4")
    message = only("gpu-missing", wheel, "gfx90a gfx1100")
    assert "no code for gfx1100 in 2 of 3 kernels: void ops::second<1>(float*)" in message
    whole = wheel_of(hipcc((FIRST, both), (SECOND, both)), "rocm6.4")
    assert findings(whole, "gfx90a gfx1100") == {}
    only("gpu-missing", whole, "gfx1101")
    assert "it uses ROCm" in only("gpu-label", wheel_of(hipcc((FIRST, both), (SECOND, both))))


def test_the_table_and_the_json_say_what_each_gpu_runs(wheel_of, gap, capsys):
    with pytest.raises(SystemExit, match="1"):
        cli.main(["audit", "--no-project", str(wheel_of(gap))])
    text = capsys.readouterr().out
    assert "8.0, 8.6, 8.9: everything runs" in text
    assert "9.0: kernels are missing (2 in tiny/sub/libk.so)" in text
    assert "Remedy: Compile every source file" in text
    cli.main(["audit", "--json", "--archs", "sm_80;8.6", str(wheel_of(gap))])
    (summary,) = json.loads(capsys.readouterr().out)["wheels"]
    assert (summary["passed"], summary["binaries"][0]["archs"]) == (True, ["8.0", "9.0"])
    assert 0 < summary["size"]["by_arch"]["9.0"] < summary["size"]["by_arch"]["8.0"]
    assert summary["refused_by"] == {"pypi": ["the label +cu121"], "github": []}


def test_diff_shows_what_was_gained_and_lost(nvcc, wheel_of, whole, capsys):
    added = "__global__ void third() {}\n#include <math.h>\nfloat f(float x) { return logf(x); }"
    library = nvcc("cu121", (SECOND, sm(80)), (added, sm(75, 80)))
    old = wheel_of(whole, folder="old", requires=["torch>=2.4"])
    new = wheel_of(library, requires=["torch>=2.5"])
    cli.main(["diff", "--json", str(old), str(new)])
    diff = json.loads(capsys.readouterr().out)
    assert diff["archs"] == {"gained": ["7.5"], "lost": ["9.0"]}
    assert diff["kernels"] == {"gained": ["third()"], "lost": ["first(float*)"]}
    assert list(diff["kernels_lost_on"]) == ["9.0"]
    assert diff["requires"] == {"gained": ["torch>=2.5"], "lost": ["torch>=2.4"]}
    assert diff["changed"]["GLIBC"]["new"] == "2.27"
    assert "lost first(float*)" in run("wheelyard", "diff", old, new).stdout

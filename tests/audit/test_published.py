"""Published wheels, whose faults and architectures are known."""

import json
import re

import pytest

from projects import extracted, run
from published import FOLDER, LINUX, WINDOWS, download

AWQ_ARCHS = ["7.5", "8.0", "8.6", "8.7", "8.9", "9.0"]


def audit(wheel, *arguments):
    done = run("wheelyard", "audit", "--json", *arguments, wheel, check=False)
    (summary,) = json.loads(done.stdout)["wheels"]
    assert done.returncode == (not summary["passed"])
    found = {}
    for each in summary["findings"]:
        found.setdefault(each["code"], {})[each["file"]] = each
    return summary, found


def archs(summary):
    return {
        each["file"].partition(".")[0]: each["archs"] + each["ptx"] for each in summary["binaries"]
    }


@pytest.fixture
def agrees_with_cuobjdump(cell_build, tmp_path):
    """Its lists do not always show the `f` of an architecture."""

    def check(wheel, summary):
        cuobjdump = cell_build("cu130").compilers.toolkit / "bin/cuobjdump"
        tree = extracted(wheel, tmp_path / "tree")
        with_code = [each for each in summary["binaries"] if each["archs"]]
        assert with_code
        for binary in with_code:
            path = tree / binary["file"]
            if path.suffix == ".pyd":
                # The Linux build reads no PE file, but it reads a bare fatbin.
                objcopy = cell_build("cu130").compilers.tool("objcopy")
                run(objcopy, "-O", "binary", "--only-section=.nv_fatb", path)
            for key, flag in (("archs", "--list-elf"), ("ptx", "--list-ptx")):
                listing = run(cuobjdump, flag, path).stdout
                ours = {arch.replace(".", "").removesuffix("f") for arch in binary[key]}
                assert set(re.findall(r"\.sm_(\d+a?)f?\.(?:cubin|ptx)", listing)) == ours
            path.unlink()

    return check


def test_autoawq_kernels(agrees_with_cuobjdump):
    wheel = download("autoawq-kernels", "0.0.9", FOLDER, LINUX)
    summary, found = audit(wheel, "--torch", "2.13")
    assert "linux_x86_64" in str(found["tags-mismatch"])
    assert "requires torch>=2.5.1" in str(found["torch-requirement"])
    missing = found["torch-symbol"]["awq_ext.cpython-312-x86_64-linux-gnu.so"]["items"]
    assert any(name.startswith("c10::detail::torchCheckFail(") for name in missing)
    others = dict.fromkeys(("awq_ext", "awq_ft_ext", "exl_ext", "exlv2_ext"), AWQ_ARCHS)
    assert archs(summary) == others | {"awq_v2_ext": ["8.0", "8.6", "8.9", "9.0"]}
    agrees_with_cuobjdump(wheel, summary)


def test_autoawq_kernels_for_windows(agrees_with_cuobjdump):
    wheel = download("autoawq-kernels", "0.0.9", FOLDER, WINDOWS)
    summary, found = audit(wheel, "--archs", "7.5")
    assert list(found) == ["torch-requirement", "gpu-missing"]
    assert list(found["gpu-missing"]) == ["awq_v2_ext.cp312-win_amd64.pyd"]
    others = dict.fromkeys(("awq_ext", "exl_ext", "exlv2_ext"), AWQ_ARCHS)
    assert archs(summary) == others | {"awq_v2_ext": ["8.0", "8.6", "8.9", "9.0"]}
    agrees_with_cuobjdump(wheel, summary)


@pytest.mark.long
def test_sgl_kernel(agrees_with_cuobjdump):
    wheel = download("sgl-kernel", "0.3.21", FOLDER, LINUX)
    summary, found = audit(wheel)
    too_new = found["platform-symbol"]["sgl_kernel/sm90/common_ops.abi3.so"]
    assert "logf@GLIBC_2.27" in too_new["message"]
    assert list(found["python-abi"]) == ["_mscclpp.cpython-310-x86_64-linux-gnu.so"]
    assert archs(summary)["sgl_kernel/flashmla_ops"] == ["9.0a", "10.0a"]
    assert summary["refused_by"] == {"pypi": ["a file of more than 100 MiB"], "github": []}
    agrees_with_cuobjdump(wheel, summary)


def test_cuda_bench(agrees_with_cuobjdump):
    wheel = download("cuda-bench", "0.3.0", FOLDER, LINUX)
    summary, found = audit(wheel)
    assert found == {}
    trees = {name.split("/")[2] for name, has in archs(summary).items() if "7.0" in has}
    assert trees == {"cu12"}
    agrees_with_cuobjdump(wheel, summary)


@pytest.mark.long
def test_the_exports_of_a_large_dll_are_all_read():
    wheel = download("torchvision", "0.19.1", FOLDER, WINDOWS)
    summary, found = audit(wheel, "--torch", "2.4.1", "--torch-index", "pypi")
    assert (summary["torch"]["resolved_against"], found) == ("2.4.1", {})

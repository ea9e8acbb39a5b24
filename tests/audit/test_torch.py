"""Modules compiled against torch's own headers and libraries."""

import pytest

from wheels import findings, make_wheel, only
from wheelyard.audit.torch_release import installed_torch

MODULE = 'extern "C" void* PyInit_ext() { return nullptr; }\n'
CHECKS = '#include <c10/util/Exception.h>\nvoid f(int x) { TORCH_CHECK(x, "not ", x); }\n'
SHIM = """
#include <torch/csrc/stable/c/shim.h>
int f(uint32_t* threads) { return torch_get_num_threads(threads); }
"""


@pytest.fixture
def wheel_of(gxx, torch_folder, tmp_path):
    def wheel_of(source, *requires, target="cu121", abi=0, links=("c10",), **options):
        torch = torch_folder(target)
        flags = [f"-D_GLIBCXX_USE_CXX11_ABI={abi}", f"-I{torch}/include", f"-L{torch}/lib"]
        library = gxx(MODULE + source, *flags, *(f"-l{each}" for each in links))
        options.setdefault("tag", "cp312-cp312-manylinux_2_34_x86_64")
        return make_wheel(tmp_path, {"ext.so": library.read_bytes()}, requires=requires, **options)

    return wheel_of


@pytest.mark.parametrize(
    "requires",
    [
        [],
        ["torch"],
        ["torch>=2.5.1"],
        ["torch<2.5"],
        ["torch>=2.4,<2.6"],
        ["torch==2.4.*; extra == 'gpu'"],
        ["torch==2.4.*; sys_platform == 'win32'", "torch"],
    ],
)
def test_the_cxx_abi_is_refused_with_too_wide_a_requirement(wheel_of, requires):
    assert "one minor version" in only("torch-requirement", wheel_of(CHECKS, *requires))


@pytest.mark.parametrize(
    "requires",
    [["torch==2.4.*"], ["Torch==2.4.1+cu121"], ["torch~=2.4.0"], ["torch>=2.4", "torch<2.5"]],
)
def test_the_cxx_abi_passes_with_one_minor_version(wheel_of, requires):
    assert findings(wheel_of(CHECKS, *requires)) == {}


def test_the_label_names_the_required_torch(wheel_of):
    assert findings(wheel_of(CHECKS, "torch==2.4.*", version="1+cputorch2.4")) == {}
    wheel = wheel_of(CHECKS, "torch==2.4.*", version="1+cputorch2.5")
    assert "The label says torch 2.5" in only("torch-requirement", wheel)


def test_the_stable_abi_needs_a_floor(wheel_of, torch_folder):
    stable = {"target": "cu130", "links": ("torch_cpu",)}
    torch = installed_torch(torch_folder("cu130"))
    assert findings(wheel_of(SHIM, "torch>=2.10", **stable), torch=torch) == {}
    assert "stable ABI" in only("torch-requirement", wheel_of(SHIM, "torch>=2.4", **stable))
    assert "does not require" in only("torch-requirement", wheel_of(SHIM, **stable))


def test_a_symbol_that_the_required_torch_lacks_is_named(wheel_of, torch_folder):
    source = (
        CHECKS + "namespace c10 { void set_backend_of(int); } void g() { c10::set_backend_of(1); }"
    )
    torch = installed_torch(torch_folder("cu121"))
    message = only("torch-symbol", wheel_of(source, "torch==2.4.*"), torch=torch)
    assert "nor torch 2.4.1 defines 1 symbol: c10::set_backend_of(int)" in message
    assert findings(wheel_of(CHECKS, "torch==2.4.*"), torch=torch) == {}


def test_a_symbol_of_a_library_that_is_not_linked_is_named(wheel_of, torch_folder):
    source = "namespace at { int get_num_threads(); } int f() { return at::get_num_threads(); }"
    torch = installed_torch(torch_folder("cu121"))
    message = only("symbol-undefined", wheel_of(CHECKS + source, "torch==2.4.*"), torch=torch)
    assert "at::get_num_threads()" in message
    assert findings(wheel_of(source, "torch==2.4.*", links=("torch_cpu",)), torch=torch) == {}


def test_the_other_cxx11_abi_is_refused(wheel_of, torch_folder):
    wheel = wheel_of(CHECKS, "torch==2.4.*", abi=1)
    assert "CXX11_ABI=1, but PyTorch's build" in only("torch-cxx11-abi", wheel)
    found = findings(wheel, torch=installed_torch(torch_folder("cu121")))
    assert "but torch 2.4.1 has 0" in found["torch-cxx11-abi"]
    assert "CXX11_ABI=0" in only("torch-cxx11-abi", wheel_of(CHECKS, "torch==2.7.*"))
    assert findings(wheel_of(CHECKS, "torch==2.6.*", abi=1)) == {}


def test_torch_python_is_refused_in_an_abi3_wheel(wheel_of):
    source = "extern void* THPVariableClass; auto f() { return THPVariableClass; }"
    tag = "cp310-abi3-manylinux_2_28_x86_64"
    wheel = wheel_of(source, "torch==2.4.*", links=("torch_python",), tag=tag)
    assert "links torch_python" in only("python-abi", wheel)

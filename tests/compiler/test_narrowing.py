"""Narrowing keeps all that a file could mean, against real torch headers."""

import pytest

from projects import Project, cell_build_for, sandbox
from wheelyard.compiler.config import read_events
from wheelyard.compiler.host_code import without_unused

HEADER = "#include <torch/extension.h>\n"
SIMPLE = "torch::Tensor doubled(torch::Tensor x) { return torch::zeros_like(x) + x * 2; }"
NVCC = ("-arch=sm_80", "--expt-relaxed-constexpr", "-Xcompiler=-fPIC", "-c", "k.cu", "-o", "k.o")

# Each of these would compile without the declaration that it needs, and mean something else.
WITHOUT_PYTHON = """
#include <ATen/cuda/CUDAContext.h>
using namespace std;
namespace t = torch;
auto qualified() { return torch::cuda::device_count(); }
auto aliased() { return t::cuda::is_available(); }
namespace torch { bool reopened() { return cuda::is_available(); } }
template <class T> T relu(T x, ...) { return x; }
at::Tensor by_argument(at::Tensor x) { return relu(x); }
#define CALL(name) at::name##_out
void pasted(at::Tensor x) { CALL(cumsum)(x, x, 0); max(x, x); at::native::relu(x); }
template <class T> std::ostream& operator<<(std::ostream& out, const std::vector<T>&);
void by_operator(std::ostream& out, c10::Layout layout) { out << layout; }
size_t specialized(c10::Device device) { return std::hash<c10::Device>()(device); }
template <class T> auto probe(T& x, int) -> decltype(x.erfinv()) { return x.erfinv(); }
template <class T> at::Tensor probe(T& x, long) { return x; }
at::Tensor by_member(at::Tensor x) { return probe(x, 0); }
int kind(const void*);
int kind(const c10::AutogradMetaInterface*);
int to_base(at::Tensor x) { return kind(torch::autograd::impl::get_autograd_meta(x)); }
double from_math(double x) { return abs(x); }
void dispatch(at::Tensor x) {
  AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "f", [&] { *x.data_ptr<scalar_t>() = 1; });
}
TORCH_LIBRARY_IMPL(ops, CUDA, m) { m.impl("f", &by_argument); }

// Words that pybind11, Python or torch's frontend also have.
namespace detail { int launch = 1; }
void backward();
auto common(int len, int cast) { backward(); return make_tuple(move(len), cast, detail::launch); }
#ifdef HAVE_CUDA
#error
#endif
const char* source = R"(
#include <absent.h>
# 7 "text" 1
)";
"""
WITH_PYTHON = """
#include <pybind11/pybind11.h>
using namespace pybind11;
torch::Tensor twice(torch::Tensor x) { return x * 2; }
int total(std::vector<int> v, std::optional<at::Device>, at::IntArrayRef) { return v[0]; }
void bind(module_& m) { m.def("twice", &twice); m.def("total", &total); }
destructor handler;
Py_ssize_t references(PyObject* x) { return x->ob_refcnt; }
torch::nn::Linear layer() { return torch::nn::Linear(1, 1); }
"""


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("narrowing"))
    return project.configure("cu121", pythons=["3.11", "3.12"]).plan()


def compiled(cell_build, source):
    with sandbox(cell_build, {"a.cpp": HEADER + source}) as box:
        cuda = f"-I{box.workspace.path}/cuda/include"
        return box.compile("g++", *box.torch_flags, cuda, "-fPIC", "-c", "a.cpp", "-o", "a.o")


def test_a_file_means_the_same_and_serves_every_python(plan):
    by_function = {"comparing": "by function"}
    first, second = (
        compiled(cell_build_for(plan, cell, **by_function), WITHOUT_PYTHON) for cell in plan.cells
    )
    assert (first.note, first.outcome, second.outcome) == ("narrowed", "compiled", "hit")
    untouched = compiled(cell_build_for(plan, plain=True, **by_function), WITHOUT_PYTHON)
    assert first.code == without_unused(untouched.code, first.code)


def test_a_binding_keeps_its_conversions(plan):
    fast, untouched = (
        compiled(cell_build_for(plan, plain=plain, comparing="by function"), WITH_PYTHON)
        for plain in (False, True)
    )
    assert fast.note == "narrowed"
    assert fast.code == without_unused(untouched.code, fast.code)
    assert any("type_casterIN2at6Tensor" in name for name in fast.code)


def test_a_flag_for_the_preprocessor_still_reaches_the_compiler(plan):
    source = "#include <c10/macros/Macros.h>\nvoid g();\nvoid f() {\n#pragma omp parallel\ng(); }"
    with sandbox(cell_build_for(plan), {"a.cpp": source}) as box:
        box.run("g++", *box.torch_flags, "-Xpreprocessor", "-fopenmp", "-c", "a.cpp", "-o", "a.o")
        assert "GOMP_parallel" in box.run("nm", "a.o").stdout


def test_a_kernel_is_shared_only_by_the_pythons_whose_macros_agree(plan):
    kernel = """
        #define JOIN(a, b) a##b
        __global__ void k(float* x) {
        #if defined(__CUDA_ARCH__) && JOIN(P, Y_MINOR_VERSION) >= SINCE
            *x *= 2;
        #endif
        }
    """
    outcomes = []
    for since, cell in ((11, plan.cells[0]), (11, plan.cells[1]), (12, plan.cells[0])):
        source = f"#include <ATen/ATen.h>\n#include <Python.h>\n#define SINCE {since}\n{kernel}"
        with sandbox(cell_build_for(plan, cell), {"k.cu": source}) as box:
            outcomes.append(box.compile("nvcc", *box.torch_flags, *NVCC).outcome)
    assert outcomes == ["compiled", "hit", "compiled"]


@pytest.mark.long
def test_a_binding_in_a_cuda_file_is_narrowed_with_a_new_torch(project):
    code = """
        template <class T> __global__ void twice(T* x) { *x *= 2; }
        void f(torch::Tensor x) {
          AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.scalar_type(), "f", [&] {
            twice<<<1, 1>>>(x.data_ptr<scalar_t>());
          });
        }
        PYBIND11_MODULE(ext, m) { m.def("f", &f); }
    """
    with sandbox(cell_build_for(project.configure("cu130").plan()), {"k.cu": HEADER + code}) as box:
        flags = [*box.torch_flags, "-D__CUDA_NO_HALF_OPERATORS__", "-D__CUDA_NO_HALF_CONVERSIONS__"]
        assert box.compile("nvcc", *flags, *NVCC).note == "narrowed"
        code = box.run("cuobjdump", "--dump-resource-usage", "k.o").stdout
        assert all(f"twiceI{kind}" in code for kind in ("f", "d", "N3c104Half"))


@pytest.fixture
def own_header(plan, tmp_path):
    """Compiles a kernel with a header that counts as one of torch's."""

    def compile_with(header, kernel):
        with sandbox(cell_build_for(plan), {"k.cu": f'#include "torch/made.h"\n{kernel}'}) as box:
            settings = box.workspace.path / "launcher.json"
            torch = str(box.workspace.environment.site / "torch")
            settings.write_text(settings.read_text().replace(torch, str(tmp_path / "torch")))
            (tmp_path / "torch").mkdir(exist_ok=True)
            (tmp_path / "torch/made.h").write_text(header)
            done = box.run("nvcc", f"-I{tmp_path}", *NVCC, check=False)
            return read_events(box.workspace.path)[-1], done.stdout

    return compile_with


def test_gpu_code_that_reaches_a_hidden_body_is_compiled_whole(own_header):
    header = "struct A { __device__ int later(); };\ninline int A::later() { return 7; }\n"
    event, _ = own_header(header, "__global__ void k(int* x) { *x = A().later(); }")
    assert event.outcome == "compiled"
    assert event.note.startswith("not narrowed")


def test_an_error_is_shown_once_and_at_its_line(own_header):
    event, output = own_header("inline int unused() { return 1; }", "\n\nint x = typo;")
    assert (event.outcome, output.count('typo" is undefined')) == ("failed", 1)
    assert "k.cu(4): error" in output

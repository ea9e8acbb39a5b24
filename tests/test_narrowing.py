"""When `<torch/extension.h>` may be narrowed, against real torch headers."""

from pathlib import Path

import pytest

from projects import Project, job_for, sandbox
from wheelyard.audit.facts.reading import read_host_facts
from wheelyard.compiler.bodies import with_bodies, without_bodies
from wheelyard.compiler.config import LauncherConfig
from wheelyard.compiler.declarations import declared, outline
from wheelyard.compiler.narrowing import Unit
from wheelyard.compiler.overlays import overlays_for
from wheelyard.compiler.preprocessed import Preprocessed

HEADER = "#include <torch/extension.h>\n"
SIMPLE = "torch::Tensor doubled(torch::Tensor x) { return torch::zeros_like(x) + x * 2; }"


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("narrowing"))
    return project.configure("cu121", pythons=["3.11", "3.12"]).plan()


@pytest.fixture(scope="module")
def objection(plan):
    with sandbox(job_for(plan), {"a.cpp": ""}) as box:
        config = LauncherConfig.load(box.workspace.path)
        flags = [*box.torch_flags, f"-I{box.workspace.cuda_home}/include", box.source / "a.cpp"]

        def preprocess(*first):
            box.run("g++", "-E", "-dD", *first, *flags, "-o", "a.ii")
            return Preprocessed.parse((box.source / "a.ii").read_text())

        def objection(code, level=0):
            (box.source / "a.cpp").write_text(f"{HEADER}{code}\n")
            unit = Unit(preprocess(), config.is_provided)
            overlay = list(overlays_for(unit))[level]
            folder = overlay.write(Path(config.roots["narrowed"]))
            return unit.objection(preprocess(f"-I{folder}", *overlay.flags), str(folder))

        yield objection


@pytest.mark.parametrize(
    "code",
    [
        SIMPLE,
        "void f() { at::parallel_for(0, 9, 1, [](int64_t, int64_t) {}); }",
        'extern "C" PyObject* PyInit_ext() { return PyModule_New("ext"); }',
        "auto f(at::Tensor x) { return size(x, 0); }",
        'void f(at::Tensor x) { AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "f", [] {}); }',
        f'{SIMPLE}\nPYBIND11_MODULE(ext, m) {{ m.def("doubled", &doubled); }}',
        "#include <ATen/cuda/CUDAContext.h>\nauto s = at::cuda::getCurrentCUDAStream();",
        '// py::object PY_VERSION_HEX\nconst char* s = "torch::nn";',
        "int f(torch::Tensor t) { int nn = 1, digit = 2; return t.data().size(nn + digit); }",
        "double f(double x) { return abs(x) + std::abs(x) + TORCH_VERSION_MINOR; }",
        'int f(); TORCH_LIBRARY_IMPL(ops, CUDA, m) { m.impl("f", &f); }',
    ],
)
def test_code_that_means_the_same(objection, code):
    assert objection(code) is None


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        # Each of these compiles with the narrow header too, to something else.
        ("#if PY_VERSION_HEX >= 0x03200000\nint future;\n#endif", "macro PY_VERSION_HEX"),
        ("#ifdef Py_GIL_DISABLED\nint lock;\n#endif", "uses Py_GIL_DISABLED"),
        ("#ifdef __CUDA_ARCH__\nint v = sizeof(PY_MINOR_VERSION);\n#endif", "PY_MINOR_VERSION"),
        ("#define J(a, b) a##b\n#if J(P, Y_MAJOR_VERSION)\nint v;\n#endif", "differently"),
        (
            "#include <ATen/cuda/CUDAContext.h>\nauto n = torch::cuda::device_count();",
            "uses torch::cuda",
        ),
        ("namespace t = torch;\nbool b = t::cuda::is_available();", "uses torch::cuda"),
        ("namespace torch { bool b = cuda::is_available(); }", "uses torch::cuda"),
        ("void save(...);\nvoid f(torch::Library& x) { save(x, 1); }", "::save"),
        ("auto h = std::hash<c10::TensorType>();", "uses std::hash"),
        ("#ifdef AT_PER_OPERATOR_HEADERS\nint v;\n#endif", "macro AT_PER_OPERATOR_HEADERS"),
        # These would only fail to compile.
        ("Py_ssize_t f();", "uses Py_ssize_t"),
        (
            "py::object f(); auto d = torch::python::detail::py_object_to_device(f());",
            "torch::python",
        ),
        ("torch::nn::Linear layer(1, 1);", "uses torch::nn"),
    ],
)
def test_code_that_could_change(objection, code, reason):
    assert reason in objection(code)


def test_the_frontend_does_not_need_python(objection):
    assert objection("torch::nn::Linear layer(1, 1);", -1) is None


def test_a_kernel_that_includes_the_header_is_compiled_once_for_all_pythons(plan):
    source = f"{HEADER}__global__ void k(float* x) {{ *x *= 2; }}\n{SIMPLE}"
    events = []
    for cell in plan.cells:
        with sandbox(job_for(plan, cell), {"k.cu": source}) as box:
            flags = [*box.torch_flags, "-arch=sm_80", "--expt-relaxed-constexpr", "-MD"]
            events.append(box.compile("nvcc", *flags, "-c", "k.cu", "-o", "k.o"))
            inputs = (box.source / "k.d").read_text()
            assert "torch/types.h" in inputs
            assert "Python.h" not in inputs
            assert "torch/nn.h" not in inputs
            assert "ops/zeros_like.h" in inputs
            assert "ops/fft_fft2.h" not in inputs
            # gcc got the bodies that nvcc's front ends did not.
            assert b"wheelyard body" not in (box.source / "k.o").read_bytes()
    assert [event.outcome for event in events] == ["compiled", "hit"]


def test_a_binding_in_a_cuda_file_takes_every_shortcut_with_a_new_torch(project):
    code = """
        template <class T> __global__ void twice(T* x) { *x *= 2; }
        void f(torch::Tensor x) {
          AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "f", [&] {
            twice<<<1, 1>>>(x.data_ptr<scalar_t>());
          });
        }
        PYBIND11_MODULE(ext, m) { m.def("f", &f); }
    """
    with sandbox(job_for(project.configure("cu130").plan()), {"k.cu": HEADER + code}) as box:
        flags = [*box.torch_flags, "-arch=sm_80", "--expt-relaxed-constexpr", "-Xcompiler=-fPIC"]
        event = box.compile("nvcc", *flags, "-c", "k.cu", "-o", "k.o")
        assert event.note == "narrowed to the operators it names and Python"
        code = box.run("cuobjdump", "--dump-resource-usage", "k.o").stdout
        assert ("twiceIf" in code, "twiceId" in code) == (True, True)


def test_operators_that_arrive_through_another_header_stay(plan):
    code = """#include <ATen/ExpandUtils.h>
        template <class T> T relu(T x, ...) { return x; }
        at::Tensor f(at::Tensor x) { return relu(x); }
    """
    with sandbox(job_for(plan), {"a.cpp": code}) as box:
        box.compile("g++", *box.torch_flags, "-c", "a.cpp", "-o", "a.o")
        assert "at::_ops::relu::call" in box.run("nm", "-C", "a.o").stdout


def test_every_overload_of_a_named_operator_stays(plan):
    code = """
        #define CALL(name) at::name##_out
        void f(at::Tensor x) { CALL(cumsum)(x, x, 0); max(x, x);
            at::__and__(x, 1); at::native::relu(x); }
    """
    with sandbox(job_for(plan), {"a.cpp": HEADER + code}) as box:
        event = box.compile("g++", *box.torch_flags, "-c", "a.cpp", "-o", "a.o")
        assert event.note == "narrowed to the operators it names"
        assert "at::_ops::max_other::call" in box.run("nm", "-C", "a.o").stdout


def test_only_the_bodies_that_no_gpu_code_can_need_are_hidden():
    text = """
# 1 "/build/torch/include/ATen/a.h"
namespace at { inline int plain(int x = {}, S s = S{1}) { return HIDDEN["}"]; }
struct __attribute__((visibility("default"))) A : B<int> {
  A() : member(1) { HIDDEN; }
 public:
  bool operator==(const A&) const noexcept { return HIDDEN('{');
# 9 "/build/torch/include/ATen/a.h" 3
  }
  constexpr int constant() const { return KEPT; }
  auto deduced() { return KEPT; }
  template <class F> void call(F f, int x = {}) { KEPT; }
  template <class F> A(F f) : one{1}, two(2) { KEPT; }
  __attribute__((host)) __attribute__((device)) int both() { return KEPT; }
  __attribute__((device)) int later();
  void launches() { KEPT<<<1, 1>>>(); }
};
inline int A::later() { KEPT; }
template <class T> struct C { void member() { KEPT; } };
inline std::function<void(int)> lambda = [](int) { KEPT; };
}
# 1 "/build/torch/include/ATen/native/cuda/b.h"
inline void launcher() { KEPT; }
# 1 "/build/src/torch/include/own.h"
inline void own() { KEPT; }
"""
    lean, bodies = without_bodies(text)
    assert ("HIDDEN" in lean, len(bodies)) == (False, 3)
    assert (lean.count("KEPT"), lean.count("\n")) == (text.count("KEPT"), text.count("\n"))
    assert (
        with_bodies(lean.replace(";__builtin", ";\n# 5\n__builtin"), bodies).split() == text.split()
    )
    assert with_bodies(lean.replace("{(void)", "(void)"), bodies) is None


def test_a_narrowed_file_that_fails_is_compiled_plainly(plan):
    # Python.h declares this type, under a name that gives no hint of that.
    with sandbox(job_for(plan), {"a.cpp": f"{HEADER}destructor handler;"}) as box:
        event = box.compile("g++", *box.torch_flags, "-fPIC", "-c", "a.cpp", "-o", "a.o")
        assert (event.outcome, event.note.partition(":")[0]) == ("compiled", "not narrowed")
        box.run("g++", "-shared", "a.o", "-o", "a.so")
        assert "handler" in read_host_facts(box.source / "a.so").exported


def test_declarations_are_found_in_their_namespaces():
    code = """
        namespace a { inline namespace v1 __attribute__((abi_tag("x"))) {
          template <class T = std::pair<int, int>>
          std::vector<T> make(T x = {}, int y = 0) { int local; }
          struct Thing final : Base<int> { void member(); };
          inline void Thing::member() {}
          enum Colour { red = 1, green };
          enum class Scoped { hidden };
          namespace { const char brace = '}'; }
        }}
        extern "C" { int count, table[3]; }
        namespace a::b { using Alias = int; using c::taken; typedef int (*callback)(int); }
    """
    found = {
        ("::".join((*statement.namespace, each.name)), each.kind)
        for statement in outline([("file", code)]).statements
        for each in declared(statement.head)
    }
    names = "a::Thing a::Colour a::red a::green a::Scoped a::brace count table a::b::Alias"
    assert found == {
        ("a::make", "function"),
        ("a::b::taken", "using"),
        *((name, "name") for name in [*names.split(), "a::b::callback"]),
    }

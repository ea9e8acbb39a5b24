"""`invoke compare` passes a right build, and catches each kind of wrong one.

Each fault is made by taking the code that prevents it out of the launcher.
"""

import shutil
import sys

import pytest

from projects import MODULE
from wheelyard.build import workspace
from wheelyard.commands.compare import compare_session
from wheelyard.compiler import shims
from wheelyard.compiler.module_ids import module_id, without_module_ids
from wheelyard.errors import CheckError
from wheelyard.files import write_forwarder

TRUSTS_DEPENDENCY_FILE = """
from wheelyard.compiler import compilation, inputs
def lookups(self, units):
    return {(".", os.path.abspath(name)) for name in listed}
def run(self, run=compilation._Compilation.run):
    global listed
    listed = self.driver.compile_source()[1]
    return run(self)
compilation._Compilation.run = run
inputs.Inputs.lookups, inputs._PRECOMPILED = lookups, ()
inputs.Found.is_complete = lambda *_: True
"""
DROPS_CONVERSIONS = """
from wheelyard.compiler.narrow import catalog
def list_other(self, entry, list_other=catalog.Catalog._list_other):
    is_for_tensors = any(each.name == "at::Tensor" for each in entry.declaration.arguments)
    if not (is_for_tensors and "type_caster" in entry.declaration.names):
        list_other(self, entry)
catalog.Catalog._list_other = list_other
"""


@pytest.fixture
def break_launcher(tmp_path, monkeypatch):
    def break_launcher(code):
        script = tmp_path / "launcher.py"
        main = "from wheelyard.compiler.launcher import main\nsys.exit(main(*sys.argv[1:]))"
        script.write_text(f"import os, sys\n{code}\n{main}")

        def write(path, *command):
            write_forwarder(path, sys.executable, "-E", "-P", script, *command[-2:])

        monkeypatch.setattr(shims, "write_forwarder", write)

    return break_launcher


def differences(project, session="3.12-cpu"):
    with pytest.raises(CheckError) as error:
        compare_session(project.plan(), session)
    return str(error.value)


def test_a_right_build_passes_also_from_the_cache(project, capsys):
    kernel = """
        #include <cassert>
        #include <string>
        namespace { __global__ void check(int* x) { assert(x); } }
        static __device__ int counter;
        static std::string made_at_load(3, 'x');
        template <class T> static __global__ void count(T* x) { *x = ++counter; }
        int answer() {
            check<<<1, 1>>>(nullptr); count<<<1, 1>>>((float*)nullptr);
            return std::wstring(L"wide").size() + std::string(__FILE__).size() * 1.5;
        }
    """
    project.configure("cu121", torch=False).with_nvcc(kernel=kernel).build()
    compare_session(project.plan(), "3.12-cu121")
    output = " ".join(capsys.readouterr().out.split())
    assert "The afresh build" in output
    assert "matches a plain build in 3 kernels" in output


STALE = "answer.cpp: the cache's object is not what compiling gives"
TWIN = "#pragma once\n// Tuning goes here.\n"
ANSWER = "#ifndef V\n#define V 1\n#endif\nint answer() { return V; }\n"


@pytest.mark.parametrize(
    ("includes", "before", "after"),
    [
        ('#if __has_include("v.c")\n#include "v.c"\n#endif\n', {}, {"v.c": "#define V 2"}),
        (
            '#include "a/v.h"\n#include "b/v.h"\n',
            {"a/v.h": TWIN, "b/v.h": TWIN},
            {"b/v.h": f"{TWIN}#define V 2"},
        ),
    ],
    ids=["has_include", "pragma once twins"],
)
def test_an_object_from_before_an_edit_is_caught(project, break_launcher, includes, before, after):
    break_launcher(TRUSTS_DEPENDENCY_FILE)
    same_time = "for each in __import__('glob').glob('*/v.h'): os.utime(each, (9, 9))"
    project.configure("cpu", torch=False).without_torch(before=same_time, answer=includes + ANSWER)
    project.write(before | {"MANIFEST.in": "global-include v.*"}).build()
    assert STALE in differences(project.write(after))


def test_another_pythons_object_is_caught(project, break_launcher):
    break_launcher(TRUSTS_DEPENDENCY_FILE)
    precompile = """
        import subprocess, sysconfig
        flags = [*sysconfig.get_config_var("CFLAGS").split(), "-fPIC"]
        flags += ["-I" + sysconfig.get_path("include"), "-x", "c++-header"]
        subprocess.check_call(["g++", *flags, "pch.h", "-o", "pch.h.gch"])
    """
    answer = '#include "pch.h"\nint answer() { return PY_MINOR_VERSION; }'
    project.configure("cpu", torch=False, pythons=["3.11", "3.12"])
    project.without_torch(before=precompile, answer=answer)
    project.write({"pch.h": "#include <Python.h>", "MANIFEST.in": "include pch.h"}).attempt()
    assert STALE in differences(project)


@pytest.mark.long
def test_a_binding_that_lost_a_conversion_is_caught(project, break_launcher):
    break_launcher(DROPS_CONVERSIONS)
    binding = """
        #include <torch/extension.h>
        using namespace pybind11;
        torch::Tensor twice(torch::Tensor x) { return x * 2; }
        void bind(module_& m) { m.def("twice", &twice); }
        int answer() { return 42; }
    """
    project.configure("cpu").with_torch("CppExtension").write({"answer.cpp": binding})
    found = differences(project)
    assert "answer.cpp has " in found
    assert "needs _ZN8pybind116detail11type_casterIN2at6Tensor" in found


@pytest.mark.long
def test_a_file_with_another_files_environment_is_caught(project, tmp_path, monkeypatch):
    injected = shutil.copytree(workspace.INJECTED, tmp_path / "injected")
    hooks = injected / "sitecustomize.py"
    always = "\n_is_the_tools_own = lambda module: True\n"
    hooks.write_text(hooks.read_text() + always)
    monkeypatch.setattr(workspace, "INJECTED", injected)
    monkeypatch.setattr(workspace, "machine_budget", lambda _: 2)
    before = """
        class BuildExtension(BuildExtension.with_options(use_ninja=False)):
            def build_extensions(self):
                original = self.compiler._compile
                def with_variable(target, source, *rest):
                    os.environ["CPATH"] = "tuned"
                    original(target, source, *rest)
                    os.environ["CPATH"] = "default"
                self.compiler._compile = with_variable
                super().build_extensions()
    """
    project.configure("cpu").with_torch("CppExtension", before=before)
    setup = project.root / "setup.py"
    sources = '["a.cpp", "b.cpp", "module.cpp", "z.cpp"], '
    setup.write_text(setup.read_text().replace('"ext", sources, ', f'"ext", {sources}'))
    slow = dict.fromkeys(["a.cpp", "b.cpp"], "#include <regex>")
    values = {"tuned/v.h": "#define V 2", "default/v.h": "", "MANIFEST.in": "global-include v.h"}
    project.write(slow | values | {"module.cpp": MODULE, "z.cpp": f"#include <v.h>\n{ANSWER}"})
    assert "z.cpp has answer() in .text: different code" in differences(project)


@pytest.mark.parametrize("tail", ["0123abcd", "0123abcd_98765", "_Z3usePf", "go"])
def test_names_are_the_same_for_any_module_id(tail):
    def names(identifier):
        space, stub = f"_GLOBAL__N_{identifier}", "__device_stub_"
        kernel = f"_ZN{len(space)}{space}6hiddenEv"
        return [
            kernel,
            f"_ZL{len(stub + kernel)}{stub}{kernel}v",
            f"__nv_static_{len(identifier)}_{identifier}__Z5typedv",
            f"__fatbinwrap{identifier}",
        ]

    ours, theirs = names(module_id("n.cu", "f" * 16)), names(f"_2b36ce3c_4_n_cu_{tail}")
    assert list(map(without_module_ids, ours)) == list(map(without_module_ids, theirs))
    assert "hidden" in without_module_ids(ours[1])
    assert "typed" in without_module_ids(ours[2])

"""The object cache, through real compilers. Each sandbox is a new build folder."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from projects import KERNEL, MODULE, Project, cell_build_for, sandbox
from wheelyard.compiler.command import linked_output, parse_compile, parse_flags
from wheelyard.compiler.depfile import read_depfile
from wheelyard.files import write_script

NVCC = ("nvcc", "-arch=sm_80", "-c", "k.cu", "-o", "k.o")
GXX = ("g++", "-c", "a.cpp", "-o", "a.o")


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("launcher"))
    return project.configure("cu121", torch=False, pythons=["3.11", "3.12"]).plan()


@pytest.fixture
def compile_anew(plan, tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELYARD_OBJECT_CACHE", str(tmp_path / "objects"))

    def compile_anew(files, *command, python=1, plain=False):
        with sandbox(cell_build_for(plan, plan.cells[python], plain), files) as box:
            event = box.compile(*command, f"-I{box.workspace.environment.include}")
            return event.outcome, (box.source / command[command.index("-o") + 1]).read_bytes()

    return compile_anew


def test_an_object_without_python_serves_every_python(compile_anew):
    (first, built), (second, cached) = (
        compile_anew({"k.cu": KERNEL}, *NVCC, python=python) for python in (0, 1)
    )
    assert (first, second) == ("compiled", "hit")
    assert built == cached


def test_an_object_with_python_serves_its_own_only(compile_anew):
    outcomes = [compile_anew({"a.cpp": MODULE}, *GXX, python=each)[0] for each in (0, 1, 0, 1)]
    assert outcomes == ["compiled", "compiled", "hit", "hit"]


TWO_PASSES = {
    "k.cu": """
        #ifdef __CUDA_ARCH__
        #include "device.cuh"
        #else
        #include "host.cuh"
        int host_only() { return 1; }
        #endif
        __global__ void fill(int* x) { *x = VALUE; }
        int host_value() { return VALUE; }
    """,
    "device.cuh": "#define VALUE 1\n",
    "host.cuh": "#define VALUE 1\n",
}


@pytest.mark.parametrize("edited", TWO_PASSES)
def test_an_edit_that_only_one_pass_sees_is_recompiled(compile_anew, edited):
    _, before = compile_anew(TWO_PASSES, *NVCC)
    outcome, after = compile_anew(
        TWO_PASSES | {edited: TWO_PASSES[edited].replace("1", "2")}, *NVCC
    )
    assert outcome == "compiled"
    assert after != before
    assert compile_anew(TWO_PASSES, *NVCC) == ("hit", before)


def test_nvcc_with_a_dependency_file_is_cached(plan):
    files = {"k.cu": '#include "my header.h"\n' + KERNEL, "my header.h": "// spaced"}
    flags = ("--generate-dependencies-with-compile", "--dependency-output", "k.o.d")
    for expected in ("compiled", "hit"):
        with sandbox(cell_build_for(plan), files) as box:
            assert box.compile(*NVCC, *flags).outcome == expected
            assert (box.source / "k.o.d").read_text().startswith("k.o: ")
            assert str(box.source / "my header.h") in read_depfile(box.source / "k.o.d")


def test_architectures_take_turns_when_the_budget_is_one(plan, monkeypatch):
    monkeypatch.setenv("MAX_JOBS", "1")
    archs = [f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in (80, 86, 90)]
    with sandbox(cell_build_for(plan), {"k.cu": KERNEL}) as box:
        cicc = box.workspace.path / "cuda/libexec/cicc"
        write_script(cicc, f'#!/bin/sh\nmkdir busy && {cicc.resolve()} "$@" && rmdir busy')
        assert box.compile("nvcc", "--threads", "8", *archs, *NVCC[2:]).outcome == "compiled"


@pytest.mark.parametrize(
    ("before", "change"),
    [
        (
            {"a.cpp": '#include "v.h"\nint v = V;', "late/v.h": "#define V 1"},
            {"v.h": "#define V 2"},
        ),
        ({"a.cpp": '#if __has_include("v.h")\nint v = 2;\n#endif'}, {"late/v.h": ""}),
        ({"a.cpp": '#include "v.cpp"', "late/v.cpp": "int v = 1;"}, {"v.cpp": "int v = 2;"}),
        ({"a.cpp": 'asm(".incbin \\"blob\\"");', "blob": "1"}, {"blob": "2"}),
        ({"a.cpp": '#if __has_include("v.txt")\nint v = 2;\n#endif'}, {"late/v.txt": ""}),
        (
            {"a.cpp": '#include "v.h"\nint v = V;', "last/v.h": "#define V 1"},
            {".made/v.h": "#define V 2"},
        ),
        ({"a.cpp": "int v = V;", "flags": "-DV=1"}, {"flags": "-DV=2"}),
        ({"a.cpp": "#if __has_include(<gen/v.c>)\nint v;\n#endif"}, {"late/gen/v.c": ""}),
        ({"a.cpp": '#define N "v"\n#if __has_include(N)\nint v;\n#endif'}, {"v": ""}),
        (
            {"a.cpp": "int v = V;", "flags": "-include v.h", "last/v.h": "#define V 1"},
            {"v.h": "#define V 2"},
        ),
        (
            {"a.cpp": '#include "v.h"', "v.h": 'asm(".include \\"s\\"");', "s": ".byte 1"},
            {"s": ".byte 2"},
        ),
    ],
    ids=[
        *("hiding header", "has_include", "hiding source", "incbin", "no header", "dot"),
        *("response", "has_include of a source", "computed has_include"),
        *("forced include", "assembler's include"),
    ],
)
def test_inputs_that_no_dependency_list_shows(compile_anew, before, change):
    files, command = {"flags": ""} | before, (*GXX, "-Ilate", "-I.made", "-Ilast", "@flags")
    assert compile_anew(files, *command)[1] != compile_anew(files | change, *command)[1]


def test_has_include_in_a_macro_asks_where_it_is_used(compile_anew):
    files = {
        "a.cpp": '#include "one/q.h"\n#include "two/use.h"',
        "two/use.h": "#if Q\nint v;\n#endif",
    }
    files["one/q.h"] = '#define Q __has_include("v.h")'
    assert compile_anew(files, *GXX)[1] != compile_anew(files | {"two/v.h": ""}, *GXX)[1]


def test_a_twin_that_pragma_once_skipped_counts(plan):
    stub, objects = "#pragma once\n", []
    source = '#include "a/v.h"\n#include "b/v.h"\n#ifdef V\nint v;\n#endif'
    for second in (stub, f"{stub}#define V"):
        with sandbox(
            cell_build_for(plan), {"a.cpp": source, "a/v.h": stub, "b/v.h": second}
        ) as box:
            box.run("touch", "-d", "2020-01-01", "a/v.h", "b/v.h")
            objects.append(box.compile(*GXX).digest)
    assert objects[0] != objects[1]


@pytest.mark.parametrize("compile_only", [["-c"], []])
def test_what_has_a_precompiled_header_is_never_shared(plan, compile_only):
    files = {"pch.h": "#include <Python.h>", "a.cpp": '#include "pch.h"\nint v = PY_MINOR_VERSION;'}
    events = []
    for cell in plan.cells:
        with sandbox(cell_build_for(plan, cell), files) as box:
            python = f"-I{box.workspace.environment.include}"
            box.run("g++", python, *compile_only, "-x", "c++-header", "pch.h", "-o", "pch.h.gch")
            (box.source / "pch.h").write_text("#error only the precompiled header is right")
            events.append(box.compile(*GXX, python))
    assert [each.outcome for each in events] == ["compiled", "compiled"]
    assert events[0].digest != events[1].digest


def test_a_file_that_changes_while_it_is_compiled_is_not_kept(plan):
    files = {"a.cpp": '#include "v.h"\nint v = V;', "v.h": "#define V 1"}
    objects = []
    for is_edited in (True, False):
        with sandbox(cell_build_for(plan), files) as box:
            settings = box.workspace.path / "launcher.json"
            real, editing = (
                box.workspace.build.compilers.tool("g++"),
                box.workspace.path / "editing",
            )
            edit = 'case " $* " in *" -c "*) echo "#define V 2" > v.h;; esac\n' * is_edited
            write_script(editing, f'#!/bin/sh\n{edit}exec {real} "$@"')
            settings.write_text(settings.read_text().replace(str(real), str(editing)))
            objects.append(box.compile(*GXX))
    assert objects[0].note == "not cached: v.h changed during the compilation"
    assert objects[0].digest != objects[1].digest


def test_a_branch_that_only_the_compiler_takes_counts(compile_anew):
    source = '#pragma GCC target("avx2")\n#ifdef __AVX2__\n#include "v.h"\n#endif'
    objects = (
        compile_anew({"a.c": source, "v.h": f"int v = {value};"}, "gcc", "-c", "a.c", "-o", "a.o")
        for value in "12"
    )
    assert next(objects)[1] != next(objects)[1]


def test_a_build_folder_named_after_the_python_is_shared(plan):
    outcomes = []
    for cell, value in zip((*plan.cells, plan.cells[0]), "112", strict=True):
        folder = f"build/temp.linux-x86_64-cpython-{cell.python.interpreter_tag[2:]}"
        files = {"a.cpp": '#include "made.h"', f"{folder}/made.h": f"int made = {value};"}
        with sandbox(cell_build_for(plan, cell), files) as box:
            command = f"cd {folder} && g++ -g -I$PWD -c ../../a.cpp -o a.o"
            outcomes.append(box.compile("sh", "-c", command).outcome)
    assert outcomes == ["compiled", "hit", "compiled"]


def test_other_new_files_cost_nothing(compile_anew):
    compile_anew({"a.cpp": "int v;"}, *GXX)
    assert compile_anew({"a.cpp": "int v;", "b.cpp": "", "c.py": "", "d.h": ""}, *GXX)[0] == "hit"


@pytest.mark.parametrize("variable", ["NVCC_APPEND_FLAGS", "INCLUDES"])
def test_flags_from_the_environment_count(plan, variable):
    for value in "12":
        with sandbox(
            cell_build_for(plan), {"k.cu": '#if V == 2\nchar v[] = "second";\n#endif'}
        ) as box:
            box.workspace.variables[variable] = f"-DV={value}"
            box.compile(*NVCC)
            assert (b"second" in (box.source / "k.o").read_bytes()) == (value == "2")


def test_a_wrapper_as_host_compiler_does_not_wait_for_its_own_job(plan, monkeypatch):
    monkeypatch.setenv("MAX_JOBS", "1")
    with sandbox(
        cell_build_for(plan), {"k.cu": KERNEL, "wrap-g++": '#!/bin/sh\nexec g++ "$@"'}
    ) as box:
        (box.source / "wrap-g++").chmod(0o755)
        assert box.compile("timeout", "120", *NVCC, "-ccbin", "./wrap-g++").outcome == "compiled"


@pytest.mark.parametrize("flag", ["-fstack-usage", "--coverage", "-gsplit-dwarf", "-Wp,-MD,a.d"])
def test_flags_with_other_effects_are_never_cached(compile_anew, flag):
    assert [compile_anew({"a.cpp": "int v;"}, *GXX, flag)[0] for _ in "12"] == ["compiled"] * 2


@pytest.mark.parametrize(
    "command", [(*GXX, "-march=native"), (*NVCC, "-Xcompiler=-O2,-march=native")]
)
def test_march_native_never_reaches_an_object(compile_anew, command):
    source = "#ifdef __SSE4_2__\n#error\n#endif"
    assert compile_anew({"a.cpp": source, "k.cu": source}, *command, plain=True)[0] == "compiled"


def test_the_switch_turns_the_cache_off(compile_anew):
    _, cached = compile_anew({"k.cu": KERNEL}, *NVCC)
    assert compile_anew({"k.cu": KERNEL}, *NVCC, plain=True) == ("compiled", cached)


def test_objects_hold_no_path_or_process_id(compile_anew):
    # With no external symbol, nvcc would name the kernel after the time and its process ID.
    source = """
        #include <cassert>
        namespace { __global__ void check(int* x) { assert(x); } }
        static int launched = (check<<<1, 1>>>(nullptr), 1);
    """
    command = (*NVCC, "-lineinfo", "-g")
    first, second = (compile_anew({"k.cu": source}, *command, plain=True)[1] for _ in "12")
    assert first == second


def test_cells_that_run_at_once_compile_an_object_once(compile_anew):
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda each: compile_anew({"k.cu": KERNEL}, *NVCC, python=each), (0, 1))
    assert sorted(outcome for outcome, _ in results) == ["compiled", "hit"]


def test_warnings_come_back_with_a_hit_and_errors_are_not_kept(plan):
    for _ in "12":
        with sandbox(
            cell_build_for(plan), {"a.cpp": "#warning look\n", "b.cpp": "int x = ;"}
        ) as box:
            warned = box.run("g++", "-c", box.source / "a.cpp", "-o", "a.o").stdout
            assert warned.startswith("a.cpp:1:2: warning: #warning look")
            failed = box.run("g++", "-c", "b.cpp", "-o", "b.o", check=False)
            assert (failed.returncode, "b.cpp:1:9: error" in failed.stdout) == (1, True)


def test_separately_compiled_device_code_links(plan):
    files = {
        "a.cu": "__device__ int one(); __global__ void k(int* x) { *x = one(); }",
        "b.cu": "__device__ int one() { return 1; }",
    }
    with sandbox(cell_build_for(plan), files) as box:
        for name in "ab":
            box.run("nvcc", "-dc", "-Xcompiler=-fPIC", f"{name}.cu", "-o", f"{name}.o")
        box.run("nvcc", "-shared", "a.o", "b.o", "-o", "both.so")
        assert "_Z3onev" in box.run("cuobjdump", "-symbols", "both.so").stdout
        assert len(list((box.workspace.path / "linked").iterdir())) == 1


@pytest.mark.parametrize(
    ("line", "compiled", "linked"),
    [
        ("-c a.cpp -o a.o -include b.cpp", "a.o", None),
        ("-x cu -dc a.cpp -oa.o", "a.o", None),
        ("-c a.cpp b.cpp", None, None),
        ("-E a.cpp -o a.i", None, None),
        ("--version", None, None),
        ("-shared a.o -o a.so", None, "a.so"),
        ("a.cpp", None, "a.out"),
        ("-x c-header pch.txt -o pch.gch", None, None),
        ("pch.hpp", None, None),
    ],
)
def test_kinds_of_command(line, compiled, linked):
    flags = list(parse_flags(line.split()))
    command = parse_compile("g++", flags)
    assert (command and command.output, linked_output(flags)) == (compiled, linked)

"""Small extensions made from seeded choices, in which each choice decides one visible value."""

import os
import random
from dataclasses import dataclass, field

from projects import write_files

FOLDERS = ("first", "second", "third")


@dataclass
class Tree:
    """A project's files, and what its setup.py does."""

    files: dict = field(default_factory=dict)
    links: dict = field(default_factory=dict)
    flags: list = field(default_factory=list)
    steps: list = field(default_factory=list)
    """Lines of Python that run before the compiler does."""
    first_lines: list = field(default_factory=list)


def define(macro, value):
    return f"#ifndef {macro}\n#define {macro} {value}\n#endif\n"


# A way gets its macro's name, a style that stays, and two numbers that edits change.


def hidden_header(tree, macro, style, value, place):
    name = f"{macro}{('.h', '.inc', '', '.cpp')[style % 4]}"
    tree.files[f"third/{name}"] = define(macro, 100)
    tree.files[f"{(*FOLDERS, '.')[place % 4]}/{name}"] = define(macro, value)
    return f'#include "{name}"' if style % 3 else f"#include <{name}>"


def asked_for(tree, macro, style, value, place):
    name = f"gen/{macro}{('.h', '.c', '.txt')[style % 3]}"
    if place % 3:
        tree.files[f"{FOLDERS[place % 3]}/{name}"] = ""
    question = (
        f"#if __has_include(<{name}>)",
        f'#if defined(__has_include) && __has_include("{name}")',
        f'#define {macro}_NAME "{name}"\n#if __has_include({macro}_NAME)',
        f"#define {macro}_HAS(x) __has_include(x)\n#if {macro}_HAS(<{name}>)",
        f"#if __has_\\\ninclude ( <{name}> )",
    )[style % 5]
    return f"{question}\n#define {macro} 50\n#else\n#define {macro} {value}\n#endif"


def twins(tree, macro, style, value, place):
    stub = f"#pragma once\n// Overrides of {macro}.\n"
    for number in range(2):
        tree.files[f"{macro}{number}/t.h"] = stub + define(macro, value) * (place % 3 == number)
    return f'#include "{macro}0/t.h"\n#include "{macro}1/t.h"\n{define(macro, 0)}'


def twins_with_other_times(tree, macro, style, value, place):
    for number in range(2):
        tree.files[f"{macro}{number}/t.h"] = f'#pragma once\n// {macro}\n#include "own.h"\n'
        tree.files[f"{macro}{number}/own.h"] = f"#undef {macro}\n#define {macro} {value + number}\n"
    tree.steps.append(f"os.utime('{macro}1/t.h', (9, {9 + place % 2}))")
    return f'#include "{macro}0/t.h"\n#include "{macro}1/t.h"'


def linked(tree, macro, style, value, place):
    for number in range(2):
        tree.files[f"real/{macro}{number}/v.h"] = define(macro, value + 10 * number)
    tail = "/v.h" * (style % 2)
    tree.links[f"{macro}_link"] = f"real/{macro}{place % 2}{tail}"
    return f'#include "{macro}_link{"/v.h" * (not tail)}"'


def above_a_link(tree, macro, style, value, place):
    for number in range(2):
        tree.files |= {
            f"{macro}{number}/in/x": "",
            f"{macro}{number}/v.h": define(macro, value + number),
        }
    tree.links[f"{macro}_link"] = f"{macro}{place % 2}/in"
    return f'#include "{macro}_link/../v.h"'


def generated(tree, macro, style, value, place):
    folder = ("self.build_temp", "'.made'", "tempfile.mkdtemp()")[style % 3]
    number = f"{value} + sys.version_info.minor * {place % 2}"
    tree.steps.append(f"generate({folder}, '{macro}.h', '#define {macro} %d' % ({number}))")
    return f"#include <{macro}.h>"


def precompiled(tree, macro, style, value, place):
    tree.files[f"{macro}.h"] = (
        f"#include <Python.h>\n#define {macro} ({value} + PY_MINOR_VERSION)\n"
    )
    if place % 3:
        tree.steps.append(f"precompile('{macro}.h', {['-c'] * (style % 2)})")
    tree.first_lines.append(f'#include "{macro}.h"')
    return ""


def forced(tree, macro, style, value, place):
    tree.files[f"third/{macro}.h"] = define(macro, 100)
    tree.files[f"{(*FOLDERS, '.')[place % 4]}/{macro}.h"] = define(macro, value)
    spellings = (["-include", f"{macro}.h"], [f"-imacros{macro}.h"], [f"-Wp,-include,{macro}.h"])
    tree.flags += spellings[style % 3]
    return ""


def flagged(tree, macro, style, value, place):
    tree.files[f"{macro}.rsp"] = f"-D{macro}={value}"
    tree.flags.append((f"-D{macro}={value}", f"@{macro}.rsp")[style % 2])
    return ""


def from_a_variable(tree, macro, style, value, place):
    for number in range(2):
        tree.files[f"{macro}{number}/{macro}.h"] = define(macro, value + number)
    folder = f"{macro}{place % 2}"
    tree.steps.append(f"os.environ['CPATH'] = '{folder}:' + os.environ.get('CPATH', 'none')")
    return f"#include <{macro}.h>"


def next_header(tree, macro, style, value, place):
    tree.files[f"first/{macro}.h"] = f"#include_next <{macro}.h>\n"
    tree.files[f"third/{macro}.h"] = define(macro, 100)
    tree.files[f"{FOLDERS[1 + place % 2]}/{macro}.h"] = define(macro, value)
    return f"#include <{macro}.h>"


def named_by_a_macro(tree, macro, style, value, place):
    tree.files[f"third/{macro}_x.h"] = define(macro, 100)
    tree.files[f"{FOLDERS[place % 3]}/{macro}_x.h"] = define(macro, value)
    naming = f"#define {macro}_S(x) #x\n#define {macro}_N(x) {macro}_S(x##_x.h)"
    return f"{naming}\n#include {macro}_N({macro})"


def assembled(tree, macro, style, value, place):
    tree.files[f"{macro}.bin"] = chr(48 + value)
    directive = (".incbin", '.inc" "bin', ".INCBIN")[style % 3]
    code = f'.pushsection .rodata; {macro}_b: {directive} \\"{macro}.bin\\"; .popsection'
    declaration = f'extern "C" __attribute__((visibility("hidden"))) const char {macro}_b[];'
    return f'asm("{code}");\n{declaration}\n#define {macro} {macro}_b[0]'


def in_a_raw_string(tree, macro, style, value, place):
    text = f'R"(\n#include <{"x" * value}>\n# 1 "y")"'
    return f"const char {macro}_t[] = {text};\n#define {macro} sizeof {macro}_t"


def by_python(tree, macro, style, value, place):
    condition = f"#include <patchlevel.h>\n#if PY_MINOR_VERSION > {10 + place % 2}"
    return f"{condition}\n#define {macro} {value}\n#else\n#define {macro} 0\n#endif"


FOR_ANY_PASS = [
    *(hidden_header, asked_for, twins, twins_with_other_times, linked, above_a_link),
    *(from_a_variable, next_header, named_by_a_macro, by_python),
]
WAYS = [*FOR_ANY_PASS, generated, precompiled, forced, flagged, assembled, in_a_raw_string]

# How a binding reaches pybind11 and torch: what opens them, and the prefix of each one's names.
OPENINGS = [
    ("", "py::", "torch::"),
    ("using namespace pybind11; using namespace torch;", "", ""),
    ("namespace pb = pybind11; namespace t = at;", "pb::", "t::"),
    ("namespace own { using namespace pybind11; using namespace at; }", "own::", "own::"),
    ("using pybind11::module_; using at::Tensor;", "", ""),
]
# Each function has a call in Python. `T` is torch's Tensor.
BINDINGS = [
    ("[](T x) { return x * 2; }", "torch.ones(2)"),
    ("[](std::vector<int> v) { return v.size(); }", "[1, 2]"),
    ("[](T x) { return std::make_tuple(x.sizes().vec(), x.device()); }", "torch.ones(3)"),
    ("[](std::optional<T> x) { return bool(x); }", "None"),
    ("[](T x) { return c10::str(x.sizes(), x.scalar_type(), x.options()); }", "torch.ones(2, 1)"),
    ("[](T x) { return which(relu(x)); }", "torch.ones(1)"),
    ("[](double x) { return abs(x); }", "-1.5"),
    ("[](std::function<int(int)> f) { return f(3); }", "abs"),
    ("[](at::IntArrayRef s) { return torch::zeros(s, torch::kHalf); }", "[1, 2]"),
    ("[](T x) { return std::hash<c10::Device>()(x.device()); }", "torch.ones(1)"),
    ("[](std::complex<float> z) { return z * z; }", "1j"),
    (
        "[](T x) { return x.index({torch::indexing::Slice(1)}).sum().item<float>(); }",
        "torch.ones(4)",
    ),
]
_HEADERS = """
#include <torch/extension.h>
#include <pybind11/complex.h>
#include <pybind11/functional.h>
"""
_OVERLOADS = """
template <class X> int relu(X, ...) { return 0; }
int which(int) { return 0; }
int which(const at::Tensor&) { return 1; }
"""
_MODULE = """
#include <Python.h>
long value(int);
static PyObject* call(PyObject*, PyObject* n) { return PyLong_FromLong(value(PyLong_AsLong(n))); }
static PyMethodDef methods[] = {{"value", call, METH_O, nullptr}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "ext", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_ext() { return PyModule_Create(&module); }
"""
_SETUP = """
import os, subprocess, sys, tempfile
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
class Build(build_ext):
    def build_extension(self, extension):
        def generate(folder, name, text):
            os.makedirs(folder, exist_ok=True)
            open(os.path.join(folder, name), "w").write(text)
            extension.include_dirs.append(folder)
        def includes():
            return ["-I" + each for each in extension.include_dirs + self.compiler.include_dirs]
        def precompile(header, more):
            flags = [*includes(), *extension.extra_compile_args, *more, "-x", "c++-header"]
            files = [header, "-o", header + ".gch"]
            subprocess.check_call([*self.compiler.compiler_so, *flags, *files])
        {steps}
        if os.path.exists("kernel.cu"):
            files = ["kernel.cu", "-o", "k.o"]
            subprocess.check_call(["nvcc", *includes(), "-arch=sm_80", "-c", *files])
        super().build_extension(extension)
setup(name="tiny", py_modules=[], cmdclass={{"build_ext": Build}}, ext_modules=[Extension(
    "ext", ["module.cpp", "values.cpp"], {folders},
    extra_compile_args={flags}, extra_link_args={links})])
"""


class GeneratedProject:
    def __init__(self, seed, kind):
        """`kind` is `host`, `cuda` or `torch`."""
        self.random, self.kind = random.Random(f"{kind}-{seed}"), kind
        choices = FOR_ANY_PASS if kind == "cuda" else WAYS
        if kind == "torch":  # a file that is not cached is not narrowed either
            choices = [each for each in WAYS if each not in (precompiled, assembled)]
        self.ways = self.random.sample(choices, self.random.randint(2, 4))
        self.styles = [self.random.randrange(60) for _ in self.ways]
        self.states = [self._state() for _ in self.ways]
        self.level = self.random.choice(["-O0", "-O1", "-O2 -g"] if kind != "torch" else ["-O0"])
        self.opening = self.random.choice(OPENINGS)
        self.bindings = self.random.sample(BINDINGS, 4)
        self.python, self.history = 0, []

    def _state(self):
        return self.random.randrange(1, 9), self.random.randrange(12)

    @property
    def has_new_flags_each_time(self):
        """It does if it generates a header in a temporary folder."""
        ways = zip(self.ways, self.styles, strict=True)
        return any(way is generated and style % 3 == 2 for way, style in ways)

    def edit(self):
        """Makes the next version, and says what changed."""
        at = self.random.randrange(len(self.ways))
        change = self.random.choice(["value", "place", "place", "python", "undo"])
        self.history.append(list(self.states))
        value, place = self.states[at]
        if change == "python":
            self.python = 1 - self.python
        elif change == "undo":
            self.states = list(self.random.choice(self.history))
        else:
            self.states[at] = (value % 8 + 1, place) if change == "value" else (value, place + 1)
        if self.kind == "torch" and change == "value":
            self.opening = self.random.choice(OPENINGS)
            self.bindings = self.random.sample(BINDINGS, 4)
        return f"{change} of {self.ways[at].__name__}"

    def write(self, folder, torch_flags=(), torch_libraries=None):
        tree = Tree(files={f"{each}/empty": "" for each in FOLDERS})
        macros = [f"V{number}" for number in range(len(self.ways))]
        parts = zip(self.ways, macros, self.styles, self.states, strict=True)
        lines = [way(tree, macro, style, *state) for way, macro, style, state in parts]
        code, values = "\n".join([*tree.first_lines, *lines]), ", ".join(macros)
        function = f"long value(int n) {{ long all[] = {{{values}}}; return all[n]; }}"
        tree.files |= {"module.cpp": _MODULE, "values.cpp": f"{code}\n{function}\n"}
        flags, links = [*self.level.split(), *tree.flags], []
        if self.kind == "cuda":  # only the GPU's pass reads the headers
            body = "".join(f"x[{at}] = {macro}; " for at, macro in enumerate(macros))
            guarded = f"#ifdef __CUDA_ARCH__\n{code}\n#endif\n"
            tree.files["kernel.cu"] = (
                f"{guarded}__global__ void k(int* x) {{\n#ifdef __CUDA_ARCH__\n{body}\n#endif\n}}\n"
            )
        if self.kind == "torch":
            tree.files |= self._bindings(f"{code}\n{function}")
            flags += torch_flags
            links = [f"-L{torch_libraries}", "-lc10", "-ltorch_cpu", "-ltorch_python"]
        steps = "\n        ".join(tree.steps)
        setup = _SETUP.format(steps=steps, folders=list(FOLDERS), flags=flags, links=links)
        write_files(folder, tree.files | {"setup.py": setup})
        for path in folder.rglob("*"):
            os.utime(path, (9, 9))  # as in an sdist, where twins have one time
        for name, target in tree.links.items():
            (folder / name).symlink_to(target)

    def _bindings(self, code):
        opening, pybind, torch = self.opening
        definitions = "".join(
            f'm.def("f{at}", {each});\n' for at, (each, _) in enumerate(self.bindings)
        )
        return {
            "values.cpp": f"{_HEADERS}{code}\n{_OVERLOADS}{opening}\n"
            f"using T = {torch}Tensor;\n"
            f'void bind_all({pybind}module_& m) {{\n{definitions}m.def("value", &value); }}\n',
            "module.cpp": "#include <pybind11/pybind11.h>\nvoid bind_all(pybind11::module_&);\n"
            "PYBIND11_MODULE(ext, m) { bind_all(m); }\n",
        }

    @property
    def probe(self):
        """A Python program that prints all that the extension does."""
        lines = ["import torch"] * (self.kind == "torch")
        lines += ["import ext", f"print([ext.value(n) for n in range({len(self.ways)})])"]
        calls = self.bindings if self.kind == "torch" else ()
        return "\n".join(
            [*lines, *(f"print(ext.f{at}({each}))" for at, (_, each) in enumerate(calls))]
        )

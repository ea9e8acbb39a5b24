"""Reads a gcc, nvcc or hipcc command line."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", ".cu", ".hip")
_HEADER_SUFFIXES = (".h", ".hh", ".H", ".hp", ".hxx", ".hpp", ".HPP", ".h++", ".tcc")

_OUTPUT = ("-o", "--output-file")
_DEPFILE = ("-MF", "--dependency-output")
_DEP_TARGET = ("-MT", "-MQ", "--dependency-target-name")
_DEP_SWITCH = (
    "-MD",
    "-MMD",
    "--generate-dependencies-with-compile",
    "--generate-nonsystem-dependencies-with-compile",
)
_THREADS = ("-t", "--threads")
HOST_COMPILER = ("-ccbin", "--compiler-bindir")
INCLUDE_DIR = ("-I", "-isystem", "-iquote", "-idirafter", "--include-path", "--system-include")
ARCH = (*("-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "--gpu-code"),)
HIP_ARCH = ("--offload-arch", "--amdgpu-target")
_OPTIONS_FILE = ("-optf", "--options-file")
_TAKES_VALUE = {
    *_OUTPUT,
    *_DEPFILE,
    *_DEP_TARGET,
    *_THREADS,
    *HOST_COMPILER,
    *INCLUDE_DIR,
    *ARCH,
    *HIP_ARCH,
    *_OPTIONS_FILE,
    *(
        "-D",
        "-U",
        "-x",
        "--optimize",
        "-L",
        "-include",
        "-imacros",
        "--pre-include",
        "--compiler-options",
    ),
    *("-Xcompiler", "-Xlinker", "-Xassembler", "-Xpreprocessor", "-Xptxas", "-Xcudafe", "-Xfatbin"),
}
_JOINED = re.compile(
    r"(-[IDULox]|-M[FTQ]|-isystem|-iquote|-idirafter)(?!ptf|dir|pt-|bjtemp|ptix)(.+)"
)
_NO_OBJECT = {"-E", "-S", "-M", "-MM", "-fsyntax-only", "--dryrun", "-dryrun", "-###"}
COMPILE = {"-c", "--compile", "-dc", "--device-c", "-dw", "--device-w"}

# Flags that read or write files that no dependency list shows, or that ask the host.
_UNCACHEABLE = re.compile(
    r"(?:^|[\s,=])(@|native\b|-Wa,|-Xassembler|-Wp,-M|--?coverage|-ftest-coverage|-fprofile"
    r"|-fauto-profile|-fbranch-prob|-gsplit-dwarf|--?save-temps|--?keep\b|-fplugin|--?specs|-B"
    r"|-fpch|-Winvalid-pch|-fmodule|-fdump|-fstack-usage|-fcallgraph|-fopt-info|-fsave-opt"
    r"|-aux-info|--?time\b|--?fdevice-time|--?odir|--output-directory|--?objtemp|--objdir)"
    # These change the preprocessor's output, or put source text in the object.
    r"|(?:^|[\s,=])(-[CP]|-CC|-d[DIMNU]|-fdirectives-only|-fpreprocessed|-traditional\S*"
    r"|--?s(ou)?rce?-in-ptx|-[fg]embed\S*|-f(input|exec)-charset\S*|-remap|-I-|c\S*-header)(?![^\s,])"
)
# A file that these name is read by the preprocessor, or not at all.
_NO_OTHER_FILE = ("-D", "-U", "-include", "-imacros", "--pre-include", *HOST_COMPILER)


@dataclass(frozen=True)
class Flag:
    name: str
    value: str | None
    words: tuple[str, ...]
    """As the build wrote it."""


@dataclass(frozen=True)
class Compile:
    """A command that turns one source file into one object file."""

    tool: str
    source: str
    output: str
    flags: tuple[Flag, ...]
    """Those that can change the object."""
    depfile: str | None
    dep_target: str

    def words(self, *, without: Sequence[str] = ()) -> list[str]:
        return [word for flag in self.flags if flag.name not in without for word in flag.words]

    def values(self, names: Sequence[str]) -> list[str]:
        return _values(self.flags, names)

    @property
    def uncacheable_flag(self) -> str | None:
        """A flag that is known to ask for more than the text, or that names any other file."""
        for flag in self.flags:
            text = " ".join(flag.words)
            if flag.name != "-D" and _UNCACHEABLE.search(text):
                return text
            is_forced = flag.name in _NO_OTHER_FILE or re.search(r"-(include|imacros)\b", text)
            if not is_forced and any(map(os.path.isfile, re.split(r"[\s,=]", text))):
                return text
        return None


def parse_flags(arguments: Sequence[str]) -> Iterator[Flag]:
    """Response files are read in place."""
    remaining = iter(arguments)
    for word in remaining:
        name, _, value = word.partition("=")
        if word in _TAKES_VALUE:
            value = next(remaining, "")
            flag = Flag(word, value, (word, value))
        elif name in _TAKES_VALUE:
            flag = Flag(name, value, (word,))
        elif joined := _JOINED.fullmatch(word) or re.fullmatch(r"(-t|@)((?<=t)\d+|(?<=@).+)", word):
            flag = Flag(joined[1], joined[2], (word,))
        else:
            flag = Flag(word, None, (word,))
        if flag.name in (*_OPTIONS_FILE, "@") and os.path.isfile(flag.value or ""):
            yield from parse_flags(shlex.split(Path(flag.value or "").read_text()))
        else:
            yield flag


def parse_compile(tool: str, flags: Sequence[Flag]) -> Compile | None:
    """None for links, version queries and anything else that is not one plain compilation."""
    names = {flag.name for flag in flags}
    sources = [flag for flag in flags if is_source(flag)]
    outputs = _values(flags, _OUTPUT)
    if len(sources) != 1 or len(outputs) != 1 or names & _NO_OBJECT or not names & COMPILE:
        return None
    (source,), (output,) = sources, outputs
    depfile = _last(flags, _DEPFILE, str(Path(output).with_suffix(".d")))
    incidental = {*_OUTPUT, *_DEPFILE, *_DEP_TARGET, *_DEP_SWITCH, *_THREADS, "-MP", source.name}
    return Compile(
        tool=tool,
        source=source.name,
        output=output,
        flags=tuple(flag for flag in flags if flag.name not in incidental),
        depfile=depfile if names.intersection(_DEP_SWITCH) else None,
        dep_target=_last(flags, _DEP_TARGET, output),
    )


def is_source(flag: Flag) -> bool:
    return not flag.name.startswith("-") and flag.name.endswith(SOURCE_SUFFIXES)


def is_precompiling(flags: Sequence[Flag]) -> bool:
    """Tells whether every input is a header, which gcc then precompiles, with `-c` or without."""
    language, kinds = "none", set()
    for flag in flags:
        if flag.name == "-x":
            language = flag.value or "none"
        elif not flag.name.startswith("-"):
            is_header = flag.name.endswith(_HEADER_SUFFIXES) if language == "none" else False
            kinds.add(is_header or language.endswith("-header"))
    return kinds == {True}


def for_host(tool: str, *flags: str) -> list[str]:
    """Returns gcc's flags as `tool` takes them."""
    return ["-Xcompiler=" * (tool == "nvcc") + flag for flag in flags]


def linked_output(flags: Sequence[Flag]) -> str | None:
    """The file that this command links, if it links one."""
    names = {flag.name for flag in flags}
    has_inputs = any(not name.startswith("-") for name in names)
    if names & (COMPILE | _NO_OBJECT) or not has_inputs or is_precompiling(flags):
        return None
    return _last(flags, _OUTPUT, "a.out")


def _values(flags: Sequence[Flag], names: Sequence[str]) -> list[str]:
    return [flag.value for flag in flags if flag.name in names and flag.value is not None]


def _last(flags: Sequence[Flag], names: Sequence[str], default: str) -> str:
    return [default, *_values(flags, names)][-1]

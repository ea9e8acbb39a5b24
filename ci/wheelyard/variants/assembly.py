"""Names a module's variants, and writes the loader that stands in its place."""

import pprint
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

from packaging.specifiers import SpecifierSet

from wheelyard.audit.facts.model import Binary, Wheel
from wheelyard.audit.names import library
from wheelyard.audit.rules.torch import cxx11_abi
from wheelyard.errors import CheckError
from wheelyard.plan.accelerators import ACCELERATORS, CPU
from wheelyard.plan.cpu import BASELINE, cpu_levels
from wheelyard.plan.targets import Target
from wheelyard.plan.versions import allowed_minors, dotted
from wheelyard.wheel.variants import Part, Variant
from wheelyard.wheel.writer import Content, Packed

_SUFFIX = re.compile(r"(\.(abi3t?|cp(ython-)?3[\w-]+))?\.(so|pyd)$")
_KINDS = ("gpu", "torch", "abi", "cpu")
_NO_LIMIT = (99, 0)
GPU_STACKS = {
    row.prefix: (row.title, row.toolkit.torch_attribute)
    for row in ACCELERATORS.values()
    if row.toolkit
}
# An imported module's __file__ is that of the chosen variant, and a bare soname is the system's.
_UNLESS_SAFE = r"""(?!\(\s*([\w.]+\.__file__|["']lib[\w.+-]+["'])\s*[,)])"""
_LOADS_OPERATORS = re.compile(rf"\b(?:ops|classes)\.load_library\b{_UNLESS_SAFE}")
_OPENS_A_FILE = re.compile(
    r"\b(?:CDLL|PyDLL|cdll(?=\[)|LoadLibrary|dlopen|load_library|load_module|load_dynamic|FileFinder"
    rf"|ExtensionFileLoader|spec_from_file_location)(?=[(\[]){_UNLESS_SAFE}"
)
_NOT_CODE = re.compile(
    r'''(?ms)^[ \t]*r?""".*?"""|(?:^|[ \t])#[^\n]*|import_module\(\s*f?["'][^"']*["']'''
)
_ANY_LIBRARY = r"""([*}][\w.-]*|["'])\.(so|pyd)["']|EXTENSION_SUFFIXES|EXT_SUFFIX"""


@dataclass(frozen=True)
class Build:
    """Describes one build of a module."""

    path: str
    """This is its path in the wheel that it comes from."""
    content: Packed
    binary: Binary
    cpu: str | None = None
    part: Part | None = None
    part_number: int | None = None
    helpers: Sequence[Binary] = ()
    """It loads these libraries of its own wheel."""

    @property
    def words(self) -> dict[str, str]:
        torch = self.part.torch if self.part else None
        minors = allowed_minors(SpecifierSet(torch)) if torch else []
        abi = cxx11_abi(self.binary.needed)
        return {
            "gpu": (self.part and self.part.target) or CPU.prefix,
            "torch": f"torch{dotted(minors[0])}" if minors else "torch",
            "abi": "" if abi is None else "cxx11abi" if abi else "oldabi",
            "cpu": self.cpu or BASELINE,
        }


def module_of(path: str, binary: Binary) -> str | None:
    """Returns the path without a suffix, if Python imports the file."""
    folder, slash, name = path.rpartition("/")
    stem = name.partition(".")[0]
    return folder + slash + stem if stem in binary.python_modules and _SUFFIX.search(name) else None


def helpers_of(path: str, wheel: Wheel) -> list[str]:
    """Returns the paths of the wheel's own libraries that loading this one brings in."""
    found = [path]
    for each in found:
        needed = (wheel.library_paths.get(name, ()) for name in wheel.binaries[each].libraries)
        found += [helper for paths in needed for helper in paths if helper not in found]
    return found[1:]


def distinguishing(builds: Sequence[Build]) -> list[dict[str, str]]:
    """Returns for each build the words that tell it from the others."""
    every = [each.words for each in builds]
    kinds = [kind for kind in _KINDS if len({words[kind] for words in every}) > 1]
    # The ABI follows from the version of torch, except where one version has both.
    if len({(*(each[kind] for kind in kinds if kind != "abi"),) for each in every}) == len(every):
        kinds = [kind for kind in kinds if kind != "abi"]
    return [{kind: words[kind] for kind in kinds or ["cpu"] if words[kind]} for words in every]


def assemble(
    project: str, modules: Mapping[str, Sequence[Build]]
) -> tuple[dict[str, Content], dict[str, tuple[Variant, ...]]]:
    """Returns the variants' files and loaders, and their list for the wheel's metadata."""
    words = {module: distinguishing(builds) for module, builds in modules.items()}
    every_word = sorted({word for each in words.values() for own in each for word in own.values()})
    files: dict[str, Content] = {}
    listed = {}
    for module, builds in modules.items():
        if module.rpartition("/")[2] == "__init__":
            raise CheckError(
                f"{builds[0].path} is a package of its own, which cannot have variants."
            )
        rows, variants = [], []
        paths: dict[str, str] = {}
        for build, own in zip(builds, words[module], strict=True):
            name, suffix = "-".join(own.values()), _SUFFIX.search(build.path)
            assert suffix
            # In the module's own folder, so that its RPATH still holds.
            path = paths.setdefault(build.content.hash, f"{module}.{name}{suffix[0]}")
            files[path] = build.content
            variants.append(Variant(file=path, part=build.part_number, cpu=build.cpu))
            rows.append(
                {"name": name, "file": path.rpartition("/")[2], "words": own} | _conditions(build)
            )
        variable = f"{project.replace('-', '_').upper()}_VARIANT"
        table = {"project": project, "variable": variable, "words": every_word, "variants": rows}
        files[f"{module}.py"] = _loader(table | {"stacks": GPU_STACKS})
        listed[module] = tuple(variants)
    return files, listed


def _conditions(build: Build) -> dict[str, Any]:
    part, torch, loaded = build.part, None, (build.binary, *build.helpers)
    if part and part.torch is not None:
        minors = allowed_minors(SpecifierSet(part.torch)) or [_NO_LIMIT]
        newest = _NO_LIMIT if SpecifierSet(part.torch).contains(dotted(_NO_LIMIT)) else minors[-1]
        torch = (minors[0], newest, f"torch{part.torch}")
    target = Target.parse((part and part.target) or CPU.prefix, major_suffices=True)
    row = target.accelerator
    if row.is_gpu and not row.has_driver_version and not (row.toolkit and torch):
        raise CheckError(
            f"The loader could not tell whether {build.words['gpu']} is what a machine has.",
            "It knows CUDA, and ROCm in a package that uses torch. Release that wheel on its own.",
        )
    needs = {name for each in loaded for name in each.libraries} - {each.soname for each in loaded}
    level = cpu_levels(build.binary.machine)[build.cpu or BASELINE]
    return {
        "torch": torch,
        "cxx11_abi": cxx11_abi([symbol for each in loaded for symbol in each.needed]),
        "gpu": (target.kind, target.version[:2]) if row.is_gpu else None,
        "uses_gpu": any(each.uses_gpu for each in loaded),
        "needs_runtime": any(library(name).is_runtime for name in needs),
        "features": [tuple(each) for each in level.features],
    }


def _loader(table: dict[str, Any]) -> bytes:
    """Wraps the loader in a function, so that its names cannot hide one of the module's."""
    source = resources.files(__package__).joinpath("loader.py").read_text("utf-8")
    docstring, future, body = source.partition("from __future__ import annotations\n")
    text = pprint.pformat(table, width=96, sort_dicts=False, compact=True)
    lines = [
        *(f"# {line}".rstrip() for line in docstring.strip('"\n').splitlines()),
        future,
        "def __load_variant__(namespace):",
        textwrap.indent(f"{body}\n\ntable = {text}\n\nload(namespace, table)\n", "    "),
        "__load_variant__(globals())\n",
    ]
    return "\n".join(lines).encode()


def refuse_loading_by_path(
    files: Mapping[str, Packed], modules: Mapping[str, Sequence[Build]], wheels: Sequence[Wheel]
) -> None:
    """It errs towards refusing: the other mistake would ship a wheel that cannot be imported."""
    if not modules:
        return
    for module in modules:
        if f"{module}.py" in files:
            raise CheckError(f"{module}.py exists, where the loader of that module would go.")
    old_names = {each.path.rpartition("/")[2] for builds in modules.values() for each in builds}
    for path, binary in (each for wheel in wheels for each in wheel.binaries.items()):
        for name in old_names.intersection(binary.libraries):
            raise CheckError(
                f"{path} links {name}, whose variants would have other names.",
                "Link the code that they share into each of them.",
            )
    sources = {path: _code(each) for path, each in files.items() if path.endswith(".py")}
    stems = "|".join(re.escape(module.rpartition("/")[2]) for module in modules)
    mention = rf"""["'][\w./*{{}}]*?(?<!\w)({stems})(?!\w)[\w./*{{}}-]*["']|{_ANY_LIBRARY}"""
    patterns = [_LOADS_OPERATORS, re.compile(rf"(?<!\w)({'|'.join(map(re.escape, old_names))})")]
    patterns += [_OPENS_A_FILE] * any(re.search(mention, text) for text in sources.values())
    for path, text in sources.items():
        for found in filter(None, (pattern.search(text) for pattern in patterns)):
            line = text.count("\n", 0, found.start()) + 1
            raise CheckError(
                f"{path}, line {line}, loads a library by its path ({found[0]}), so it would not "
                f"get the right variant of {', '.join(modules)}.",
                "Import the module instead. To register operators, an empty PyInit function is "
                "enough.",
            )


def _code(source: Packed) -> str:
    """Blanks out comments, docstrings and imports by name, and leaves each line in its place."""
    text = source.read().decode(errors="replace")
    return _NOT_CODE.sub(lambda found: "\n" * found[0].count("\n"), text)

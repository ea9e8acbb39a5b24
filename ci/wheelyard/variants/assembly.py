"""Names a module's variants, and writes the loader that stands in its place."""

import pprint
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

from packaging.specifiers import SpecifierSet

from wheelyard.audit.declared import allowed_minors
from wheelyard.audit.facts.model import Binary
from wheelyard.audit.names import library
from wheelyard.audit.rules.torch import cxx11_abi
from wheelyard.errors import CheckError
from wheelyard.plan.cpu import BASELINE, cpu_levels
from wheelyard.plan.targets import Target
from wheelyard.plan.versions import dotted
from wheelyard.wheel.rewriting import Content, Packed
from wheelyard.wheel.variants import Part, Variant

_SUFFIX = re.compile(r"(\.(abi3t?|cp(ython-)?3[\w-]+))?\.(so|pyd)$")
_KINDS = ("gpu", "torch", "abi", "cpu")
_NO_LIMIT = (99, 0)


@dataclass(frozen=True)
class Build:
    """One build of a module."""

    path: str
    """In the wheel that it comes from."""
    content: Packed
    binary: Binary
    cpu: str | None = None
    part: Part | None = None
    part_number: int | None = None
    has_own_runtime: bool = False

    @property
    def words(self) -> dict[str, str]:
        torch = self.part.torch if self.part else None
        minors = allowed_minors(SpecifierSet(torch)) if torch else []
        abi = cxx11_abi(self.binary.needed)
        return {
            "gpu": (self.part and self.part.target) or "cpu",
            "torch": f"torch{dotted(minors[0])}" if minors else "torch",
            "abi": "" if abi is None else "cxx11abi" if abi else "oldabi",
            "cpu": self.cpu or BASELINE,
        }


def module_of(path: str, binary: Binary) -> str | None:
    """The path without a suffix, if Python imports the file."""
    folder, slash, name = path.rpartition("/")
    stem = name.partition(".")[0]
    return folder + slash + stem if stem in binary.python_modules and _SUFFIX.search(name) else None


def distinguishing(builds: Sequence[Build]) -> list[dict[str, str]]:
    """For each build, the words that tell it from the others."""
    every = [each.words for each in builds]
    kinds = [kind for kind in _KINDS if len({words[kind] for words in every}) > 1]
    # The ABI follows from the version of torch, except where one version has both.
    if len({(*(each[kind] for kind in kinds if kind != "abi"),) for each in every}) == len(every):
        kinds = [kind for kind in kinds if kind != "abi"]
    return [{kind: words[kind] for kind in kinds or ["cpu"] if words[kind]} for words in every]


def assemble(
    project: str, modules: Mapping[str, Sequence[Build]]
) -> tuple[dict[str, Content], dict[str, tuple[Variant, ...]]]:
    """The variants' files and loaders, and their list for the wheel's metadata."""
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
        files[f"{module}.py"] = _loader(table)
        listed[module] = tuple(variants)
    return files, listed


def _conditions(build: Build) -> dict[str, Any]:
    part, binary, torch = build.part, build.binary, None
    if part and part.torch is not None:
        minors = allowed_minors(SpecifierSet(part.torch)) or [_NO_LIMIT]
        newest = _NO_LIMIT if SpecifierSet(part.torch).contains(dotted(_NO_LIMIT)) else minors[-1]
        torch = (minors[0], newest, f"torch{part.torch}")
    needs_runtime = any(library(each).stem == "cudart" for each in binary.libraries)
    return {
        "torch": torch,
        "cxx11_abi": cxx11_abi(binary.needed),
        "gpu": _gpu(part.target) if part and part.target else None,
        "uses_gpu": binary.uses_gpu,
        "needs_runtime": needs_runtime and not build.has_own_runtime,
        "features": [
            tuple(each) for each in cpu_levels(binary.machine)[build.cpu or BASELINE].features
        ],
    }


def _gpu(target: str) -> tuple[str, tuple[int, ...]] | None:
    if major := re.fullmatch(r"cu(\d\d)", target):
        return "cu", (int(major[1]),)
    parsed = Target.parse(target)
    return (parsed.kind, parsed.version[:2]) if parsed.kind in ("cu", "rocm") else None


def _loader(table: dict[str, Any]) -> bytes:
    source = resources.files(__package__).joinpath("loader.py").read_text("utf-8")
    text = pprint.pformat(table, width=100, sort_dicts=False, compact=True)
    return f"{source}\n\n_TABLE = {text}\n\nload(__name__, __file__, _TABLE)\n".encode()

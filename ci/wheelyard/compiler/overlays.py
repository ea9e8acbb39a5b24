"""Smaller headers, which take the place of torch's largest from a folder ahead of its own."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from wheelyard.compiler.narrowing import OPERATOR_LISTS, Unit
from wheelyard.files import write_whole

# Python.h includes these, and without the first two `abs(0.5)` would call C's `abs(int)`.
_WITHOUT_PYTHON = ("torch/all.h", "math.h", "stdlib.h", "inttypes.h", "unistd.h")
# CPU kernels count on the last, which is small.
_WITHOUT_FRONTEND = ("torch/types.h", "torch/version.h", "ATen/Parallel.h")
_OPERATOR_HEADER = re.compile(r"(?m)^#include <(ATen/ops/\w+\.h)>\n")
_CALLED = re.compile(r"\b(?!__attribute__|__visibility__)(\w++) ?\(")
_QUALIFIED = re.compile(r"(?:at|torch|native)::(\w+)")


@dataclass(frozen=True)
class Overlay:
    title: str
    headers: Mapping[str, str]
    flags: tuple[str, ...] = ()

    def write(self, root: Path) -> Path:
        """Named by its content, so that its path is the same in every build."""
        folder = root / hashlib.sha256(repr(self.headers).encode()).hexdigest()[:16]
        with FileLock(f"{folder}.lock"):  # other files may be reading these
            for name, text in self.headers.items():
                if not (folder / name).exists():
                    write_whole(folder / name, text.encode())
        return folder


def overlays_for(unit: Unit) -> Iterator[Overlay]:
    """Narrowest first."""
    headers = {}
    if unit.provided("torch/all.h"):
        headers["torch/all.h"] = _including(*filter(unit.provided, _WITHOUT_FRONTEND))
    if unit.uses_python and (python := unit.provided("torch/python.h")):
        # All that converts between Python and torch, but not the bindings of torch::nn.
        kept = re.findall(r"(?m)^#include <((?!torch/(?!csrc/))\S+)>", python.read_text())
        headers["torch/python.h"] = _including(*kept)
    elif unit.provided("torch/extension.h") and not unit.uses_python:
        headers["torch/extension.h"] = _including(*_WITHOUT_PYTHON)
    beside = " and Python" * unit.uses_python
    if operators := _operator_lists(unit):
        # torch itself is built with this macro, under which each header includes what it calls.
        yield Overlay(
            f"the operators it names{beside}", headers | operators, ("-DAT_PER_OPERATOR_HEADERS",)
        )
    if headers:
        yield Overlay(f"torch/types.h{beside}", headers)
    if "torch/extension.h" in headers:
        yield Overlay("torch/all.h", {"torch/extension.h": headers["torch/extension.h"]})


def _including(*names: str) -> str:
    return "".join(f"#include <{name}>\n" for name in names)


def _operator_lists(unit: Unit) -> dict[str, str]:
    """ATen's lists of its thousands of operators, with only those that any kept code may mean."""
    lists = {name: path.read_text() for name in OPERATOR_LISTS if (path := unit.provided(name))}
    if not lists:
        return {}
    named, declared = set(unit.uses.words), []
    for file, text in unit.full.parts:
        if unit.is_operator(file):
            declared.append((file.rpartition("/include/")[2], text))
        elif "/torch/include/" in file and "/torch/csrc/api/" not in file:
            named.update(_QUALIFIED.findall(text))
    wanted = {
        name
        for name, text in declared
        if not named.isdisjoint(_CALLED.findall(re.sub(r"\{\s*return .*\s*\}", "", text)))
    }
    return {
        name: _OPERATOR_HEADER.sub(lambda line: line[0] if line[1] in wanted else "", text)
        for name, text in lists.items()
    }

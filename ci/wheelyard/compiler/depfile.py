"""Dependency lists in make's format."""

import re
from collections.abc import Iterable
from pathlib import Path


def read_depfile(path: Path) -> list[str]:
    rule = path.read_text(errors="surrogateescape").replace("\\\n", " ").partition("\n")[0]
    _, prerequisites = re.split(r":(?:\s|$)", rule, maxsplit=1)
    words = re.findall(r"(?:\\.|\S)+", prerequisites)
    return [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words]


def write_depfile(path: Path, target: str, prerequisites: Iterable[str]) -> None:
    lines = " \\\n ".join(map(_escaped, prerequisites))
    path.write_text(f"{_escaped(target)}: {lines}\n", errors="surrogateescape")


def _escaped(path: str) -> str:
    return re.sub(r"[ #]", r"\\\g<0>", path).replace("$", "$$")

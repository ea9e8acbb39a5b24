"""Decides which headers may be narrowed, and narrows the text of each pass."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from wheelyard.compiler.config import LauncherConfig
from wheelyard.compiler.narrow.excerpts import DECLARATION, excerpts
from wheelyard.compiler.narrow.outline import outline
from wheelyard.compiler.narrow.outline_store import OutlineStore
from wheelyard.compiler.narrow.reach import Reach, Source
from wheelyard.compiler.preprocessed import Preprocessed, Text

# The rest of torch's headers also compile without CUDA, so they launch no kernel.
_FOR_THE_GPU = re.compile(r"/(native|cuda|hip)/|\.cuh$")
# The C and C++ libraries. Python 3.8 includes crypt.h, which conda keeps apart.
_OF_THE_COMPILER = re.compile(r"/lib/gcc/|-conda-linux-gnu/|/c\+\+/|^/usr/include/|/crypt\.h$")


def narrow(config: LauncherConfig, units: Sequence[tuple[Preprocessed, bool]]) -> list[Text]:
    """Returns each unit without what its own code cannot reach. True marks those for a GPU."""
    files = {file for unit, _ in units for file in unit.files}
    provided = set(filter(config.is_provided, files))
    roots = {file: config.root_of(file) for file in provided}
    general = {
        file
        for file, root in roots.items()
        if root == "torch" and not _FOR_THE_GPU.search(file.removeprefix(config.roots["torch"]))
    }
    store = OutlineStore(Path(config.outlines))
    parts = {part for unit, _ in units for part in unit.parts}
    outlines = store.of(
        {part: _can_narrow(part.file, roots[part.file]) for part in parts if part.file in provided}
    )
    outlines |= {part: outline(part.text, can_narrow=False) for part in parts - outlines.keys()}
    passes = [
        [
            Source(
                part.text,
                outlines[part],
                roots.get(part.file) == "python",
                is_for_gpu and part.file in general,
            )
            for part in unit.parts
        ]
        for unit, is_for_gpu in units
    ]
    texts = list(_narrowed(passes))
    store.save()
    # Which of Python's headers included a kept one must not tell the Pythons apart.
    return [unit.render(each, flat=provided) for (unit, _), each in zip(units, texts, strict=True)]


def _narrowed(passes: list[list[Source]]) -> Iterator[list[str]]:
    """Most architectures see the same headers. Those share one search, for all their own code."""
    shapes = [_shape(sources) for sources in passes]
    found: dict[object, list[str]] = {}
    for sources, shape in zip(passes, shapes, strict=True):
        if shape not in found:
            alike = (other for other, its in zip(passes, shapes, strict=True) if its == shape)
            known = {id(each.outline) for each in sources}
            more = [each for other in alike for each in other if id(each.outline) not in known]
            texts = excerpts(Reach(sources, more))
            found[shape] = [
                text for text, each in zip(texts, sources, strict=True) if each.can_narrow
            ]
        narrowed = iter(found[shape])
        texts = [next(narrowed) if each.can_narrow else each.text for each in sources]
        yield [DECLARATION * any(each.hides_bodies for each in sources) + texts[0], *texts[1:]]


def _shape(sources: list[Source]) -> object:
    return tuple(
        (id(each.outline), each.hides_bodies) if each.can_narrow else each.outline.depth
        for each in sources
        if each.can_narrow or each.outline.depth
    )


def _can_narrow(file: str, root: str | None) -> bool:
    """nvcc's own headers stay whole, since it knows names in them that no source has."""
    is_standard = root in ("toolchain", None) and bool(_OF_THE_COMPILER.search(file))
    return root in ("torch", "python") or is_standard

"""Writes out what is kept of each part, with every declaration on the line that it had."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from wheelyard.compiler.narrow.catalog import Entry
from wheelyard.compiler.narrow.outline import Declaration, Span
from wheelyard.compiler.narrow.reach import Reach, Source
from wheelyard.compiler.preprocessed import LINE_MARKER

LEFT_OUT = "__wheelyard_body_left_out"
"""A function that nothing defines. GPU code that reaches a hidden body calls it."""
_STAND_IN = f"{{ {LEFT_OUT}(); __builtin_unreachable(); }}"
DECLARATION = f"\n__attribute__((host)) __attribute__((device)) void {LEFT_OUT}();"


def excerpts(reach: Reach) -> list[str]:
    """Returns the text of each part."""
    whole = set(reach.catalog.whole)
    structure = (
        entry
        for entry in reach.catalog.structure
        if entry.block.is_kept or entry.declaration.kind == "pragma"
    )
    kept: dict[int, dict[int, Declaration]] = defaultdict(dict)
    for entry in (*_without_repeats(reach), *structure):
        kept[entry.part][entry.declaration.start] = entry.declaration
    return [
        source.text if part in whole else _excerpt(source, kept[part]) if part in kept else ""
        for part, source in enumerate(reach.sources)
    ]


def _without_repeats(reach: Reach) -> Iterator[Entry]:
    """torch has twin headers, and the files' times decide whether `#pragma once` admits both."""
    seen = set()
    for entry in sorted(reach.kept, key=lambda each: each.place):
        each = entry.declaration
        if each.kind in ("class", "alias") and not each.has_body and not entry.block.parent:
            if (text := reach.sources[entry.part].text[each.start : each.end]) in seen:
                continue
            seen.add(text)
        yield entry


def _excerpt(source: Source, kept: Mapping[int, Declaration]) -> str:
    text, pieces, done = source.text, [], 0
    for start, declaration in sorted(kept.items()):
        if start >= done:  # otherwise a member, which is written with its class
            for (left, right), filler in _holes(source, declaration, kept):
                pieces += [_on_its_line(text, start, left), filler]
                start = right
            done = declaration.end
            pieces.append(_on_its_line(text, start, done))
    return "".join(pieces)


def _holes(
    source: Source, declaration: Declaration, kept: Mapping[int, Declaration]
) -> Iterator[tuple[Span, str]]:
    for each in (declaration, *declaration.members):
        if each.start not in kept:
            yield (each.start, each.end), ""
        elif each.host_body and source.hides_bodies:
            yield each.host_body, _STAND_IN


def _on_its_line(text: str, start: int, end: int) -> str:
    if not (span := text[start:end]) or span.isspace():
        return ""
    marker = LINE_MARKER.match(text, text.rfind("\n# ", 0, start + 1))
    assert marker
    line = int(marker[1]) + text.count("\n", marker.end(), start) - 1
    return f'\n# {max(line, 1)} "{marker[2]}"{marker[3]}\n{span}'

"""The output of `gcc -E -dI`: the text that a compiler parses, and the files that it came from."""

import functools
import os
import re
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

LINE_MARKER = re.compile(r'\n# (\d+) "(.*)"(.*)')
LITERAL = re.compile(
    r"""
      (?=["'])
      (?: "(?:(?<=\WR")|(?<=\W[uUL]R")|(?<=\Wu8R"))([^\s(]{0,16})\((?s:.*?)\)\1"
        | "(?:\\.|[^"\\\n])*"
        | '(?:(?<!\w')|(?<=\W[uUL]')|(?<=\Wu8'))(?:\\.|[^'\\\n])+'
      )
    """,
    re.VERBOSE,
)
_INCLUDE = r"\n#(?:include|include_next|import) "
_ANGLED = re.compile(rf"{_INCLUDE}<(.*?)>.*")
_MARKER_OR_QUOTED = re.compile(rf'{LINE_MARKER.pattern}|{_INCLUDE}"(.*?)".*')
# Stands for a `#` that starts a line inside a raw string, where it is no directive.
_TEXT_HASH = "\u0100"


class Part(NamedTuple):
    """A stretch of one file between two of its includes."""

    file: str
    text: str
    """Starts with a line marker."""


class Crossing(NamedTuple):
    """The line marker that enters an included file, or returns from it."""

    enters: bool
    marker: str
    includer: str


@dataclass
class Preprocessed:
    opening: str = ""
    """The markers that name the source file and the working folder."""
    pieces: list[Part | Crossing] = field(default_factory=list)
    files: set[str] = field(default_factory=set)
    """Those that were entered."""
    included: set[tuple[str, str]] = field(default_factory=set)
    """Each name that was included, after the folder to try first, which `<name>` does not have."""

    @classmethod
    def read(cls, path: Path, rename: Callable[[str], str]) -> Self:
        """`rename` gives the name that a file is to have in line markers."""
        unit, rename = cls(), functools.cache(rename)
        # latin-1 keeps every byte as it is, whatever the source's encoding.
        text, *angled = _split_off_angled(_shield_raw_strings(path.read_bytes().decode("latin-1")))
        unit.included.update(("", _as_path(name)) for name in angled)
        stack: list[str] = []
        stretch: list[str] = []
        marker = ""

        def end_part() -> None:
            if stretch:
                unit.pieces.append(Part(stack[-1], "".join(stretch)))
                stretch.clear()

        fields = iter(_MARKER_OR_QUOTED.split(text)[1:])
        for line, name, flags, quoted, body in zip(*[fields] * 5, strict=True):
            if quoted is not None:
                unit.included.add((os.path.dirname(stack[-1]) or ".", _as_path(quoted)))
                body = f"\n{body}"
            else:
                file = _marked_file(name)
                before, marker = marker, f'\n# {line} "{_marked_name(rename(file))}"'
                if not stack or (name.endswith("//") and not unit.pieces):
                    unit.opening += marker
                    stack = stack or [file]
                elif flags.startswith(" 1") or (flags.startswith(" 2") and len(stack) > 1):
                    end_part()
                    enters = flags[1] == "1"
                    stack = [*stack, file] if enters else stack[:-1]
                    unit.pieces.append(
                        Crossing(enters, before * enters + marker + flags, stack[-1 - enters])
                    )
                    flags = flags[2:]
                unit.files.add(stack[-1])
                marker += flags
            if not marker or (body and not body.isspace()):
                stretch += [marker, body]
                marker = ""
            else:
                marker += body
        end_part()
        unit.files -= {"<built-in>", "<command-line>", "<command line>"}
        return unit

    @functools.cached_property
    def parts(self) -> list[Part]:
        return [piece for piece in self.pieces if isinstance(piece, Part)]

    def render(self, texts: Iterable[str] | None = None, flat: Container[str] = ()) -> "Text":
        """Returns text to compile, with `texts` in place of the parts' own.

        A file of which nothing is left leaves no line marker either, and what the files in
        `flat` include is not marked as included by them.
        """
        remaining = iter((part.text for part in self.parts) if texts is None else texts)
        result: list[str] = [self.opening]
        waiting: list[str] = []
        for piece in self.pieces:
            if isinstance(piece, Part):
                if text := next(remaining):
                    result += [*waiting, text]
                    waiting.clear()
            elif piece.includer in flat:
                continue
            elif piece.enters:
                waiting.append(piece.marker)
            elif waiting:
                waiting.pop()
            else:
                result.append(piece.marker)
        return Text("".join([*result, "\n"]))


@dataclass(frozen=True)
class Text:
    """What a compiler is given."""

    _text: str

    def encode(self, rename: Callable[[str], str] | None = None) -> bytes:
        """`rename` changes the names in its line markers."""
        text = self._text
        if rename:
            renamed = functools.cache(lambda name: _marked_name(rename(_marked_file(name))))
            text = LINE_MARKER.sub(lambda at: f'\n# {at[1]} "{renamed(at[2])}"{at[3]}', text)
        return text[1:].replace(_TEXT_HASH, "#").encode("latin-1")


def _split_off_angled(text: str) -> list[str]:
    """Returns the text with an empty line for each `#include <name>`, and then the names."""
    pieces = _ANGLED.split(text)
    return ["\n".join(pieces[::2]), *set(pieces[1::2])]


def _shield_raw_strings(text: str) -> str:
    pieces, done = ["\n"], 0
    for start, end in _raw_strings(text):
        pieces += [text[done:start], text[start:end].replace("\n#", f"\n{_TEXT_HASH}")]
        done = end
    return "".join([*pieces, text[done:]])


def _raw_strings(text: str) -> Iterator[tuple[int, int]]:
    """Only the lines that may open one are read, which is many times faster than reading all."""
    done = 0
    while (quote := text.find('R"', done) + 1) > 0:
        for literal in LITERAL.finditer(text, max(done, text.rfind("\n", 0, quote))):
            if literal.start() > quote:
                break
            if literal[1] is not None:
                yield literal.span()
            done = literal.end()
        done = max(done, quote)


def _as_path(name: str) -> str:
    return name if name.isascii() else os.fsdecode(name.encode("latin-1"))


@functools.cache
def _marked_file(name: str) -> str:
    """A marker escapes its file's name as a C string does."""
    return _as_path(name.encode("latin-1").decode("unicode_escape") if "\\" in name else name)


@functools.cache
def _marked_name(file: str) -> str:
    name = os.fsencode(file).decode("latin-1")
    return name.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")

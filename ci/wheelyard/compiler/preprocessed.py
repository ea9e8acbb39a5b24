"""The output of `gcc -E -dD`, split by the file that each part came from."""

import functools
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Self

from wheelyard.compiler.config import absolute

LINE_MARKER = re.compile(r'\n# \d+ "(?P<file>[^"\n]*)"[^\n]*')
_DIRECTIVE = re.compile(r"\n#(?:(?:define|undef) (\w+))?[^\n]*")
_NOT_CODE = re.compile(
    r"""
      //(?:\\\n|[^\n])*
    | /\*.*?\*/
    | R"([^\s(]{0,16})\(.*?\)\1"
    | "(?:\\.|[^"\\\n])*"
    | '(?<![0-9A-Fa-f]')(?:\\.|[^'\\\n])+'
    """,
    re.DOTALL | re.VERBOSE,
)


def only_code(text: str) -> str:
    """Without comments and the content of literals, which may hold braces and names."""
    return _NOT_CODE.sub(lambda found: " " if found[0][0] == "/" else '""', text)


@dataclass(frozen=True)
class Preprocessed:
    parts: list[tuple[str, str]]
    """File and text, in order, without directives."""
    macros: dict[str, list[str]]
    """Each macro's `#define` and `#undef` lines."""

    @classmethod
    def parse(cls, text: str) -> Self:
        macros = defaultdict(list)

        def note_macro(directive: re.Match[str]) -> str:
            if directive[1]:
                macros[directive[1]].append(directive[0])
            return ""

        resolve = functools.cache(absolute)
        pieces = LINE_MARKER.split("\n" + text)
        parts = [
            (name if name.startswith("<") else resolve(name), _DIRECTIVE.sub(note_macro, body))
            for name, body in zip(pieces[1::2], pieces[2::2], strict=True)
        ]
        return cls(parts, dict(macros))

    @functools.cached_property
    def files(self) -> set[str]:
        # Not `<built-in>`, nor the working directory that -g adds.
        return {name for name, _ in self.parts if not name.startswith("<")}

    def text_of(self, files: set[str]) -> str:
        return "".join(text for name, text in self.parts if name in files)

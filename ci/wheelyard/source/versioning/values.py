"""What an expression in a build script may be, as far as its text tells."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from itertools import accumulate, islice, product
from pathlib import Path
from typing import Any

from wheelyard.errors import SettingsError
from wheelyard.source.versioning.sites import Span, TextFile

_MOST_ALTERNATIVES = 32


class Unknown(Enum):
    VALUE = "unknown"


UNKNOWN = Unknown.VALUE


@dataclass(frozen=True)
class Content:
    """A file's content, or something that was picked out of it."""

    file: TextFile


Piece = Span | str | Content | Unknown


@dataclass(frozen=True)
class Text:
    """A string, number or path. The pieces that are spans are written in the project's files."""

    pieces: tuple[Piece, ...]

    @property
    def known(self) -> str | None:
        texts = [each.text if isinstance(each, Span) else each for each in self.pieces]
        strings = [each for each in texts if isinstance(each, str)]
        return "".join(strings) if len(strings) == len(texts) else None


@dataclass(frozen=True)
class Items:
    items: tuple["Values", ...]


@dataclass(eq=False)
class Names:
    """A dictionary, or the variables of a module, class or function."""

    bound: dict[str, "Values"] = field(default_factory=dict)
    outer: "Names | None" = None
    is_complete: bool = True
    """This says whether a name that is not bound here is known to be absent."""
    stars: list["Imported"] = field(default_factory=list)
    """These are the modules of its `import *` statements."""


@dataclass(frozen=True)
class Imported:
    """A module or a name in one. The project's own are read only when they are used."""

    name: str
    folder: Path | None = None
    """A relative import starts here."""


@dataclass(frozen=True)
class Function:
    node: ast.FunctionDef
    script: "Script"
    scope: Names


Value = Text | Content | Items | Names | Imported | Function | Unknown | bool | None
Values = tuple[Value, ...]
"""These are the alternatives, one for each way that the script may take."""


@dataclass(frozen=True)
class Script:
    file: TextFile

    @cached_property
    def tree(self) -> ast.Module:
        try:
            return ast.parse(self._source)
        except (SyntaxError, ValueError, RecursionError) as error:
            raise SettingsError(f"{self.file} is not valid Python: {error}") from None

    @property
    def problem(self) -> str | None:
        """This says why the file cannot be parsed, if it cannot."""
        try:
            _ = self.tree
        except SettingsError as error:
            return str(error)
        return None

    def literal(self, node: ast.Constant) -> Text:
        """Its value has a span unless it is written with escapes or in several parts."""
        assert node.end_lineno
        assert node.end_col_offset is not None
        start = self._offset(node.lineno, node.col_offset)
        written = self.file.text[start : self._offset(node.end_lineno, node.end_col_offset)]
        value = str(node.value)
        if isinstance(node.value, str):
            quoted = re.fullmatch(r"""(?s)[rRuU]?("{3}|'{3}|"|')(.*)\1""", written)
            start, written = (start + quoted.start(2), quoted[2]) if quoted else (start, "")
        return Text((Span(self.file, start, start + len(value)) if written == value else value,))

    def assignments(self) -> Iterator[tuple[str, ast.expr]]:
        """Yields the names that the top level assigns without a condition, with their values."""
        return (each for node in self.tree.body for each in assigned_by(node))

    @cached_property
    def _source(self) -> str:
        return self.file.text.encode("utf-8", "replace").decode()

    @cached_property
    def _line_starts(self) -> list[int]:
        return list(accumulate((len(line) + 1 for line in self._source.split("\n")), initial=0))

    def _offset(self, line: int, column: int) -> int:
        """The parser counts columns in bytes."""
        start = self._line_starts[line - 1]
        return start + len(self._source[start : start + column].encode()[:column].decode())


def assigned_by(node: ast.stmt) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        yield from ((each.id, node.value) for each in targets if isinstance(each, ast.Name))


def either(values: Iterable[Value]) -> Values:
    distinct = tuple(islice(dict.fromkeys(values), _MOST_ALTERNATIVES + 1))
    return distinct if 0 < len(distinct) <= _MOST_ALTERNATIVES else (UNKNOWN,)


def text(string: object) -> Values:
    return (Text((str(string),)),)


def known(values: Values) -> str | None:
    return values[0].known if len(values) == 1 and isinstance(values[0], Text) else None


def items_of(values: Values) -> tuple[Values, ...] | None:
    return values[0].items if len(values) == 1 and isinstance(values[0], Items) else None


def derived(*sources: Values) -> Values:
    """Returns the result of an operation that is not followed, which may pick from a file."""
    first = next((each for each in sources if any(isinstance(one, Content) for one in each)), ())
    return either(each if isinstance(each, Content | None) else UNKNOWN for each in first)


def joined(parts: Iterable[Values]) -> Values:
    whole: Values = (Text(()),)
    for part in parts:
        whole = either(
            Text((*_pieces(left), *_pieces(right))) for left, right in product(whole, part)
        )
    return whole


def _pieces(value: Value) -> tuple[Piece, ...]:
    if isinstance(value, Text):
        return value.pieces
    return (value if isinstance(value, Content) else UNKNOWN,)


def truth(values: Values) -> bool | None:
    """Returns None if it may be either."""
    answers = {_truth(each) for each in values}
    return answers.pop() if len(answers) == 1 else None


def _truth(value: Value) -> bool | None:
    match value:
        case None | bool():
            return bool(value)
        # 0 is false, and "0" is true.
        case Text(known=str(string)) if string != "0":
            return bool(string)
    return None


def plain(values: Values) -> Any:
    """Returns a string, or a list of those that are known; None for all else."""
    if (items := items_of(values)) is not None:
        return [each for each in map(known, items) if each is not None]
    return known(values)

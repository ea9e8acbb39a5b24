"""The functions and operators with which build scripts find, read and put together a version."""

import ast
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Protocol

from wheelyard.errors import SettingsError
from wheelyard.source.versioning.sites import Span, TextFile
from wheelyard.source.versioning.values import (
    UNKNOWN,
    Content,
    Imported,
    Items,
    Names,
    Text,
    Value,
    Values,
    derived,
    either,
    items_of,
    joined,
    known,
    text,
)

# Each gives its argument back, as far as the version or the path in it is concerned.
_KEEPING_FUNCTIONS = frozenset(
    [
        "str",
        "int",
        "tuple",
        "list",
        "Version",
        "parse",
        "fspath",
        "normpath",
        "convert_path",
        "module_from_spec",
    ]
)
_KEEPING_METHODS = frozenset(["strip", "lstrip", "rstrip", "removeprefix", "decode", "as_posix"])


class Files(Protocol):
    folder: Path
    top: Path

    def read(self, name: str | Path) -> TextFile | None: ...

    def module(self, file: TextFile) -> Names: ...

    def resolve(self, values: Values) -> Values: ...


@dataclass(frozen=True)
class Call:
    files: Files
    arguments: tuple[Values, ...]
    keywords: Names

    def argument(self, index: int, keyword: str = "") -> Values:
        given = self.arguments[index : index + 1]
        return given[0] if given else self.keywords.bound.get(keyword, (None,))

    def function(self, name: str) -> Values:
        first, last = self.argument(0), name.rpartition(".")[2]
        match last:
            case _ if last in _KEEPING_FUNCTIONS or name == "re.compile":
                return first
            case "eval" | "literal_eval":
                return either(map(_evaluated, first))
            case "map" if first in ((Imported("str"),), (Imported("int"),)):
                return self.argument(1)
            case "join" | "Path" | "PurePath":
                return _path(*self.arguments)
            case "getcwd" | "cwd":
                return text(self.files.folder)
            case "dirname":
                return either(one for each in first for one in attribute(each, "parent"))
            case "abspath" | "realpath" | "exists" | "isfile" | "open" | "run_path":
                return either(one for each in first for one in self._on_path(each, last))
            case "spec_from_file_location" | "SourceFileLoader" | "load_source":
                return self._on_path(self.argument(1, "location")[0], "run_path")
            case "import_module" | "__import__" if module := known(first):
                return self.files.resolve((Imported(module),))
            case "search" | "match" | "findall":
                return _search(first, self.argument(1), last)
        return derived(*self.arguments)

    def method(self, owner: Value, name: str) -> Values:
        items = items_of(self.argument(0))
        match owner, name:
            case Text(), _ if name in _KEEPING_METHODS:
                return (owner,)
            case Text(), "join" if items is not None:
                return joined([part for each in items for part in ((owner,), each)][1:])
            case Text(known=str()), "format":
                return self._format(owner)
            case Text(), "split" | "rsplit" | "partition" if known(self.argument(0)) == "+":
                return (Items(((owner,), (UNKNOWN,))),)
            case Text(), "search" | "match" | "findall":
                return _search((owner,), self.argument(0), name)
            case Text(), "joinpath":
                return _path((owner,), *self.arguments)
            case Text(), "with_name":
                return _path(attribute(owner, "parent"), *self.arguments)
            case Text(known=str()), _:
                found = self._on_path(owner, name)
                return derived(*self.arguments) if found == (UNKNOWN,) else found
            case _Match(), "group":
                return owner.group(known(self.argument(0)) or "0")
            case _Match(), "groups":
                return (Items(owner.items[1:]),)
            case None, _:  # a way on which the script would have failed
                return (None,)
        return derived((owner,))

    def _format(self, template: Text) -> Values:
        positions = count()

        def argument(field: re.Match[str]) -> Values:
            if field[1].isidentifier():
                return self.keywords.bound.get(field[1], (UNKNOWN,))
            return self.argument(int(field[1]) if field[1].isdecimal() else next(positions))

        return filled(template, r"\{(\w*)(?::d)?\}", argument)

    def _on_path(self, path: Value, action: str) -> Values:
        if not (name := known((path,))) or "\0" in name:
            return (UNKNOWN,)
        if action in ("abspath", "realpath", "resolve", "absolute"):
            return text(os.path.abspath(self.files.folder / name))
        # Files of the machine say nothing of the one that builds.
        is_own = Path(os.path.abspath(self.files.folder / name)).is_relative_to(self.files.top)
        try:
            match action if is_own else "":
                case "exists" | "isfile" | "is_file" if not os.path.isdir(self.files.folder / name):
                    return (self.files.read(name) is not None,)
                case "open" | "read_text" | "read_bytes" if file := self.files.read(name):
                    return (Content(file),)
                case "run_path" if file := self.files.read(name):
                    return (self.files.module(file),)
        except SettingsError:  # most of what a script reads has no bearing on the version
            pass
        return (UNKNOWN,)


@dataclass(frozen=True)
class _Match(Items):
    names: tuple[tuple[str, int], ...] = ()

    def group(self, key: str) -> Values:
        index = int(key) if key.isdecimal() else dict(self.names).get(key, len(self.items))
        return self.items[index] if index < len(self.items) else (UNKNOWN,)


def _search(pattern: Values, subject: Values, function: str) -> Values:
    """The pattern is tried on the whole file, also where the script goes line by line."""
    if len(subject) > 1 or not isinstance(subject[0], Content) or not known(pattern):
        return derived(subject)
    file = subject[0].file
    try:
        found = re.search(
            "^" * (function == "match") + str(known(pattern)), file.text, re.MULTILINE
        )
    except re.error:
        found = None
    if not found:
        return subject
    groups = tuple(
        (None if found[index] is None else Text((Span(file, *found.span(index)),)),)
        for index in range(found.re.groups + 1)
    )
    if function == "findall":
        return (Items((groups[-1] if len(groups) < 3 else (Items(groups[1:]),),)),)
    return (_Match(groups, tuple(found.re.groupindex.items())),)


def filled(template: Text, pattern: str, argument: Callable[[re.Match[str]], Values]) -> Values:
    """Returns the template with its fields filled. What is written between them keeps its place."""
    whole = template.known or ""

    def between(start: int, end: int) -> Values:
        match template.pieces:
            case [Span() as span]:
                return (Text((span.part(start, end),)),)
        return text(whole[start:end])

    parts, position = [], 0
    for field in re.finditer(pattern, whole):
        parts += [between(position, field.start()), argument(field)]
        position = field.end()
    return joined([*parts, between(position, len(whole))])


def _evaluated(code: Value) -> Value:
    """A tuple of numbers becomes its items. A string's quotes are dropped later."""
    match code:
        case Text(pieces=[Span() as span]) if re.fullmatch(r"\s*[(\[][\d,\s]+[)\]]\s*", span.text):
            numbers = re.finditer(r"\d+", span.text)
            return Items(tuple((Text((span.part(*each.span()),)),) for each in numbers))
    return code


def _path(*parts: Values) -> Values:
    names = [name for name in map(known, parts) if name is not None]
    return text(os.path.join("", *names)) if len(names) == len(parts) else (UNKNOWN,)


def attribute(owner: Value, name: str) -> Values:
    match owner, name:
        case Text(), "public" | "base_version":
            return (owner,)
        case Text(known=str(path)), "parent":
            return text(Path(path).parent)
        case Text(known=str(path)), "parents":
            return (Items(tuple(map(text, Path(path).parents))),)
    return derived((owner,))


def operation(left: Values, operator: ast.operator, right: Values) -> Values:
    first, second = items_of(left), items_of(right)
    match operator:
        case ast.Add() if first is not None:
            return (Items((*first, *(second or [(UNKNOWN,)]))),)
        case ast.Add():
            return joined([left, right])
        case ast.Div():
            return _path(left, right)
        case ast.Mod() if isinstance(template := left[0], Text) and known(left):
            arguments = iter(second or (right,))
            return filled(template, r"%[sdi]", lambda _: next(arguments, (UNKNOWN,)))
    return (UNKNOWN,)


def compare(left: Values, comparison: ast.cmpop, right: Values) -> Values:
    sides = [None if each == (None,) else known(each) or UNKNOWN for each in (left, right)]
    match comparison:
        case ast.In() | ast.NotIn() if isinstance(table := right[0], Names) and not right[1:]:
            if table.is_complete and isinstance(sides[0], str) and sides[0] not in table.bound:
                return (isinstance(comparison, ast.NotIn),)
        case ast.Eq() | ast.NotEq() | ast.Is() | ast.IsNot() if UNKNOWN not in sides:
            return ((sides[0] == sides[1]) == isinstance(comparison, ast.Eq | ast.Is),)
    return (UNKNOWN,)

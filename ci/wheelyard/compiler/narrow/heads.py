"""Reads what one C++ declaration declares, from its text up to its body.

Only the shapes that are listed here are understood. Any other is `unknown`, and has no name for
the lack of which it could be left out.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from wheelyard.compiler.narrow.tokens import (
    BUILT_IN_TYPES,
    SPECIFIERS,
    Group,
    Item,
    UnreadableError,
    grouped,
    is_group,
    is_name,
    is_word,
    split,
    words,
)

Kind = Literal[
    "class", "enum", "alias", "function", "variable", "using", "assertion", "effect", "unknown"
]
"""An `effect` changes the object even if nothing names it."""

_NOT_EMITTED = {"inline", "__inline", "__inline__", "constexpr", "consteval", "static"}
_NEEDS_BODY = {"constexpr", "consteval", "auto"}
_TYPE_OF = ("decltype", "__decltype", "__typeof__", "__typeof")
_INDIRECT = ("*", "&", "&&")


class Argument(NamedTuple):
    """A type without which a specialization or an overload cannot be chosen."""

    name: str
    """As it is qualified."""
    converts: bool
    """Whether another type would do, if this one has a constructor for it."""
    within: tuple[str, ...] = ()
    """The templates whose argument it is."""


@dataclass
class Head:
    kind: Kind
    names: list[str] = field(default_factory=list)
    """An operator has none, and neither has a member that is used without being named."""
    qualifiers: list[str] = field(default_factory=list)
    arguments: list[Argument] = field(default_factory=list)
    first_parameter: str = ""
    """Its type's name, which tells most overloads apart."""
    is_template: bool = False
    is_specialization: bool = False
    needs_body: bool = False
    """Whether a function's callers cannot be compiled without its body."""
    converts: bool = False
    """Whether it is a member that may convert other types to its class."""


class _Name(NamedTuple):
    start: int
    name: str
    qualifiers: list[str]
    arguments: list[Item] | None


def read_head(text: str, *, has_body: bool, within_class: str) -> Head:
    """`text` is masked, and has `{}` in place of each body."""
    try:
        return _read(grouped(text), has_body, within_class)
    except (UnreadableError, IndexError):
        return Head("unknown", converts=bool(within_class) and within_class in text)


def declared_qualifiers(text: str) -> list[str]:
    """Returns `at` for `void at::f()`, and all qualifiers of a head that is unreadable."""
    # As a member, nothing is an `effect`, which would have no name.
    head = read_head(text, has_body=False, within_class="?")
    return (
        re.findall(r"(\w+)\s*::", text)
        if head.kind == "unknown" and "using" not in text
        else head.qualifiers
    )


def _read(items: list[Item], has_body: bool, within_class: str) -> Head:
    parameters: set[str] = set()
    is_template = False
    while items[0] == "template" and isinstance(items[1], Group):
        parameters.update(words(items[1].items))
        items, is_template = items[2:], True
    if items[0] == "template":  # an explicit instantiation
        return Head("effect")
    if items[0] in ("static_assert", "_Static_assert"):
        return Head("assertion")
    if is_extern_template := items[:2] == ["extern", "template"]:
        items = items[2:]
    if "requires" in items:
        raise UnreadableError
    if items[0] in ("using", "concept"):
        head = _introduction(items, within_class)
    elif "typedef" in items:
        head = Head("alias", [_declared_name(each) for each in split(items)])
    elif found := _type(items, parameters):
        head = found
    else:
        is_emitted = not (is_extern_template or parameters or within_class)
        head = _function(items, parameters, has_body, is_emitted, within_class)
    head.is_template = is_template
    head.is_specialization |= is_extern_template or (is_template and not parameters)
    return head


def _introduction(items: list[Item], within_class: str) -> Head:
    if items[-1] == "=" and len(items) == 3 and isinstance(name := items[1], str):
        return Head("alias", [name])
    if within_class:  # it may inherit constructors
        return Head("unknown", converts=True)
    name = _qualified_name(items, len(items)).name
    if items[1] == "enum" or "," in items or items[-2] != "::" or name == "operator":
        raise UnreadableError
    return Head("using", [name])


def _type(items: list[Item], parameters: set[str]) -> Head | None:
    """Returns None unless the items declare a class or an enumeration, and only that."""
    if items[0] not in ("class", "struct", "union", "enum"):
        return None
    kind: Kind = "enum" if items[0] == "enum" else "class"
    name = [each for each in items[1:] if each not in ("class", "struct", "final", ":")]
    body = next((at for at, each in enumerate(name) if is_group(each, "{")), len(name))
    if not (name := name[:body]):
        return Head(kind)
    if any(is_group(each, "(") for each in name) or (found := _qualified_name(name, body)).start:
        return None
    head = Head(kind, [found.name], found.qualifiers, is_specialization=found.arguments is not None)
    if found.arguments is not None and not found.qualifiers[1:]:
        head.arguments = list(_arguments(found.arguments, parameters))
    return head


def _function(
    items: list[Item], parameters: set[str], has_body: bool, is_emitted: bool, within_class: str
) -> Head:
    call = next((at for at in range(1, len(items)) if _opens_parameters(items, at)), None)
    if call is None:
        return _variable(items, is_emitted)
    found, group = _qualified_name(items, call), items[call]
    assert isinstance(group, Group)
    before = {each for each in items[: found.start] if isinstance(each, str)}
    if "," in items or "friend" in before:
        raise UnreadableError
    if is_emitted and has_body and before.isdisjoint(_NOT_EMITTED):
        return Head("effect")
    if is_emitted and not has_body and items[-1] != "=" and _may_be_variable(before, group.items):
        return _variable([*items[:call], "="], is_emitted)
    head = Head("function", [found.name], found.qualifiers)
    head.needs_body = not before.isdisjoint(_NEEDS_BODY)
    head.is_specialization = found.arguments is not None
    head.first_parameter = _leading_type(next(split(group.items), []))[0].rpartition("::")[2]
    if found.name == within_class:
        head.converts = _converts(items[: found.start], group.items, within_class)
    is_virtual = "virtual" in before or "override" in items or "final" in items
    if is_virtual or found.name in ("operator", within_class):
        head.names = []
    if found.qualifiers or within_class:  # the class's own types could hide any other
        return head
    if found.arguments is not None:
        head.arguments = list(_arguments(found.arguments, parameters))
    else:
        # A function with a name can also be given `{...}`, which converts to nearly anything.
        operands = _operands(group.items, parameters)
        head.arguments = [each for each in operands if not head.names or not each.converts]
    return head


def _opens_parameters(items: list[Item], at: int) -> bool:
    group = items[at]
    if not isinstance(group, Group) or group.opener != "(" or group.items[:1] in (["*"], ["&"]):
        return False
    return is_name(items[at - 2] if is_group(items[at - 1], "<") else items[at - 1])


def _may_be_variable(specifiers: set[str], parameters: list[Item]) -> bool:
    """Tells whether `T x(y);` may define a variable. A header's has no external linkage."""
    is_constant = "const" in specifiers and specifiers.isdisjoint(_INDIRECT)
    is_void = "void" in specifiers and "*" not in specifiers
    if is_void or (not is_constant and specifiers.isdisjoint(_NOT_EMITTED)):
        return False
    starts = (each[0] for each in split(parameters))
    has_value = any(not is_word(each) and each not in ("::", "...") for each in starts)
    return has_value or (bool(parameters) and not any(map(_is_no_expression, split(parameters))))


def _is_no_expression(items: list[Item]) -> bool:
    first, last = items[0], items[-1]
    if (isinstance(first, str) and first in BUILT_IN_TYPES | SPECIFIERS) or last in _INDIRECT:
        return True
    before = items[-2] if items[1:] else ""
    return is_name(last) and (is_word(before) or is_group(before, "<") or before in _INDIRECT)


def _converts(specifiers: list[Item], parameters: list[Item], name: str) -> bool:
    """Tells whether a constructor can be called implicitly, other than to copy."""
    if "explicit" in specifiers and not any(is_group(each, "(") for each in specifiers):
        return False
    first = next(split(parameters), [])
    kind, arguments, rest = _leading_type(first)
    return bool(first) and (kind != name or bool(arguments) or rest[:1] not in (["&"], ["&&"]))


def _variable(items: list[Item], is_emitted: bool) -> Head:
    has_value = items[-1] == "=" or is_group(items[-1], "{")
    is_declared_only = not has_value and ("extern" in items or items[:2] == ["static", "__typeof"])
    if is_emitted and "constexpr" not in items and not is_declared_only:
        return Head("effect")
    if any(is_group(each, "{") for each in items[:-1]):  # it also defines a type
        raise UnreadableError
    declarators = list(split(items[:-1] if has_value else items))
    head = Head("variable", [_declared_name(each) for each in declarators])
    if is_word((first := declarators[0])[-1]) or is_group(first[-1], "<"):
        found = _qualified_name(first, len(first))
        head.qualifiers, head.is_specialization = found.qualifiers, found.arguments is not None
    return head


def _declared_name(declarator: list[Item]) -> str:
    for at, item in enumerate(declarator):
        if isinstance(item, Group) and item.opener == "(":
            if _opens_parameters(declarator, at):
                is_pointer = at + 1 < len(declarator) and is_group(declarator[at + 1], "(")
                return (
                    _declared_name(item.items)
                    if is_pointer
                    else _qualified_name(declarator, at).name
                )
            if declarator[at - 1] not in _TYPE_OF:
                return _declared_name(item.items)
    end = len(declarator)
    while is_group(declarator[end - 1], "["):
        end -= 1
    return _qualified_name(declarator, end).name


def _qualified_name(items: list[Item], end: int) -> _Name:
    """Reads the name that stands before `end`, backwards."""
    last, arguments = items[end - 1], None
    if isinstance(last, Group) and last.opener == "<":
        arguments, end = last.items, end - 1
    name, start = items[end - 1], end - 1
    if end < 1 or not isinstance(name, str) or not is_name(name):
        raise UnreadableError
    start -= start > 0 and items[start - 1] == "~"
    qualifiers: list[str] = []
    while start > 1 and items[start - 1] == "::":
        before = start - 2 - is_group(items[start - 2], "<")
        if not isinstance(qualifier := items[before], str) or not is_name(qualifier):
            break
        qualifiers.insert(0, qualifier)
        start = before
    return _Name(start, name, qualifiers, arguments)


def _arguments(
    items: list[Item], parameters: set[str], within: tuple[str, ...] = ()
) -> Iterator[Argument]:
    for each in split(items):
        name, inner, rest = _leading_type(each)
        if _is_plain_type(name, rest, parameters):
            yield Argument(name, False, within)
            yield from _arguments(inner, parameters, (*within, name))


def _operands(items: list[Item], parameters: set[str]) -> Iterator[Argument]:
    for each in split(items):
        name, inner, rest = _leading_type(each)
        rest = rest[:-1] if rest and is_name(rest[-1]) else rest
        if _is_plain_type(name, rest, parameters) and "*" not in rest:
            is_deduced = any(
                is_name(argument[0]) and argument[0] in parameters and argument[1:] in ([], ["..."])
                for argument in split(inner)
            )
            is_changed = rest == ["&"] and "const" not in each
            yield Argument(name, not (is_deduced or is_changed))


def _is_plain_type(name: str, rest: list[Item], parameters: set[str]) -> bool:
    is_named = bool(name) and parameters.isdisjoint(name.split("::"))
    return is_named and all(each in (*_INDIRECT, "const") for each in rest)


def _leading_type(items: list[Item]) -> tuple[str, list[Item], list[Item]]:
    """Returns `a::b`, the items of `<c>`, and what follows, for `const a::b<c> &`."""
    rest = list(items)
    while rest and rest[0] in ("const", "::"):
        del rest[0]
    names = []
    while rest and isinstance(name := rest[0], str) and is_name(name):
        names.append(name)
        if rest[1:2] != ["::"]:
            if rest[1:] and isinstance(group := rest[1], Group) and group.opener == "<":
                return "::".join(names), group.items, rest[2:]
            return "::".join(names), [], rest[1:]
        del rest[:2]
    return "", [], []

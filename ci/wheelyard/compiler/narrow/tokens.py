"""Turns the head of a declaration into tokens, nested by their brackets."""

import re
from collections.abc import Iterator
from typing import NamedTuple

BUILT_IN_TYPES = {
    *("void", "bool", "char", "short", "int", "long", "float", "double", "signed", "unsigned"),
    *("wchar_t", "char8_t", "char16_t", "char32_t", "__int128", "auto"),
}
SPECIFIERS = {
    *("const", "volatile", "static", "extern", "inline", "__inline", "__inline__", "constexpr"),
    *("consteval", "constinit", "thread_local", "__thread", "typedef", "typename", "mutable"),
    *("explicit", "virtual", "friend", "__restrict", "__restrict__"),
    *("class", "struct", "union", "enum"),
}
_KEYWORDS = {
    *BUILT_IN_TYPES,
    *SPECIFIERS,
    *("decltype", "__decltype", "typeof", "__typeof", "__typeof__", "__underlying_type"),
    *("noexcept", "throw", "sizeof", "_Atomic", "using"),
}
_ATTRIBUTES = {"__attribute__", "__attribute", "alignas", "__asm__", "__asm", "asm", "__declspec"}
_TOKEN = re.compile(r"\w+|::|->|\.\.\.|[<>!=]=|&&|\S", re.ASCII)
_OPERATOR = re.compile(r"\boperator\b\s*(?:\(\s*\)|[^();]*)")
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}


class Group(NamedTuple):
    opener: str
    items: list["Item"]


Item = str | Group


class UnreadableError(Exception):
    pass


def grouped(text: str) -> list[Item]:
    """Attributes are left out, and all after an initializer's `=` or a `:`.

    Every operator's name becomes `operator`.
    """
    return _grouped(iter(_TOKEN.findall(_OPERATOR.sub("operator", text))), "")


def _grouped(tokens: Iterator[str], opener: str) -> list[Item]:
    items: list[Item] = []
    for token in tokens:
        previous = items[-1] if items else ""
        if token == _CLOSERS.get(opener):
            return items
        if token in (")", "]", "}"):
            raise UnreadableError
        if token in ("(", "[", "{") or (token == "<" and is_word(previous)):
            inner = _grouped(tokens, token) if token == "<" else _bracketed(tokens, token)
            if isinstance(previous, str) and previous in _ATTRIBUTES:
                items.pop()
            elif not (token == "[" and inner and is_group(inner[0], "[")):
                items.append(Group(token, inner))
        elif token != "__extension__":
            items.append(token)
            if not opener and token in ("=", ":"):
                return items
    if opener:
        raise UnreadableError
    return items


def _bracketed(tokens: Iterator[str], opener: str) -> list[Item]:
    """A `<` in here may be a comparison, which must not spoil what is around the brackets."""
    inner, depth = [], 1
    for token in tokens:
        inner.append(token)
        depth += (token == opener) - (token == _CLOSERS[opener])
        if not depth:
            try:
                return _grouped(iter(inner), opener)
            except UnreadableError:
                return ["?"]
    raise UnreadableError


def split(items: list[Item]) -> Iterator[list[Item]]:
    """Yields the items between commas."""
    start = 0
    for at, item in enumerate([*items, ","]):
        if item == ",":
            if at > start:
                yield items[start:at]
            start = at + 1


def words(items: list[Item]) -> Iterator[str]:
    for item in items:
        if isinstance(item, Group):
            yield from words(item.items)
        elif is_word(item):
            yield item


def is_group(item: Item, opener: str) -> bool:
    return isinstance(item, Group) and item.opener == opener


def is_word(item: Item) -> bool:
    return isinstance(item, str) and item.isidentifier()


def is_name(item: Item) -> bool:
    return is_word(item) and item not in _KEYWORDS

"""Which names a translation unit declares at namespace scope, and which a project's code uses.

This is not a C++ parser. Both sides err towards finding too much, which costs only speed.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, Self

from wheelyard.compiler.preprocessed import only_code

Namespace = tuple[str, ...]

_STRUCTURE = re.compile(r"[{};]")
_BRACE = re.compile(r"[{}]")
_ATTRIBUTE = r"(?:__attribute__\s*\(\(.*?\)\)+|\[\[.*?\]\])"
_OPENS_NAMESPACE = re.compile(
    rf"\s*(inline\s+)?namespace\b\s*{_ATTRIBUTE}?\s*([\w:\s]*?)\s*{_ATTRIBUTE}?\s*", re.DOTALL
)
_OPENS_LINKAGE = re.compile(r'\s*extern\s*""\s*')
_USING_NAMESPACE = re.compile(r"\s*using\s+namespace\s+([\w:\s]+)")
_NOT_A_FUNCTION = {
    *("__attribute__", "__asm", "__asm__", "asm", "alignas", "decltype", "noexcept", "requires"),
    *("sizeof", "static_assert", "throw", "typeof", "__typeof", "__typeof__"),
    *("bool", "char", "const", "double", "float", "int", "long", "unsigned", "void"),
}


@dataclass(frozen=True)
class Statement:
    """The text of a declaration, up to its body."""

    file: str
    namespace: Namespace
    head: str


@dataclass(frozen=True)
class Declared:
    name: str
    kind: Literal["function", "name", "specialization", "using"]
    mentions: tuple[str, ...] = ()
    """The types that a specialization is for, or the namespace that `using` takes a name from."""


@dataclass
class Outline:
    statements: list[Statement] = field(default_factory=list)
    namespaces: set[tuple[str, Namespace]] = field(default_factory=set)
    """Each with a file that opens it."""


def outline(parts: Iterable[tuple[str, str]]) -> Outline:
    result = Outline()
    scopes: list[Namespace] = [()]
    head, depth = "", 0
    for file, raw in parts:
        text, position = only_code(raw), 0
        while found := (_BRACE if depth else _STRUCTURE).search(text, position):
            before, mark, position = text[position : found.start()], found[0], found.end()
            if depth:
                depth += 1 if mark == "{" else -1
                continue
            head += before
            if mark == "}":
                scopes = scopes[:-1] or [()]
            elif mark == "{" and (opened := _opened(head)) is not None:
                for name in opened:
                    result.namespaces.add((file, scopes[-1] + opened[: opened.index(name) + 1]))
                scopes.append(scopes[-1] + opened)
            elif mark == "{" and head.count("(") > head.count(")"):
                depth = 1  # a default argument; the declaration goes on
                continue
            elif mark == "{" and re.search(r"\benum\b(?!\s+(class|struct))[^()]*$", head):
                # Enumerators belong to the enclosing namespace.
                result.statements.append(Statement(file, scopes[-1], head))
                enumerators = text[position:].partition("}")[0]
                result.statements.append(Statement(file, scopes[-1], enumerators))
                depth = 1
            else:
                result.statements.append(Statement(file, scopes[-1], head))
                depth = int(mark == "{")
            head = ""
        if not depth:
            head += text[position:]
    return result


def _opened(head: str) -> Namespace | None:
    """Inline and unnamed namespaces, and `extern "C"`, add nothing to a name."""
    if "namespace" in head and (found := _OPENS_NAMESPACE.fullmatch(head)):
        return () if found[1] else tuple(re.findall(r"\w+", found[2]))
    return () if _OPENS_LINKAGE.fullmatch(head) else None


def imported_namespace(head: str) -> str | None:
    """The last name in a `using namespace` directive."""
    found = "namespace" in head and _USING_NAMESPACE.fullmatch(head)
    return _last_name(found[1]) if found else None


def declared(head: str) -> Iterator[Declared]:
    if re.search(r"\boperator\b", head) or imported_namespace(head):
        return
    if using := re.fullmatch(r"\s*using\s[^=]*?(\w*)\s*::\s*(\w+)\s*", head):
        yield Declared(using[2], "using", (using[1],))
        return
    if pointer := re.fullmatch(r"\s*typedef\b[^(]*\(\s*\*\s*(\w+)\s*\).*", head, re.DOTALL):
        yield Declared(pointer[1], "name")
        return
    # `@` stands for a pair of parentheses and `$` for template arguments.
    flat = collapse(collapse(head, r"\([^()]*\)", "@").replace("->", " "), r"<[^<>]*>", "$")
    for scope, name, arguments in re.findall(
        r"(::\s*~?)?(\w+)\s*(\$?)\s*@", flat.partition("=")[0]
    ):
        if name not in _NOT_A_FUNCTION:
            if arguments or not scope:  # otherwise a member, defined outside its class
                yield Declared(name, "function")
            return
    flat = re.sub(r"\w+\s*@|\[\[.*?\]\]|\bfinal\b", " ", flat)
    if found := re.search(r"\b(?:struct|class|union)\s+(?:\w+\s*::\s*)*(\w+)\s*\$", flat):
        arguments = re.split(rf"\b{found[1]}\s*<", head, maxsplit=1)[-1]
        arguments = re.split(r"(?<!:):(?!:)", arguments)[0]
        yield Declared(found[1], "specialization", tuple(re.findall(r"\w+\b(?!\s*::)", arguments)))
        return
    typed = re.findall(r"\b(?:struct|class|union|enum)\s+(?:class\s+|struct\s+)?(\w+)", flat)
    flat = re.sub(r"=[^,]*|(?<!:):(?!:).*", "", flat, flags=re.DOTALL)
    for name in {*typed, *re.findall(r"(\w+)\s*(?:[\[,$]\s*$|[\[,]|$)", flat)}:
        yield Declared(name, "name")


def collapse(text: str, pair: str, mark: str) -> str:
    count = 1
    while count:
        text, count = re.subn(pair, mark, text)
    return text


def _last_name(qualified: str) -> str:
    return qualified.rpartition("::")[2].strip()


@dataclass(frozen=True)
class Uses:
    words: set[str]
    qualified: set[tuple[str, str]]
    """`a::b::c` gives (a, b) and (b, c)."""
    unqualified: set[str]
    called: set[str]
    """Without a qualifier, so that argument-dependent lookup applies."""
    opened: set[str]
    """Namespaces whose names the code can use without a qualifier."""

    @classmethod
    def of(cls, code: str) -> Self:
        aliases = dict(re.findall(r"\bnamespace\s+(\w+)\s*=\s*([\w:\s]+);", code))
        opened = {_last_name(target) for target in aliases.values()}
        for names in re.findall(r"\bnamespace\s+([\w:\s]+)\{", code):
            opened.update(re.findall(r"\w+", names))
        opened.update(map(_last_name, re.findall(r"\busing\s+namespace\s+([\w:\s]+);", code)))
        uses = cls(set(), set(), set(), set(), opened)
        tokens = ["", "", *re.findall(r"\w+|::|->|\S", code), ""]
        for scope, before, word, after in zip(*(tokens[i:] for i in range(4)), strict=False):
            if not word.isidentifier():
                continue
            uses.words.add(word)
            if before == "::" and scope.isidentifier():
                uses.qualified.add((scope, word))
            # In `return ::read(...)`, what looks like a qualifier is none.
            is_bare = before != "::" or scope in ("return", "else", "using", *aliases)
            if (is_bare or not scope.isidentifier()) and before not in (".", "->"):
                uses.unqualified.add(word)
                if after in ("(", "<"):
                    uses.called.add(word)
        return uses

"""Splits a part of a preprocessed file into its scopes and declarations."""

import re
from collections.abc import Iterator
from typing import Literal

import msgspec

from wheelyard.compiler.narrow.heads import Argument, Head, Kind, read_head
from wheelyard.compiler.preprocessed import LITERAL

ATTRIBUTE = re.compile(r"__attribute__\s*\(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)\)|\[\[.*?\]\]")
INLINE = "~"
"""Stands before the name of a namespace whose members need no qualifier."""

_DIRECTIVE = re.compile(r"\n#(?!pragma).*")
_PRAGMA = re.compile(r"\n#pragma (.*)")
# These hold until another ends them. Any other may belong to the next declaration.
_STATE_PRAGMA = re.compile(
    r"GCC (diagnostic|visibility|push_options|pop_options|target|optimize|system_header)"
    r"|pack\b|nv_diag|diag_|message|clang diagnostic"
)
# These do nothing to the code after the declaration that they are in.
_LOCAL_PRAGMA = re.compile(r"(GCC|clang) diagnostic|nv_diag|diag_|(GCC )?unroll|omp |GCC ivdep")
_NEXT = re.compile(r"\S")
_WORD = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_ACCESS = re.compile(r"(public|protected|private)\s*:(?!:)")
_STRUCTURE = re.compile(r"[{}();]")
_PAIRS = {"{": re.compile(r"[{}]"), "(": re.compile(r"[()]")}
_NAMESPACE = re.compile(r"(inline\s+)?namespace\b([\w:\s]*)")
_USING_NAMESPACE = re.compile(r"(?:using\s+namespace\b|namespace\s+(\w+)\s*=)([\w:\s]+);")
_LINKAGE = re.compile(r'extern\s*" *"\s*')
_GOES_ON = re.compile(r"\s*(?:[,{(>.&|;]|catch\b)")
_REQUIREMENTS = re.compile(r"(?s)(\brequires|(requires|[&|=!])\s*requires\s*\(.*\))\s*$")
# What has one of these is compiled, or changes calls that gcc makes up, without being named.
_ACTS_UNNAMED = re.compile(
    r"(__attribute__\s*\(\((?:[^()]|\([^()]*\))*?|\bgnu::)"
    r"\b_*(used|retain|constructor|destructor|simd)_*\b"
)
_LAUNCHES = re.compile(r"\(\(global\)\)|<<<")
_OF_THE_GPU = re.compile(r"\(\((device|global|shared|constant|managed)\)\)|<<<")
_ELABORATED = re.compile(r"\b(?:struct|class|union|enum)\s+(?!class\b|struct\b|__attribute)(\w+)")
_FURTHER_NAME = re.compile(r",[\s*&(]*(?:const\s+)?([A-Za-z_]\w*)[\s)]*[=\[{(]")
_ENUMERATOR = re.compile(r"[{,]\s*([A-Za-z_]\w*)")
_PLAIN_CONSTANT = re.compile(
    r"(?:(?:static|inline|const|unsigned|signed|long|short|int|char|bool|float|double"
    r"|(?:std::)?(?:size_t|u?int\d+_t))\b[\s*]*)+(\w+)\s*(?:\[\s*\])?"
    r"\s*=(?:\W|\d[\w.]*+|true|false)*"
)

Span = tuple[int, int]


class Declaration(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    start: int
    end: int
    kind: Kind | Literal["open", "close", "directive", "pragma"]
    names: list[str] = []
    """Those of an `open` are namespaces, one in the other, and that of a `directive` an alias."""
    qualifiers: list[str] = []
    """Those of a `directive` are the namespace that it refers to."""
    has_body: bool = False
    host_body: Span | None = None
    """The body of a function, if only code for the CPU can have a use for it."""
    first_parameter: str = ""
    is_specialization: bool = False
    arguments: list[Argument] = []
    members: list["Declaration"] = []
    """A class's member functions, also those of its nested classes. A template has none."""
    functions: list[str] = []
    """The names of a class's own member functions."""
    converts: bool = False
    """Whether it is a class that other types can be converted to."""
    tags: list[str] = []
    """Classes that it names with `struct`, and so may be the first to declare."""
    mentions: tuple[str, str] | None = None
    """Those outside `host_body`, and those in it. They are listed when first needed."""


class Outline(msgspec.Struct, array_like=True, gc=False):
    depth: int
    """How many more braces the part opens than it closes."""
    declarations: list[Declaration] | None
    """None if the part stays whole."""
    mentions: str | None = None
    """Those of a part that stays whole. They are listed when first needed."""


class _UnfinishedError(Exception):
    pass


def masked(text: str) -> str:
    """Returns `text` at the same length, without line markers and the content of literals."""
    text = _DIRECTIVE.sub(lambda line: "\n".ljust(len(line[0])), text)
    return LITERAL.sub(lambda literal: '"'.ljust(len(literal[0]) - 1) + '"', text)


def outline(text: str, *, can_narrow: bool) -> Outline:
    code = masked(text)
    try:
        declarations = list(_declarations(code, 0, len(code), "")) if can_narrow else None
    except _UnfinishedError:
        declarations = None
    return Outline(code.count("{") - code.count("}"), declarations)


def _declarations(code: str, position: int, end: int, within_class: str) -> Iterator[Declaration]:
    follows_pragma = False
    while found := _NEXT.search(code, position, end):
        start = found.start()
        if pragma := _PRAGMA.match(code, start - 1):
            follows_pragma |= not _STATE_PRAGMA.match(pragma[1])
            declaration = Declaration(start, pragma.end(), "pragma")
        elif found[0] == "}":
            declaration = Declaration(start, start + 1, "close")
        elif directive := _USING_NAMESPACE.match(code, start):
            alias, target = _WORD.findall(directive[1] or ""), _WORD.findall(directive[2])
            declaration = Declaration(start, directive.end(), "directive", alias, target)
        elif label := (found[0] == ";" and found) or (within_class and _ACCESS.match(code, start)):
            position = label.end()
            continue
        else:
            declaration = _declaration(code, start, end, within_class)
            if follows_pragma and declaration.kind != "open":
                declaration = _effect((start, declaration.end))
            follows_pragma = False
        position = declaration.end
        yield declaration


def _declaration(code: str, start: int, limit: int, within_class: str) -> Declaration:
    """Reads up to a semicolon, the end of a function's body, or the brace that opens a scope."""
    text, position = "", start
    bodies: list[Span] = []
    while (found := _STRUCTURE.search(code, position, limit)) and (mark := found[0]) not in ")}":
        text += code[position : found.start()]
        if mark == "{" and not bodies and (names := _opened(text)) is not None:
            return Declaration(start, found.end(), "open", names)
        position = found.end() if mark == ";" else _closing(code, found.start(), limit)
        if mark == "(":
            text += code[found.start() : position]
            continue
        if mark == "{":
            bodies.append((found.start(), position))
            goes_on = _GOES_ON.match(code, position) or _REQUIREMENTS.search(text)
            text += "{}"
            if goes_on:
                continue
        head = read_head(_PRAGMA.sub("", text), has_body=bool(bodies), within_class=within_class)
        if mark == ";" or _ends_with_body(head, text):
            return _described(code, (start, position), head, text, bodies)
    raise _UnfinishedError


def _ends_with_body(head: Head, text: str) -> bool:
    """After the body of a class, a declaration may go on with a name."""
    if head.kind in ("class", "enum", "alias"):
        return False
    return head.kind == "function" or not re.search(r"\b(class|struct|union|enum)\b[^()]*$", text)


def _closing(code: str, position: int, limit: int) -> int:
    opener, depth = code[position], 0
    for found in _PAIRS[opener].finditer(code, position, limit):
        depth += 1 if found[0] == opener else -1
        if not depth:
            return found.end()
    raise _UnfinishedError


def _opened(head: str) -> list[str] | None:
    if "namespace" in head and (found := _NAMESPACE.fullmatch(ATTRIBUTE.sub("", head))):
        names = re.sub(r"\binline\s+", INLINE, (found[1] or "") + found[2].strip())
        return re.findall(rf"{INLINE}?\w+", names) or [INLINE]
    return [] if _LINKAGE.fullmatch(head) else None


def _described(code: str, span: Span, head: Head, text: str, bodies: list[Span]) -> Declaration:
    whole = code[slice(*span)]
    if head.kind == "effect" and not bodies and (constant := _PLAIN_CONSTANT.fullmatch(text)):
        head = Head("variable", [constant[1]])
    if _acts_unnamed(head, whole, text):
        return _effect(span)
    result = Declaration(*span, head.kind, head.names, head.qualifiers, bool(bodies))
    result.first_parameter, result.arguments = head.first_parameter, head.arguments
    result.is_specialization, result.converts = head.is_specialization, head.converts
    if head.kind == "class" and bodies and head.names:
        _add_members(code, result, head, bodies[-1])
    elif head.kind == "function" and bodies:
        is_for_host = not (head.is_template or head.needs_body or _OF_THE_GPU.search(whole))
        is_last = not re.search(r"\btry\b", text) and "\n#pragma" not in whole
        result.host_body = bodies[-1] if is_for_host and is_last else None
    elif (
        head.kind in ("enum", "alias")
        and bodies
        and not re.search(r"\benum\s+(class|struct)", text)
    ):
        enumerators = _ENUMERATOR.findall(whole) if re.search(r"\benum\b", text) else []
        result.names = [*(result.names or ["(unnamed)"]), *enumerators]
    if head.kind == "alias" and bodies:
        result.names += _ELABORATED.findall(text)
    if head.kind == "variable":  # in `a = 1, b = 2`, the head ends at the first value
        result.names += _FURTHER_NAME.findall(text.partition("=")[2])
    if head.kind not in ("class", "enum") and not head.is_template:
        result.tags = _ELABORATED.findall(text)
    return result


def _effect(span: Span) -> Declaration:
    """Returns one that always stays, and is taken to do all that a declaration could."""
    return Declaration(*span, "effect", has_body=True, converts=True)


def _acts_unnamed(head: Head, whole: str, text: str) -> bool:
    defines_type = head.kind in ("class", "enum") and "{}" in text
    return bool(
        (defines_type and ATTRIBUTE.sub("", text.rpartition("{}")[2]).strip())  # and a variable
        or (("__attribute__" in whole or "gnu::" in whole) and _ACTS_UNNAMED.search(whole))
        or (not head.is_template and _LAUNCHES.search(whole))
        or (head.kind == "variable" and not head.is_template and _OF_THE_GPU.search(text))
        or not all(map(_LOCAL_PRAGMA.match, _PRAGMA.findall(whole)))
    )


def _add_members(code: str, result: Declaration, head: Head, body: Span) -> None:
    try:
        members = list(_declarations(code, body[0] + 1, body[1] - 1, head.names[0]))
    except _UnfinishedError:
        result.converts = True
        return
    result.converts = any(each.converts for each in members if each.kind != "class")
    result.functions = [name for each in members if each.kind == "function" for name in each.names]
    # An explicit instantiation would use all of a template's members without naming them.
    for each in () if head.is_template else members:
        if each.kind == "function" and (each.names or each.host_body):
            result.members.append(each)
        result.members += each.members

"""Lists the names that a stretch of code makes the compiler look up.

Each is written as it is qualified, after a sign that says how it is looked up. Listing too many
costs only speed.
"""

import re
from collections.abc import Collection

from wheelyard.compiler.narrow.heads import declared_qualifiers
from wheelyard.compiler.narrow.outline import ATTRIBUTE, Declaration, Outline, masked

MEMBER = "."
"""In a class alone."""
CALL = "("
"""In the namespaces of its arguments, among what is declared so far."""
LATE_CALL = ")"
"""The same, but when a template is instantiated, which is after the whole file has been read."""
OPENED = "+"
"""A namespace whose names can be used here without it."""
SCOPE = "="
"""A namespace or namespace alias that is declared here."""
FRIEND = "!"
"""A class that is made a friend, which needs only its name."""
TAG = "#"
"""A class that is declared here, and that a later header may define."""

_QUALIFIED = r"[A-Za-z_]\w*+(?:\s*+::\s*+(?:template\s+)?~?[A-Za-z_]\w*+)*+"
# Any other arrow may start a return type.
_ACCESS = r"\.|(?<=\w)(?<!const)(?<!mutable)(?<!noexcept)(?<!constexpr)(?<!volatile)->"
_NAME = re.compile(rf"({_ACCESS})?\b({_QUALIFIED})\s*+([(<]?)", re.ASCII)
_FRIEND_CLASS = re.compile(rf"\bfriend\s+(?:class|struct)\s+(?:::\s*)?({_QUALIFIED})\s*;")
_FRIEND_FUNCTION = re.compile(r"\bfriend\b[^;{]*")
_CALLED = re.compile(r"(\w+)\s*[(<]")
_NAMESPACE = re.compile(r"(using\s+)?\bnamespace\b([^;{=]*)(?:=([^;{]*))?")
_STATEMENT = re.compile(r"([^;{}]*+)([;{}])")
_OPENS_SCOPE = re.compile(r'\bnamespace\b|\bextern\s*" *"\s*$')
_AFTER_QUALIFIER = re.compile(r"::\s*(\w+)")
_TAG = re.compile(r"\b(?:class|struct|union)\s+(\w+)\s*[;*&]")
_TEMPLATE = re.compile(r"\btemplate\b|[(,]\s*(?:const\s+)?auto\b")
_SPACE = re.compile(r"\s*::\s*(?:template\s+)?~?")
# In `return ::f()`, what looks like a qualifier is none.
_KEYWORD = re.compile(
    r"\b(return|else|do|case|throw|new|delete|using|const|volatile|typename|struct|class|union"
    r"|enum|static|inline|extern|typedef|friend|virtual|constexpr|mutable|public|private|protected"
    r"|sizeof|operator|template|and|or|not|co_await|co_return|co_yield|void|bool|char|short|int"
    r"|long|float|double|signed|unsigned|auto|requires|explicit|thread_local)\s*::"
)


def of_whole(text: str, outline: Outline) -> list[str]:
    """Returns those of a part that stays whole, in which any code may be a template."""
    if outline.mentions is None:
        code = masked(text)
        tags = {TAG + name for name in _TAG.findall(ATTRIBUTE.sub("", code))}
        found = _mentions(code, LATE_CALL) | _entered_by_definitions(code) | tags
        outline.mentions = " ".join(found)
    return outline.mentions.split()


def of_declaration(text: str, declaration: Declaration) -> tuple[str, str]:
    """Returns those outside its `host_body`, and those in it. A class's lack its `members`' own."""
    if declaration.mentions is None:
        for each in declaration.members:
            each.mentions = _of_declaration(text, each, declaration.functions)
        declaration.mentions = _of_declaration(text, declaration, declaration.functions)
    return declaration.mentions


def _of_declaration(text: str, declaration: Declaration, functions: list[str]) -> tuple[str, str]:
    body = declaration.host_body
    holes = [body] if body else [(each.start, each.end) for each in declaration.members]
    bounds = [declaration.start, *(bound for hole in holes for bound in hole), declaration.end]
    code = masked(" ".join(text[a:b] for a, b in zip(bounds[::2], bounds[1::2], strict=True)))
    if declaration.names and not declaration.qualifiers and not declaration.is_specialization:
        # Whatever finds this declaration also finds the earlier ones of its name.
        name = declaration.names[0]
        if declaration.kind == "class":
            code = re.sub(rf"(?<![\w:])(?<!:: ){name}\b(?!\s*::)", "", code)
        elif declaration.kind == "function":
            code = re.sub(rf"\b{name}(?=\s*\()", "", code, count=1)
    inside = masked(text[slice(*body)]) if body else ""
    call = LATE_CALL if _TEMPLATE.search(code + inside) else CALL
    return " ".join(_mentions(code, call, functions)), " ".join(_mentions(inside, call, functions))


def _mentions(code: str, call: str, functions: Collection[str] = ()) -> set[str]:
    """`functions` are those of the class that the code is in."""
    found: set[str] = set()
    if "namespace" in code:
        for using, name, target in _NAMESPACE.findall(ATTRIBUTE.sub("", code)):
            names = re.findall(r"\w+", name)
            found.update(SCOPE + each for each in names if not using)
            found.update(OPENED + each for each in (*names, *re.findall(r"\w+", target)))
    if "friend" in code:
        found.update(FRIEND + _SPACE.sub("::", name) for name in _FRIEND_CLASS.findall(code))
        code = _FRIEND_CLASS.sub("", code)
        called = _CALLED.findall(" ".join(_FRIEND_FUNCTION.findall(code)))
        found.update(LATE_CALL + name for name in called)
    # A call that finds a member function looks no further, unless it is `::f()` or follows `using`.
    members = set(functions).difference(_AFTER_QUALIFIER.findall(code))
    for access, name, bracket in set(_NAME.findall(_KEYWORD.sub(r"\1;", code.replace("...", ";")))):
        if "::" in name:
            found.add(_SPACE.sub("::", name))
        elif access or (bracket and name in members):
            found.add(MEMBER + name)
            found.update([name] * (bracket == "<"))  # `x.Base<int>::f()`
        else:
            found.update((name, call + name) if bracket else (name,))
            if name.startswith("__builtin_"):  # which takes its attributes from the library's
                found.add(name.removeprefix("__builtin_"))
    return found


def _entered_by_definitions(code: str) -> set[str]:
    """Returns the namespaces that code sees from within `void at::f() {}` or `struct at::X {}`."""
    entered: set[str] = set()
    depth = 0  # of braces other than a namespace's
    for head, mark in _STATEMENT.findall(code):
        if not depth and "::" in head and mark != "}":
            entered.update(declared_qualifiers(head))
        if mark == "{":
            depth += bool(depth or not _OPENS_SCOPE.search(head))
        elif mark == "}":
            depth = max(0, depth - 1)
    return {OPENED + name for name in entered}

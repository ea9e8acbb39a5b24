"""Hides the bodies of torch's host functions from nvcc's front ends, which have no use for them.

Those front ends spend most of their time on the templates that these bodies instantiate. A host
function that is no template, not constexpr and has a declared return type can reach device code
only by launching a kernel, which torch's general headers never do. gcc gets every body back.
"""

import re
from collections.abc import Iterator

from wheelyard.compiler.declarations import collapse

_TOKEN = re.compile(
    r"""
      [{};]
    | \n\#(?:\ \d+\ "(?P<file>[^"\n]*)")?[^\n]*
    | "(?<=R")([^\s(]{0,16})\(.*?\)\2"
    | "(?:\\.|[^"\\\n])*"
    | '(?<![0-9A-Fa-f]')(?:\\.|[^'\\\n])+'
    """,
    re.DOTALL | re.VERBOSE,
)
_DIRECTIVE = re.compile(r"\n#[^\n]*")
_ATTRIBUTE = re.compile(r"__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)|\balignas\s*\([^()]*\)")
_SCOPE = re.compile(r'[^()=]*\b(namespace|class|struct)\b[^()=]*|\s*extern\s*"C(\+\+)?"\s*')
_ENDS_AS_FUNCTION = re.compile(r"\)(\s|&|const|noexcept|override|final)*$")
_NEEDED_HEAD = re.compile(
    r"\b(template|constexpr|consteval|auto|decltype|requires|enum|class|struct|union)\b"
)
_OF_THE_GPU = re.compile(r"\(\((device|global|shared|constant|managed)\)\)|<<<|__nv_")
_GENERAL_HEADER = re.compile(r"^/build/(torch|narrowed)/(?!.*/(native|cuda|hip)/).*\.h$")
_FUNCTION_NAME = re.compile(r"(operator\W+?|\w+)\s*\(")
_LINES = re.compile(r'\n(?:# \d+ "[^\n]*)?')
_MARK = "wheelyard body "
# After a default argument or a member's initializer, the declaration is not yet over.
_GOES_ON = re.compile(r"(?:\s|(?<=\n)#[^\n]*+)*+[^\w\s;}~\[#]")
# Not an empty body, which would draw a warning where it returns nothing.
_STAND_IN = '{{(void)"{mark}{number}";__builtin_unreachable();{lines}}}'
_REWRITTEN = re.compile(rf'\{{[^{{}}"]*+"{_MARK}(\d+)"[^{{}}]*+\}}')


def without_bodies(text: str) -> tuple[str, list[str]]:
    """Preprocessed `text` with a numbered stand-in for each body, on the same lines."""
    bodies: list[str] = []
    pieces, done = [], 0
    for start, end in _bodies(text):
        body = text[start:end]
        lines = "".join(_LINES.findall(body))
        pieces += [text[done:start], _STAND_IN.format(mark=_MARK, number=len(bodies), lines=lines)]
        bodies.append(body)
        done = end
    return "".join([*pieces, text[done:]]), bodies


def with_bodies(generated: str, bodies: list[str]) -> str | None:
    """For what cudafe++ wrote. None if it has changed a stand-in beyond recognition."""
    text = _REWRITTEN.sub(lambda stand_in: bodies[int(stand_in[1])], generated)
    return None if f'"{_MARK}' in text else text


def _bodies(text: str) -> Iterator[tuple[int, int]]:
    """Only namespaces and plain classes are entered. Every other pair of braces is one block."""
    is_general, head, depth = False, 0, 0
    start: int | None = None
    for_gpu: set[str] = set()  # whose definitions need not repeat the attribute
    for token in _TOKEN.finditer(text):
        mark = token[0]
        if len(mark) > 1:
            if token["file"]:
                is_general = bool(_GENERAL_HEADER.search(token["file"]))
        elif depth:
            depth += (mark == "{") - (mark == "}")
            if not depth and start is not None:
                if not _OF_THE_GPU.search(text, head, token.end()):
                    yield start, token.end()
                head = token.end()
            elif not depth and not _GOES_ON.match(text, token.end()):
                head = token.end()
        elif mark == "{":
            words = _ATTRIBUTE.sub("", _DIRECTIVE.sub("", text[head : token.start()]))
            if "template" not in words and "enum" not in words and _SCOPE.fullmatch(words):
                head = token.end()
            else:
                can_hide = is_general and _is_plain_function(words) and _name(words) not in for_gpu
                depth, start = 1, token.start() if can_hide else None
        else:
            if is_general and _OF_THE_GPU.search(text, head, token.start()):
                for_gpu.add(_name(_ATTRIBUTE.sub("", text[head : token.start()])))
            head = token.end()


def _name(head: str) -> str:
    found = _FUNCTION_NAME.search(head)
    return found[1].replace(" ", "") if found else ""


def _is_plain_function(head: str) -> bool:
    if _NEEDED_HEAD.search(head) or not _ENDS_AS_FUNCTION.search(head):
        return False
    # Not a lambda, or a compound literal, within a declaration.
    words = re.sub(r"\[\[.*?\]\]|\boperator\s*[^\w\s(]+", "", head)
    return {*"(=["}.isdisjoint(collapse(words, r"\([^()]*\)", ""))

"""The version in one file, by the kind of that file."""

import ast
import re
from collections.abc import Iterator
from itertools import takewhile

from packaging.version import Version

from wheelyard.source.versioning.documents import Document
from wheelyard.source.versioning.sites import (
    PUBLIC_VERSION,
    Numbers,
    Site,
    Span,
    TextFile,
    UnknownVersionError,
)
from wheelyard.source.versioning.tracing import Tracer
from wheelyard.source.versioning.values import (
    Content,
    Function,
    Items,
    Names,
    Piece,
    Script,
    Text,
    Value,
    Values,
    joined,
    text,
)

VERSION_NAMES = ("__version__", "VERSION", "version")
VERSION_KEYS = (
    ("project", "version"),
    ("tool", "poetry", "version"),
    ("metadata", "version"),
    ("package", "version"),
    ("version",),
)
_PLACEHOLDER = Version("0")
# The arguments of the one call that both languages start with. Strings may hold any character.
_PROJECT = r"(?is)(?<![\w.])project\s*\((?:{0}[^{0}]*{0}|\([^()]*\)|[^{0}()])*?"
_MESON = re.compile(_PROJECT.format("'") + r"\bversion\s*:\s*(files\(\s*)?'([^']*)'\s*[,)]")
_CMAKE = re.compile(_PROJECT.format('"') + r'(?-i:\sVERSION)\s+"?(\d+(?:\.\d+)*)"?[\s)]')


def version_in(tracer: Tracer, file: TextFile) -> Site:
    match file.path.name, file.path.suffix:
        case _, ".py":
            site = _in_python(tracer, file)
        case _, ".toml" | ".cfg" | ".json":
            document = Document(file)
            keys = next((each for each in VERSION_KEYS if document.get(*each) is not None), None)
            site = document.site(*keys) if keys else None
        case "meson.build", _:
            site = _in_meson(tracer, file)
        case "CMakeLists.txt", _:
            found = _CMAKE.search(_without_comments(file.text, '"'))
            site = _numbers_in(Span(file, *found.span(1))) if found else None
        case _:
            site = _in_plain_text(file)
    if not site:
        raise UnknownVersionError(f"No version is written in {file}.")
    return site


def cmake_variables(file: TextFile) -> Iterator[tuple[str, Numbers]]:
    """Yields what precedes `_VERSION` in the name of each variable that is set to a version."""
    pattern = r'\b(?i:set)\s*\(\s*(\w+)_VERSION\s+"?(\d+(?:\.\d+)+)"?[\s)]'
    for found in re.finditer(pattern, _without_comments(file.text, '"')):
        yield found[1], _numbers_in(Span(file, *found.span(2)))


def _in_python(tracer: Tracer, file: TextFile) -> Site | None:
    script = Script(file)
    for name in VERSION_NAMES:
        if values := tracer.lookup(tracer.module(file), name):
            try:
                return traced_version(tracer, values, f"{name} in {file}")
            except UnknownVersionError:
                # The build picks a line out of this file, or the user vouches for it.
                if (literal := next(literals(script, name), None)) is None:
                    raise
                return traced_version(tracer, (literal,), f"{name} in {file}")
    return None


def literals(script: Script, name: str) -> Iterator[Text]:
    for own, node in script.assignments():
        if own == name and isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield script.literal(node)


def _in_meson(tracer: Tracer, file: TextFile) -> Site | None:
    if not (found := _MESON.search(_without_comments(file.text, "'"))):
        return None
    if not found[1]:
        return Site.at(Span(file, *found.span(2)))
    named = tracer.read(file.path.parent / found[2])
    return _in_plain_text(named) if named else None


def _without_comments(source: str, quote: str) -> str:
    """Blanks out the comments, so that all else keeps its place."""
    pattern = rf"({quote}(?:\\.|[^{quote}\\])*{quote})|#\[(=*)\[(?s:.*?)\]\2\]|#.*"
    return re.sub(pattern, lambda found: found[1] or " " * len(found[0]), source)


def _numbers_in(span: Span) -> Numbers:
    spans = tuple(span.part(*each.span()) for each in re.finditer(r"\d+", span.text))
    return Numbers(Version(span.text), spans, separator=".")


def _in_plain_text(file: TextFile) -> Site | None:
    """The version must be the only line that is no comment, or another could be meant."""
    lines = list(re.finditer(r"(?m)^[^\S\n]*([^#\s][^#\n]*)", file.text))
    if not lines or any(PUBLIC_VERSION.fullmatch(each[1].strip()) for each in lines[1:]):
        return None
    named = re.match(r"(?i)_*version_*\s*[=:]\s*", lines[0][1])
    return Site.at(Span(file, lines[0].start(1) + (named.end() if named else 0), lines[0].end(1)))


def traced_version(tracer: Tracer, values: Values, subject: str) -> Site:
    """Returns the one place that all the ways through a script take the version from."""
    sites = {site for each in values for site in _origins(tracer, each, subject)}
    sites = {each for each in sites if each.version != _PLACEHOLDER} or sites
    if not sites:
        raise UnknownVersionError(f"{subject} is not a version.")
    if len(sites) > 1:
        places = " or ".join(sorted(f"{each.version} in {each.where}" for each in sites))
        raise UnknownVersionError(f"{subject} may be {places}.")
    (site,) = sites
    whole = [each.known if isinstance(each, Text) else None for each in values]
    found = [PUBLIC_VERSION.search(each or "") for each in whole]
    if all(each and Version(each[0]) != site.version for each in found):
        raise UnknownVersionError(f"{subject} is {whole[0]}, which is not written in one piece.")
    return site


def _origins(tracer: Tracer, value: Value, subject: str) -> Iterator[Site]:
    """Yields nothing for a value that no build could end with, such as None or "unknown"."""
    match value:
        case None:
            return
        case Content(file):
            yield _picked_from(tracer, file)
        case Function():  # setuptools calls it
            yield traced_version(tracer, tracer.call(value, (), Names()), subject)
        case Items(items):  # setuptools joins them
            dotted = joined([part for each in items for part in (text("."), each)][1:])
            yield traced_version(tracer, dotted, subject)
        case Text(known=str(word)) if not re.search(r"\d", word):
            return
        case Text(pieces) if site := _start_of(tracer, pieces):
            yield site
        case _:
            raise UnknownVersionError(f"{subject} is computed in a way that cannot be followed.")


def _picked_from(tracer: Tracer, file: TextFile) -> Site:
    """Which line a script picks is not followed, so the file must leave it no choice."""
    site = version_in(tracer, file)
    for name in VERSION_NAMES if file.path.suffix == ".py" else ():
        for other in literals(Script(file), name):
            written = PUBLIC_VERSION.fullmatch(other.known or "")
            if written and Version(written[0]) not in (site.version, _PLACEHOLDER):
                raise UnknownVersionError(
                    f"The build reads {file}, which has both {site.version} and {written[0]}."
                )
    return site


def _start_of(tracer: Tracer, pieces: tuple[Piece, ...]) -> Site | None:
    """What a build adds to the written version, such as a label or a date, is left to it."""
    pieces = tuple(each for each in pieces if Text((each,)).known not in ("", "v"))
    numbers: list[Span] = []
    for piece in takewhile(lambda each: isinstance(each, Span | str), pieces[::2]):
        if not isinstance(piece, Span) or not piece.text.isdecimal():
            break
        numbers.append(piece)
        if Text(pieces[2 * len(numbers) - 1 : 2 * len(numbers)]).known != ".":
            break
    rest = pieces[max(2 * len(numbers) - 1, 1) :]
    following = "".join(Text((each,)).known or "?" for each in rest)
    has_label = "+" in (Text(pieces[:1]).known or "")
    if re.match(r"\.?\d|\.\?", following) and not has_label:
        return None  # a further number, which is not written with the others
    match pieces[:1]:
        case _ if len(numbers) > 1:
            return Numbers(Version(".".join(each.text for each in numbers)), tuple(numbers))
        case [Content(file)]:
            return _picked_from(tracer, file)
        case [Span() as span]:
            # "1.0.dev" + date is a build of 1.0, and "1." + number has no version of its own.
            start = re.match(r"""(.*?\d)([-_.]?(dev|post|rc)|\+.*)?["'\s]*$""", span.text)
            if start and rest:
                return Site.at(span.part(*start.span(1)))
            return None if rest else Site.at(span)
    return None

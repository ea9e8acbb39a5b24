"""The places that repeat a package's version: its own copies, and other packages' pins."""

import ast
import glob
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelyard.errors import SettingsError
from wheelyard.source.versioning.backends import Project
from wheelyard.source.versioning.documents import Document
from wheelyard.source.versioning.formats import (
    VERSION_KEYS,
    VERSION_NAMES,
    cmake_variables,
    traced_version,
    version_in,
)
from wheelyard.source.versioning.sites import (
    PUBLIC_VERSION,
    Numbers,
    Site,
    Span,
    TextFile,
    plain_numbers,
)
from wheelyard.source.versioning.values import Script, assigned_by

_PIN = re.compile(r"([\w.-]+)\s*(?:\[[\w\s,.-]*\])?\s*\(?\s*===?\s*v?$")
USUAL_FILES = ("version.py", "version.txt", "VERSION", "VERSION.txt")
_BUILD_FILES = ("CMakeLists.txt", "meson.build")
_MODULES = ("__init__", "version", "_version", "__version__", "__about__", "about", "_meta")
_TUPLE_NAME = re.compile(r"(?i)_*version(_info|_tuple)?_*")
_NOT_OURS = re.compile(
    r"(?i)_*(tests?|testing|docs?|examples?|benchmarks?|scripts|tools|build"
    r"|vendor\w*|(third|3rd)_?party|extern\w*|deps)"
)


@dataclass(frozen=True)
class Copies:
    """Finds what repeats the version that a package's build takes from the `primary` site."""

    project: Project
    primary: Site

    def sites(self) -> Iterator[Site]:
        tracer = self.project.tracer
        for name in (*USUAL_FILES[1:], *_BUILD_FILES):
            with suppress(SettingsError):  # it may hold anything, since the build does not read it
                if file := tracer.read(name):
                    yield from self._if_same(version_in(tracer, file))
        if cmake := tracer.read("CMakeLists.txt"):
            own = re.findall(r"(?im)^\s*project\s*\(\s*([\w-]+)", cmake.text)[:1]
            names = set(map(_letters, [*own, self.project.name or ""]))
            for name, site in cmake_variables(cmake):
                yield from self._if_same(site) if _letters(name) in names else ()
        for document in (self.project.pyproject, self.project.setup_cfg):
            for keys in VERSION_KEYS[:3]:
                with suppress(SettingsError):
                    yield from self._if_same(document.site(*keys))
        with suppress(SettingsError):  # another site, if version-file names the primary one
            yield from self._if_same(self.project.version())
        with suppress(SettingsError):
            values = self.project.setup_keyword("version")
            yield from self._if_same(traced_version(tracer, values, "The version"))
        modules = [
            self.primary.path,
            *(self.project.folder / each for each in ("version.py", "setup.py")),
        ]
        for path in (*modules, *(each for own in self._own_packages for each in _modules(own))):
            yield from self._in_module(path, VERSION_NAMES)
        for path in sorted(self.project.folder.glob("doc*/**/conf.py")):
            yield from self._in_module(path, ("version", "release"))

    def check_room(self, new: Version) -> None:
        for site in self.sites():
            is_plain = all(each == plain_numbers(each) for each in (self.primary.version, new))
            if isinstance(site, Numbers) and site.has_words and not is_plain:
                raise SettingsError(
                    f"{site.where} repeats the version in a form of its own, which a bump cannot "
                    f"make say {new}.",
                    "Compute it from the version's string.",
                )

    def doubts(self) -> Iterator[str]:
        """Yields what keeps a bump from knowing that it changes all copies, and nothing else."""
        for package in self._named_packages:
            for site in self._stated_in(package):
                if site.version not in (self.primary.version, Version("0")):
                    yield (
                        f"{site.where} says {site.version}, but the build takes "
                        f"{self.primary.version} from {self.primary.where}."
                    )
        for package in () if self._own_packages else self._packages:
            for site in self._stated_in(package):
                if site.version == self.primary.version:
                    yield f"{site.where} may be a copy of the version, or another library's own."

    def _stated_in(self, package: Path) -> Iterator[Site]:
        for script in filter(None, map(self._script, _modules(package))):
            # Of several, all but the last are placeholders.
            node = dict(script.assignments()).get("__version__")
            yield from _version_at(script, node) if node else ()

    @cached_property
    def _packages(self) -> list[Path]:
        """Returns the import packages and modules at the top level."""
        folders = self.project.import_folders
        found = [path.parent for each in folders for path in sorted(each.glob("*/__init__.py"))]
        return [path for path in dict.fromkeys(found) if not _NOT_OURS.fullmatch(path.name)]

    @cached_property
    def _named_packages(self) -> list[Path]:
        name = (self.project.name or "").replace("-", "_")
        found = [each for each in self._packages if each.name.lower() == name]
        for folder in self.project.import_folders if name else ():
            found += [folder / f"{name}.py", folder / name.replace("_", "/", 1), folder / name]
        beneath = sorted(self.project.folder.glob(f"*/{glob.escape(name)}")) if name else []
        if not any(map(Path.exists, found)):  # the build files alone may name its folder
            found += [each for each in beneath if not _NOT_OURS.fullmatch(each.parent.name)]
        found += [
            self.project.folder / folder
            for own, folder in self.project.package_folders.items()
            if own and own.lower() == name
        ]
        return [each for each in dict.fromkeys(found) if any(map(Path.is_file, _modules(each)))]

    @cached_property
    def _own_packages(self) -> list[Path]:
        """Returns the packages with the project's name or its version's file, or the only one."""
        holding = [
            each for each in self._packages if self.primary.path.is_relative_to(each.resolve())
        ]
        return [*self._named_packages, *holding] or self._packages * (len(self._packages) == 1)

    def _script(self, path: Path) -> Script | None:
        with suppress(SettingsError):
            if path.suffix == ".py" and (file := self.project.tracer.read(path)):
                return None if (script := Script(file)).problem else script
        return None

    def _in_module(self, path: Path, names: Collection[str]) -> Iterator[Site]:
        if not (script := self._script(path)):
            return
        assigned = list(_assignments(script.tree.body))
        # Beside other things, a bare VERSION may be that of a file format or a protocol.
        if "__version__" in names and path.stem == "__init__" and path != self.primary.path:
            names = ["__version__"] if "__version__" in dict(assigned) else names
        for name, node in assigned:
            for site in _version_at(script, node) if name in names else ():
                yield from self._if_same(site)
            if _TUPLE_NAME.fullmatch(name) and (numbers := _tuple_at(script, node)):
                yield from self._if_same(numbers)

    def _if_same(self, site: Site) -> Iterator[Site]:
        """Numbers alone stand for a release and its candidates, and two for all its patches."""
        version = self.primary.version
        if not isinstance(site, Numbers):
            yield from [site] * (site.version == version)
        elif site.version == plain_numbers(version) and len(site.spans) >= len(version.release):
            yield replace(site, is_whole=False)
        elif site.version.release == version.release[:2]:
            yield replace(site, is_whole=False, separator=None)


def _letters(name: str) -> str:
    return re.sub("[-_]", "", name.lower())


def _modules(package: Path) -> list[Path]:
    return [package] if package.suffix == ".py" else [package / f"{each}.py" for each in _MODULES]


def _assignments(body: list[ast.stmt]) -> Iterator[tuple[str, ast.expr]]:
    """Yields also those under `if` and `try`, where a fallback may repeat the version."""
    for node in body:
        yield from assigned_by(node)
        if isinstance(node, ast.If | ast.Try):
            handlers = [one for each in getattr(node, "handlers", ()) for one in each.body]
            yield from _assignments([*node.body, *handlers, *node.orelse])


def _version_at(script: Script, node: ast.expr) -> Iterator[Site]:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        (span,) = script.literal(node).pieces
        if isinstance(span, Span):
            with suppress(SettingsError):
                yield Site.at(span.part(0, len(span.text.partition("+")[0])))


def _tuple_at(script: Script, node: ast.expr) -> Numbers | None:
    items = node.elts if isinstance(node, ast.Tuple | ast.List) else []
    spans = []
    for item in items:
        piece = script.literal(item).pieces[0] if isinstance(item, ast.Constant) else None
        if not isinstance(piece, Span) or not piece.text.isdecimal():
            break
        spans.append(piece)
    if len(spans) < 2:
        return None
    quote = spans[-1].file.text[spans[-1].end :][:1]
    separator = f"{quote}, {quote}" if quote in ("'", '"') else ", "
    version = Version(".".join(each.text for each in spans))
    return Numbers(version, tuple(spans), separator, has_words=len(spans) < len(items))


@dataclass(frozen=True)
class Requirements:
    """Reads what a package requires of the packages with these names."""

    project: Project
    names: Collection[str]

    def pins(self, version: Version) -> Iterator[Site]:
        """Yields the places that ask for exactly this version of one."""
        for before, span in self._mentions(version):
            pin = _PIN.search(before)
            if pin and canonicalize_name(pin[1]) in self.names:
                yield Site(version, (span,))
        yield from self._in_tables(version)

    def ranges(self) -> Iterator[tuple[TextFile, Requirement]]:
        texts = [(each.file, value) for each in self._documents for _, value in each.strings()]
        texts += [(span.file, span.text) for span in self._texts]
        for file, value in texts:
            for line in value.splitlines():
                with suppress(InvalidRequirement):
                    requirement = Requirement(line)
                    operators = {each.operator for each in requirement.specifier}
                    is_pin = operators <= {"==", "==="} and "*" not in str(requirement.specifier)
                    if canonicalize_name(requirement.name) in self.names and not is_pin:
                        yield file, requirement

    def _mentions(self, version: Version) -> Iterator[tuple[str, Span]]:
        """Yields each place of the version, with what precedes it in its string."""
        for document in self._documents:
            for spelling in _spellings(document.file, version):
                yield from (each[1:] for each in document.occurrences(spelling))
        for span in self._texts:
            for found in _occurrences(span.text, version):
                yield span.text[: found.start()], span.part(*found.span())

    def _in_tables(self, version: Version) -> Iterator[Site]:
        """Poetry's dependencies and uv's lock file give the name and the version apart."""
        for document in (self.project.pyproject, self.project.document("uv.lock")):
            for spelling in _spellings(document.file, version):
                for keys, before, span in document.occurrences(spelling):
                    match keys:
                        case ["tool", "poetry", *_, "dependencies", name] | [
                            "tool",
                            "poetry",
                            *_,
                            "dependencies",
                            name,
                            "version",
                        ]:
                            pass
                        case ["package", _, "version"]:
                            name = document.get(*keys[:2], "name")
                            if document.get(*keys[:2], "source", "registry"):
                                continue
                        case _:
                            continue
                    if before in ("", "==") and canonicalize_name(str(name)) in self.names:
                        yield Site(version, (span,))

    @property
    def _documents(self) -> tuple[Document, ...]:
        return self.project.pyproject, self.project.setup_cfg

    @cached_property
    def _texts(self) -> list[Span]:
        """These are setup.py's strings, and the lines of requirements files without comments."""
        tracer, folder, spans = self.project.tracer, self.project.folder, []
        paths = [*folder.glob("*requirements*.txt"), *folder.glob("requirements/*.txt")]
        if (setup := tracer.read("setup.py")) and (script := Script(setup)).problem:
            paths.append(setup.path)
        elif setup:
            for node in ast.walk(script.tree):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    spans += [
                        each for each in script.literal(node).pieces if isinstance(each, Span)
                    ]
        for path in sorted(paths):
            if file := tracer.read(path):
                spans += [
                    Span(file, *each.span()) for each in re.finditer(r"(?m)^[^#\n]+", file.text)
                ]
        return spans


def _occurrences(text: str, version: Version) -> Iterator[re.Match[str]]:
    for found in PUBLIC_VERSION.finditer(text):
        if Version(found[0]) == version and not text.startswith(".*", found.end()):
            yield found


def _spellings(file: TextFile, version: Version) -> set[str]:
    return {each[0] for each in _occurrences(file.text, version)}

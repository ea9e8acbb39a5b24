"""What the packages of one repository require of each other."""

import ast
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelyard.source.versioning.backends import Project
from wheelyard.source.versioning.documents import Document
from wheelyard.source.versioning.sites import (
    PUBLIC_VERSION,
    Site,
    Span,
    TextFile,
)
from wheelyard.source.versioning.values import Script

_PIN = re.compile(r"([\w.-]+)\s*(?:\[[\w\s,.-]*\])?\s*\(?\s*===?\s*v?$")


@dataclass(frozen=True)
class Requirements:
    """What a package requires of the packages with these names."""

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
        """The strings of setup.py, and the lines of requirements files without their comments."""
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

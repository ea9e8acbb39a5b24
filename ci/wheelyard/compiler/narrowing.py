"""Decides whether a source file means the same with less of `<torch/extension.h>`.

That header brings in Python, all operators and torch's C++ frontend, of which a file uses little.
With less it compiles several times faster, and without Python once for all Pythons. But a file can
also compile without them and mean something else, so success alone proves nothing.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from wheelyard.compiler.declarations import (
    Declared,
    Namespace,
    Outline,
    Statement,
    Uses,
    declared,
    imported_namespace,
    outline,
)
from wheelyard.compiler.preprocessed import Preprocessed, only_code

OPERATOR_LISTS = ("ATen/Functions.h", "ATen/NativeFunctions.h")
"""An overlay has copies of these, which lack only some includes."""
BINDING = re.compile(r"\bPYBIND11_MODULE\b|\bPyMODINIT_FUNC\b|\bPyInit_")
_PYTHON_API = re.compile(r"Py[A-Z]|PYBIND11_MODULE")
# The check sees one Python's headers. These are the names that another's may define.
_PYTHON_NAME = re.compile(r"_?(Py[A-Z_]|PY_|PYBIND)\w*|(HAVE|SIZEOF|ALIGNOF)_\w+")
_ENUM = re.compile(r"^\s*enum\s+(?:class\s+)?(\w+)\s*(?::[\w\s:]+)?$")
# Named with __COUNTER__, which the dropped headers advance. They are local to the file.
_REGISTRATION = re.compile(r"\b(TORCH_LIBRARY\w+_)\d+\b")


@dataclass(frozen=True)
class Unit:
    """A source file, preprocessed as the build asked for it."""

    full: Preprocessed
    is_provided: Callable[[str], bool]

    @cached_property
    def own_files(self) -> set[str]:
        return {
            name for name in self.full.files if not self.is_provided(name) and Path(name).is_file()
        }

    @cached_property
    def uses(self) -> Uses:
        # As written, for the branches of every #if; and expanded, for what macros add.
        written = "\n".join(Path(name).read_text(errors="replace") for name in self.own_files)
        written = re.sub(r"(?m)^\s*#\s*include\s*<.*?>", "", written.replace("\\\n", ""))
        return Uses.of(only_code(written) + "\n" + only_code(self.full.text_of(self.own_files)))

    @cached_property
    def uses_python(self) -> bool:
        is_bound = any(scope in ("py", "pybind11") for scope, _ in self.uses.qualified)
        return is_bound or any(map(_PYTHON_API.match, self.uses.words))

    def provided(self, header: str) -> Path | None:
        """One of torch's that the file includes."""
        found = (name for name in self.full.files if name.endswith(f"/include/{header}"))
        return next((Path(name) for name in found if self.is_provided(name)), None)

    def is_operator(self, file: str) -> bool:
        return "/include/ATen/ops/" in file and self.is_provided(file)

    def objection(self, narrowed: Preprocessed, overlay: str) -> str | None:
        """Why `narrowed` may not be the same program, or None if it is."""
        return next(self._objections(narrowed, overlay), None)

    def _objections(self, narrowed: Preprocessed, overlay: str) -> Iterator[str]:
        for word in sorted(self.uses.words):
            definitions = set(self.full.macros.get(word, ()))
            if definitions != set(narrowed.macros.get(word, ())):
                yield f"uses the macro {word}"
            if not definitions and not self.uses_python and _PYTHON_NAME.fullmatch(word):
                yield f"uses {word}"
        for name in sorted(narrowed.files - self.full.files):
            # torch has twin headers, of which `#pragma once` admits whichever comes first.
            if not name.startswith(overlay) and "/torch/include/" not in name:
                yield f"would gain {name}"
        if self._own_words(self.full) != self._own_words(narrowed):
            yield "would preprocess differently"
        copied = set()
        for name in OPERATOR_LISTS:
            if f"{overlay}/{name}" in narrowed.files:
                copied.add(str(self.provided(name)))
            elif Path(overlay, name).exists():
                yield f"would lose {name}"
        # An operator's header is dropped only if the code names none of its functions.
        parts = (
            part
            for part in self.full.parts
            if part[0] in narrowed.files or not self.is_operator(part[0])
        )
        lookup = _Lookup(outline(parts), narrowed.files | copied, self.uses)
        yield from (f"uses {name}" for name in lookup.names_at_risk())

    def _own_words(self, unit: Preprocessed) -> list[str]:
        return re.findall(r"\w+|\S", _REGISTRATION.sub(r"\1", unit.text_of(self.own_files)))


@dataclass(frozen=True)
class _Lookup:
    """Finds names that the code uses, and that could be found in a header that is dropped."""

    outline: Outline
    kept_files: set[str]
    uses: Uses

    @cached_property
    def _kept_namespaces(self) -> set[Namespace]:
        return {(), *(name for file, name in self.outline.namespaces if file in self.kept_files)}

    @cached_property
    def _kept_heads(self) -> dict[Namespace, list[str]]:
        heads = defaultdict(list)
        for statement in self.outline.statements:
            if statement.file in self.kept_files:
                heads[statement.namespace].append(statement.head)
        return heads

    @cached_property
    def _dropped_enums(self) -> set[tuple[Namespace, str]]:
        """Nothing converts to one, so code could pass it only by naming it or its values."""
        kept: set[tuple[Namespace, str]] = set()
        dropped = kept.copy()
        for statement in self.outline.statements:
            if found := _ENUM.search(statement.head):
                (kept if statement.file in self.kept_files else dropped).add(
                    (statement.namespace, found[1])
                )
        return dropped - kept

    @cached_property
    def _importers(self) -> dict[str, set[str]]:
        """For `at`, the namespaces such as `torch` that say `using namespace at`."""
        importers = defaultdict(set)
        for statement in self.outline.statements:
            if imported := imported_namespace(statement.head):
                importers[imported].add(_last(statement.namespace))
        return importers

    def names_at_risk(self) -> Iterator[str]:
        # A namespace that is dropped whole can be reached only through its own name.
        for namespace in sorted({name for _, name in self.outline.namespaces}):
            parent = namespace[:-1]
            is_new = namespace not in self._kept_namespaces and parent in self._kept_namespaces
            if is_new and self._can_name(parent, namespace[-1]):
                yield "::".join(namespace)
        for statement in self.outline.statements:
            if (
                statement.file not in self.kept_files
                and statement.namespace in self._kept_namespaces
            ):
                yield from self._at_risk_in(statement)

    def _at_risk_in(self, statement: Statement) -> Iterator[str]:
        namespace = statement.namespace
        if imported := imported_namespace(statement.head):
            is_named = not namespace or namespace[-1] in self.uses.words
            if is_named and not self._keeps_import(namespace, imported):
                yield f"names that {'::'.join(namespace)} takes from {imported}"
        for each in declared(statement.head):
            if each.name in self.uses.words and self._matters(statement, each):
                yield "::".join((*namespace, each.name))

    def _matters(self, statement: Statement, each: Declared) -> bool:
        namespace = statement.namespace
        if each.kind == "name":
            return self._can_name(namespace, each.name) and not self._keeps(namespace, each.name)
        # `using at::Tensor` adds nothing to `using namespace at`, unless a namesake would hide it.
        is_repeat = each.kind == "using" and self._keeps_import(namespace, each.mentions[0])
        if is_repeat and not self._keeps(namespace, each.name):
            return False
        # The standard library overloads and specializes only for a header's own types.
        if namespace == ("std",) and "/c++/" in statement.file:
            return False
        if each.kind == "specialization":
            return not each.mentions or not self.uses.words.isdisjoint(each.mentions)
        # AT_DISPATCH calls `toString`, which dropped headers overload for enums of their own.
        takes = re.search(rf"\b{each.name}\s*\(\s*(\w+)\s+\w+\s*[,)]", statement.head)
        if takes and (namespace, takes[1]) in self._dropped_enums:
            return False
        return each.name in self.uses.called or self._can_name(namespace, each.name)

    def _keeps(self, namespace: Namespace, name: str) -> bool:
        heads = (head for head in self._kept_heads[namespace] if name in head)
        return any(each.name == name for head in heads for each in declared(head))

    def _keeps_import(self, namespace: Namespace, imported: str) -> bool:
        return imported in map(imported_namespace, self._kept_heads[namespace])

    def _can_name(self, namespace: Namespace, name: str) -> bool:
        if not namespace:
            # Any other global that the code used would be a compile error once dropped.
            return any(scope == name for scope, _ in self.uses.qualified)
        scopes = {namespace[-1]}
        while more := {each for scope in scopes for each in self._importers[scope]} - scopes:
            scopes |= more
        is_open = not scopes.isdisjoint({"", *self.uses.opened})
        return (is_open and name in self.uses.unqualified) or any(
            (scope, name) in self.uses.qualified for scope in scopes
        )


def _last(namespace: Namespace) -> str:
    return namespace[-1] if namespace else ""

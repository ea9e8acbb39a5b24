"""Finds the declarations that a translation unit's own code can reach.

A declaration changes what code means only if the compiler finds it. So this follows each name in
the code that is kept to every declaration that lookup could find for it, and keeps those too. It
never asks which of them the compiler would choose.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from wheelyard.compiler.narrow import mentions
from wheelyard.compiler.narrow.catalog import Catalog, Entry, Fact
from wheelyard.compiler.narrow.mentions import CALL, FRIEND, LATE_CALL, MEMBER, OPENED, SCOPE, TAG
from wheelyard.compiler.narrow.namespaces import GLOBAL, Namespace
from wheelyard.compiler.narrow.outline import Declaration, Outline

_BARE_NAME = re.compile(r"(template\s*<(\s*(class|typename)[\s.]*\w*\s*,?)*>)?\s*\w+\s+\w+\s*;")
# What the language and nvcc's generated code use, where the source does not name it.
_IMPLIED = """
    std::initializer_list std::type_info std::bad_cast std::bad_typeid std::bad_alloc std::byte
    std::nullptr_t std::bad_array_new_length std::terminate std::align_val_t std::nothrow_t
    std::destroying_delete_t std::size_t std::tuple_size std::tuple_element std::source_location
    std::strong_ordering std::weak_ordering std::partial_ordering std::coroutine_traits
    std::coroutine_handle )begin )end )get .begin .end .get .await_ready .await_suspend
    .await_resume .await_transform .get_return_object .initial_suspend .final_suspend .return_void
    .return_value .yield_value .unhandled_exception size_t atexit exit stpcpy
"""


@dataclass(frozen=True)
class Source:
    """A part of the preprocessed text, and how it may be treated."""

    text: str
    outline: Outline
    is_pythons: bool = False
    """Python's headers are plain C, so nothing that stands before them can use them."""
    hides_bodies: bool = False
    """Whether the compiler that reads it has no use for a `host_body`."""

    @property
    def can_narrow(self) -> bool:
        return self.outline.declarations is not None


class _View(NamedTuple):
    """What names mean in some code."""

    visible: frozenset[Namespace]
    own_scopes: frozenset[str] = frozenset()
    """Qualifiers that the code has declared itself, and that may lead to anything visible."""


class Reach:
    def __init__(self, sources: Sequence[Source], more: Sequence[Source] = ()) -> None:
        """`more` is whole code that may stand anywhere among the sources."""
        self.sources = sources
        self.catalog = Catalog([each.outline for each in sources])
        self.kept: list[Entry] = []
        self._followed: set[tuple[int, int]] = set()
        self._called: set[tuple[int, int]] = set()
        self._known: set[Fact] = set()
        self._waiting: dict[Fact, list[tuple[Entry, list[Fact]]]] = defaultdict(list)
        self._ready: list[tuple[Entry, list[Fact]]] = []
        self._seen: dict[_View, dict[str, int]] = defaultdict(dict)
        self._own_words: set[str] = set()
        self._start(more)
        while self._ready:
            self._consider(*self._ready.pop())

    def _start(self, more: Sequence[Source]) -> None:
        own = {
            part: mentions.of_whole(self.sources[part].text, self.sources[part].outline)
            for part in self.catalog.whole
        }
        own[len(self.sources)] = _IMPLIED.split()
        for each in more:
            own[len(self.sources)] += mentions.of_whole(each.text, each.outline)
        self._own_words = set().union(*own.values())
        view = self._view(GLOBAL, self._own_words)
        # The code's own types are in the namespaces that it opens.
        homes = self.catalog.namespaces.opening(frozenset([GLOBAL]), view.own_scopes)
        self._learn(*(("associated", each) for each in homes))
        for part in reversed(own):
            self._follow(own[part], part, view)
        for entry, needs in self.catalog.unnamed:
            self._offer(entry, needs)

    def _view(self, namespace: Namespace, found: Iterable[str]) -> _View:
        namespaces = self.catalog.namespaces
        signed = [each for each in found if each[0] in (OPENED, SCOPE)]
        view = _View(namespaces.around(namespace))
        if signed:
            visible = namespaces.opening(view.visible, (each[1:] for each in signed))
            view = _View(visible, frozenset(each[1:] for each in signed if each[0] == SCOPE))
        if view not in self._seen:
            self._learn(*(("visible", each) for each in view.visible))
        return view

    def _learn(self, *facts: Fact) -> None:
        for fact in facts:
            if fact not in self._known:
                self._known.add(fact)
                self._ready += self._waiting.pop(fact, ())

    def _offer(self, entry: Entry, needs: list[Fact]) -> None:
        """Keeps it once `needs` hold, and there are types that it could be chosen for."""
        types = self.catalog.types_needed(entry) if entry.declaration.arguments else ()
        # The parts that stay whole may declare a type of any name that they hold.
        self._ready.append(
            (entry, needs + [each for each in types if each[-1] not in self._own_words])
        )

    def _follow(self, found: Iterable[str], part: int, view: _View) -> None:
        seen = self._seen[view]
        for mention in found:
            if seen.get(mention, -1) < part:
                seen[mention] = part
                sign = mention[0]
                if sign == MEMBER:
                    self._learn(("member", mention[1:]))
                elif sign in (CALL, LATE_CALL):
                    self._look_up_by_arguments(mention[1:], part, is_late=sign == LATE_CALL)
                elif sign == TAG:
                    self._complete(mention[1:], view)
                elif sign not in (OPENED, SCOPE):
                    self._look_up(mention.removeprefix(FRIEND), part, view, sign == FRIEND)

    def _look_up(self, qualified: str, part: int, view: _View, is_friend: bool) -> None:
        within = view.visible
        for number, name in enumerate(qualified.split("::")):
            if number and not is_friend:  # it may name a declaration that could not be read
                self._learn(*(("visible", each) for each in within))
            self._learn(("member", name))
            found = [
                entry
                for entry in self.catalog.named.get(name, ())
                if entry.part <= part and entry.namespace in within
            ]
            for entry in found or self._first_tagged(name, part, within):
                if is_friend and self._is_bare_name(entry):
                    self._place(entry)
                elif entry.place not in self._followed:
                    self._ready.append((entry, []))
            within = self.catalog.namespaces.named(within, name)
            within |= view.visible if name in view.own_scopes else frozenset()

    def _complete(self, name: str, view: _View) -> None:
        for entry in self.catalog.named.get(name, ()):
            is_class = entry.declaration.kind in ("class", "alias") and entry.declaration.has_body
            if is_class and entry.namespace in view.visible:
                self._ready.append((entry, []))

    def _first_tagged(self, name: str, part: int, within: frozenset[Namespace]) -> list[Entry]:
        tagged = self.catalog.tagged.get(name, ())
        return [each for each in tagged if each.part <= part and each.namespace in within][:1]

    def _is_bare_name(self, entry: Entry) -> bool:
        """Tells whether it is `class X;`, perhaps as a template of nothing but types."""
        each = entry.declaration
        if each.kind != "class" or each.has_body:
            return False
        text = self.sources[entry.part].text[each.start : each.end]
        return bool(_BARE_NAME.fullmatch(text))

    def _look_up_by_arguments(self, name: str, part: int, *, is_late: bool) -> None:
        for entry in self.catalog.named.get(name, ()):
            each = entry.declaration
            is_in_time = entry.part <= part or (is_late and not self.sources[entry.part].is_pythons)
            if (
                is_in_time
                and each.kind in ("function", "using")
                and entry.place not in self._called
            ):
                self._called.add(entry.place)
                self._offer(entry, [("associated", entry.namespace)])

    def _place(self, entry: Entry) -> None:
        self.kept.append(entry)
        entry.block.keep()

    def _consider(self, entry: Entry, needs: list[Fact]) -> None:
        part, each, namespace = entry.part, entry.declaration, entry.namespace
        if entry.place in self._followed:
            return
        if missing := next((fact for fact in needs if fact not in self._known), None):
            self._waiting[missing].append((entry, needs))
            return
        self._followed.add(entry.place)
        self._place(entry)
        self._learn(("part", part))
        source = self.sources[part]
        outside, inside = mentions.of_declaration(source.text, each)
        found = (outside if source.hides_bodies else f"{outside} {inside}").split()
        self._follow(found, part, self._view(namespace, found))
        for member in each.members:
            needs = [("member", name) for name in member.names]
            self._ready.append((entry._replace(declaration=member, is_member=True), needs))
        if each.kind in ("unknown", "effect") and each.has_body:  # it may define a class
            self._learn(("associated", namespace))
        for tag in each.tags:
            self._define(entry._replace(declaration=Declaration(0, 0, "class")), tag)
        if not each.is_specialization and not entry.is_member:
            for name in each.names:
                self._declare(entry, name)

    def _declare(self, entry: Entry, name: str) -> None:
        each, namespace = entry.declaration, entry.namespace
        self._learn(("declared", namespace, name))
        if each.kind in ("class", "enum") or (each.kind == "alias" and each.has_body):
            self._learn(("type", namespace, name), ("type", None, name))
            self._learn(("associated", namespace), ("visible", namespace))
        if each.has_body and each.kind != "function":
            self._learn(("defined", namespace, name))
        elif not each.has_body and each.kind in ("class", "enum", "function", "variable"):
            self._define(entry, name)

    def _define(self, entry: Entry, name: str) -> None:
        others = self.catalog.named.get(name, ())
        self._ready += [(other, []) for other in others if self._may_define(other, entry)]

    def _may_define(self, later: Entry, entry: Entry) -> bool:
        """Tells whether `later` could be the definition of what `entry` only declares."""
        each, other = entry.declaration, later.declaration
        # `typedef struct X {...} Y;` defines a class too.
        kind = "class" if other.kind == "alias" else other.kind
        if later.namespace != entry.namespace or kind != each.kind:
            return False
        if self.sources[later.part].is_pythons and not self.sources[entry.part].is_pythons:
            return False
        if each.first_parameter != other.first_parameter and all(
            self.catalog.class_named(one, one.declaration.first_parameter) for one in (entry, later)
        ):
            return False
        return other.has_body or other.kind == "variable"

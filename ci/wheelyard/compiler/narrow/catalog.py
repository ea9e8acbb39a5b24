"""The declarations of a translation unit's headers: where each stands, and what makes it matter."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from wheelyard.compiler.narrow.heads import Argument
from wheelyard.compiler.narrow.namespaces import GLOBAL, Namespace, Namespaces
from wheelyard.compiler.narrow.outline import Declaration, Outline

Fact = tuple[
    Literal["member", "declared", "defined", "type", "visible", "associated", "part"],
    *tuple[object, ...],
]
"""Something that is true of the code that is kept so far:

- `member`, name: it is used as what may be a member's name.
- `declared`, `defined`, namespace, name: a declaration of it is kept, or one with a body.
- `type`, namespace or None, name: such a class or enumeration is kept.
- `visible`, namespace: an operator in it could be found.
- `associated`, namespace: an argument could lead a call into it.
- `part`, number: something of that part is kept.
"""


@dataclass(eq=False, slots=True)
class Block:
    """The braces of a namespace, or of `extern "C"`."""

    parent: "Block | None"
    namespace: Namespace
    is_kept: bool = False

    def keep(self) -> None:
        block: Block | None = self
        while block and not block.is_kept:
            block.is_kept, block = True, block.parent


class Entry(NamedTuple):
    part: int
    declaration: Declaration
    block: Block
    namespace: Namespace
    """That of its block, unless its name is qualified."""
    is_member: bool = False

    @property
    def place(self) -> tuple[int, int]:
        """A header that is included twice has the same declarations in two places."""
        return self.part, self.declaration.start


class Catalog:
    def __init__(self, outlines: Sequence[Outline]) -> None:
        self.namespaces = Namespaces()
        self.whole: list[int] = []
        """The parts that nothing is taken out of."""
        self.structure: list[Entry] = []
        """Braces, which go with their block, and what always stays."""
        self.named: dict[str, list[Entry]] = defaultdict(list)
        """What lookup finds by its name."""
        self.tagged: dict[str, list[Entry]] = defaultdict(list)
        self.unnamed: list[tuple[Entry, list[Fact]]] = []
        """Each with all that must be true, beside its arguments, for it to matter."""
        self._convertible: set[str] = set()
        others = list(self._list(outlines))
        for entry in others:
            self._list_other(entry)

    def _list(self, outlines: Sequence[Outline]) -> Iterator[Entry]:
        """Yields the declarations whose place depends on all the others."""
        block, depth = Block(None, GLOBAL, is_kept=True), 0
        opened: set[tuple[object, ...]] = set()
        for part, outline in enumerate(outlines):
            # What is included before a whole part has closed its braces is in no known scope.
            if outline.declarations is None or depth:
                depth = max(0, depth + outline.depth)
                self.whole.append(part)
                block.keep()
                continue
            for each in outline.declarations:
                kind = each.kind
                if kind == "open":
                    block = self._open(block, each.names, opened)
                entry = Entry(part, each, block, block.namespace)
                if kind in ("open", "close", "pragma", "directive"):
                    self.structure.append(entry)
                    if kind == "close":
                        block = block.parent or block
                    elif kind == "directive":
                        alias = next(iter(each.names), None)
                        self.namespaces.add_directive(block.namespace, alias, each.qualifiers)
                        block.keep()
                elif each.qualifiers or each.is_specialization or not each.names:
                    yield entry
                else:
                    self._name(entry)

    def _open(self, parent: Block, names: list[str], opened: set[tuple[object, ...]]) -> Block:
        namespace = parent.namespace
        for name in names:
            namespace = self.namespaces.open(namespace, name)
        block = Block(parent, namespace)
        # Every namespace stays declared, so that its name hides what it always did.
        if names and (key := (parent.namespace, *names)) not in opened:
            opened.add(key)
            block.keep()
        return block

    def _name(self, entry: Entry) -> None:
        declaration = entry.declaration
        for name in declaration.names:
            self.named[name].append(entry)
        for name in declaration.tags:
            self.tagged[name].append(entry)
        if declaration.converts:
            self._convertible.update(declaration.names)

    def _list_other(self, entry: Entry) -> None:
        each = entry.declaration
        namespace, classes = self.namespaces.split(entry.namespace, each.qualifiers)
        entry = entry._replace(namespace=namespace, is_member=bool(classes))
        if each.converts:
            self._convertible.update(each.names)
        needs: list[Fact] = []
        if each.kind == "assertion":
            needs = [("part", entry.part)]
        elif classes:
            if any(other.has_body for other in self._declared(namespace, classes[0])):
                needs = [("defined", namespace, classes[0])]
            needs += [("member", name) for name in each.names[:1] if name != classes[-1]]
        elif each.is_specialization and each.names:
            if any(self._declared(namespace, each.names[0])):
                needs = [("declared", namespace, each.names[0])]
        elif each.names:
            self._name(entry)
            return
        elif each.kind != "effect":
            needs = [("visible", namespace)]
        self.unnamed.append((entry, needs))

    def _declared(self, namespace: Namespace, name: str) -> Iterator[Declaration]:
        return (
            each.declaration for each in self.named.get(name, ()) if each.namespace == namespace
        )

    def types_needed(self, entry: Entry) -> Iterator[Fact]:
        """Yields the types that an overload or a specialization cannot be chosen without."""
        for argument in entry.declaration.arguments:
            fact = None if self._can_convert(argument) else self.class_named(entry, argument.name)
            if fact and all(self.class_named(entry, name) for name in argument.within):
                yield fact

    def _can_convert(self, argument: Argument) -> bool:
        return argument.converts and argument.name.rpartition("::")[2] in self._convertible

    def class_named(self, entry: Entry, qualified: str) -> Fact | None:
        """Returns None if the name, as `entry` uses it, could be anything but a class or enum."""
        *qualifiers, name = qualified.split("::")
        within = self.namespaces.around(entry.namespace) | self.namespaces.around(
            entry.block.namespace
        )
        for qualifier in qualifiers:
            if any(each.namespace in within for each in self.named.get(qualifier, ())):
                return None
            within = self.namespaces.named(within, qualifier)
        found = [each for each in self.named.get(name, ()) if each.namespace in within]
        if any(each.declaration.kind == "using" for each in found):
            found = [each for each in self.named[name] if each.declaration.kind != "using"]
        types = [each for each in found if each.declaration.kind not in ("function", "variable")]
        # An enumeration's further names are its values.
        others = (each.declaration for each in types)
        if not types or any(each.kind == "alias" or each.names[0] != name for each in others):
            return None
        homes = {each.namespace for each in types}
        return ("type", homes.pop() if len(homes) == 1 else None, name)

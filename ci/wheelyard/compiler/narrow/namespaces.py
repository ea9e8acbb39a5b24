"""Which namespaces a name is looked up in."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from wheelyard.compiler.narrow.outline import INLINE

Namespace = tuple[str, ...]
"""An inline or unnamed namespace counts as the one around it."""
GLOBAL: Namespace = ()


@dataclass
class Namespaces:
    """Those of the headers. Each `using namespace` counts from the start of the file."""

    children: dict[str, dict[Namespace, Namespace]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    """What a name leads to from each namespace that has it."""
    imports: dict[Namespace, set[Namespace]] = field(default_factory=lambda: defaultdict(set))
    _around: dict[Namespace, frozenset[Namespace]] = field(default_factory=dict)

    def open(self, parent: Namespace, name: str) -> Namespace:
        """Returns the namespace that `namespace name {` leads into."""
        child = parent if name.startswith(INLINE) else (*parent, name)
        # An inline namespace stays one when it is opened again without the word.
        return self.children[name.removeprefix(INLINE)].setdefault(parent, child)

    def add_directive(self, scope: Namespace, alias: str | None, target: Iterable[str]) -> None:
        found = self.around(scope)
        for name in target:
            found = self.named(found, name)
        self.imports[self.open(scope, alias) if alias else scope].update(found)
        self._around.clear()

    def around(self, scope: Namespace) -> frozenset[Namespace]:
        """Returns the namespaces whose names need no qualifier in `scope`."""
        if scope not in self._around:
            self._around[scope] = self._with_imports(_outwards(scope))
        return self._around[scope]

    def split(self, scope: Namespace, qualifiers: list[str]) -> tuple[Namespace, list[str]]:
        """Returns the namespace of a name that is declared with qualifiers, and its classes."""
        for number, name in enumerate(qualifiers):
            known = self.children.get(name, {})
            parents = [scope] if number else _outwards(scope)
            child = next((known[each] for each in parents if each in known), None)
            if child is None:
                return scope, qualifiers[number:]
            scope = child
        return scope, []

    def named(self, within: frozenset[Namespace], name: str) -> frozenset[Namespace]:
        """Returns the namespaces in which `name::x` is looked up."""
        if not (known := self.children.get(name)):
            return frozenset()
        return self._with_imports(child for parent, child in known.items() if parent in within)

    def opening(self, visible: frozenset[Namespace], names: Iterable[str]) -> frozenset[Namespace]:
        """Returns `visible` with all that these names lead to, in any order."""
        names = [name for name in names if name in self.children]
        while visible != (more := visible.union(*(self.named(visible, name) for name in names))):
            visible = more
        return visible

    def _with_imports(self, namespaces: Iterable[Namespace]) -> frozenset[Namespace]:
        found = set(namespaces)
        pending = list(found)
        while pending:
            new = self.imports.get(pending.pop(), set()) - found
            found |= new
            pending += new
        return frozenset(found)


def _outwards(scope: Namespace) -> list[Namespace]:
    return [scope[:length] for length in range(len(scope), -1, -1)]

"""Follows a build script's statements, to see where its values come from. Nothing is run.

Where a condition cannot be decided, both branches count, and a name holds all that either gives
it. No exception is taken to be raised.
"""

import ast
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from wheelyard.errors import SettingsError
from wheelyard.git import Git
from wheelyard.source.versioning import library
from wheelyard.source.versioning.sites import TextFile
from wheelyard.source.versioning.values import (
    UNKNOWN,
    Content,
    Function,
    Imported,
    Items,
    Names,
    Script,
    Value,
    Values,
    derived,
    either,
    items_of,
    joined,
    known,
    text,
    truth,
)

IMPORT_FOLDERS = ("", "src", "python")
_MOST_STEPS = 200_000
_DEEPEST = 12


@dataclass
class Tracer:
    """Reads the scripts of one package."""

    folder: Path
    top: Path
    """No file outside this folder is read."""
    environ: Names
    """Its variables are those that the settings or the script set. All others count as unset."""
    setups: list[Names] = field(default_factory=list)
    """These are the keywords of each call of `setup` that was reached."""
    _modules: dict[Path, Names] = field(default_factory=dict)
    _files: dict[Path, TextFile | None] = field(default_factory=dict)
    _steps: int = 0
    _active: list[object] = field(default_factory=list)

    @classmethod
    def of(cls, root: Path, path: str = ".", env: Mapping[str, str] | None = None) -> Self:
        """`path` is the package's folder within the project's."""
        root = root.resolve()
        top = next((each for each in (root, *root.parents) if (each / ".git").exists()), root)
        environ = Names({name: text(value) for name, value in (env or {}).items()})
        return cls(root / path, top, environ)

    def read(self, name: str | Path) -> TextFile | None:
        """Returns None for a file that a clone lacks, such as one that an earlier build wrote."""
        path = Path(os.path.normpath(self.folder / name))
        if path not in self._files:
            is_there = path.is_relative_to(self.top) and os.path.isfile(path)
            is_there = is_there and not self._is_ignored(path)
            self._files[path] = TextFile.read(path) if is_there else None
        return self._files[path]

    def _is_ignored(self, path: Path) -> bool:
        git, ignored = Git(self.folder), ("ls-files", "--others", "--ignored", "--exclude-standard")
        # A repository that the project merely lies in may ignore all of it.
        return bool(git.ask(*ignored, "--", path)) and (
            self.folder == self.top or bool(git.ask("ls-files"))
        )

    def module(self, file: TextFile, name: str = "module") -> Names:
        if file.path not in self._modules:
            self._modules[file.path] = names = Names(
                {"__name__": text(name), "__file__": text(file.path)}
            )
            self.execute(file, names)
        return self._modules[file.path]

    def execute(self, file: TextFile, names: Names) -> None:
        script = Script(file)
        self._enter(script, _Frame(self, script, names), script.tree.body)

    def find_module(self, name: str, folders: Iterable[Path] = ()) -> TextFile | None:
        for folder in folders or (self.folder / each for each in IMPORT_FOLDERS):
            path = folder.joinpath(*name.split("."))
            if file := self.read(path / "__init__.py") or (name and self.read(f"{path}.py")):
                return file
        return None

    def take_step(self) -> bool:
        """Returns False once a script has taken so long that all the rest counts as unknown."""
        self._steps += 1
        return self._steps <= _MOST_STEPS

    def resolve(self, values: Values) -> Values:
        """Replaces the names of the project's own modules by what they hold."""
        return either(
            one
            for each in values
            for one in (self._imported(each) if isinstance(each, Imported) else (each,))
        )

    def _imported(self, imported: Imported) -> Values:
        folders = list(filter(None, [imported.folder]))
        module, _, name = imported.name.rpartition(".")
        if imported == Imported("os.environ"):
            return (self.environ,)
        if imported in self._active or not self.take_step():
            return (UNKNOWN,)
        self._active.append(imported)
        try:
            parent = self.find_module(module, folders) if module or folders else None
            found = self.lookup(self.module(parent), name) if parent else None
            if found and found != (UNKNOWN,):
                return found
            if file := self.find_module(imported.name, folders):
                return (self.module(file),)
        except SettingsError:  # it may be written for a newer Python than this one
            return (UNKNOWN,)
        finally:
            self._active.pop()
        return (UNKNOWN,) if parent or folders else (imported,)

    def lookup(self, names: Names, name: str) -> Values | None:
        for each in self._with_stars(names, set()):
            if name in each.bound:
                return self.resolve(each.bound[name])
        return self.lookup(names.outer, name) if names.outer else None

    def _with_stars(self, names: Names, seen: set[Names]) -> Iterator[Names]:
        """Yields these names, and then the modules that `import *` has added, the last first."""
        seen.add(names)
        yield names
        for each in reversed(names.stars):
            with suppress(SettingsError):
                file = self.find_module(each.name, list(filter(None, [each.folder])))
                if file and (module := self.module(file)) not in seen:
                    yield from self._with_stars(module, seen)

    def call(self, function: Function, arguments: Sequence[Values], keywords: Names) -> Values:
        declared, scope = function.node.args, Names(outer=function.scope)
        frame = _Frame(self, function.script, scope)
        positional = [each.arg for each in (*declared.posonlyargs, *declared.args)]
        only_named = [each.arg for each in declared.kwonlyargs]
        defaults = (
            *zip(reversed(positional), reversed(declared.defaults), strict=False),
            *zip(only_named, declared.kw_defaults, strict=True),
        )
        scope.bound |= dict.fromkeys((*positional, *only_named), (UNKNOWN,))
        scope.bound |= {name: frame.value(node) for name, node in defaults if node}
        scope.bound |= dict(zip(positional, arguments, strict=False))
        rest = Names(is_complete=keywords.is_complete)
        for name, values in keywords.bound.items():
            (scope if name in (*positional, *only_named) else rest).bound[name] = values
        if declared.vararg:
            scope.bound[declared.vararg.arg] = (Items(tuple(arguments[len(positional) :])),)
        if declared.kwarg:
            scope.bound[declared.kwarg.arg] = (rest,)
        self._enter(function.node, frame, function.node.body)
        return either(frame.returned)

    def _enter(self, what: object, frame: "_Frame", body: Sequence[ast.stmt]) -> None:
        if what in self._active or len(self._active) > _DEEPEST or not self.take_step():
            frame.returned.append(UNKNOWN)
            frame.names.is_complete = False
            return
        self._active.append(what)
        try:
            if not frame.run(body):
                frame.returned.append(None)
        except RecursionError:  # an expression of thousands of parts
            frame.returned.append(UNKNOWN)
        finally:
            self._active.pop()


@dataclass
class _Frame:
    tracer: Tracer
    script: Script
    names: Names
    is_certain: bool = True
    """This says whether every run of the script comes here."""
    returned: list[Value] = field(default_factory=list)
    global_names: set[str] = field(default_factory=set)

    def run(self, body: Sequence[ast.stmt]) -> bool:
        """Returns whether the function has ended for certain."""
        return any(self._statement(node) for node in body)

    def _statement(self, node: ast.stmt) -> bool:
        match node:
            case ast.Return(value):
                self.returned += self.value(value) if value else (None,)
                return True
            case ast.If(test, body, otherwise):
                if (answer := truth(self.value(test))) is not None:
                    return self.run(body if answer else otherwise)
                return all([self._perhaps.run(body), self._perhaps.run(otherwise)])
            case ast.Try(body, _, otherwise, final):
                return self.run([*body, *otherwise, *final])
            case ast.With(items, body):
                for item in items:
                    self._bind(item.optional_vars, self.value(item.context_expr))
                return self.run(body)
            case ast.For(target, source, body, otherwise):
                self._bind(target, _elements(self.value(source)))
                self._perhaps.run([*body, *otherwise])
            case ast.While(_, body):
                self._perhaps.run(body)
            case ast.Match(_, cases):
                for case in cases:
                    self._perhaps.run(case.body)
            case _:
                self._simple_statement(node)
        return False

    @property
    def _perhaps(self) -> "_Frame":
        return replace(self, is_certain=False)

    def _simple_statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign(targets, value):
                values = self.value(value)
                for target in targets:
                    self._bind(target, values)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._bind(target, self.value(value))
            case ast.AugAssign(target, operator, value):
                self._bind(target, self.value(ast.BinOp(target, operator, value)))
            case ast.Expr(value):
                self.value(value)
            case ast.Global(names):
                self.global_names.update(names)
            case ast.FunctionDef(name):
                self.assign(self.names, name, (Function(node, self.script, self.names),))
            case ast.ClassDef(name, _, _, body):
                members = Names(outer=self.names)
                _Frame(self.tracer, self.script, members).run(body)
                self.assign(self.names, name, (members,))
            case ast.Import(aliases):
                for each in aliases:
                    name = each.name if each.asname else each.name.partition(".")[0]
                    self.assign(self.names, each.asname or name, (Imported(name),))
            case ast.ImportFrom(module, aliases, level):
                folder = self.script.file.path.parents[:level][-1] if level else None
                for each in aliases:
                    if each.name == "*":
                        self.names.stars.append(Imported(module or "", folder))
                    else:
                        imported = Imported(".".join(filter(None, [module, each.name])), folder)
                        self.assign(self.names, each.asname or each.name, (imported,))

    def assign(self, names: Names, name: str, values: Values) -> None:
        unset = (None,) if names is self.tracer.environ else ()
        earlier = () if self.is_certain else names.bound.get(name, unset)
        names.bound[name] = either((*earlier, *values))

    def _bind(self, target: ast.expr | None, values: Values) -> None:
        match target:
            case ast.Name(name):
                self.assign(self.globals if name in self.global_names else self.names, name, values)
            case ast.Tuple(parts) | ast.List(parts):
                items = items_of(values) or ()
                for index, part in enumerate(parts):
                    self._bind(part, items[index] if len(items) == len(parts) else derived(values))
            case ast.Subscript(owner, key):
                entry = known(self.value(key))
                for names in self.value(owner):
                    if isinstance(names, Names) and entry is not None:
                        self.assign(names, entry, values)
                    elif isinstance(names, Names):
                        names.is_complete = False

    @property
    def globals(self) -> Names:
        names = self.names
        while names.outer:
            names = names.outer
        return names

    def value(self, node: ast.expr) -> Values:
        match node:
            case _ if not self.tracer.take_step():
                return (UNKNOWN,)
            case ast.Constant(None | bool() as constant):
                return (constant,)
            case ast.Constant(str() | int()):
                return (self.script.literal(node),)
            case ast.Name(name):
                return self.tracer.lookup(self.names, name) or (Imported(name),)
            case ast.NamedExpr(target, value):
                self._bind(target, values := self.value(value))
                return values
            case ast.Yield(ast.expr() as value):  # as a context manager does
                self.returned += self.value(value)
            case ast.Attribute(owner, name):
                return self._attribute(self.value(owner), name)
            case ast.Subscript(owner, key):
                return self._subscript(self.value(owner), key)
            case ast.Call():
                return self._call(node)
            case ast.JoinedStr(parts):
                return joined(
                    text(each.value) if isinstance(each, ast.Constant) else self.value(each)
                    for each in parts
                )
            case ast.FormattedValue(value, _, None):
                return self.value(value)
            case ast.BinOp(left, operator, right):
                return library.operation(self.value(left), operator, self.value(right))
            case ast.Tuple(parts) | ast.List(parts):
                return (Items(self._spread(parts)),)
            case ast.Dict(keys, parts):
                names = [(known(self.value(key)) or "") if key else None for key in keys]
                return (self._table(zip(names, parts, strict=True)),)
            case ast.GeneratorExp(part, [loop]) | ast.ListComp(part, [loop]):
                return self._comprehension(part, loop)
        return self._choice(node)

    def _choice(self, node: ast.expr) -> Values:
        match node:
            case ast.IfExp(test, first, second):
                answer = truth(self.value(test))
                taken = [first] * (answer is not False) + [second] * (answer is not True)
                return either(one for each in taken for one in self.value(each))
            case ast.BoolOp(operator, [*parts, last]):
                decisive, found = isinstance(operator, ast.Or), list[Value]()
                for values in map(self.value, parts):
                    found += [each for each in values if truth((each,)) in (None, decisive)]
                    if truth(values) is decisive:
                        return either(found)
                return either([*found, *self.value(last)])
            case ast.UnaryOp(ast.Not(), operand):
                if (answer := truth(self.value(operand))) is not None:
                    return (not answer,)
            case ast.Compare(left, [comparison], [right]):
                return library.compare(self.value(left), comparison, self.value(right))
        return (UNKNOWN,)

    def _attribute(self, owners: Values, name: str) -> Values:
        found: list[Value] = []
        for owner in owners:
            if isinstance(owner, Imported):
                found += self.tracer.resolve((Imported(f"{owner.name}.{name}"),))
            elif isinstance(owner, Names):
                found += self.tracer.lookup(owner, name) or self._submodule(owner, name)
            else:
                found += library.attribute(owner, name)
        return either(found)

    def _submodule(self, package: Names, name: str) -> Values:
        path = Path(known(package.bound.get("__file__", ())) or "")
        if path.name != "__init__.py":
            return (UNKNOWN,)
        return self.tracer.resolve((Imported(name, path.parent),))

    def _subscript(self, owners: Values, key: ast.expr) -> Values:
        if (items := items_of(owners)) is not None:
            try:
                if not isinstance(key, ast.Slice):
                    return items[int(known(self.value(key)) or ast.literal_eval(key))]
                ends = (
                    ast.literal_eval(each or "None") for each in (key.lower, key.upper, key.step)
                )
                return (Items(items[slice(*ends)]),)
            except (IndexError, TypeError, ValueError):
                return (UNKNOWN,)
        name = known(self.value(key)) or ""
        return either(one for each in owners for one in self._item(each, name))

    def _item(self, owner: Value, name: str) -> Values:
        found = self.tracer.lookup(owner, name) if isinstance(owner, Names) else None
        return found or derived((owner,))

    def _spread(self, nodes: Iterable[ast.expr]) -> tuple[Values, ...]:
        spread: list[Values] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items = items_of(values := self.value(node.value))
                spread += [derived(values)] if items is None else items
            else:
                spread.append(self.value(node))
        return tuple(spread)

    def _table(self, entries: Iterable[tuple[str | None, ast.expr]]) -> Names:
        """An entry without a name is one with `**`."""
        table = Names()
        for name, node in entries:
            if name is None:
                _Frame(self.tracer, self.script, table).update(table, self.value(node))
            else:
                table.bound[name] = self.value(node)
        return table

    def update(self, table: Names, others: Values) -> None:
        frame = self if len(others) == 1 else self._perhaps
        for other in others:
            table.is_complete &= isinstance(other, Names) and other.is_complete
            for name, values in list(other.bound.items()) if isinstance(other, Names) else ():
                frame.assign(table, name, values)

    def _comprehension(self, part: ast.expr, loop: ast.comprehension) -> Values:
        source = self.value(loop.iter)
        if (items := items_of(source)) is None or loop.ifs:
            return derived(source)
        inner, results = _Frame(self.tracer, self.script, Names(outer=self.names)), []
        for item in items:
            inner._bind(loop.target, item)
            results.append(inner.value(part))
        return (Items(tuple(results)),)

    def _call(self, node: ast.Call) -> Values:
        call = library.Call(
            self.tracer,
            self._spread(node.args),
            self._table((each.arg, each.value) for each in node.keywords),
        )
        if not isinstance(node.func, ast.Attribute):
            return self._apply(self.value(node.func), call)
        found: list[Value] = []
        for owner in self.value(node.func.value):
            if isinstance(owner, Names):
                found += self._method_of_names(owner, node.func.attr, call)
            elif isinstance(owner, Imported):
                found += self._apply(self._attribute((owner,), node.func.attr), call)
            else:
                found += call.method(owner, node.func.attr)
        return either(found)

    def _method_of_names(self, owner: Names, name: str, call: library.Call) -> Values:
        key = known(call.argument(0)) or ""
        match name:
            case "update":
                for other in (*call.arguments, (call.keywords,)):
                    self.update(owner, other)
                return (None,)
            case "setdefault" if key not in owner.bound:
                self.assign(owner, key, call.argument(1))
                return call.argument(1)
            case "get" | "pop" | "setdefault" if name not in owner.bound:
                absent = call.argument(1, "default") if key and owner.is_complete else (UNKNOWN,)
                found = self.tracer.lookup(owner, key) or (None,)
                return either(one for each in found for one in (absent if each is None else [each]))
            case "copy" | "load_module":
                return (replace(owner, bound=dict(owner.bound)),)
        return self._apply(self._attribute((owner,), name), call)

    def _apply(self, functions: Values, call: library.Call) -> Values:
        found: list[Value] = []
        for function in functions:
            if isinstance(function, Function):
                found += self.tracer.call(function, call.arguments, call.keywords)
            elif isinstance(function, Imported):
                found += self._built_in(function.name, call)
            else:
                found += derived(*call.arguments)
        return either(found)

    def _built_in(self, name: str, call: library.Call) -> Values:
        """These are the functions that read or change variables. `library` has the others."""
        match name.rpartition(".")[2]:
            case "setup":
                self.tracer.setups.append(call.keywords)
            case "locals" | "vars" if not call.arguments:
                return (self.names,)
            case "getenv":
                return self._method_of_names(self.tracer.environ, "get", call)
            case "globals":
                return (self.globals,)
            case "getattr":
                return self._attribute(call.argument(0), known(call.argument(1)) or "")
            case "dict":
                self._method_of_names(table := Names(), "update", call)
                return (table,)
            case "exec":
                scope = call.arguments[-1][0] if call.arguments[1:] else self.names
                for code in call.argument(0) if isinstance(scope, Names) else ():
                    assert isinstance(scope, Names)
                    if isinstance(code, Content):
                        self._execute(code.file, scope)
            case _:
                return call.function(name)
        return (None,)

    def _execute(self, file: TextFile, scope: Names) -> None:
        try:
            self.tracer.execute(file, scope)
        except SettingsError:  # the script may pick only some of its lines
            scope.is_complete = False


def _elements(values: Values) -> Values:
    if (items := items_of(values)) is not None:
        return either(one for each in items for one in each)
    return derived(values)

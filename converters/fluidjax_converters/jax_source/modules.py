"""A module's source as top-level statements, each with the globals that it mentions."""

from __future__ import annotations

import ast
import builtins
import dataclasses
import functools
import importlib
import inspect
import itertools
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeGuard

from fluidjax.errors import UnsupportedError
from fluidjax.ops import registry
from fluidjax.ops.traits import Traits
from fluidjax_converters.jax_source.scopes import global_names

OWN_PACKAGES = ("fluidjax", "fluidjax_converters")
_NOT_FOR_CALLS = {"ignores", "supports", "limits", *(x.name for x in dataclasses.fields(Traits))}


class Symbol(NamedTuple):
    """A top-level name of a module; with no name, the module itself."""

    module: str
    name: str = ""


class Mention(NamedTuple):
    """Where a statement spells a global, in bytes of its module's source."""

    start: int
    end: int
    spelling: str
    symbol: Symbol | None  # None for a builtin
    shadowed: frozenset[str]


@dataclasses.dataclass(eq=False)
class Statement:
    """A top-level statement.

    Attributes:
        defines: The names that it binds, or to which it attaches a rule for derivatives.
        registrations: The spans to leave out when the op's function is only called plainly.
        traits: The spans to leave out always: keywords of `op` that no call depends on.
    """

    module: Module
    node: ast.stmt
    start: int
    end: int
    defines: list[str]
    is_block: bool
    mentions: list[Mention]
    registrations: list[tuple[int, int]]
    traits: list[tuple[int, int]]


def is_own(module: str) -> bool:
    return module.partition(".")[0] in OWN_PACKAGES


@functools.cache
def parse(name: str) -> Module:
    module = importlib.import_module(name)
    try:
        return Module(module, inspect.getsource(module))
    except (OSError, TypeError):
        raise UnsupportedError(f"the source of {name} is not available") from None


class Module:
    def __init__(self, module: types.ModuleType, source: str) -> None:
        self.name, self._live, self.source = module.__name__, module, source.encode()
        self._lines = self.source.splitlines(keepends=True)
        self._starts = [0, *itertools.accumulate(map(len, self._lines))]
        body = ast.parse(self.source).body
        self.imports = {name: symbol for node in body for name, symbol in self._imports(node)}
        self._body = [node for node in body if _defined(node)]
        self.names = {name for node in self._body for name in _defined(node)}
        self.functions = {x.name: x for x in self._body if isinstance(x, ast.FunctionDef)}

    def value_of(self, name: str) -> Any:
        return vars(self._live)[name] if name in vars(self._live) else getattr(builtins, name)

    @functools.cached_property
    def statements(self) -> list[Statement]:
        return [self._statement(node) for node in self._body]

    def resolve(self, name: str) -> Symbol | None:
        """What a global name stands for, followed through our own modules' imports."""
        if name in self.names:
            return Symbol(self.name, name)
        value, symbol = vars(self._live).get(name), self.imports.get(name)
        if isinstance(value, types.ModuleType) and is_own(value.__name__):
            return Symbol(value.__name__)
        if symbol and is_own(symbol.module):
            return parse(symbol.module).resolve(symbol.name)
        if symbol is None and name in vars(self._live):
            raise UnsupportedError(f"{self.name}.{name} is not defined at the top of its module")
        return symbol

    def _imports(self, node: ast.stmt) -> Iterator[tuple[str, Symbol]]:
        if isinstance(node, ast.Import):
            for alias in node.names:
                spelling = alias.asname or alias.name.partition(".")[0]
                yield spelling, Symbol(alias.name if alias.asname else spelling)
        elif isinstance(node, ast.ImportFrom):
            package = (self._live.__package__ or "").rsplit(".", max(node.level - 1, 0))[0]
            origin = ".".join(filter(None, [package if node.level else "", node.module]))
            for alias in node.names:
                yield alias.asname or alias.name, Symbol(origin, alias.name)

    def _span(self, node: Any) -> tuple[int, int]:
        start = self._starts[node.lineno - 1] + node.col_offset
        return start, self._starts[node.end_lineno - 1] + node.end_col_offset

    def _statement(self, node: ast.stmt) -> Statement:
        decorators = getattr(node, "decorator_list", [])
        first = min(x.lineno for x in (node, *decorators)) - 1
        while first and self._lines[first - 1].startswith(b"#"):
            first -= 1
        owners = {x.value: x for x in ast.walk(node) if isinstance(x, ast.Attribute)}
        mentions = [self._mention(name, owners, local) for name, local in global_names(node)]
        mentions += self._quoted_types(node)
        is_block = isinstance(node, ast.FunctionDef | ast.ClassDef)
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            keyword = b"def " if isinstance(node, ast.FunctionDef) else b"class "
            at, own = self._span(node)[0] + len(keyword), Symbol(self.name, node.name)
            mentions.append(Mention(at, at + len(node.name.encode()), node.name, own, frozenset()))
        registrations = [
            (self._starts[x.lineno - 1], self._starts[x.end_lineno])
            for x in decorators
            if self._registers(x)
        ]
        value = getattr(node, "value", None)
        if isinstance(value, ast.Call) and self._registers(value.func):
            (start, end), function = self._span(value), self._span(value.args[0])
            registrations += [(start, function[0]), (function[1], end)]
        span = self._starts[first], self._starts[node.end_lineno or node.lineno]
        traits = [where for x in ast.walk(node) if self._declares(x) for where in self._traits(x)]
        return Statement(
            self, node, *span, _defined(node), is_block, mentions, registrations, traits
        )

    def _traits(self, call: ast.Call) -> Iterator[tuple[int, int]]:
        """Each such keyword, from the comma before it."""
        for before, argument in itertools.pairwise([*call.args, *call.keywords]):
            if isinstance(argument, ast.keyword) and argument.arg in _NOT_FOR_CALLS:
                yield self.source.index(b",", self._span(before)[1]), self._span(argument)[1]

    def _mention(
        self, name: ast.Name, owners: dict[ast.expr, ast.Attribute], local: frozenset[str]
    ) -> Mention:
        node: ast.expr = name
        symbol, spelling = self.resolve(name.id), name.id
        while symbol and is_own(symbol.module) and not symbol.name:
            node = owners[node]
            symbol, spelling = parse(symbol.module).resolve(node.attr), node.attr
        return Mention(*self._span(node), spelling, symbol, local)

    def _quoted_types(self, node: ast.stmt) -> Iterator[Mention]:
        for owner in ast.walk(node):
            hint = getattr(owner, "annotation", None) or getattr(owner, "returns", None)
            name = hint.value if isinstance(hint, ast.Constant) else None
            if isinstance(name, str) and (symbol := self.resolve(name)):
                yield Mention(*self._span(hint), name, symbol, frozenset())

    def _registers(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Call) and self._is_op(node.func)

    def _declares(self, node: ast.AST) -> TypeGuard[ast.Call]:
        """Whether this calls `op`, or applies it partially."""
        return isinstance(node, ast.Call) and any(map(self._is_op, [node.func, *node.args[:1]]))

    def _is_op(self, node: ast.expr) -> bool:
        """Whether this names `op`, or a partial application of it."""
        if isinstance(node, ast.Attribute | ast.Name):
            value: Any = self._live
            for name in ast.unparse(node).split("."):
                value = inspect.getattr_static(value, name, None)
            return (value.func if isinstance(value, functools.partial) else value) is registry.op
        return False


class Revision(Module):
    """Some statements of a module, written anew."""

    def __init__(self, original: Module, source: str) -> None:
        super().__init__(original._live, source)
        self._original = original

    def resolve(self, name: str) -> Symbol | None:
        return self._original.resolve(name)


class Assembly(Module):
    """Functions whose globals come from many modules, and are spelt as `symbols` has them."""

    def __init__(self, name: str, source: str, symbols: Mapping[str, Symbol]) -> None:
        super().__init__(types.ModuleType(name), source)
        self._symbols = {spelling.replace("@", "__"): x for spelling, x in symbols.items()}

    def resolve(self, name: str) -> Symbol | None:
        return self._symbols.get(name)

    def _mention(
        self, name: ast.Name, owners: dict[ast.expr, ast.Attribute], local: frozenset[str]
    ) -> Mention:
        spelling = name.id.rpartition("__")[0]
        return Mention(*self._span(name), spelling, self._symbols[name.id], local)


def _defined(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name, *(name for x in node.decorator_list for name in _rule_owner(x))]
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return _rule_owner(node.value.func)
    targets = node.targets if isinstance(node, ast.Assign) else []
    targets = [node.target] if isinstance(node, ast.AnnAssign | ast.AugAssign) else targets
    return [x.id for target in targets for x in ast.walk(target) if isinstance(x, ast.Name)]


def _rule_owner(node: ast.expr) -> list[str]:
    """The `f` of `f.defjvp` or `f.defvjp`."""
    if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
        return [node.value.id] if node.attr.startswith("def") else []
    return []

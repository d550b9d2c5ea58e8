"""What is left of a function, given the notes of its calls.

In that syntax a local variable is spelt `name#3` and a global `name@3`, so that the bodies of
several functions can be joined without a clash.
"""

from __future__ import annotations

import ast
import contextlib
import copy
import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax.numpy as jnp

from fluidjax.values.arrays import is_comparable
from fluidjax_converters.jax_source.modules import Assembly, Symbol, is_own, parse
from fluidjax_converters.jax_source.partial import tidying
from fluidjax_converters.jax_source.partial.evaluation import Notes
from fluidjax_converters.jax_source.partial.functions import (
    TooHard,
    default_nodes,
    parameters,
    signature,
    variables,
)
from fluidjax_converters.jax_source.partial.pruning import Pruner
from fluidjax_converters.jax_source.partial.tidying import Residual, base_of, load
from fluidjax_converters.jax_source.partial.values import key_of, truth
from fluidjax_converters.jax_source.scopes import bound_names

MODULE = f"{__package__}.this_model"
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_LONGEST_LITERAL = 48


@dataclasses.dataclass
class Namespace:
    """The globals of residual functions, and those of the functions that have been given names.

    Attributes:
        symbols: What each spelling stands for.
        functions: The text of each function of `MODULE`.
    """

    symbols: dict[str, Symbol] = dataclasses.field(default_factory=dict)
    functions: dict[str, str] = dataclasses.field(default_factory=dict)
    spellings: dict[Symbol, str] = dataclasses.field(default_factory=dict)
    defined: dict[tuple[str, str], Symbol] = dataclasses.field(default_factory=dict)
    numbers: Iterator[int] = dataclasses.field(default_factory=itertools.count)

    def local(self, name: str) -> str:
        return f"{base_of(name)}#{next(self.numbers)}"

    def refer(self, symbol: Symbol, name: str) -> ast.Name:
        spelling = self.spellings.setdefault(symbol, f"{name}@{len(self.spellings)}")
        self.symbols[spelling] = symbol
        return load(spelling)

    def module(self) -> Assembly:
        return Assembly(MODULE, "\n\n\n".join(self.functions.values()) + "\n", self.symbols)

    def define(self, wish: str, residual: Residual) -> Symbol:
        """The function with this body. Its globals are spelt `name__3`."""
        text = tidying.printed(residual)
        if (wish, text) not in self.defined:
            numbered = (f"{wish.rstrip('_')}_{number}" for number in itertools.count(2))
            name = next(x for x in itertools.chain([wish], numbered) if x not in self.functions)
            self.functions[name] = text.replace("def _(", f"def {name}(", 1)
            self.defined[wish, text] = Symbol(MODULE, name)
        return self.defined[wish, text]


def residual(notes: Notes, namespace: Namespace, first_only: bool = False) -> Residual:
    """The function, less what its calls did not need; with `first_only`, all but one result."""
    return _Rewriter(notes, namespace, {}, first_only).function()


def literal(value: Any) -> ast.expr | None:
    if type(value) in (tuple, list):
        items = [x for x in map(literal, value) if x]
        kind = ast.Tuple if type(value) is tuple else ast.List
        return kind(items, ast.Load()) if len(items) == len(value) else None
    if type(value) in (int, float) and math.isfinite(value):
        is_negative = math.copysign(1, value) < 0
        return ast.UnaryOp(ast.USub(), ast.Constant(-value)) if is_negative else ast.Constant(value)
    return ast.Constant(value) if value is None or type(value) in (bool, str) else None


class _Rewriter(Pruner):
    def __init__(
        self, notes: Notes, namespace: Namespace, outer: Mapping[str, str], first_only: bool = False
    ) -> None:
        super().__init__(self._noted_truth)
        self._notes, self._namespace, self._first_only = notes, namespace, first_only
        self._node, self._module = notes.function.node, notes.function.module
        self._variables = variables(self._node)
        self._scope = {**outer, **{x: namespace.local(x) for x in sorted(self._variables.names)}}
        self._depth, self._can_hoist = 0, True

    def function(self) -> Residual:
        names = {name: self._scope[name] for name in parameters(self._node)}
        has_docstring = ast.get_docstring(self._node) is not None
        self.extend(self._node.body[has_docstring:])
        keywords = frozenset(x.arg for x in self._node.args.kwonlyargs)
        return tidying.tidied(Residual(names, keywords, self.lines))

    def _noted_truth(self, node: ast.expr) -> bool | None:
        truths = set(map(truth, self._notes.values.get(node, ())))
        return truths.pop() if len(truths) == 1 and node not in self._notes.effects else None

    @contextlib.contextmanager
    def _within(self, names: Sequence[str] = (), can_hoist: bool = False) -> Iterator[None]:
        """Inside, `names` are variables of a scope of their own."""
        saved = self._scope, self._can_hoist
        self._scope = self._scope | {name: self._namespace.local(name) for name in names}
        self._can_hoist = can_hoist
        yield
        self._scope, self._can_hoist = saved

    def block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        self._depth += 1
        with self._within(can_hoist=True):
            lines = super().block(statements)
        self._depth -= 1
        return lines

    def perhaps(self, node: ast.expr) -> ast.expr:
        with self._within():
            return self.expression(node)

    def statement(self, node: ast.stmt) -> None:
        match node:
            case (
                ast.Assign(targets=[target], value=source)
                | ast.AnnAssign(target=target, value=ast.expr() as source)
            ):
                self._assign(target, self.expression(source))
            case ast.AnnAssign():
                pass
            case ast.Expr(value=source):
                value = self.expression(source)
                self.lines += [ast.Expr(value)] * tidying.has_effects(value)
            case ast.Return(value=ast.expr() as source) if self._first_only:
                value = self._first(source)
                self.lines.append(ast.Return(value))
            case ast.FunctionDef():
                self._local_function(node)
            case ast.While():
                with self._within():
                    super().statement(node)
            case _:
                super().statement(node)

    def _first(self, node: ast.expr) -> ast.expr:
        kinds = self._notes.values.get(getattr(node, "func", node), [None])
        if isinstance(node, ast.Call) and node.args and all(hasattr(x, "_fields") for x in kinds):
            node = ast.Tuple(node.args, ast.Load())
        return ast.Subscript(self.expression(node), ast.Constant(0), ast.Load())

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        """Outside branches and loops, each assignment makes a new variable."""
        lasting = self._variables.captured | self._variables.volatile
        for name in bound_names([target]) if self._depth == 0 else ():
            if name not in lasting:
                self._scope[name] = self._namespace.local(name)
        self.lines.append(tidying.assignment(self.expression(target), value))

    def _local_function(self, node: ast.FunctionDef) -> None:
        first_only, self._first_only = self._first_only, False
        result = copy.copy(node)
        result.name, result.returns = self._scope[node.name], None
        result.decorator_list = list(map(self.perhaps, node.decorator_list))
        with self._scoped(node, sorted(variables(node).names)) as result.args:
            result.body = self.block(node.body) or [ast.Pass()]
        self._first_only = first_only
        self.lines.append(result)

    @contextlib.contextmanager
    def _scoped(
        self, node: ast.FunctionDef | ast.Lambda, names: Sequence[str]
    ) -> Iterator[ast.arguments]:
        """The arguments of a local function, which keep their names: callers may spell them."""
        bare = copy.copy(node.args)
        for field, value in ast.iter_fields(bare):
            if isinstance(value, ast.arg):
                setattr(bare, field, ast.arg(value.arg))
            elif field.endswith("args"):
                setattr(bare, field, [ast.arg(x.arg) for x in value])
        with self._within():
            arguments = self.copied(bare)
        with self._within(names):
            self._scope |= {name: name for name in parameters(node)}
            yield arguments

    def expression(self, node: ast.expr) -> ast.expr:
        if (constant := self._constant(node)) is not None:
            return constant
        if isinstance(node, ast.Name):
            return (
                ast.Name(self._scope[node.id], node.ctx)
                if node.id in self._scope
                else self._global(node)
            )
        if isinstance(node, ast.Attribute) and (member := self._member(node)):
            return member
        if isinstance(node, ast.Call):
            return self._call(node)
        if isinstance(node, ast.Lambda):
            with self._scoped(node, ()) as arguments:
                return ast.Lambda(arguments, self.expression(node.body))
        if isinstance(node, _COMPREHENSIONS):
            outermost = self.expression(node.generators[0].iter)
            with self._within(list(bound_names(x.target for x in node.generators))):
                result: Any = self.copied(node)
            result.generators[0].iter = outermost
            return result  # type: ignore[no-any-return]
        return super().expression(node)

    def _constant(self, node: ast.expr) -> ast.expr | None:
        values = self._notes.values.get(node)
        if not values or node in self._notes.effects or len(set(map(key_of, values))) > 1:
            return None
        if values[0] is jnp:
            return self._namespace.refer(Symbol(jnp.__name__), "jnp")
        # A formula says more than the number that it gives.
        if isinstance(values[0], float) and not isinstance(node, ast.Name):
            return None
        result = literal(values[0])
        return result if result and len(repr(values[0])) <= _LONGEST_LITERAL else None

    def _global(self, node: ast.Name) -> ast.expr:
        symbol = self._module.resolve(node.id)
        if symbol and is_own(symbol.module) and not symbol.name:
            raise TooHard
        return self._namespace.refer(symbol or Symbol("builtins", node.id), node.id)

    def _member(self, node: ast.Attribute) -> ast.expr | None:
        """`checks.check`, as one global."""
        if isinstance(node.value, ast.Name) and node.value.id not in self._scope:
            owner = self._module.resolve(node.value.id)
            if owner and is_own(owner.module) and not owner.name:
                member = parse(owner.module).resolve(node.attr)
                return member and self._namespace.refer(member, node.attr)
        return None

    def _call(self, node: ast.Call) -> ast.expr:
        if self._notes.idle.get(node) == {True} and node not in self._notes.effects:
            is_method = isinstance(node.func, ast.Attribute) and not all(
                callable(x) for x in self._notes.values[node.func]
            )
            return self.expression(node.func.value if is_method else node.args[0])  # type: ignore[attr-defined]
        callees = list(self._notes.callees.get(node, {}).values())
        inlined = self._inlined(node, callees[0]) if len(callees) == 1 and callees[0] else None
        if inlined:
            return inlined
        result: ast.Call = self.copied(node)
        # What was never reached is not known to be harmless.
        is_pure = node in self._notes.values and node not in self._notes.effects
        return result if is_pure else tidying.with_effects(result)

    def _inlined(self, node: ast.Call, notes: Notes) -> ast.expr | None:
        """The callee's residual, in place if it is straight, and otherwise as a function."""
        callee, given = notes.function, self._arguments(node, notes)
        if given is None or callee.node.name == is_comparable.__name__:
            return None
        is_local = callee.closure is not None
        if is_local and callee.node not in self._node.body:
            return None
        rewriter = _Rewriter(notes, self._namespace, self._scope if is_local else {})
        rest = rewriter.function()
        self.has_pruned |= rewriter.has_pruned
        is_straight = rest.expression or (self._can_hoist and rest.is_straight)
        # A function that has lost no branch reads best as it was written.
        if not is_straight and (is_local or not rewriter.has_pruned):
            return None
        dropped = [x for name, x in given.items() if name not in rest.parameters]
        if any(x in self._notes.effects for x in dropped):
            return None
        defaults = _Rewriter(notes, self._namespace, {})
        defaults._scope = {}
        arguments = {
            name: self.expression(given[name])
            if name in given
            else defaults.expression(default_nodes(callee.node)[name])
            for name in rest.parameters
        }
        if (expression := rest.applied(arguments)) is not None:
            return expression
        if self._can_hoist and rest.is_straight:
            self.lines += [
                tidying.assignment(ast.Name(local, ast.Store()), arguments[name])
                for name, local in rest.parameters.items()
            ]
            *lines, last = rest.body if rest.returns else [*rest.body, ast.Return(literal(None))]
            self.lines += lines
            return last.value or ast.Constant(None)  # type: ignore[attr-defined]
        if is_local:
            return None
        symbol = self._namespace.define(callee.node.name, rest)
        call = ast.Call(
            self._namespace.refer(symbol, symbol.name),
            [x for name, x in arguments.items() if name not in rest.keywords],
            [ast.keyword(name, x) for name, x in arguments.items() if name in rest.keywords],
        )
        return tidying.with_effects(call) if node in self._notes.effects else call

    def _arguments(self, node: ast.Call, notes: Notes) -> dict[str, ast.expr] | None:
        """The expression for each parameter, if that can be told."""
        declared, positional = notes.function.node.args, list[ast.expr]()
        if declared.vararg or declared.kwarg or not all(x.arg for x in node.keywords):
            return None
        for argument in node.args:
            if not isinstance(argument, ast.Starred):
                positional.append(argument)
                continue
            values = self._notes.values[argument.value]
            lengths = {len(x) if type(x) is tuple else None for x in values}
            if not isinstance(argument.value, ast.Name) or len(lengths) > 1 or None in lengths:
                return None
            for index in range(len(values[0])):
                positional.append(ast.Subscript(argument.value, ast.Constant(index), ast.Load()))
        keywords = {x.arg or "": x.value for x in node.keywords}
        return signature(notes.function).bind(*positional, **keywords).arguments

"""The syntax of a function, and what can be told from that alone."""

from __future__ import annotations

import ast
import collections
import dataclasses
import functools
import inspect
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from fluidjax_converters.jax_source.modules import Module, is_own, parse
from fluidjax_converters.jax_source.partial.values import Unknown
from fluidjax_converters.jax_source.scopes import bound_names

MUTATORS = frozenset(
    "append extend insert pop remove sort reverse clear add discard update setdefault".split()
)
# What reads its variables later than where it stands.
DEFERRED = (ast.FunctionDef, ast.Lambda, ast.GeneratorExp)
_NOT_FOLLOWED = (
    *(ast.With, ast.Try, ast.Match, ast.ClassDef, ast.Global, ast.Nonlocal, ast.Delete),
    *(ast.Import, ast.ImportFrom, ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await),
)


class TooHard(Exception):
    """A function does something that cannot be followed safely."""


@dataclasses.dataclass(frozen=True, eq=False)
class Function(Unknown):
    """A function of ours.

    Attributes:
        closure: For a local function, the variables of the one around it.
    """

    node: ast.FunctionDef
    module: Module
    defaults: Mapping[str, Any]
    closure: Mapping[str, Any] | None = None


def parameters(node: ast.FunctionDef | ast.Lambda) -> list[str]:
    return [x.arg for x in ast.iter_child_nodes(node.args) if isinstance(x, ast.arg)]


def signature(function: Function) -> inspect.Signature:
    given, kind = function.node.args, inspect.Parameter
    groups = [
        (kind.POSITIONAL_OR_KEYWORD, [*given.posonlyargs, *given.args]),
        (kind.VAR_POSITIONAL, filter(None, [given.vararg])),
        (kind.KEYWORD_ONLY, given.kwonlyargs),
        (kind.VAR_KEYWORD, filter(None, [given.kwarg])),
    ]
    return inspect.Signature(
        [
            kind(x.arg, how, default=function.defaults.get(x.arg, kind.empty))
            for how, group in groups
            for x in group
        ]
    )


def default_nodes(node: ast.FunctionDef) -> dict[str, ast.expr]:
    given = node.args
    positional = zip(
        reversed([*given.posonlyargs, *given.args]), given.defaults[::-1], strict=False
    )
    pairs = [*positional, *zip(given.kwonlyargs, given.kw_defaults, strict=True)]
    return {x.arg: default for x, default in pairs if default}


def source_of(value: Any) -> Function | None:
    """The function's syntax, if it is ours and plain enough to follow."""
    return _source_of(value) if isinstance(value, types.FunctionType) else None


@functools.cache
def _source_of(value: types.FunctionType) -> Function | None:
    if not is_own(value.__module__) or value.__closure__ or hasattr(value, "__wrapped__"):
        return None
    module = parse(value.__module__)
    node = module.functions.get(value.__qualname__)
    if node is None or any(isinstance(x, _NOT_FOLLOWED) for x in ast.walk(node)):
        return None
    given = inspect.signature(value).parameters.values()
    return Function(node, module, {p.name: p.default for p in given if p.default is not p.empty})


def mutated(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """The variables whose objects these statements may change in place."""
    for node in (x for root in nodes for x in ast.walk(root)):
        owner: ast.expr | None = None
        match node:
            case ast.Subscript(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
                owner = node.value
            case ast.Call(func=ast.Attribute(value=receiver, attr=name)) if name in MUTATORS:
                owner = receiver
            case ast.Call(func=ast.Name(id="next"), args=[iterator, *_]):
                owner = iterator
        while isinstance(owner, ast.Subscript):
            owner = owner.value
        if isinstance(owner, ast.Name):
            yield owner.id


@dataclasses.dataclass(frozen=True)
class Variables:
    """A function's local variables.

    Attributes:
        volatile: Those that it changes in place, of which nothing is ever known.
        settled: Those that are bound only once.
        captured: Those that a local function or a generator reads.
    """

    names: frozenset[str]
    volatile: frozenset[str]
    settled: frozenset[str]
    captured: frozenset[str]


@functools.cache
def variables(node: ast.FunctionDef) -> Variables:
    counts = collections.Counter([*parameters(node), *bound_names(node.body)])
    inside = [x for statement in node.body for x in ast.walk(statement)]
    counts.update(bound_names(x for x in inside if isinstance(x, ast.For | ast.While)))
    deferred = [x for x in inside if isinstance(x, DEFERRED)]
    captured = {x.id for root in deferred for x in ast.walk(root) if isinstance(x, ast.Name)}
    return Variables(
        frozenset(counts),
        frozenset(mutated(node.body)) & counts.keys(),
        frozenset(name for name, count in counts.items() if count == 1),
        frozenset(captured),
    )

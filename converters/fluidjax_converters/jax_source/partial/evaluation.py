"""Running a function's syntax on partly known values, and noting what each expression gives.

Where a condition is unknown, both branches run. So whatever is noted holds for any feed.
"""

from __future__ import annotations

import ast
import collections
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp

from fluidjax.ops import checks
from fluidjax.values.arrays import namespace
from fluidjax_converters.jax_source.partial import libraries
from fluidjax_converters.jax_source.partial.functions import (
    MUTATORS,
    Function,
    TooHard,
    default_nodes,
    parameters,
    signature,
    source_of,
    variables,
)
from fluidjax_converters.jax_source.partial.values import (
    UNKNOWN,
    Items,
    Tensor,
    Unknown,
    is_known,
    join,
    leaves,
    truth,
)
from fluidjax_converters.jax_source.scopes import bound_names
from fluidjax_converters.jax_source.trimming import TUNED

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.Invert: operator.invert,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda x, xs: x in xs,
    ast.NotIn: lambda x, xs: x not in xs,
}
_LONGEST_LOOP = 64
Environment = dict[str, Any]


@dataclasses.dataclass
class Notes:
    """What was seen in some calls of one function.

    Attributes:
        values: What each expression gave, each time.
        effects: The expressions that may raise on purpose, make a check, or change an object.
        callees: For each call of our own functions, the notes of each function that it called.
        idle: For each call of a library, whether it gave its argument back, each time.
    """

    function: Function
    values: dict[ast.AST, list[Any]] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(list)
    )
    effects: set[ast.AST] = dataclasses.field(default_factory=set)
    callees: dict[ast.AST, dict[ast.AST | None, Notes | None]] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(dict)
    )
    idle: dict[ast.AST, set[bool]] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(set)
    )


def evaluate(notes: Notes, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """What is known of the result of one more call."""
    return _Frame(notes, notes.function, ()).run(arguments, keywords)


class _Frame:
    def __init__(self, notes: Notes, function: Function, callers: tuple[ast.AST, ...]) -> None:
        self._notes, self._function, self._stack = notes, function, (*callers, function.node)
        self._variables = variables(function.node)
        self._env: Environment = dict(function.closure or {})
        self._results: list[Any] = []
        self.effects = 0

    def run(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        try:
            given = signature(self._function).bind(*arguments, **keywords)
        except TypeError as error:
            raise TooHard from error
        given.apply_defaults()
        self._env |= dict.fromkeys(self._variables.names, UNKNOWN)
        for name, value in given.arguments.items():
            self._bind(name, value, is_shared=True)
        if self._block(self._function.node.body):
            self._results.append(None)
        return functools.reduce(join, self._results or [UNKNOWN])

    def _bind(self, name: str, value: Any, is_shared: bool = False) -> None:
        if name in self._variables.volatile:
            if is_shared and isinstance(value, list | dict | set):
                raise TooHard  # A change would show under another name too.
            value = UNKNOWN
        self._env[name] = value

    def _forget(self, nodes: Iterable[ast.AST]) -> None:
        self._env |= dict.fromkeys(bound_names(nodes), UNKNOWN)

    # Statements. Each returns whether the one after it can be reached.

    def _block(self, statements: Sequence[ast.stmt]) -> bool:
        return all(map(self._statement, statements))

    def _statement(self, node: ast.stmt) -> bool:
        match node:
            case ast.Assign(targets=targets, value=source):
                value = self._value(source)
                for target in targets:
                    self._assign(target, value, isinstance(source, ast.Name) or len(targets) > 1)
            case ast.AnnAssign(target=target, value=ast.expr() as source):
                self._assign(target, self._value(source), isinstance(source, ast.Name))
            case ast.AugAssign(target=target):
                old = self._env.get(getattr(target, "id", ""), UNKNOWN)
                old = UNKNOWN if isinstance(old, list | dict | set) else old
                self._assign(target, self._operated(node.op, old, self._value(node.value)))
            case ast.If():
                return self._branch(node)
            case ast.For() | ast.While():
                return self._loop(node)
            case ast.FunctionDef():
                self._bind(node.name, self._local_function(node))
            case ast.Return(value=source):
                self._results.append(self._value(source) if source else None)
                return False
            case ast.Raise() | ast.Assert():
                self._children(node)
                self.effects += 1
                return isinstance(node, ast.Assert)
            case ast.Expr(value=source):
                self._value(source)
        return True

    def _assign(self, target: ast.expr, value: Any, is_shared: bool = False) -> None:
        if isinstance(target, ast.Name):
            self._bind(target.id, value, is_shared)
        elif isinstance(target, ast.Tuple | ast.List):
            parts, items = target.elts, list(value) if isinstance(value, tuple | list) else []
            for at, part in enumerate(parts):
                if isinstance(part, ast.Starred) and isinstance(value, tuple | list):
                    end = len(items) - len(parts) + at + 1
                    items[at:end] = [items[at:end]]
            items = items if len(items) == len(parts) else [UNKNOWN] * len(parts)
            for part, item in zip(parts, items, strict=True):
                self._assign(part.value if isinstance(part, ast.Starred) else part, item)
        else:
            self._children(target)

    def _branch(self, node: ast.If) -> bool:
        taken = truth(self._value(node.test))
        if taken is not None:
            return self._block(node.body if taken else node.orelse)
        before, ends = self._env, []
        for block in node.body, node.orelse:
            self._env = dict(before)
            ends += [self._env] if self._block(block) else []
        if ends:
            self._env = {name: join(ends[0][name], ends[-1][name]) for name in before}
        return bool(ends)

    def _loop(self, node: ast.For | ast.While) -> bool:
        jumps = node.orelse or any(isinstance(x, ast.Break | ast.Continue) for x in ast.walk(node))
        items = _items(self._value(node.iter)) if isinstance(node, ast.For) else None
        if isinstance(node, ast.For) and items is not None and not jumps:
            for item in items:
                self._assign(node.target, item)
                if not self._block(node.body):
                    return False
            return True
        self._forget([node])
        if isinstance(node, ast.While):
            self._value(node.test)
        for block in node.body, node.orelse:
            self._block(block)
            self._forget([node])
        return True

    def _local_function(self, node: ast.FunctionDef | ast.Lambda) -> Any:
        """Note what holds of its body whoever calls it, and whenever."""
        outer, results, effects = self._env, self._results, self.effects
        is_lasting = (self._variables.settled | outer.keys() - self._variables.names).__contains__
        closure = {name: x if is_lasting(name) else UNKNOWN for name, x in outer.items()}
        self._env, self._results = closure | dict.fromkeys(parameters(node), UNKNOWN), []
        if isinstance(node, ast.Lambda):
            self._value(node.body)
        else:
            own, self._variables = self._variables, variables(node)
            self._forget(node.body)
            self._block(node.body)
            self._variables = own
        self._env, self._results, self.effects = outer, results, effects
        if isinstance(node, ast.Lambda) or node.decorator_list or default_nodes(node):
            return UNKNOWN
        return Function(node, self._function.module, {}, closure)

    # Expressions

    def _children(self, node: ast.AST) -> list[Any]:
        return [self._value(x) for x in ast.iter_child_nodes(node) if isinstance(x, ast.expr)]

    def _value(self, node: ast.expr) -> Any:
        before = self.effects
        value = self._compute(node)
        self._notes.values[node].append(value)
        if self.effects != before:
            self._notes.effects.add(node)
        return value

    def _compute(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name):
                return self._env[name] if name in self._env else self._global(name)
            case ast.Attribute(value=owner, attr=name):
                return libraries.attribute(self._value(owner), name)
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                items = self._spread(parts)
                kind = tuple if isinstance(node, ast.Tuple) else list
                return UNKNOWN if items is None else kind(items)
            case ast.Dict(keys=names, values=parts):
                keys = [self._value(name) if name else UNKNOWN for name in names]
                pairs = zip(keys, list(map(self._value, parts)), strict=True)
                return dict(pairs) if is_known(keys) else UNKNOWN
            case ast.Slice(lower=lower, upper=upper, step=step):
                bounds = [x and self._value(x) for x in (lower, upper, step)]
                return slice(*bounds) if is_known(bounds) else UNKNOWN
            case ast.Subscript():
                return self._safely(libraries.operated, operator.getitem, *self._children(node))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                holds = truth(self._value(operand))
                return UNKNOWN if holds is None else not holds
            case ast.UnaryOp(op=op) | ast.BinOp(op=op):
                return self._operated(op, *self._children(node))
            case ast.Compare(ops=ops):
                sides = self._children(node)
                answers = [self._operated(op, *sides[at : at + 2]) for at, op in enumerate(ops)]
                return libraries.called(all, [answers], {}) if ops[1:] else answers[0]
            case ast.BoolOp():
                return self._short_circuit(node)
            case ast.IfExp(test=test, body=body, orelse=orelse):
                if (taken := truth(self._value(test))) is None:
                    return join(self._value(body), self._value(orelse))
                return self._value(body if taken else orelse)
            case ast.ListComp() | ast.GeneratorExp() | ast.SetComp() | ast.DictComp():
                return self._comprehension(node)
            case ast.Lambda():
                return self._local_function(node)
            case ast.Call():
                return self._call(node)
        self._children(node)
        return UNKNOWN

    def _global(self, name: str) -> Any:
        module = self._function.module
        if module.resolve(name) == TUNED:
            return False
        value = module.value_of(name)
        return (
            UNKNOWN
            if isinstance(value, list | set)
            or (hasattr(value, "__array__") and not callable(value))
            else value
        )

    def _safely(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except (ArithmeticError, LookupError, TypeError, ValueError):
            self.effects += 1  # The source is to fail likewise, if it gets here.
            return UNKNOWN

    def _operated(self, op: ast.AST, *operands: Any) -> Any:
        return self._safely(libraries.operated, _OPERATORS[type(op)], *operands)

    def _short_circuit(self, node: ast.BoolOp) -> Any:
        decisive, candidates = isinstance(node.op, ast.Or), []
        for part in node.values:
            value = self._value(part)
            if truth(value) is not (not decisive) or part is node.values[-1]:
                candidates.append(value)
            if truth(value) is decisive:
                break
        return functools.reduce(join, candidates)

    def _spread(self, parts: Sequence[ast.expr]) -> list[Any] | None:
        groups = [
            _items(self._value(x.value)) if isinstance(x, ast.Starred) else [self._value(x)]
            for x in parts
        ]
        return None if None in groups else [item for group in groups for item in group or ()]

    def _comprehension(
        self, node: ast.ListComp | ast.GeneratorExp | ast.SetComp | ast.DictComp
    ) -> Any:
        results, certain = [], True

        def run(clauses: Sequence[ast.comprehension]) -> None:
            nonlocal certain
            if not clauses:
                results.append(self._children(node)[0])
                return
            items = _items(self._value(clauses[0].iter))
            certain &= items is not None
            for item in [UNKNOWN] if items is None else items:
                self._assign(clauses[0].target, item)
                truths = [truth(self._value(test)) for test in clauses[0].ifs]
                if False not in truths:
                    certain &= None not in truths
                    run(clauses[1:])

        outer, self._env = self._env, dict(self._env)
        run(node.generators)
        self._env = outer
        if not certain or isinstance(node, ast.DictComp):
            return UNKNOWN
        if isinstance(node, ast.SetComp):
            return set(results) if is_known(results) else UNKNOWN
        return Items(results) if isinstance(node, ast.GeneratorExp) else results

    def _call(self, node: ast.Call) -> Any:
        function, arguments = self._value(node.func), self._spread(node.args)
        given = [(x.arg, self._value(x.value)) for x in node.keywords]
        if any(name is None and not isinstance(value, dict) for name, value in given):
            arguments = None
        keywords = {
            name: value
            for key, x in (given if arguments is not None else ())
            for name, value in ([(key, x)] if key else x.items())
        }
        callees = self._notes.callees[node]
        own = function if isinstance(function, Function) else source_of(function)
        is_check = getattr(function, "__module__", "") == checks.__name__
        is_followed = own and self._stack.count(own.node) < 2 and function is not namespace
        if own and is_followed and arguments is not None and not is_check:
            notes = callees[own.node] = callees.get(own.node) or Notes(own)
            frame = _Frame(notes, own, self._stack)
            result = frame.run(arguments, keywords)
            self.effects += frame.effects
            return result
        callees[None] = None
        result = UNKNOWN if arguments is None else self._foreign(function, arguments, keywords)
        is_method = isinstance(function, libraries.Method)
        first = function.owner if is_method else arguments[0] if arguments else None
        self._notes.idle[node].add(isinstance(result, Tensor) and result is first)
        if result is UNKNOWN and _may_have_effects(node, function, arguments or ()):
            self.effects += 1
        return result

    def _foreign(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if function is namespace:
            on_device = any(isinstance(x, Tensor) and x.on_device for x in leaves(arguments))
            return jnp if on_device else UNKNOWN
        if function is checks.check:
            return None if arguments[0] is True else UNKNOWN
        if isinstance(function, type) and hasattr(function, "_fields"):
            return function(*arguments, **keywords)
        if isinstance(function, Unknown) and not isinstance(function, libraries.Method):
            return UNKNOWN
        return self._safely(libraries.called, function, arguments, keywords)


def _items(value: Any) -> list[Any] | None:
    is_listed = isinstance(value, tuple | list | range | dict | str)
    return list(value) if is_listed and len(value) <= _LONGEST_LOOP else None


def _may_have_effects(node: ast.Call, function: Any, arguments: Sequence[Any]) -> bool:
    """Libraries have none, unless they call back into our code."""
    if function is UNKNOWN and isinstance(node.func, ast.Attribute):
        return node.func.attr in MUTATORS
    if function is namespace or isinstance(function, libraries.Method):
        return False
    calls_back = any(isinstance(x, Function) or source_of(x) for x in arguments)
    is_library = libraries.package_of(function) in ("builtins", "math", "numpy", "jax")
    return calls_back or function is next or not is_library

"""Each op as the model uses it: one expression if that says it all, or else a function."""

from __future__ import annotations

import ast
import collections
import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fluidjax.ops.cpu.convolution import relayout
from fluidjax.ops.registry import OpDef
from fluidjax.ops.traits import POINTWISE
from fluidjax_converters.jax_source import idioms
from fluidjax_converters.jax_source.modules import Symbol
from fluidjax_converters.jax_source.partial import tidying
from fluidjax_converters.jax_source.partial.evaluation import Notes, evaluate
from fluidjax_converters.jax_source.partial.functions import (
    DEFERRED,
    Function,
    TooHard,
    parameters,
    source_of,
)
from fluidjax_converters.jax_source.partial.residual import Namespace, literal, residual
from fluidjax_converters.jax_source.partial.tidying import Residual
from fluidjax_converters.jax_source.partial.values import (
    UNKNOWN,
    Size,
    Tensor,
    is_formed,
    is_known,
    key_of,
    leaves,
    mapped,
    opened,
    probed,
)

# The libraries that a line of model.py may name, and how.
IMPORTS = {
    Symbol("math"): "math",
    Symbol("jax"): "jax",
    Symbol("jax.numpy"): "jnp",
    Symbol("numpy"): "np",
    Symbol("jax", "lax"): "lax",
}
_LONGEST_EXPRESSION = 60


@dataclasses.dataclass(frozen=True, eq=False)
class Application:
    """What is known of one call of an op's function."""

    definition: OpDef
    inputs: Sequence[Any]
    attributes: Mapping[str, Any]
    first_only: bool = False

    @functools.cached_property
    def key(self) -> Any:
        return self.definition.function, self.first_only, key_of([self.inputs, self.attributes])

    @property
    def variant(self) -> Any:
        """What calls have in common if they share a function: all but sizes and numbers."""

        def outline(x: Any) -> Any:
            return (x.shape and len(x.shape), x.on_device) if isinstance(x, Tensor) else x

        inputs = [list if isinstance(x, list) else outline(x) for x in self.inputs]
        modes = {name: x for name, x in self.attributes.items() if not is_numeric(name, x)}
        return self.definition.function, self.first_only, key_of([inputs, modes])


@dataclasses.dataclass(frozen=True)
class Variant:
    """A function of ops.py, with the inputs, by position, and the attributes that it takes."""

    symbol: Symbol
    inputs: Sequence[int]
    attributes: Sequence[str]


def is_numeric(name: str, value: Any) -> bool:
    """Whether an attribute is an amount, rather than a mode, an axis or a type."""
    is_mode = any(word in name for word in ("axis", "axes", "dim", "dtype", "version"))
    return not is_mode and all(type(x) in (int, float, Size) for x in leaves(value))


class Specializer:
    """Collects the calls of a model, and once it is `settled`, has a function for each variant."""

    def __init__(self) -> None:
        self.namespace = Namespace()
        self._results: dict[Any, Any] = {}
        self._expressions: dict[Any, Residual | None] = {}
        self._wanted: dict[Any, dict[Any, Application]] = collections.defaultdict(dict)
        self._variants: dict[Any, Variant] = {}

    def result(self, call: Application) -> Any:
        """What is known of the call's results."""
        if call.key not in self._results:
            result = UNKNOWN
            if function := _function([call]):
                with contextlib.suppress(TooHard):
                    result = evaluate(Notes(function), call.inputs, call.attributes)
            if not is_formed(next(leaves(result), None)):
                # NumPy's arrays would give the same shapes and dtypes.
                traced = probed(call.definition.function, call.inputs, call.attributes)
                traced = traced if is_known(call.attributes) else mapped(opened, traced)
                result = result if traced is UNKNOWN else traced
            self._results[call.key] = result
        return self._results[call.key]

    def expression(
        self,
        calls: Sequence[Application],
        inputs: Sequence[str],
        attributes: Mapping[str, Callable[[], str]],
        imported: Callable[[Symbol], str],
    ) -> str | None:
        """A short expression that serves all of `calls`, on inputs and attributes so spelt."""
        key = frozenset(call.key for call in calls)
        if key not in self._expressions:
            self._expressions[key] = self._expression(calls)
        if (rest := self._expressions[key]) is None:
            return None
        spelt = dict(zip(_input_names(calls[0].definition), inputs, strict=False))
        spelt |= {name: attributes[name]() for name in rest.parameters if name in attributes}
        if not spelt.keys() >= rest.parameters.keys():
            return None
        result = rest.applied({name: ast.parse(spelt[name], mode="eval").body for name in spelt})
        if result is None:
            return None
        symbols = {name: self.namespace.symbols[name] for name in _globals(result)}
        names = {name: tidying.load(imported(symbol)) for name, symbol in symbols.items()}
        return ast.unparse(tidying.substituted(result, names))

    def _expression(self, calls: Sequence[Application]) -> Residual | None:
        # Trying must leave no function behind.
        trial = dataclasses.replace(self.namespace, functions={}, defined={})
        rest = _residual(calls, trial)
        if not rest or not (expression := rest.expression):
            return None
        symbols = [self.namespace.symbols[name] for name in _globals(expression)]
        is_plain = all(symbol in IMPORTS or symbol.module == "builtins" for symbol in symbols)
        is_plain &= not any(
            isinstance(x, (*DEFERRED, ast.comprehension)) for x in ast.walk(expression)
        )
        spelt = tidying.plainly(expression)
        if not is_plain or len(spelt) > _LONGEST_EXPRESSION:
            return None
        if not {name for name, _ in _given(calls[0])} <= rest.parameters.keys():
            return None
        # An activation's name says more than its formula.
        is_formula = (
            calls[0].definition.traits.layout is POINTWISE and len(re.findall(r"\bx\b", spelt)) > 1
        )
        return None if is_formula else rest

    def variant(self, calls: Sequence[Application]) -> Variant | None:
        """The function that serves `calls`. None means the op's own."""
        key = frozenset(call.variant for call in calls)
        self._wanted[key] |= {call.key: call for call in calls}
        return self._variants.get(key)

    def settle(self) -> None:
        groups = {key: list(calls.values()) for key, calls in self._wanted.items()}
        for key, calls in groups.items():
            if rest := _residual(calls, self.namespace):
                function = calls[0].definition.function
                others = [x[0] for x in groups.values() if x[0].definition.function is function]
                self._variants[key] = self._defined(_name(calls[0], others), rest, calls[0])

    def _defined(self, name: str, rest: Residual, call: Application) -> Variant:
        """An input stays a parameter even if nothing reads it, lest its line be left unused."""
        inputs = {
            x: at
            for at, x in enumerate(_input_names(call.definition))
            if x in rest.parameters or x in dict(_given(call))
        }
        attributes = [x for x in rest.parameters if x not in inputs]
        kept = {
            x: rest.parameters.get(x) or self.namespace.local(x) for x in (*inputs, *attributes)
        }
        defaults = {x: literal(value) for x, value in call.definition.defaults.items()}
        defaults = {x: value for x, value in defaults.items() if value}
        rest = dataclasses.replace(rest, parameters=kept, defaults=defaults)
        return Variant(self.namespace.define(name, rest), list(inputs.values()), attributes)


def _function(calls: Sequence[Application]) -> Function | None:
    """The idiom that suits all of these calls, or else the op's own function."""
    function = source_of(calls[0].definition.function)
    spelt, *others = {idioms.idiom(x.definition, x.inputs, x.attributes) for x in calls}
    return idioms.returning(function, spelt) if function and spelt and not others else function


def _residual(calls: Sequence[Application], namespace: Namespace) -> Residual | None:
    function = _function(calls)
    if function is None or function.node.args.vararg or function.node.args.kwarg:
        return None
    # By its name, a change of layout is told from the model's own transposes.
    if calls[0].definition.function is relayout:
        return None
    notes = Notes(function)
    try:
        for call in {call.key: call for call in calls}.values():
            evaluate(notes, call.inputs, call.attributes)
        rest = residual(notes, namespace, calls[0].first_only)
        tidying.printed(rest)
    except TooHard:
        return None
    return rest


def _input_names(definition: OpDef) -> list[str]:
    function = source_of(definition.function)
    return parameters(function.node)[: len(definition.inputs)] if function else []


def _given(call: Application) -> list[tuple[str, Any]]:
    pairs = zip(_input_names(call.definition), call.inputs, strict=True)
    return [(name, value) for name, value in pairs if any(x is not None for x in leaves(value))]


def _globals(expression: ast.expr) -> list[str]:
    return [x.id for x in ast.walk(expression) if isinstance(x, ast.Name) and "@" in x.id]


def _name(call: Application, variants: Sequence[Application]) -> str:
    """The op's name, after the first mode that sets this variant apart, as in `max_pool`."""
    name = call.definition.function.__name__
    for attribute, value in call.attributes.items():
        differs = any(other.attributes[attribute] != value for other in variants)
        differs |= attribute.endswith("_type") and attribute not in call.definition.defaults
        if isinstance(value, str) and value.isidentifier() and value.isascii() and differs:
            return f"{value.lower()}_{name}"
    return name

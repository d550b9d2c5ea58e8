"""A jaxpr as ONNX nodes, by one rule for each primitive."""

import functools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend import core

from fluidjax.numpy_tier.equations import (
    IDENTITIES,
    as_numpy,
    called_jaxpr,
    rule_and_params,
)
from fluidjax.numpy_tier.rules.table import frozen, physical
from fluidjax_converters.onnx_model.graph import Graph, Tensor, is_static
from fluidjax_converters.onnx_model.staging import onnx_p, spec

Function = TypeVar("Function", bound=Callable[..., Any])

# A constant is worked out now, unless that would grow the file by more elements than this.
_MOST_GROWTH = 1024

# The named scope that `OnnxSizes` opens for each op.
_OP_SCOPE = re.compile(r"\w+#\d+")

_RULES: dict[str, Callable[..., Any]] = {}


def rule(primitives: str) -> Callable[[Function], Function]:
    """Register `(graph, result, *tensors, **params) -> tensor`, or with lists for both."""

    def register(function: Function) -> Function:
        _RULES.update(dict.fromkeys(primitives.split(), function))
        return function

    return register


def rewrite(primitives: str) -> Callable[[Function], Function]:
    """Register a JAX function `(result, *arrays, **params)` of simpler primitives and operators."""

    def register(function: Function) -> Function:
        def lowered(graph: Graph, result: Any, *inputs: Tensor, **params: Any) -> Any:
            specs = [spec(x.shape, x.dtype) for x in inputs]
            jaxpr = jax.make_jaxpr(lambda *xs: function(result, *xs, **params))(*specs)
            outputs = lower(graph, jaxpr, inputs)
            return outputs if isinstance(result, list) else outputs[0]

        rule(primitives)(lowered)
        return function

    return register


def lower(
    graph: Graph, closed: Any, arguments: Sequence[Tensor], captured: Sequence[Tensor] | None = None
) -> list[Tensor]:
    """Add the nodes of a jaxpr. `captured` stands for its constants, if those were traced."""
    jaxpr, origin = getattr(closed, "jaxpr", closed), graph.origin
    if captured is None:
        constants = zip(getattr(closed, "consts", ()), jaxpr.constvars, strict=True)
        captured = [graph.constant(as_numpy(x, var.aval)) for x, var in constants]
    env = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*captured, *arguments], strict=True))

    def read(atom: Any) -> Tensor:
        is_literal = isinstance(atom, core.Literal)
        return graph.constant(as_numpy(atom.val, atom.aval)) if is_literal else env[atom]

    for equation in _needed(jaxpr):
        graph.origin = [origin, *_OP_SCOPE.findall(str(equation.source_info.name_stack))][-1]
        avals: list[Any] = [var.aval for var in equation.outvars]
        results = [spec(aval.shape, physical(aval.dtype)) for aval in avals]
        outputs = _lower_equation(graph, equation, results, list(map(read, equation.invars)))
        for var, output, result in zip(equation.outvars, outputs, results, strict=True):
            env[var] = output.like(result)
            if equation.primitive is onnx_p:
                graph.learn_sizes(env[var])
    graph.origin = origin
    return list(map(read, jaxpr.outvars))


def _inner_jaxprs(equation: core.JaxprEqn) -> Iterator[Any]:
    for param in jax.tree.leaves(list(equation.params.values())):
        if hasattr(jaxpr := getattr(param, "jaxpr", param), "eqns"):
            yield jaxpr


def _is_ours(equation: core.JaxprEqn) -> bool:
    """Whether it may guard the run or define a size, and so matter without being read."""
    inner = (each for jaxpr in _inner_jaxprs(equation) for each in jaxpr.eqns)
    return equation.primitive is onnx_p or any(map(_is_ours, inner))


def _needed(jaxpr: Any) -> list[core.JaxprEqn]:
    live, needed = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if not live.isdisjoint(map(id, equation.outvars)) or _is_ours(equation):
            needed.append(equation)
            live.update(map(id, equation.invars))
    return needed[::-1]


def _lower_equation(
    graph: Graph, equation: core.JaxprEqn, results: list[Any], inputs: list[Tensor]
) -> Sequence[Tensor]:
    primitive, params = equation.primitive, equation.params
    if primitive is onnx_p:
        return params["emit"](graph, *inputs)  # type: ignore[no-any-return]
    if called := called_jaxpr(primitive, params, [var.aval for var in equation.invars]):
        return lower(graph, called, inputs)
    if primitive.name in IDENTITIES:
        return inputs
    try:
        if any(x.dtype.kind == "c" for x in (*inputs, *results)):
            raise NotImplementedError("ONNX has no arithmetic on complex numbers")
        if _folds(equation, results, inputs):
            return list(map(graph.constant, _folded(equation, inputs)))
        if primitive.name not in _RULES:
            raise NotImplementedError(f"ONNX has no operator for {primitive.name}")
        apply = functools.partial(_RULES[primitive.name], graph, **params)
        return apply(results, *inputs) if primitive.multiple_results else [apply(*results, *inputs)]
    except NotImplementedError as reason:
        # Going on finds the others.
        graph.obstacles.setdefault(graph.origin, str(reason))
        return [Tensor(graph.new_name("missing")) for _ in results]


def _folds(equation: core.JaxprEqn, results: Sequence[Any], inputs: Sequence[Tensor]) -> bool:
    if any(x.constant is None for x in inputs) or not all(is_static(y.shape) for y in results):
        return False
    is_open = any(map(jax.export.is_symbolic_dim, jax.tree.leaves(list(equation.params.values()))))
    growth = sum(math.prod(y.shape) for y in results) - sum(x.constant.size for x in inputs)
    return growth <= _MOST_GROWTH and not is_open and not any(_inner_jaxprs(equation))


def _folded(equation: core.JaxprEqn, inputs: Sequence[Tensor]) -> list[np.ndarray]:
    before, after = ([v.aval for v in each] for each in (equation.invars, equation.outvars))
    numpy_rule, params = rule_and_params(equation.primitive, equation.params, before, after)
    with np.errstate(all="ignore"):
        values = numpy_rule.function(*(frozen(x.constant) for x in inputs), **params)
    values = values if equation.primitive.multiple_results else [values]
    return [as_numpy(x, aval) for x, aval in zip(values, after, strict=True)]

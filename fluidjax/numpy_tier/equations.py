"""A jaxpr as a flat list of equations, with the calls inlined and the needless ones dropped."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

import fluidjax.numpy_tier.rules  # noqa: F401
from fluidjax.numpy_tier.rules.indexing import DROP
from fluidjax.numpy_tier.rules.shapes import with_new_axes
from fluidjax.numpy_tier.rules.table import RULES, Aliasing, Rule, frozen, is_key, physical
from fluidjax.numpy_tier.sizes import Size, same_shape
from fluidjax.numpy_tier.xla import through_xla

# Primitives that run the jaxpr in one of these parameters, and those that return their operands.
_CALLS = frozenset(
    """jit pjit closed_call core_call eval_jaxpr custom_jvp_call custom_vjp_call
    checkpoint remat remat2""".split()
)
_CALLED = ("jaxpr", "call_jaxpr", "fun_jaxpr")
IDENTITIES = frozenset(
    "copy device_put name optimization_barrier stage stop_gradient random_clone".split()
)
_FOLDED = frozenset("reshape convert_element_type broadcast_to concatenate squeeze".split())
_LARGEST_FOLDED = 64


@dataclasses.dataclass(eq=False)
class Value:
    """A variable, or a constant."""

    shape: tuple[Any, ...]
    dtype: np.dtype[Any]
    constant: Any = None

    @classmethod
    def of(cls, aval: Any, constant: Any = None) -> Value:
        dtype = physical(aval.dtype)
        if constant is not None:
            constant = as_numpy(constant, aval)
            constant = frozen(constant) if constant.ndim else constant[()]
        return cls(tuple(aval.shape), dtype, constant)


@dataclasses.dataclass(eq=False)
class Equation:
    name: str
    rule: Rule
    inputs: list[Value]
    outputs: list[Value]
    params: dict[str, Any]
    multiple_results: bool = False
    has_effects: bool = False


def as_numpy(x: Any, aval: Any) -> np.ndarray:
    """A constant, as the rules take it."""
    if aval.dtype == jax.dtypes.float0:
        return np.zeros(aval.shape, bool)
    if is_key(aval.dtype) and isinstance(x, jax.Array):
        with jax.core.eval_context():
            x = RULES["random_wrap"].function(np.asarray(jax.random.key_data(x)))
    return np.asarray(x).astype(physical(aval.dtype), copy=False)


def called_jaxpr(primitive: Any, params: dict[str, Any], inputs: Sequence[Any]) -> Any:
    """The jaxpr that a primitive stands for, if it has one."""
    if primitive.name == "call_hi_primitive":  # Newer JAX keeps some library functions whole.
        return jax.make_jaxpr(functools.partial(primitive.to_lojax, **params))(*inputs)
    return (
        next(params[name] for name in _CALLED if name in params)
        if primitive.name in _CALLS
        else None
    )


def rule_and_params(
    primitive: core.Primitive, params: dict[str, Any], inputs: Sequence[Any], outputs: Sequence[Any]
) -> tuple[Rule, dict[str, Any]]:
    """The rule for one use of a primitive, and the keywords to give it."""
    rule = RULES.get(primitive.name)
    if rule is None or "threefry" not in str(getattr(params.get("impl"), "name", "threefry")):
        if any(isinstance(size, Size) for aval in inputs for size in aval.shape):
            raise TypeError(f"XLA needs the sizes of {primitive.name}'s operands")
        return Rule(functools.partial(through_xla, primitive, inputs), Aliasing.NONE, ()), params
    if outputs:
        types = [(tuple(aval.shape), physical(aval.dtype)) for aval in outputs]
        params = {**params, "out_dtype": types[0][1], "out_types": types}
    if primitive.name == "scan" and "num_consts" not in params:
        constants, carry, _ = params["ft_in"].unpack()
        params |= {"num_consts": len(constants), "num_carry": len(carry)}
    return rule, {name: params[name] for name in rule.params if name in params}


class Equations:
    """What one jaxpr computes.

    Attributes:
        all: The equations, in an order in which they can run.
    """

    def __init__(self, jaxpr: Any) -> None:
        self.all: list[Equation] = []
        self._narrow: dict[Value, Value] = {}
        self.inputs = [Value.of(var.aval) for var in getattr(jaxpr, "jaxpr", jaxpr).invars]
        self.outputs = self._inline(jaxpr, self.inputs)

    def needed_for(self, outputs: Iterable[Value], effects: bool = True) -> list[Equation]:
        live, needed = set(outputs), []
        for equation in reversed(self.all):
            if (effects and equation.has_effects) or not live.isdisjoint(equation.outputs):
                needed.append(equation)
                live.update(equation.inputs)
        return needed[::-1]

    def _inline(self, closed: Any, arguments: Sequence[Value]) -> list[Value]:
        jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
        env = dict(zip(jaxpr.invars, arguments, strict=True))
        env |= {v: Value.of(v.aval, x) for v, x in zip(jaxpr.constvars, constants, strict=True)}

        def read(atom: Any) -> Value:
            return Value.of(atom.aval, atom.val) if isinstance(atom, core.Literal) else env[atom]

        for equation in jaxpr.eqns:
            results = self._add(equation, list(map(read, equation.invars)))
            env.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _add(self, equation: core.JaxprEqn, inputs: list[Value]) -> list[Value]:
        primitive, avals = equation.primitive, [var.aval for var in equation.outvars]
        name, outputs = primitive.name, list(map(Value.of, avals))
        if called := called_jaxpr(primitive, equation.params, [v.aval for v in equation.invars]):
            return self._inline(called, inputs)
        if name in IDENTITIES or (
            name == "convert_element_type" and inputs[0].dtype == outputs[0].dtype
        ):
            return inputs
        if name == "broadcast_in_dim" and list(
            axes := equation.params["broadcast_dimensions"]
        ) == sorted(axes):
            return [self._broadcast(inputs[0], outputs[0], axes)]
        if name == "cotangent":
            self.all.append(Equation(name, RULES["empty"], [], outputs, equation.params))
            return outputs
        rule, params = rule_and_params(
            primitive, equation.params, [v.aval for v in equation.invars], avals
        )
        if name == "gather" and len(inputs[1].shape) == 1 and params["mode"] is not DROP:
            rule = RULES["gather_window"]
            params = {key: params[key] for key in rule.params}
        if rule.aliasing is Aliasing.ELEMENTWISE:
            # NumPy broadcasts by itself, as long as one operand has the result's shape.
            narrow = [self._narrow.get(x, x) for x in inputs]
            if any(same_shape(x.shape, outputs[0].shape) for x in narrow):
                inputs = narrow
        many, effects = primitive.multiple_results, bool(equation.effects)
        return self._append(Equation(name, rule, inputs, outputs, params, many, effects))

    def _broadcast(self, x: Value, result: Value, axes: Sequence[int]) -> Value:
        shape = with_new_axes(x.shape, len(result.shape), axes)
        if x.shape or same_shape(shape, result.shape):
            params, reshaped = {"new_sizes": shape}, Value(shape, x.dtype)
            (x,) = self._append(Equation("reshape", RULES["reshape"], [x], [reshaped], params))
        if same_shape(x.shape, result.shape):
            return x
        self._narrow[result] = x
        params = {"shape": result.shape}
        return self._append(Equation("broadcast_to", RULES["broadcast_to"], [x], [result], params))[
            0
        ]

    def _append(self, equation: Equation) -> list[Value]:
        """Add an equation, or work it out now if it is small and constant."""
        known = [x.constant for x in equation.inputs if x.constant is not None]
        sizes = [size for y in equation.outputs for size in y.shape]
        small = all(type(size) is int for size in sizes) and np.prod(sizes) <= _LARGEST_FOLDED
        plain = equation.rule.aliasing is Aliasing.ELEMENTWISE or equation.name in _FOLDED
        if plain and small and len(known) == len(equation.inputs):
            with np.errstate(all="ignore"):
                result = equation.rule.function(*known, **equation.params)
            return [Value.of(equation.outputs[0], result)]
        self.all.append(equation)
        return equation.outputs

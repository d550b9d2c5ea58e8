"""Primitives that work on each element alone."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.values.arrays import is_inexact
from fluidjax_converters.onnx_model.graph import Graph, Tensor, element_type
from fluidjax_converters.onnx_model.lowering import rewrite, rule
from fluidjax_converters.onnx_model.rules.shapes import expanded, reshaped
from fluidjax_converters.onnx_model.staging import emitted, spec

_OPERATORS = {
    **{name: name.title() for name in "add sub mul neg abs pow floor ceil sqrt exp log".split()},
    **{name: name.title() for name in "sin cos tan sinh cosh tanh erf".split()},
    **{name: name.title() for name in "asin acos atan asinh acosh atanh".split()},
    **{"add_any": "Add", "logistic": "Sigmoid", "eq": "Equal", "lt": "Less", "gt": "Greater"},
    **{"le": "LessOrEqual", "ge": "GreaterOrEqual"},
}
_LOGICAL = ("And", "Or", "Xor", "Not")


def computed_in(dtype: Any) -> np.dtype[Any]:
    """Engines have arithmetic for few types. Any other is widened to one of those, and back."""
    dtype = np.dtype(dtype)
    if dtype == jnp.bfloat16:
        return np.dtype(np.float32)
    if dtype.kind in "biu" and dtype.itemsize < 4:
        return np.dtype(np.int32)
    return np.dtype(np.int64) if dtype.kind == "u" else dtype


def _pointwise(type: str, graph: Graph, result: Any, *xs: Tensor, **attributes: Any) -> Tensor:
    """An operator on the operands as they were before broadcasting, which it does by itself."""
    xs = tuple(x.narrow or x for x in xs)
    shape = jnp.broadcast_shapes(*(x.shape for x in xs))
    if any(x.constant is None and len(x.shape) == len(shape) for x in xs):
        xs = tuple(x if x.constant is None else _without_leading_ones(graph, x) for x in xs)
    if type in (*_LOGICAL, "Cast", "BitShift"):
        y = graph.op(type, *xs, **attributes)
    else:
        dtype, conditions = computed_in(xs[-1].dtype), int(type == "Where")
        wide = [x if x.dtype == dtype else graph.cast(x, dtype) for x in xs[conditions:]]
        y = graph.op(type, *xs[:conditions], *wide, **attributes)
        y = y if dtype == xs[-1].dtype else graph.cast(y, result.dtype)
    return expanded(graph, Tensor(y.name, shape, result.dtype), result.shape)


def _without_leading_ones(graph: Graph, x: Tensor) -> Tensor:
    """Engines fuse a bias only if it is a vector."""
    first = next((axis for axis, size in enumerate(x.shape) if size != 1), len(x.shape))
    return reshaped(graph, x, x.shape[first:])


def pointwise(type: str, *xs: Array, **attributes: Any) -> Array:
    """An operator that broadcasts, and whose result has the dtype of its last operand."""
    result = spec(jnp.broadcast_shapes(*map(jnp.shape, xs)), xs[-1].dtype)
    y: Array = emitted(
        lambda g, *xs: [_pointwise(type, g, result, *xs, **attributes)], [result], *xs
    )[0]
    return y


def _as_operator(type: str, graph: Graph, result: Any, *xs: Tensor, **_: Any) -> Tensor:
    if xs[0].dtype == np.uint64 and type.startswith(("Less", "Greater")):
        # They are compared as int64, whose order is theirs once the top bit is flipped.
        top = graph.constant(np.uint64(2**63))
        xs = tuple(_bitwise("Xor", graph, x, x, top).like(x) for x in xs)
    return _pointwise(type, graph, result, *xs)


for _primitive, _type in _OPERATORS.items():
    rule(_primitive)(functools.partial(_as_operator, _type))


def _bitwise(type: str, graph: Graph, result: Any, *xs: Tensor) -> Tensor:
    return _pointwise(type if result.dtype == bool else f"Bitwise{type}", graph, result, *xs)


for _type in _LOGICAL:
    rule(_type.lower())(functools.partial(_bitwise, _type))


@rule("convert_element_type")
def convert_element_type(graph: Graph, result: Any, x: Tensor, **_: Any) -> Tensor:
    if x.dtype == result.dtype:
        return x
    return _pointwise("Cast", graph, result, x, to=element_type(result.dtype))


@rule("select_n")
def select_n(graph: Graph, result: Any, which: Tensor, *cases: Tensor) -> Tensor:
    y = cases[0]
    for index, case in enumerate(cases[1:], 1):
        chosen, flags = which, spec(which.shape, np.dtype(bool))
        if which.dtype != bool:
            number = graph.constant(np.array(index, which.dtype))
            chosen = _pointwise("Equal", graph, flags, which, number).like(flags)
        y = _pointwise("Where", graph, result, chosen, case, y).like(result)
    return y


@rewrite("ne")
def ne(result: Any, x: Array, y: Array) -> Array:
    return ~(x == y)


@rewrite("lt_to")
def less_with_nan_last(result: Any, x: Array, y: Array) -> Array:
    return (x < y) | (jnp.isnan(y) & ~jnp.isnan(x))


@rewrite("le_to")
def at_most_with_nan_last(result: Any, x: Array, y: Array) -> Array:
    return (x <= y) | jnp.isnan(y)


# ONNX Runtime's Max, Min and Sign are not exact for every int64.
@rewrite("max")
def maximum(result: Any, x: Array, y: Array) -> Array:
    return pointwise("Max", x, y) if is_inexact(x) else jnp.where(x > y, x, y)


@rewrite("min")
def minimum(result: Any, x: Array, y: Array) -> Array:
    return pointwise("Min", x, y) if is_inexact(x) else jnp.where(x < y, x, y)


@rewrite("sign")
def sign(result: Any, x: Array) -> Array:
    return pointwise("Sign", x) if is_inexact(x) else (x > 0).astype(x.dtype) - (x < 0)


@rewrite("clamp")
def clamp(result: Any, low: Array, x: Array, high: Array) -> Array:
    return jnp.minimum(jnp.maximum(x, low), high)


@rewrite("div")
def div(result: Any, x: Array, y: Array) -> Array:
    if x.dtype == np.uint64:
        # Half of `x` is an int64, and leaves the quotient short by at most 1.
        halved = lax.div((x >> 1).astype(np.int64), y.astype(np.int64)).astype(np.uint64) << 1
        quotient = jnp.where(y >> 63 == 0, halved, 0)
        return quotient + (x - quotient * y >= y)
    # An integer division by zero would kill the process. An op that minds it checks for it.
    return pointwise("Div", x, y if is_inexact(x) else jnp.where(y == 0, 1, y))


@rewrite("rem")
def rem(result: Any, x: Array, y: Array) -> Array:
    # With `fmod`, ONNX Runtime takes integers through float64.
    return pointwise("Mod", x, y, fmod=1) if is_inexact(x) else x - lax.div(x, y) * y


@rewrite("integer_pow")
def integer_pow(result: Any, x: Array, *, y: int) -> Array:
    if y <= 1:
        return x if y == 1 else jnp.ones_like(x) if y == 0 else 1 / x**-y
    root = x ** (y // 2)
    return root * root * x if y % 2 else root * root


@rewrite("square")
def square(result: Any, x: Array) -> Array:
    return x * x


@rewrite("rsqrt")
def rsqrt(result: Any, x: Array, **_: Any) -> Array:
    return pointwise("Reciprocal", jnp.sqrt(x))


@rewrite("exp2")
def exp2(result: Any, x: Array, **_: Any) -> Array:
    return lax.pow(jnp.full_like(x, 2), x)


@rewrite("log2")
def log2(result: Any, x: Array, **_: Any) -> Array:
    return jnp.log(x) / jnp.log(jnp.full_like(x, 2))


@rewrite("expm1")
def expm1(result: Any, x: Array, **_: Any) -> Array:
    return jnp.tanh(x / 2) * (jnp.exp(x) + 1)


@rewrite("log1p")
def log1p(result: Any, x: Array, **_: Any) -> Array:
    """The quotient makes up for what rounding the sum has lost."""
    total = 1 + x
    return jnp.where((total == 1) | (x == jnp.inf), x, jnp.log(total) * (x / (total - 1)))


@rewrite("erfc")
def erfc(result: Any, x: Array) -> Array:
    return 1 - lax.erf(x)


@rewrite("atan2")
def atan2(result: Any, y: Array, x: Array) -> Array:
    def is_negative(v: Array) -> Array:
        return (v < 0) | (1 / v < 0)

    ones = [jnp.where(is_negative(v), -1, 1).astype(v.dtype) for v in (y, x)]
    slope = jnp.where(y == 0, 0, jnp.where(abs(x) == abs(y), ones[0] * ones[1], y / x))
    return jnp.arctan(slope) + jnp.where(is_negative(x), np.pi * ones[0], 0)


@rewrite("is_finite")
def is_finite(result: Any, x: Array) -> Array:
    return abs(x) < jnp.inf


@rewrite("round")
def round_(result: Any, x: Array, *, rounding_method: lax.RoundingMethod) -> Array:
    if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN:
        return pointwise("Round", x)
    whole = jnp.floor(abs(x))
    return jnp.sign(x) * (whole + (abs(x) - whole >= 0.5))


@rewrite("reduce_precision")
def reduce_precision(result: Any, x: Array, *, exponent_bits: int, mantissa_bits: int) -> Array:
    for dtype in (np.float64, np.float32, np.float16):
        if (np.finfo(dtype).nexp, np.finfo(dtype).nmant) == (exponent_bits, mantissa_bits):
            return x.astype(dtype).astype(x.dtype)
    raise NotImplementedError(f"ONNX has no float of {mantissa_bits} bits' precision")


def _shift(direction: str, result: Any, x: Array, by: Array) -> Array:
    bits = 8 * x.dtype.itemsize
    unsigned = [v.astype(f"uint{bits}").astype(np.uint64) for v in (x, by)]
    shifted = pointwise("BitShift", *unsigned, direction=direction).astype(x.dtype)
    return jnp.where((by >= 0) & (by < bits), shifted, 0)


rewrite("shift_left")(functools.partial(_shift, "LEFT"))
rewrite("shift_right_logical")(functools.partial(_shift, "RIGHT"))


@rewrite("shift_right_arithmetic")
def shift_right_arithmetic(result: Any, x: Array, by: Array) -> Array:
    return jnp.where(x < 0, ~lax.shift_right_logical(~x, by), lax.shift_right_logical(x, by))


@rewrite("bitcast_convert_type")
def bitcast_convert_type(result: Any, x: Array, **_: Any) -> Array:
    old, new = 8 * x.dtype.itemsize, 8 * result.dtype.itemsize
    if not {x.dtype.kind, result.dtype.kind} <= {"i", "u"} or new > old:
        raise NotImplementedError(f"ONNX cannot read the bits of {x.dtype} as {result.dtype}")
    if new < old:
        x = x[..., None] >> np.arange(0, old, new, dtype=x.dtype)
    return x.astype(result.dtype)

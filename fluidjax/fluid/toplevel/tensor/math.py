"""Arithmetic, comparisons and reductions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fluidjax.fluid import layers
from fluidjax.fluid.framework import Variable, VarType, dtype_is_floating
from fluidjax.fluid.layers import (
    abs,
    acos,
    asin,
    atan,
    ceil,
    cos,
    exp,
    floor,
    log,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    reciprocal,
    round,
    rsqrt,
    scale,
    sin,
    sqrt,
    square,
    stanh,
    tanh,
)
from fluidjax.fluid.layers.builder import apply, scalar
from fluidjax.fluid.toplevel.paddle2 import new_op

__all__ = [
    "abs", "acos", "acosh", "add", "add_n", "all", "allclose", "amax", "amin", "any", "asin",
    "asinh", "atan", "atan2", "atanh", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor",
    "ceil", "clip", "cos", "cosh", "count_nonzero", "cumprod", "cumsum", "digamma", "divide",
    "equal", "equal_all", "erf", "erfinv", "exp", "expm1", "floor", "floor_divide", "floor_mod",
    "fmax", "fmin", "greater_equal", "greater_than", "increment", "isclose", "isfinite", "isinf",
    "isnan", "lerp", "less_equal", "less_than", "lgamma", "log", "log1p", "log2", "log10",
    "logical_and", "logical_not", "logical_or", "logical_xor", "logit", "logsumexp", "max",
    "maximum", "mean", "min", "minimum", "mod", "multiply", "neg", "norm", "not_equal", "pow",
    "prod", "reciprocal", "remainder", "round", "rsqrt", "scale", "sign", "sin", "sinh", "sqrt",
    "square", "stanh", "std", "subtract", "sum", "tan", "tanh", "trunc", "var",
]  # fmt: skip

Name = str | None
Layer = Callable[..., Variable]


def _unary(type: str) -> Layer:
    return lambda x, name=None: new_op(type, {"X": x})


def _binary(type: str) -> Layer:
    return lambda x, y, name=None: apply(type, name, X=x, Y=y, axis=-1)


def _comparison(type: str) -> Layer:
    def function(x: Variable, y: Any, name: Name = None) -> Variable:
        y = y if isinstance(y, Variable) else layers.fill_constant([1], x.dtype, y)
        return apply(type, name, X=x, Y=y, axis=-1)

    return function


def _later_binary(type: str) -> Layer:
    return lambda x, y, name=None: new_op(type, {"X": x, "Y": y})


def _later_reduction(type: str) -> Layer:
    def function(x: Variable, axis: Any = None, keepdim: bool = False, name: Name = None) -> Any:
        axes = [0] if axis is None else np.ravel(axis).tolist()
        return new_op(type, {"X": x}, dim=axes, keep_dim=keepdim, reduce_all=axis is None)

    return function


def _reduction(layer: Layer) -> Layer:
    return lambda x, axis=None, keepdim=False, name=None: layer(x, axis, keepdim, name)


cosh, expm1, log10, log2, sinh, tan = map(_unary, "cosh expm1 log10 log2 sinh tan".split())
acosh, asinh, atanh, trunc = map(_unary, "acosh asinh atanh trunc".split())
bitwise_not, digamma, erfinv, lgamma = map(_unary, "bitwise_not digamma erfinv lgamma".split())
erf, log1p, sign = map(_unary, ("erf", "log1p", "sign"))
isfinite, isinf, isnan = map(_unary, ("isfinite_v2", "isinf_v2", "isnan_v2"))
add, subtract = _binary("elementwise_add"), _binary("elementwise_sub")
multiply, divide = _binary("elementwise_mul"), _binary("elementwise_div")
maximum, minimum = _binary("elementwise_max"), _binary("elementwise_min")
floor_divide = _binary("elementwise_floordiv")
mod = remainder = floor_mod = _binary("elementwise_mod")
equal, not_equal = _comparison("equal"), _binary("not_equal")
less_than, less_equal = _binary("less_than"), _binary("less_equal")
greater_than, greater_equal = _binary("greater_than"), _binary("greater_equal")
all, any = _reduction(layers.reduce_all), _reduction(layers.reduce_any)
max, min = _reduction(layers.reduce_max), _reduction(layers.reduce_min)
mean = _reduction(layers.reduce_mean)
amax, amin = _later_reduction("reduce_amax"), _later_reduction("reduce_amin")
fmax, fmin = _later_binary("elementwise_fmax"), _later_binary("elementwise_fmin")
bitwise_and, bitwise_or = _later_binary("bitwise_and"), _later_binary("bitwise_or")
bitwise_xor = _later_binary("bitwise_xor")


def _as(x: Variable, dtype: Any) -> Variable:
    return x if dtype is None else layers.cast(x, dtype)


def neg(x: Variable, name: Name = None) -> Variable:
    return layers.scale(x, -1.0, name=name)


def pow(x: Variable, y: float | Variable, name: Name = None) -> Variable:
    return layers.elementwise_pow(x, y) if isinstance(y, Variable) else layers.pow(x, y, name)


def clip(x: Variable, min: Any = None, max: Any = None, name: Name = None) -> Variable:
    limits = np.finfo(np.float32) if dtype_is_floating(x.dtype) else np.iinfo(np.int32)
    low = scalar(limits.min if min is None else min, "min", "Min")
    high = scalar(limits.max if max is None else max, "max", "Max")
    return apply("clip", name, X=x, **{"min": 0.0, "max": 0.0} | low | high)


def atan2(x: Variable, y: Variable, name: Name = None) -> Any:
    return new_op("atan2", {"X1": x, "X2": y})


def logit(x: Variable, eps: float | None = None, name: Name = None) -> Any:
    return new_op("logit", {"X": x}, eps=eps or 0.0)


def lerp(x: Variable, y: Variable, weight: Any, name: Name = None) -> Any:
    weight = weight if isinstance(weight, Variable) else layers.fill_constant([1], x.dtype, weight)
    return new_op("lerp", {"X": x, "Y": y, "Weight": weight})


def isclose(
    x: Variable,
    y: Variable,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
    name: Name = None,
) -> Any:
    tolerances: dict[str, Any] = {"rtol": repr(rtol), "atol": repr(atol)}
    return new_op("isclose", {"Input": x, "Other": y}, equal_nan=equal_nan, **tolerances)


def allclose(*args: Any, **kwargs: Any) -> Variable:
    return all(isclose(*args, **kwargs))


def add_n(inputs: Any, name: Name = None) -> Variable:
    return layers.sum(inputs)


def increment(x: Variable, value: float = 1.0, name: Name = None) -> Variable:
    return layers.increment(x, value)


def equal_all(x: Variable, y: Variable, name: Name = None) -> Any:
    return new_op("equal_all", {"X": x, "Y": y})


def sum(
    x: Variable, axis: Any = None, dtype: Any = None, keepdim: bool = False, name: Name = None
) -> Variable:
    widened = "int64" if x.dtype in (VarType.BOOL, VarType.INT32) else None
    return layers.reduce_sum(_as(x, dtype or widened), axis, keepdim, name)


def prod(
    x: Variable, axis: Any = None, keepdim: bool = False, dtype: Any = None, name: Name = None
) -> Variable:
    return layers.reduce_prod(_as(x, dtype), axis, keepdim, name)


def cumsum(x: Variable, axis: int | None = None, dtype: Any = None, name: Name = None) -> Variable:
    return layers.cumsum(_as(layers.reshape(x, [-1]) if axis is None else x, dtype), axis)


def cumprod(x: Variable, dim: int, dtype: Any = None, name: Name = None) -> Any:
    return new_op("cumprod", {"X": _as(x, dtype)}, dim=dim)


def count_nonzero(x: Variable, axis: Any = None, keepdim: bool = False, name: Name = None) -> Any:
    return sum(x.astype("bool"), axis, keepdim=keepdim)


def logsumexp(x: Variable, axis: Any = None, keepdim: bool = False, name: Name = None) -> Any:
    axes = [0] if axis is None else np.ravel(axis).tolist()
    return new_op("logsumexp", {"X": x}, axis=axes, keepdim=keepdim, reduce_all=axis is None)


def var(
    x: Variable, axis: Any = None, unbiased: bool = True, keepdim: bool = False, name: Name = None
) -> Variable:
    squares = sum(square(subtract(x, mean(x, axis, True))), axis, keepdim=keepdim)
    count = layers.cast(layers.size(x), x.dtype) / layers.cast(layers.size(squares), x.dtype)
    return divide(squares, clip(count - 1, 1) if unbiased else count)


def std(
    x: Variable, axis: Any = None, unbiased: bool = True, keepdim: bool = False, name: Name = None
) -> Variable:
    return sqrt(var(x, axis, unbiased, keepdim))


def norm(
    x: Variable, p: Any = "fro", axis: Any = None, keepdim: bool = False, name: Name = None
) -> Variable:
    """The norm of the elements along `axis`, or of all, taken as one vector."""
    order = 2.0 if p == "fro" else float(p)
    if axis is None and not keepdim:
        x, axis = layers.reshape(x, [-1]), 0
    if isinstance(axis, int):
        return apply("p_norm", name, X=x, porder=order, axis=axis, keepdim=keepdim)
    if np.isinf(order):
        return (max if order > 0 else min)(abs(x), axis, keepdim)
    return pow(sum(pow(abs(x), order), axis, keepdim=keepdim), 1 / order)

"""Arithmetic, comparisons, products and reductions."""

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
    bmm,
    ceil,
    cos,
    dot,
    erf,
    exp,
    floor,
    log,
    log1p,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    reciprocal,
    round,
    rsqrt,
    scale,
    sign,
    sin,
    sqrt,
    square,
    tanh,
)
from fluidjax.fluid.layers.builder import apply, scalar
from fluidjax.fluid.toplevel.paddle2 import new_op

__all__ = [
    "abs",
    "acos",
    "add",
    "add_n",
    "all",
    "any",
    "asin",
    "atan",
    "bmm",
    "ceil",
    "clip",
    "cos",
    "cosh",
    "cumsum",
    "divide",
    "dot",
    "equal",
    "equal_all",
    "erf",
    "exp",
    "expm1",
    "floor",
    "floor_divide",
    "floor_mod",
    "greater_equal",
    "greater_than",
    "increment",
    "isfinite",
    "isinf",
    "isnan",
    "less_equal",
    "less_than",
    "log",
    "log1p",
    "log2",
    "log10",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logsumexp",
    "matmul",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "mm",
    "mod",
    "multiply",
    "neg",
    "norm",
    "not_equal",
    "pow",
    "prod",
    "reciprocal",
    "remainder",
    "round",
    "rsqrt",
    "scale",
    "sign",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "std",
    "subtract",
    "sum",
    "tan",
    "tanh",
    "var",
]  # fmt: skip

Name = str | None
Layer = Callable[..., Variable]


def _unary(type: str) -> Layer:
    return lambda x, name=None: new_op(type, {"X": x})


def _binary(type: str) -> Layer:
    return lambda x, y, name=None: apply(type, name, X=x, Y=y, axis=-1)


def _reduction(layer: Layer) -> Layer:
    return lambda x, axis=None, keepdim=False, name=None: layer(x, axis, keepdim, name)


cosh, expm1, log10, log2, sinh, tan = map(_unary, "cosh expm1 log10 log2 sinh tan".split())
isfinite, isinf, isnan = map(_unary, ("isfinite_v2", "isinf_v2", "isnan_v2"))
add, subtract = _binary("elementwise_add"), _binary("elementwise_sub")
multiply, divide = _binary("elementwise_mul"), _binary("elementwise_div")
maximum, minimum = _binary("elementwise_max"), _binary("elementwise_min")
floor_divide = _binary("elementwise_floordiv")
mod = remainder = floor_mod = _binary("elementwise_mod")
equal, not_equal = _binary("equal"), _binary("not_equal")
less_than, less_equal = _binary("less_than"), _binary("less_equal")
greater_than, greater_equal = _binary("greater_than"), _binary("greater_equal")
all, any = _reduction(layers.reduce_all), _reduction(layers.reduce_any)
max, min = _reduction(layers.reduce_max), _reduction(layers.reduce_min)
mean = _reduction(layers.reduce_mean)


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


def add_n(inputs: Any, name: Name = None) -> Variable:
    return layers.sum(inputs)


def increment(x: Variable, value: float = 1.0, name: Name = None) -> Variable:
    return layers.increment(x, value)


def equal_all(x: Variable, y: Variable, name: Name = None) -> Any:
    return new_op("equal_all", {"X": x, "Y": y})


def matmul(
    x: Variable,
    y: Variable,
    transpose_x: bool = False,
    transpose_y: bool = False,
    name: Name = None,
) -> Any:
    return new_op("matmul_v2", {"X": x, "Y": y}, trans_x=transpose_x, trans_y=transpose_y)


def mm(input: Variable, mat2: Variable, name: Name = None) -> Any:
    return matmul(input, mat2)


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

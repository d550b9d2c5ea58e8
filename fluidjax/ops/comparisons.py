"""Comparisons, and logical and bitwise operations."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from fluidjax.ops.axes import broadcast_at, versioned_rank
from fluidjax.ops.elementwise import binary_op
from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE, RowWise, masked_rows
from fluidjax.ops.specs import broadcast_shape
from fluidjax.ops.versions import FLUID, PADDLE_3_1
from fluidjax.values import Ragged
from fluidjax.values.arrays import is_comparable, is_inexact, namespace, resize_rows

comparison_op = functools.partial(binary_op, shape=functools.partial(broadcast_shape, dtype=bool))


@comparison_op("less_than")
def less_than(x: Array, y: Array, *, axis: int = -1) -> Array:
    x, y = broadcast_at(x, y, axis)
    return x < y


@comparison_op("less_equal")
def less_equal(x: Array, y: Array, *, axis: int = -1) -> Array:
    x, y = broadcast_at(x, y, axis)
    return x <= y


@comparison_op("greater_than")
def greater_than(x: Array, y: Array, *, axis: int = -1) -> Array:
    x, y = broadcast_at(x, y, axis)
    return x > y


@comparison_op("greater_equal")
def greater_equal(x: Array, y: Array, *, axis: int = -1) -> Array:
    x, y = broadcast_at(x, y, axis)
    return x >= y


@comparison_op("equal")
def equal(x: Array, y: Array, *, axis: int = -1, paddle_version: int = FLUID) -> Array:
    """Until 3.1, floats are equal if they are within 1e-8 of each other."""
    x, y = broadcast_at(x, y, axis)
    is_exact = paddle_version >= PADDLE_3_1 or not is_inexact(x)
    return x == y if is_exact else (x == y) | (abs(x - y) < 1e-8)


@comparison_op("not_equal")
def not_equal(x: Array, y: Array, *, axis: int = -1, paddle_version: int = FLUID) -> Array:
    return ~equal(x, y, axis=axis, paddle_version=paddle_version)


@op("equal_reduce", inputs="X Y")
def equal_reduce(x: Array, y: Array, *, axis: int = -1) -> Array:
    return jnp.all(equal(x, y, axis=axis)).reshape(1)


@op("equal_all", inputs="X Y", ignores="axis")
def equal_all(x: Array, y: Array, *, paddle_version: int = FLUID) -> Array:
    if x.ndim != y.ndim or all(map(is_comparable, (*x.shape, *y.shape))):
        same = x.shape == y.shape and equal(x, y, paddle_version=paddle_version)
        return versioned_rank(jnp.all(same), paddle_version)
    # Symbolic sizes that are spelt differently may still turn out equal.
    same_shape = jnp.array_equal(jnp.asarray(x.shape), jnp.asarray(y.shape))
    same = jnp.all(equal(x.ravel(), resize_rows(y.ravel(), x.size), paddle_version=paddle_version))
    return versioned_rank(same_shape & same, paddle_version)


@op(
    "isclose",
    inputs="Input Other",
    rows=RowWise("Input Other"),
    overrides={"rtol": "Rtol", "atol": "Atol"},
)
def isclose(
    x: Array,
    y: Array,
    *,
    rtol: float | str | Array = 1e-5,
    atol: float | str | Array = 1e-8,
    equal_nan: bool = False,
) -> Array:
    # Paddle 2 saves the tolerances as text, to keep them in double precision.
    relative, absolute = (float(t) if isinstance(t, str) else t for t in (rtol, atol))
    return jnp.isclose(x, y, relative, absolute, equal_nan)


@op(
    "allclose",
    inputs="Input Other",
    overrides={"rtol": "Rtol", "atol": "Atol"},
    attributes_of=isclose,
)
def allclose(x: Array, y: Array, *, paddle_version: int = FLUID, **attributes: Any) -> Array:
    return versioned_rank(isclose(x, y, **attributes).all(), paddle_version)


@op("isfinite")
def all_finite(x: Ragged | Array) -> Array:
    return jnp.isfinite(masked_rows(x)).all().reshape(1)


@op("isinf")
def any_inf(x: Ragged | Array) -> Array:
    return jnp.isinf(masked_rows(x)).any().reshape(1)


@op("isnan")
def any_nan(x: Ragged | Array) -> Array:
    return jnp.isnan(masked_rows(x)).any().reshape(1)


@binary_op("logical_and")
def logical_and(x: Array, y: Array) -> Array:
    return namespace(x, y).logical_and(x, y)


@binary_op("logical_or")
def logical_or(x: Array, y: Array) -> Array:
    return namespace(x, y).logical_or(x, y)


@binary_op("logical_xor")
def logical_xor(x: Array, y: Array) -> Array:
    return namespace(x, y).logical_xor(x, y)


@op("logical_not", rows=ROW_WISE, folds=True)
def logical_not(x: Array) -> Array:
    return namespace(x).logical_not(x)


@binary_op("bitwise_and")
def bitwise_and(x: Array, y: Array) -> Array:
    return x & y


@binary_op("bitwise_or")
def bitwise_or(x: Array, y: Array) -> Array:
    return x | y


@binary_op("bitwise_xor")
def bitwise_xor(x: Array, y: Array) -> Array:
    return x ^ y


@op("bitwise_left_shift", inputs="x y", outputs="out", ignores="is_arithmetic")
def bitwise_left_shift(x: Array, y: Array) -> Array:
    return jnp.left_shift(x, y)


@op("bitwise_right_shift", inputs="x y", outputs="out")
def bitwise_right_shift(x: Array, y: Array, *, is_arithmetic: bool = True) -> Array:
    shift = jnp.right_shift if is_arithmetic else lax.shift_right_logical
    return shift(*jnp.broadcast_arrays(x, y))


@op("bitwise_not", rows=ROW_WISE, folds=True)
def bitwise_not(x: Array) -> Array:
    return ~x

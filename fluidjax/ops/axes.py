"""Fluid's conventions for axes, ranks and indices, which many families of ops share."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from fluidjax.ops.checks import check, check_index
from fluidjax.ops.versions import ZERO_DIM
from fluidjax.values.arrays import namespace


def positive_axis(axis: int, rank: int) -> int:
    """Count `axis` from the front. A scalar accepts 0 and -1."""
    if not -max(rank, 1) <= axis < max(rank, 1):
        raise ValueError(f"axis {axis} is out of range for {rank} dimensions")
    return axis % max(rank, 1)


def project(x: Array, weight: Array) -> Array:
    """`x @ weight` in the dtype of `x`, at the precision of `weight`, which may be narrower."""
    return jnp.matmul(x.astype(weight.dtype), weight, preferred_element_type=x.dtype)


def spares_rows(x: Array, *, axis: int, flatten: bool = False, **_: Any) -> bool:
    """Whether an op that works along `axis` leaves the rows independent."""
    return not flatten and positive_axis(axis, x.ndim) != 0


def versioned_rank(x: Array, paddle_version: int) -> Array:
    """Before Paddle 2.5, a scalar result has shape [1]."""
    return x.reshape(1) if x.ndim == 0 and paddle_version < ZERO_DIM else x


def as_matrix(x: Array, row_axes: int) -> Array:
    """Merge the first `row_axes` axes into rows, and the others into columns."""
    return x.reshape(math.prod(x.shape[:row_axes]), math.prod(x.shape[row_axes:]))


def broadcast_at(x: Array, y: Array, axis: int) -> tuple[Array, Array]:
    """Shape both to broadcast with the first axis of the shorter at `axis` of the longer.

    An axis of -1 aligns the last axes, as NumPy does.
    """
    if axis == -1:
        return x, y
    if x.ndim < y.ndim:
        return broadcast_at(y, x, axis)[::-1]
    start = axis if axis >= 0 else x.ndim - y.ndim + axis + 1
    spare = x.ndim - start
    if y.ndim in (0, spare) or x.shape == y.shape:
        return x, y
    if start < 0 or spare < 0 or any(size != 1 for size in y.shape[spare:]):
        raise ValueError(f"shape {y.shape} does not fit into {x.shape} at axis {axis}")
    shape = (1,) * start + y.shape[:spare] + (1,) * (spare - y.ndim)
    if any(1 not in sizes and sizes[0] != sizes[1] for sizes in zip(x.shape, shape, strict=True)):
        raise ValueError(f"shapes {x.shape} and {y.shape} do not broadcast at axis {axis}")
    return x, y.reshape(shape)


def checked_index(index: Array, size: int, *, from_end: bool = False) -> Array:
    """`index`, checked against `size`. Negative ones count `from_end`, or else are errors."""
    if index.dtype.kind not in "iu":
        raise ValueError(f"indices must be integers, not {index.dtype}")
    if not from_end:
        check_index(index, size, "index")
        return index
    message = f"index {{}} is outside the range [{-size}, {size})"
    check((index >= -size) & (index < size), message, index)
    return namespace(index).where(index < 0, index + size, index)

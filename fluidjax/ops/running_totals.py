"""Running sums, products and extremes along one axis."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.axes import positive_axis, spares_rows
from fluidjax.ops.registry import op
from fluidjax.ops.rows import RowWise
from fluidjax.values.dtypes import INT64, dtype_of


def _accumulate(
    scan: Callable[..., Array], start: float, x: Array, axis: int, exclusive: bool, reverse: bool
) -> Array:
    """A running result. An `exclusive` one leaves each entry out, and so begins with `start`."""
    axis, values = positive_axis(axis, x.ndim), jnp.atleast_1d(x)
    if exclusive:
        shift = (-1, 1, 0) if reverse else (1, -1, 0)
        edges = [shift if each == axis else (0, 0, 0) for each in range(values.ndim)]
        values = lax.pad(values, jnp.asarray(start, x.dtype), edges)
    return scan(values, axis, reverse).reshape(x.shape)


@op("cumsum", rows=RowWise(when=spares_rows))
def cumsum(
    x: Array,
    *,
    axis: int = -1,
    flatten: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
) -> Array:
    return _accumulate(lax.cumsum, 0, x.ravel() if flatten else x, axis, exclusive, reverse)


@op("logcumsumexp", rows=RowWise(when=spares_rows))
def logcumsumexp(
    x: Array,
    *,
    axis: int = -1,
    flatten: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
) -> Array:
    lowest = float(np.nextafter(x.dtype.type(-np.inf), x.dtype.type(0)))
    x = x.ravel() if flatten else x
    return _accumulate(lax.cumlogsumexp, lowest, x, axis, exclusive, reverse)


@op("cumprod", lod="Out")
def cumprod(x: Array, *, dim: int, exclusive: bool = False, reverse: bool = False) -> Array:
    return _accumulate(lax.cumprod, 1, x, dim, exclusive=exclusive, reverse=reverse)


def _running_extreme(
    scan: Callable[..., Array], x: Array, axis: int, dtype: int
) -> tuple[Array, Array]:
    """The best value so far, and the last place where it occurred."""
    axis, values = positive_axis(axis, x.ndim), jnp.atleast_1d(x)
    is_best = (values == scan(lax.stop_gradient(values), axis)) | jnp.isnan(values)
    places = lax.broadcasted_iota(dtype_of(dtype), values.shape, axis)
    indices = lax.cummax(jnp.where(is_best, places, 0), axis)
    return jnp.take_along_axis(values, indices, axis).reshape(x.shape), indices.reshape(x.shape)


@op("cummax", inputs="x", outputs="out indices")
def cummax(x: Array, *, axis: int = -1, dtype: int = INT64) -> tuple[Array, Array]:
    return _running_extreme(lax.cummax, x, axis, dtype)


@op("cummin", inputs="x", outputs="out indices")
def cummin(x: Array, *, axis: int = -1, dtype: int = INT64) -> tuple[Array, Array]:
    return _running_extreme(lax.cummin, x, axis, dtype)

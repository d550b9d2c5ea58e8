"""Reductions over axes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.axes import positive_axis, versioned_rank
from fluidjax.ops.registry import op
from fluidjax.ops.rows import align
from fluidjax.ops.versions import FLUID, PADDLE_2_3
from fluidjax.values import Ragged
from fluidjax.values.arrays import is_inexact, per_row, resize_rows
from fluidjax.values.dtypes import INT64, dtype_of
from fluidjax.values.ragged import rows_like, values_of

Axes: TypeAlias = tuple[int, ...]
# Takes the values, the axes to shrink to length 1, and which rows are real (None if all are).
Reducer: TypeAlias = Callable[[Array, Axes, Array | None], Array]


def _named_axes(dim: Sequence[int], rank: int) -> Axes:
    named = {positive_axis(axis, rank) for axis in dim}
    return tuple(axis for axis in range(rank) if axis in named or not named)


def reduce_axes(
    reducer: Reducer, x: Ragged | Array, dim: Sequence[int], keep_dim: bool, paddle_version: int
) -> Ragged | Array:
    """Reduce `dim`, or every axis if it is empty. The LoD survives if the rows do."""
    values = values_of(x)
    axes = _named_axes(dim, values.ndim)
    real = per_row(x.mask, values) if isinstance(x, Ragged) and 0 in axes else None
    out = reducer(values, axes, real)
    out = versioned_rank(out if keep_dim else out.squeeze(axes), paddle_version)
    return out if 0 in axes else rows_like(x, out)


def fill_padding(x: Array, real: Array | None, neutral: Any) -> Array:
    return x if real is None else jnp.where(real, x, jnp.asarray(neutral, x.dtype))


def value_range(x: Array) -> tuple[Any, Any]:
    if is_inexact(x):
        return -np.inf, np.inf
    return (False, True) if x.dtype == bool else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)


def total(x: Array, axes: Axes, real: Array | None) -> Array:
    return fill_padding(x, real, 0).sum(axes, keepdims=True).astype(x.dtype)


def _product(x: Array, axes: Axes, real: Array | None) -> Array:
    return fill_padding(x, real, 1).prod(axes, keepdims=True).astype(x.dtype)


def _average(x: Array, axes: Axes, real: Array | None) -> Array:
    count: Any = math.prod(x.shape[axis] for axis in axes if real is None or axis != 0)
    if real is not None:
        count = count * real.sum()
    if not is_inexact(x):
        return lax.div(total(x, axes, real), jnp.asarray(count, x.dtype))
    wide = jnp.promote_types(x.dtype, np.float32)
    return (total(x.astype(wide), axes, real) / jnp.asarray(count, wide)).astype(x.dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 2))
def _extreme(pick: Callable[..., Array], x: Array, axes: Axes) -> Array:
    """The maximum or minimum. Where several values tie, each gets the whole gradient."""
    return pick(x, axes, keepdims=True)


@_extreme.defjvp
def _extreme_jvp(
    pick: Callable[..., Array], axes: Axes, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    out = _extreme(pick, primals[0], axes)
    return out, jnp.where(primals[0] == out, tangents[0], 0).sum(axes, keepdims=True)


def largest(x: Array, axes: Axes, real: Array | None) -> Array:
    x = fill_padding(x, real, value_range(x)[0])
    return _extreme(jnp.max, x, axes) if is_inexact(x) else x.max(axes, keepdims=True)


def smallest(x: Array, axes: Axes, real: Array | None) -> Array:
    x = fill_padding(x, real, value_range(x)[1])
    return _extreme(jnp.min, x, axes) if is_inexact(x) else x.min(axes, keepdims=True)


def _largest_sharing_ties(x: Array, axes: Axes, real: Array | None) -> Array:
    return fill_padding(x, real, value_range(x)[0]).max(axes, keepdims=True)


def _smallest_sharing_ties(x: Array, axes: Axes, real: Array | None) -> Array:
    return fill_padding(x, real, value_range(x)[1]).min(axes, keepdims=True)


def _all(x: Array, axes: Axes, real: Array | None) -> Array:
    return fill_padding(x, real, True).all(axes, keepdims=True)


def _any(x: Array, axes: Axes, real: Array | None) -> Array:
    return fill_padding(x, real, False).any(axes, keepdims=True)


def _log_sum_exp(x: Array, axes: Axes, real: Array | None) -> Array:
    return jax.nn.logsumexp(fill_padding(x, real, -np.inf), axes, keepdims=True)


def reduction(reducer: Reducer) -> Callable[..., Ragged | Array]:
    """The `reduce_*` op of a reducer."""

    def reduce(
        x: Ragged | Array,
        *,
        dim: Sequence[int] = (0,),
        keep_dim: bool = False,
        reduce_all: bool = False,
        out_dtype: int = -1,
        paddle_version: int = FLUID,
    ) -> Ragged | Array:
        if out_dtype >= 0:
            x = rows_like(x, values_of(x).astype(dtype_of(out_dtype)))
        return reduce_axes(reducer, x, () if reduce_all else dim, keep_dim, paddle_version)

    return reduce


reduce_op = functools.partial(
    op, overrides={"dim": "AxisTensor AxisTensorList*"}, ignores="in_dtype"
)

reduce_mean = reduce_op("reduce_mean")(reduction(_average))
reduce_prod = reduce_op("reduce_prod", folds=True)(reduction(_product))
reduce_max = reduce_op("reduce_max", folds=True)(reduction(largest))
reduce_min = reduce_op("reduce_min", folds=True)(reduction(smallest))
reduce_amax = reduce_op("reduce_amax")(reduction(_largest_sharing_ties))
reduce_amin = reduce_op("reduce_amin")(reduction(_smallest_sharing_ties))
reduce_all = reduce_op("reduce_all", folds=True)(reduction(_all))
reduce_any = reduce_op("reduce_any", folds=True)(reduction(_any))


@reduce_op("reduce_sum", folds=True)
def reduce_sum(
    x: Ragged | Array,
    *,
    dim: Sequence[int] = (0,),
    keep_dim: bool = False,
    reduce_all: bool = False,
    out_dtype: int = -1,
    paddle_version: int = FLUID,
) -> Ragged | Array:
    dtype = values_of(x).dtype
    if out_dtype >= 0:
        dtype = dtype_of(out_dtype)
    elif dtype == np.bool_ or (dtype == np.int32 and paddle_version >= PADDLE_2_3):
        dtype = dtype_of(INT64)
    x = rows_like(x, values_of(x).astype(dtype))
    return reduce_axes(total, x, () if reduce_all else dim, keep_dim, paddle_version)


@op("reduce_sum_grad", inputs="X Out@GRAD", outputs="X@GRAD", ignores="Out keep_dim out_dtype")
def reduce_sum_grad(
    x: Ragged | Array,
    dout: Ragged | Array,
    *,
    dim: Sequence[int] = (0,),
    reduce_all: bool = False,
    in_dtype: int = -1,
) -> Ragged | Array:
    """Written out because the result has `in_dtype`, whatever the dtype of `x`."""
    values = values_of(x)
    axes = _named_axes(() if reduce_all else dim, values.ndim)
    if isinstance(x, Ragged) and 0 not in axes:
        dout = align(dout, x)
    kept = [1 if axis in axes else size for axis, size in enumerate(values.shape)]
    source = resize_rows(dout.masked(), kept[0]) if isinstance(dout, Ragged) else dout
    dtype = values.dtype if in_dtype < 0 else dtype_of(in_dtype)
    return rows_like(x, jnp.broadcast_to(source.reshape(kept), values.shape).astype(dtype))


@op("mean")
def mean(x: Ragged | Array, *, paddle_version: int = FLUID) -> Ragged | Array:
    return reduce_axes(_average, x, (), False, paddle_version)


@op("logsumexp")
def logsumexp(
    x: Ragged | Array,
    *,
    axis: Sequence[int] = (0,),
    keepdim: bool = False,
    reduce_all: bool = False,
    paddle_version: int = FLUID,
) -> Ragged | Array:
    return reduce_axes(_log_sum_exp, x, () if reduce_all else axis, keepdim, paddle_version)

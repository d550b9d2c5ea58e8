"""Ordering values, and picking by rank. Of equal values, the earlier comes first."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.axes import positive_axis, spares_rows, versioned_rank
from fluidjax.ops.registry import op
from fluidjax.ops.rows import RowWise
from fluidjax.ops.versions import FLUID, ZERO_DIM
from fluidjax.values.arrays import is_inexact
from fluidjax.values.dtypes import dtype_of


def _pick(x: Array, indices: Array, axis: int) -> tuple[Array, Array]:
    values = jnp.take_along_axis(jnp.atleast_1d(x), indices, axis, mode="promise_in_bounds")
    shape = indices.shape if x.ndim else ()
    return values.reshape(shape), indices.astype(int).reshape(shape)


@op(
    "top_k_v2",
    outputs="Out Indices",
    rows=RowWise(when=spares_rows),
    lod="Out Indices",
    overrides={"k": "K"},
    ignores="sorted",
)
def top_k_v2(x: Array, *, k: int = 1, axis: int = -1, largest: bool = True) -> tuple[Array, Array]:
    keys, axis = lax.stop_gradient(jnp.atleast_1d(x)), positive_axis(axis, x.ndim)
    if not 0 <= k <= keys.shape[axis]:
        raise ValueError(f"cannot take the top {k} of {keys.shape[axis]} values")
    if is_inexact(keys):
        # XLA orders by bits: it would tell the two zeros apart, and put some NaNs at the bottom.
        keys = jnp.where(jnp.isnan(keys), jnp.nan, jnp.where(keys == 0, 0, keys))
    if not largest:
        keys = -keys if is_inexact(keys) else ~keys
    return _pick(x, lax.top_k(keys, k, axis=axis)[1], axis)


@op(
    "top_k",
    outputs="Out Indices",
    rows=RowWise(when=lambda x, **_: x.ndim > 1),
    lod="Out Indices",
    overrides={"k": "K"},
)
def top_k(x: Array, *, k: int = 1) -> tuple[Array, Array]:
    return top_k_v2(x, k=k)


@op(
    "argsort",
    outputs="Out Indices",
    rows=RowWise(when=spares_rows),
    lod="Out Indices",
    ignores="stable",
)
def argsort(x: Array, *, axis: int = -1, descending: bool = False) -> tuple[Array, Array]:
    return _pick(x, jnp.argsort(jnp.atleast_1d(x), axis, descending=descending), axis)


def _position_of(find: Callable[..., Array]) -> Callable[..., Array]:
    def position(
        x: Array,
        *,
        axis: int,
        keepdims: bool = False,
        flatten: bool = False,
        dtype: int = -1,
        paddle_version: int = FLUID,
    ) -> Array:
        found = find(x, None if flatten or x.ndim == 0 else axis, keepdims=keepdims)
        found = found.astype(int if dtype < 0 else dtype_of(dtype))
        return found.reshape(1) if flatten and paddle_version < ZERO_DIM else found

    return position


arg_max = op("arg_max", rows=RowWise(when=spares_rows), lod="")(_position_of(jnp.argmax))
arg_min = op("arg_min", rows=RowWise(when=spares_rows), lod="")(_position_of(jnp.argmin))


def _pick_one(x: Array, index: Array, axis: int, keepdim: bool) -> tuple[Array, Array]:
    value, index = _pick(x, index, axis)
    if x.ndim and not keepdim:
        value, index = value.squeeze(axis), index.squeeze(axis)
    return value, index


@op("kthvalue", outputs="Out Indices", rows=RowWise(when=spares_rows), lod="Out Indices")
def kthvalue(x: Array, *, k: int = 1, axis: int = -1, keepdim: bool = False) -> tuple[Array, Array]:
    order = jnp.argsort(jnp.atleast_1d(x), axis)
    if not 1 <= k <= order.shape[axis]:
        raise ValueError(f"there is no value number {k} among {order.shape[axis]}")
    return _pick_one(x, lax.index_in_dim(order, k - 1, axis % order.ndim), axis, keepdim)


@op("mode", outputs="Out Indices", rows=RowWise(when=spares_rows), lod="Out Indices")
def mode(x: Array, *, axis: int = -1, keepdim: bool = False) -> tuple[Array, Array]:
    """The smallest of the commonest values, at its last occurrence."""
    axis = positive_axis(axis, x.ndim)
    values, order = argsort(jnp.atleast_1d(x), axis=axis)
    places = lax.broadcasted_iota(np.int32, values.shape, axis)
    run_starts = lax.cummax(jnp.where(values != jnp.roll(values, 1, axis), places, 0), axis)
    longest_end = jnp.argmax(places - run_starts, axis, keepdims=True)
    index = jnp.take_along_axis(order, longest_end, axis)
    return _pick_one(x, index, axis, keepdim)


@op("nanmedian", assumes={"mode": "avg"})
def nanmedian(
    x: Array, *, axis: Sequence[int] = (), keepdim: bool = True, paddle_version: int = FLUID
) -> Array:
    median = jnp.nanmedian(x, tuple(axis) or None, keepdims=keepdim)
    return versioned_rank(median.astype(x.dtype), paddle_version)


@op("searchsorted", inputs="SortedSequence Values")
def searchsorted(
    boundaries: Array, values: Array, *, out_int32: bool = False, right: bool = False
) -> Array:
    search: Callable[..., Array] = functools.partial(
        jnp.searchsorted, side="right" if right else "left"
    )
    for _ in boundaries.shape[1:]:
        search = jax.vmap(search)
    return search(boundaries, values).astype(np.int32 if out_int32 else int)

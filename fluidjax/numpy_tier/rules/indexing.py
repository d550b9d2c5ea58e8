"""Gather and scatter."""

import contextvars
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax

from fluidjax.numpy_tier.rules.shapes import dynamic_slice
from fluidjax.numpy_tier.rules.table import Aliasing, Array, owned, rule

DROP = lax.GatherScatterMode.FILL_OR_DROP

# Given a read-only array and the flat positions about to change, this may lend it for writing.
lender: contextvars.ContextVar[Callable[[Array, Array], Array | None] | None]
lender = contextvars.ContextVar("lender", default=None)


def _positions(
    shape: Sequence[int],
    indices: Array,
    sizes: Sequence[int],
    indexed: Sequence[int],
    batched: tuple[Sequence[int], Sequence[int]],
) -> tuple[Array, Array, Array]:
    """Flat positions: where each window starts, clamped; whether it needed no clamp; its cells."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    starts, inside = np.zeros(indices.shape[:-1], np.intp), np.ones(indices.shape[:-1], bool)
    for column, axis in enumerate(indexed):
        given = indices[..., column].astype(np.intp)
        clamped = np.maximum(np.minimum(given, shape[axis] - sizes[axis]), 0)
        inside &= clamped == given
        starts += clamped * strides[axis]
    for axis, own in zip(*batched, strict=True):
        starts += (np.arange(shape[axis]) * strides[axis]).reshape(
            -1, *[1] * (starts.ndim - own - 1)
        )
    cells = np.zeros(1, np.intp)
    for size, stride in zip(sizes, strides, strict=True):
        if size != 1:
            cells = (cells[:, None] + np.arange(size) * stride).ravel()
    return starts, inside, cells


@rule("gather")
def gather(
    x: Array,
    indices: Array,
    *,
    dimension_numbers: Any,
    slice_sizes: tuple[int, ...],
    mode: Any,
    fill_value: Any,
) -> Array:
    offset_axes, collapsed, indexed, *batched = dimension_numbers
    if len(indexed) == 1 and indexed == collapsed and not batched[0] and x.size:
        (axis,), ids = indexed, indices[..., 0]
        whole = slice_sizes == (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        if whole and offset_axes == (*range(axis), *range(axis + ids.ndim, x.ndim + ids.ndim - 1)):
            y = x.take(ids.astype(np.intp, copy=False), axis, mode="clip")
            if mode is DROP and (outside := (ids < 0) | (ids >= x.shape[axis])).any():
                y = np.asarray(y)
                y[(slice(None),) * axis + (outside,)] = fill_value
            return y
    depth, rank = len(indexed), indices.ndim - 1
    if mode is not DROP and indexed == collapsed == tuple(range(depth)) and x.size and rank:
        is_whole = slice_sizes[depth:] == x.shape[depth:] and depth and not batched[0]
        if is_whole and offset_axes == tuple(range(rank, rank + x.ndim - depth)):
            columns = [indices[..., axis] for axis in indexed]
            rows = np.ravel_multi_index(columns, x.shape[:depth], mode="clip")
            return x.reshape(-1, *x.shape[depth:]).take(rows, 0)
    starts, inside, cells = _positions(x.shape, indices, slice_sizes, indexed, tuple(batched))
    flat = starts[..., None] + cells
    y = np.ravel(x).take(flat) if x.size else np.zeros(flat.shape, x.dtype)
    if mode is DROP:
        y[~inside] = fill_value
    window = [n for axis, n in enumerate(slice_sizes) if axis not in (*collapsed, *batched[0])]
    y = y.reshape((*starts.shape, *window))
    return np.moveaxis(y, range(starts.ndim, y.ndim), offset_axes)


@rule("gather_window", Aliasing.VIEW)
def gather_window(
    x: Array, starts: Array, *, dimension_numbers: Any, slice_sizes: Sequence[int]
) -> Array:
    """A gather of one window, which is how JAX slices an array whose size is open."""
    given = dict(zip(dimension_numbers.start_index_map, starts.tolist(), strict=True))
    window = dynamic_slice(
        x, *(given.get(axis, 0) for axis in range(x.ndim)), slice_sizes=slice_sizes
    )
    return window.squeeze(dimension_numbers.collapsed_slice_dims)


def _scatter(name: str, ufunc: np.ufunc | None) -> None:
    @rule(name, Aliasing.UPDATE)
    def scatter(
        x: Array, indices: Array, updates: Array, *, dimension_numbers: Any, mode: Any
    ) -> Array:
        window_axes, inserted, indexed, *batched = dimension_numbers
        if not (x.size and updates.size):
            return owned(x)
        rank, clips = indices.ndim - 1, mode is lax.GatherScatterMode.CLIP
        by_rows = indexed == inserted == (0,) and rank == 1 and updates.shape[1:] == x.shape[1:]
        if (
            by_rows
            and ufunc is None
            and x.flags.writeable
            and not (clips or batched[0] or 0 in window_axes)
        ):
            # What a recurrence does at each step.
            inside = (indices[:, 0] >= 0) & (indices[:, 0] < len(x))
            x[indices[inside, 0]] = updates[inside]
            return x
        window = iter([updates.shape[axis] for axis in window_axes])
        sizes = [1 if axis in (*inserted, *batched[0]) else next(window) for axis in range(x.ndim)]
        starts, inside, cells = _positions(x.shape, indices, sizes, indexed, tuple(batched))
        updates = np.moveaxis(updates, window_axes, range(rank, updates.ndim))
        starts, updates = starts.ravel(), updates.reshape(-1, cells.size)
        if not clips and not inside.all():
            starts, updates = starts[inside.ravel()], updates[inside.ravel()]
        flat = (starts[:, None] + cells).ravel()
        lend = lender.get()
        lent = lend(x, flat) if lend else None
        target = owned(x) if lent is None else lent
        if ufunc is None:
            target.reshape(-1)[flat] = updates.ravel()
        else:
            ufunc.at(target.reshape(-1), flat, updates.ravel())
        return target if lent is None else x


_scatter("scatter", None)
_scatter("scatter-add scatter_add", np.add)
_scatter("scatter-sub scatter_sub", np.subtract)
_scatter("scatter-mul scatter_mul", np.multiply)
_scatter("scatter-min scatter_min", np.minimum)
_scatter("scatter-max scatter_max", np.maximum)

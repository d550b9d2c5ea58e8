"""Reading and writing at computed positions.

XLA clamps or drops an index that is out of range, where ONNX fails. So indices are clamped first,
or sent to one spare row.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax_converters.onnx_model.graph import Shape, is_static
from fluidjax_converters.onnx_model.lowering import rewrite
from fluidjax_converters.onnx_model.rules.elementwise import computed_in
from fluidjax_converters.onnx_model.staging import operator, spec

Mode = lax.GatherScatterMode


def _clamped(start: Array, size: Any, window: Any) -> Array:
    return jnp.maximum(jnp.minimum(start.astype(np.int64), jnp.asarray(size - window)), 0)


def _slice(x: Array, axis: int, start: Any, stop: Any, size: Any) -> Array:
    shape = [size if each == axis else n for each, n in enumerate(x.shape)]
    bounds = (jnp.asarray(n, np.int64).reshape(1) for n in (start, stop))
    return operator("Slice", spec(shape, x.dtype), x, *bounds, (axis,))  # type: ignore[no-any-return]


@rewrite("dynamic_slice")
def dynamic_slice(result: Any, x: Array, *starts: Array, slice_sizes: Shape) -> Array:
    for axis, (start, size) in enumerate(zip(starts, slice_sizes, strict=True)):
        if size != x.shape[axis]:
            start = _clamped(start, x.shape[axis], size)
            x = _slice(x, axis, start, start + size, size)
    return x


@rewrite("dynamic_update_slice")
def dynamic_update_slice(result: Any, x: Array, update: Array, *starts: Array) -> Array:
    axis = next((a for a, size in enumerate(update.shape) if size != x.shape[a]), None)
    if axis is None:
        return update
    whole, size = x.shape[axis], update.shape[axis]
    start = _clamped(starts[axis], whole, size)
    middle = dynamic_update_slice(None, _slice(x, axis, start, start + size, size), update, *starts)
    # Only the sum of these sizes is ever read.
    before, after = _slice(x, axis, 0, start, whole), _slice(x, axis, start + size, whole, whole)
    return operator("Concat", x, before, middle, after, axis=axis)  # type: ignore[no-any-return]


def _starts(
    indices: Array, indexed: Sequence[int], batched: Sequence[int], batches: Sequence[int]
) -> dict[int, Array]:
    """For each axis of the operand that is indexed or batched, where each window begins."""
    columns = lax.split(indices.astype(np.int64), [1] * len(indexed), -1) if indexed else []
    starts = {axis: column.squeeze(-1) for axis, column in zip(indexed, columns, strict=True)}
    for axis, batch in zip(batched, batches, strict=True):
        starts[axis] = lax.broadcasted_iota(np.int64, indices.shape[:-1], batch)
    return dict(sorted(starts.items()))


def _rows(
    shape: Shape, batch: Shape, starts: Mapping[int, Array], windows: Mapping[int, Any], mode: Mode
) -> Array:
    """The row of each cell, once the axes of `starts` are one: `[*batch, *windows]`."""
    cells = (*batch, *(windows[axis] for axis in starts if axis in windows))
    rows, inside, position = None, jnp.ones((), bool), len(batch)
    for axis, start in starts.items():
        start = lax.expand_dims(start, range(len(batch), len(cells)))
        if mode == Mode.FILL_OR_DROP:
            inside &= (start >= 0) & (start <= shape[axis] - windows.get(axis, 1))
        else:
            start = _clamped(start, shape[axis], windows.get(axis, 1))
        if axis in windows:
            start += lax.broadcasted_iota(np.int64, cells, position)
            position += 1
        rows = start if rows is None else rows * shape[axis] + start
    if rows is None:
        return jnp.zeros(cells, np.int64)
    spare = math.prod(shape[axis] for axis in starts)
    return jnp.where(inside, rows, spare) if mode == Mode.FILL_OR_DROP else rows


def _with_spare(x: Array, axis: int, fill: Any) -> Array:
    shape = [1 if each == axis else size for each, size in enumerate(x.shape)]
    return lax.concatenate([x, jnp.full(shape, fill, x.dtype)], axis)


@rewrite("gather")
def gather(
    result: Any,
    x: Array,
    indices: Array,
    *,
    dimension_numbers: lax.GatherDimensionNumbers,
    slice_sizes: Shape,
    mode: Mode,
    fill_value: Any,
    **_: Any,
) -> Array:
    dims, batch = dimension_numbers, indices.shape[:-1]
    batched = dims.operand_batching_dims
    starts = _starts(indices, dims.start_index_map, batched, dims.start_indices_batching_dims)
    dropped = (*dims.collapsed_slice_dims, *batched)
    starts |= {axis: jnp.zeros(batch, np.int64) for axis in dropped if axis not in starts}
    windows = {axis: size for axis, size in enumerate(slice_sizes) if axis not in dropped}
    rows = _rows(x.shape, batch, starts, windows, mode)

    x = lax.slice(
        x, [0] * x.ndim, [n if a in starts else windows[a] for a, n in enumerate(x.shape)]
    )
    rest = [axis for axis in range(x.ndim) if axis not in starts]
    at = next(iter(starts)) if len(starts) == 1 else 0
    x = x.transpose(*rest[:at], *starts, *rest[at:])
    x = lax.collapse(x, at, at + len(starts)) if starts else x[None]
    if mode == Mode.FILL_OR_DROP:
        x = _with_spare(x, at, fill_value)
    elif not is_static([x.shape[at]]):
        # Padding is read from a table that may turn out to be empty.
        x, rows = _with_spare(x, at, 0), jnp.minimum(rows, x.shape[at])
    shape = (*x.shape[:at], *rows.shape, *x.shape[at + 1 :])
    y: Array = operator("Gather", spec(shape, x.dtype), x, rows, axis=at)

    place = dict(zip(windows, dims.offset_dims, strict=True))
    places = [
        *(place[axis] for axis in rest[:at]),
        *(axis for axis in range(result.ndim) if axis not in dims.offset_dims),
        *(place[axis] for axis in (*starts, *rest[at:]) if axis in place),
    ]
    return y.transpose(np.argsort(places))


def _scatter(
    reduction: str,
    result: Any,
    x: Array,
    indices: Array,
    updates: Array,
    *,
    dimension_numbers: lax.ScatterDimensionNumbers,
    mode: Mode,
    **_: Any,
) -> Array:
    """ScatterElements, since ONNX Runtime's ScatterND races on rows that repeat."""
    dims, batch = dimension_numbers, indices.shape[:-1]
    indexed, batched = dims.scatter_dims_to_operand_dims, dims.operand_batching_dims
    starts = _starts(indices, indexed, batched, dims.scatter_indices_batching_dims)
    kept = [axis for axis in range(x.ndim) if axis not in (*dims.inserted_window_dims, *batched)]
    place = dict(zip(kept, dims.update_window_dims, strict=True))
    windows = {axis: updates.shape[place[axis]] for axis in kept}
    partial = [a for a, size in enumerate(x.shape) if a not in starts and windows.get(a) != size]
    starts |= {axis: jnp.zeros(batch, np.int64) for axis in partial}
    rows = _rows(
        x.shape, batch, starts, windows, Mode.CLIP if mode == Mode.CLIP else Mode.FILL_OR_DROP
    )

    order = [*starts, *(axis for axis in range(x.ndim) if axis not in starts)]
    moved = x.astype(computed_in(x.dtype)).transpose(order)
    height, width = math.prod(moved.shape[: len(starts)]), math.prod(moved.shape[len(starts) :])
    table = _with_spare(moved.reshape(height, width), 0, 0)
    batches = [axis for axis in range(updates.ndim) if axis not in dims.update_window_dims]
    updates = updates.transpose([*batches, *(place[axis] for axis in order if axis in place)])
    updates = updates.reshape(rows.size, width).astype(table.dtype)
    rows = jnp.broadcast_to(rows.reshape(rows.size, 1), updates.shape)
    y: Array = operator("ScatterElements", table, table, rows, updates, reduction=reduction)
    y = lax.slice_in_dim(y, 0, height).reshape(moved.shape)
    return y.transpose(np.argsort(order)).astype(x.dtype)


rewrite("scatter")(functools.partial(_scatter, "none"))
for _reduction in ("add", "mul", "max", "min"):
    rewrite(f"scatter-{_reduction} scatter_{_reduction}")(functools.partial(_scatter, _reduction))


@rewrite("scatter-sub scatter_sub")
def scatter_sub(result: Any, x: Array, indices: Array, updates: Array, **params: Any) -> Array:
    return _scatter("add", result, x, indices, -updates, **params)

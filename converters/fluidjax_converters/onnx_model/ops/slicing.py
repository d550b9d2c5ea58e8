"""Slices of open sizes, where JAX would have to know how a bound compares with the size."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.ops.axes import checked_index, positive_axis
from fluidjax.ops.slicing import fluid_ends, strided_slice
from fluidjax.ops.versions import PADDLE_2_3, PADDLE_2_6, PADDLE_3
from fluidjax.values.tensor_array import TensorArray
from fluidjax_converters.onnx_model.graph import is_static
from fluidjax_converters.onnx_model.ops.table import stand_in
from fluidjax_converters.onnx_model.rules.shapes import PAST_THE_START
from fluidjax_converters.onnx_model.staging import new_size, operator, spec

# Paddle writes a slice without an end as one that ends here, or later.
_NO_END = 10**9


def _sliced(x: Array, axis: int, start: Any, end: Any, step: Any) -> Array:
    size, bounds = x.shape[axis], (start, end, step)
    if is_static([size, *bounds]):
        return strided_slice(x, axes=[axis], starts=[start], ends=[end], strides=[step])  # type: ignore[no-any-return]
    if is_static(bounds) and (start, step) == (0, 1) and end >= _NO_END:
        return x
    is_one = (
        is_static(bounds) and step == 1 and (start, min(end, _NO_END)) in ((0, 1), (-1, _NO_END))
    )
    shape = [*x.shape[:axis], 1 if is_one else new_size(), *x.shape[axis + 1 :]]
    start, end, step = (jnp.asarray(n, np.int64).reshape(1) for n in bounds)
    end = jnp.where((step < 0) & (end == -1), PAST_THE_START, end)
    return operator("Slice", spec(shape, x.dtype), x, start, end, (axis,), step)  # type: ignore[no-any-return]


@stand_in("slice strided_slice")
def slice_(
    x: TensorArray | Array,
    *,
    axes: Sequence[int],
    starts: Sequence[Any],
    ends: Sequence[Any],
    strides: Sequence[Any] = (),
    decrease_axis: Sequence[int],
    paddle_version: int,
    **_: Any,
) -> Any:
    if isinstance(x, TensorArray) or is_static([*(x.shape[a] for a in axes), *starts, *ends]):
        return NotImplemented
    places = [positive_axis(axis, x.ndim) for axis in axes]
    dropped = {positive_axis(axis, x.ndim) for axis in decrease_axis}
    ends = fluid_ends(ends, strides, paddle_version)
    parts = zip(places, starts, ends, strides or [1] * len(axes), strict=True)
    for axis, start, end, step in sorted(parts, key=lambda part: -part[0]):
        if axis in dropped:
            like = spec((*x.shape[:axis], *x.shape[axis + 1 :]), x.dtype)
            x = operator("Gather", like, x, jnp.asarray(start, np.int64), axis=axis)
            continue
        if PADDLE_2_3 <= paddle_version < PADDLE_3 and step < 0 and end < -1:
            end = jax.core.max_dim(end + x.shape[axis], 0)
        x = _sliced(jnp.asarray(x), axis, start, end, step)
    return x.reshape(1) if x.ndim == 0 and (strides or paddle_version < PADDLE_2_6) else x


@stand_in("set_value")
def set_value(
    x: Array,
    value: Array | None = None,
    *,
    axes: Sequence[int],
    starts: Sequence[Any],
    ends: Sequence[Any],
    steps: Sequence[Any],
    decrease_axes: Sequence[int],
    none_axes: Sequence[int],
    paddle_version: int,
    **constant: Any,
) -> Any:
    if is_static([*x.shape, *starts, *ends]):
        return NotImplemented
    cells, ends = [jnp.arange(size) for size in x.shape], fluid_ends(ends, steps, paddle_version)
    for axis, start, end, step in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        if axis in decrease_axes:
            cells[axis] = checked_index(jnp.asarray(start), x.shape[axis], from_end=True).reshape(1)
        else:
            cells[axis] = _sliced(cells[axis], 0, start, end, step)
    extents = [each.size for each in cells]
    seen = [size for axis, size in enumerate(extents) if axis not in decrease_axes]
    for axis in none_axes:
        seen.insert(axis, 1)
    if value is None:
        items = next(items for name, items in constant.items() if name.endswith("values") and items)
        value = jnp.asarray(np.reshape(items, constant["shape"]))
    value = value.astype(x.dtype)
    seen = [1] * (value.ndim - len(seen)) + seen
    update = operator("Expand", spec(seen, x.dtype), value, tuple(seen))
    return x.at[jnp.ix_(*cells)].set(update.reshape(extents))

"""Products, convolutions and pooling, in ONNX's own layout."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.windows import Padding, dilated
from fluidjax_converters.onnx_model.graph import is_static
from fluidjax_converters.onnx_model.lowering import rewrite
from fluidjax_converters.onnx_model.rules.elementwise import computed_in
from fluidjax_converters.onnx_model.staging import operator, spec


@rewrite("dot_general")
def dot_general(result: Any, x: Array, y: Array, *, dimension_numbers: Any, **_: Any) -> Array:
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    x_free = [axis for axis in range(x.ndim) if axis not in (*x_summed, *x_batch)]
    y_free = [axis for axis in range(y.ndim) if axis not in (*y_summed, *y_batch)]
    batch, rows = [x.shape[axis] for axis in x_batch], [x.shape[axis] for axis in x_free]
    # One matrix on the right serves any number of axes on the left.
    rows = rows if rows and not batch else [math.prod(rows)]
    depth = math.prod(x.shape[axis] for axis in x_summed)
    columns, dtype = math.prod(y.shape[axis] for axis in y_free), computed_in(result.dtype)
    x = x.astype(dtype).transpose([*x_batch, *x_free, *x_summed]).reshape(*batch, *rows, depth)
    y = y.astype(dtype).transpose([*y_batch, *y_summed, *y_free]).reshape(*batch, depth, columns)
    product: Array = operator("MatMul", spec([*batch, *rows, columns], dtype), x, y)
    return product.reshape(result.shape).astype(result.dtype)


def pads(padding: Padding) -> list[int]:
    return [int(pair[side]) for side in (0, 1) for pair in padding]


def _padded(x: Array, fill: Any, padding: Padding, holes: Sequence[int]) -> Array:
    margins = [(*pair, step - 1) for pair, step in zip(padding, holes, strict=True)]
    return lax.pad(x, jnp.asarray(fill, x.dtype), [(0, 0, 0)] * (x.ndim - len(margins)) + margins)


@rewrite("conv_general_dilated")
def conv_general_dilated(
    result: Any,
    x: Array,
    kernel: Array,
    *,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int],
    rhs_dilation: Sequence[int],
    dimension_numbers: lax.ConvDimensionNumbers,
    feature_group_count: int,
    batch_group_count: int,
    **_: Any,
) -> Array:
    if batch_group_count != 1:
        raise NotImplementedError("ONNX's Conv cannot group the batch")
    layouts, dtype, groups = dimension_numbers, computed_in(result.dtype), feature_group_count
    x = x.astype(dtype).transpose(layouts.lhs_spec)
    kernel = kernel.astype(dtype).transpose(layouts.rhs_spec)
    like, window = spec([result.shape[axis] for axis in layouts.out_spec], dtype), kernel.shape[2:]
    shared: dict[str, Any] = {"dilations": list(rhs_dilation), "group": groups}
    shared |= {"kernel_shape": list(window)} if is_static(window) else {}
    if max(lhs_dilation) > 1 == max(window_strides) and (
        geometry := _transposed(padding, dilated(window, rhs_dilation), lhs_dilation)
    ):
        by_group = kernel.reshape(groups, -1, *kernel.shape[1:]).swapaxes(1, 2)
        kernel = jnp.flip(lax.collapse(by_group, 0, 2), range(2, x.ndim))
        y = operator("ConvTranspose", like, x, kernel, **geometry, **shared)
    else:
        if max(lhs_dilation) > 1 or min(pads(padding)) < 0:
            x, padding = _padded(x, 0, padding, lhs_dilation), ((0, 0),) * len(window)
        strides = list(window_strides)
        y = operator("Conv", like, x, kernel, pads=pads(padding), strides=strides, **shared)
    return jnp.transpose(y, np.argsort(layouts.out_spec).tolist()).astype(result.dtype)


def _transposed(
    padding: Padding, extents: Sequence[int], strides: Sequence[int]
) -> dict[str, Any] | None:
    """The attributes of the ConvTranspose that equals a convolution of a dilated input, if any."""
    cut = [(n - 1 - low, n - 1 - high) for n, (low, high) in zip(extents, padding, strict=True)]
    extra = [max(-after, 0) for _, after in cut]
    if any(low < 0 or n >= step for (low, _), n, step in zip(cut, extra, strides, strict=True)):
        return None
    margins = pads(tuple((low, max(high, 0)) for low, high in cut))
    return {"pads": margins, "output_padding": extra, "strides": list(strides)}


def _pool(
    kind: str,
    result: Any,
    x: Array,
    *,
    window_dimensions: Sequence[Any],
    window_strides: Sequence[Any],
    padding: Padding,
    base_dilation: Sequence[int],
    window_dilation: Sequence[int],
) -> Array:
    geometry = list(zip(window_dimensions, window_strides, padding, strict=True))
    axes = [axis for axis, each in enumerate(geometry) if each != (1, 1, (0, 0))]
    if max((*base_dilation, *window_dilation), default=1) > 1 or len(axes) > 3:
        raise NotImplementedError("ONNX pools at most three axes, without dilation")
    if all(window_dimensions[axis] == x.shape[axis] and padding[axis] == (0, 0) for axis in axes):
        return (jnp.max if kind == "max" else jnp.sum)(x, axes, keepdims=True).astype(x.dtype)
    if x.ndim in (3, 4, 5) and min(axes) >= 2:
        axes = list(range(2, x.ndim))
    window, strides, padding = zip(*(geometry[axis] for axis in axes), strict=True)
    if not is_static([*window, *strides]):
        raise NotImplementedError("ONNX's pooling needs a window of a fixed size")

    order = [*(axis for axis in range(x.ndim) if axis not in axes), *axes]
    x, shape = x.transpose(order), [result.shape[axis] for axis in order]
    if x.ndim != len(axes) + 2:
        x = x.reshape(math.prod(shape[: -len(axes)]), 1, *x.shape[-len(axes) :])
    margins = [(n, size) for pair, size in zip(padding, window, strict=True) for n in pair]
    cells = math.prod(window)
    if not all(is_static([n]) and 0 <= n < size for n, size in margins):
        x = _padded(x, -np.inf if kind == "max" else 0, padding, [1] * len(axes))
        padding = ((0, 0),) * len(axes)
        if kind == "sum":
            # ONNX Runtime 1.20 would merge a Pad into a pool right after it, and then refuse that.
            x, cells = x * cells, 1
    like = spec([*x.shape[:2], *shape[-len(axes) :]], x.dtype)
    attributes = {"kernel_shape": list(window), "strides": list(strides), "pads": pads(padding)}
    if kind == "max":
        y = operator("MaxPool", like, x, **attributes)
    else:
        y = operator("AveragePool", like, x, count_include_pad=1, **attributes) * cells
    return jnp.transpose(y.reshape(shape), np.argsort(order).tolist())


rewrite("reduce_window_max")(functools.partial(_pool, "max"))
rewrite("reduce_window_sum")(functools.partial(_pool, "sum"))

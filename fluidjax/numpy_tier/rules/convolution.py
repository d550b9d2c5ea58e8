"""Convolution as matrix products. Inside, images are channels-last and filters HWIO."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fluidjax.numpy_tier.rules.products import matmul
from fluidjax.numpy_tier.rules.shapes import pad
from fluidjax.numpy_tier.rules.table import Array, rule, widened

# The elements of unfolded windows that are made at once, so that they stay in the cache.
_UNFOLDED = 1 << 19


@rule("conv_general_dilated")
def conv_general_dilated(
    x: Array,
    kernel: Array,
    *,
    window_strides: Sequence[int],
    padding: Sequence[Sequence[int]],
    lhs_dilation: Sequence[int],
    rhs_dilation: Sequence[int],
    dimension_numbers: Any,
    feature_group_count: int,
    batch_group_count: int,
    out_dtype: Any,
) -> Array:
    image, filter_, result = dimension_numbers
    x = widened(x.transpose(image[0], *image[2:], image[1]).astype(out_dtype, copy=False))
    kernel = widened(
        kernel.transpose(*filter_[2:], filter_[1], filter_[0]).astype(out_dtype, copy=False)
    )
    groups, outputs = feature_group_count * batch_group_count, kernel.shape[-1]
    spans = [
        max((n - 1) * step + 1, 0) for n, step in zip(x.shape[1:-1], lhs_dilation, strict=True)
    ]
    geometry = zip(spans, padding, kernel.shape, rhs_dilation, window_strides, strict=False)
    sizes = [max((n + sum(p) - (k - 1) * d - 1) // s + 1, 0) for n, p, k, d, s in geometry]
    shape = (len(x) // batch_group_count, *sizes, outputs)
    # The gradient of a filter is a convolution in which the batch and the channels trade places.
    swapped = len(x) > 1 and 0 < abs(x.strides[0]) < abs(x.strides[-1])

    def windows() -> Array:
        margins = [(*pair, step - 1) for pair, step in zip(padding, lhs_dilation, strict=True)]
        padded = x.swapaxes(0, -1) if swapped else x
        if any(map(any, margins)) or not padded.flags.c_contiguous:
            padded = pad(padded, 0, padding_config=[(0, 0, 0), *margins, (0, 0, 0)])
        padded = padded.swapaxes(0, -1) if swapped else padded
        first, *middle, last = padded.strides
        steps = (*np.multiply(middle, window_strides), *np.multiply(middle, rhs_dilation))
        extents = (len(x), *sizes, *kernel.shape[:-2], x.shape[-1])
        return as_strided(padded, extents, (first, *steps, last), writeable=False)

    if not (math.prod(shape) and x.size and kernel.size):
        y = np.zeros(shape, x.dtype)
    elif groups == 1 and max(lhs_dilation) > 1 and max(window_strides) == 1:
        y = _transposed(x, kernel, padding, lhs_dilation, rhs_dilation, shape)
    elif groups > 1 and outputs == feature_group_count == x.shape[-1]:
        y = _depthwise(windows(), kernel[..., 0, :])
    elif groups > 1 and outputs == batch_group_count == len(x):
        y = _depthwise_filter_gradient(windows(), kernel)
    else:
        parts = np.split(windows(), groups, 0 if batch_group_count > 1 else -1)
        product = _filter_gradient if swapped else _unfolded
        ys = list(map(product, parts, np.split(kernel, groups, -1)))
        y = ys[0] if groups == 1 else np.concatenate(ys, -1)
    order = np.argsort([result[0], *result[2:], result[1]])
    return y.transpose(order).astype(out_dtype, copy=False)


def _unfolded(windows: Array, kernel: Array) -> Array:
    matrix = kernel.reshape(-1, kernel.shape[-1])
    y = np.empty((*windows.shape[: kernel.ndim - 1], matrix.shape[1]), matrix.dtype)
    room = max(_UNFOLDED, matrix.size)
    images, rows = max(room // windows[0].size, 1), max(room // windows[0, 0].size, 1)
    for image in range(0, len(y), images):
        for row in range(0, y.shape[1], rows):
            part = slice(image, image + images), slice(row, row + rows)
            into = y[part].reshape(-1, matrix.shape[1])
            matmul(windows[part].reshape(-1, len(matrix)), matrix, into)
    return y


def _filter_gradient(windows: Array, kernel: Array) -> Array:
    """The same sum, taken in the order in which memory holds the operands."""
    rank = kernel.ndim - 2
    windows = windows.transpose(-1, *range(rank + 1, 2 * rank + 1), *range(1, rank + 1), 0)
    kernel, kept = np.moveaxis(kernel, -2, 0), windows.shape[rank + 1 :]
    y, count = 0, max(_UNFOLDED // windows[0].size, 1)
    for first in range(0, len(kernel), count):
        part = slice(first, first + count)
        cells = windows[part].reshape(-1, math.prod(kept))
        y += matmul(cells.T, kernel[part].reshape(len(cells), -1))
    return np.moveaxis(np.reshape(y, (*kept, -1)), -2, 0)


def _depthwise(windows: Array, kernel: Array) -> Array:
    rank = kernel.ndim - 1
    windows = np.moveaxis(windows, rank, -2)
    shape = (*windows.shape[:rank], *windows.shape[-2:])
    # With the filter repeated along a row of pixels, NumPy's inner loop runs over the whole row.
    row = np.repeat(kernel[..., None, :], shape[-2], -2)
    outer, taps = list(range(rank)), list(range(rank, 2 * rank))
    inner, y = [2 * rank, 2 * rank + 1], np.empty(shape, kernel.dtype)
    return np.einsum(windows, outer + taps + inner, row, taps + inner, outer + inner, out=y)


def _depthwise_filter_gradient(windows: Array, kernel: Array) -> Array:
    rank = kernel.ndim - 2
    kept, summed = list(range(1, rank + 1)), list(range(rank + 1, 2 * rank + 2))
    return np.einsum(windows, [0, *kept, *summed], kernel, [*summed, 0], [*kept, 0])[None]


def _transposed(
    x: Array,
    kernel: Array,
    padding: Sequence[Sequence[int]],
    strides: Sequence[int],
    dilations: Sequence[int],
    shape: Sequence[int],
) -> Array:
    """Add each tap's product where it lands, instead of multiplying the holes between pixels."""
    y, pixels = np.zeros(shape, x.dtype), x.reshape(-1, x.shape[-1])
    for tap in np.ndindex(kernel.shape[:-2]):
        sources, targets = [slice(None)], [slice(None)]
        for axis, (cell, stride) in enumerate(zip(tap, strides, strict=True), 1):
            offset = padding[axis - 1][0] - cell * dilations[axis - 1]
            first = max(-(offset // stride), 0)
            last = max(min(-((offset - shape[axis]) // stride), x.shape[axis]), first)
            sources.append(slice(first, last))
            targets.append(slice(offset + first * stride, offset + last * stride, stride))
        products = matmul(pixels, kernel[tap]).reshape(*x.shape[:-1], -1)
        y[tuple(targets)] += products[tuple(sources)]
    return y

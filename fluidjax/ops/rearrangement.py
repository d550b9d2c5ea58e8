"""Moving an image's values between its channels, its pixels and its neighbours in time."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE
from fluidjax.ops.traits import ChannelsLast
from fluidjax.ops.windows import (
    Layout,
    channel_axis,
    dilated,
    is_channels_last,
    require_fit,
    require_spatial,
    spatial_shape,
)
from fluidjax.values.arrays import is_comparable


def _divide(size: int, parts: int, what: str) -> int:
    remainder = size % parts if parts > 0 else 1
    if is_comparable(remainder) and remainder:
        raise ValueError(f"the {what}, {size}, cannot be divided by {parts}")
    return size // parts


@op("pixel_shuffle", rows=ROW_WISE, lod="")
def pixel_shuffle(x: Array, *, upscale_factor: int = 1, data_format: Layout = "NCHW") -> Array:
    n, (h, w), k = x.shape[0], spatial_shape(x, data_format), upscale_factor
    c = _divide(x.shape[channel_axis(x, data_format)], k * k, "number of channels")
    if is_channels_last(data_format):
        return x.reshape(n, h, w, c, k, k).transpose(0, 1, 4, 2, 5, 3).reshape(n, h * k, w * k, c)
    return x.reshape(n, c, k, k, h, w).transpose(0, 1, 4, 2, 5, 3).reshape(n, c, h * k, w * k)


@op("pixel_unshuffle", rows=ROW_WISE, lod="")
def pixel_unshuffle(x: Array, *, downscale_factor: int = 1, data_format: Layout = "NCHW") -> Array:
    n, c, k = x.shape[0], x.shape[channel_axis(x, data_format)], downscale_factor
    h, w = (_divide(size, k, "image's side") for size in spatial_shape(x, data_format))
    if is_channels_last(data_format):
        return x.reshape(n, h, k, w, k, c).transpose(0, 1, 3, 5, 2, 4).reshape(n, h, w, c * k * k)
    return x.reshape(n, c, h, k, w, k).transpose(0, 1, 3, 5, 2, 4).reshape(n, c * k * k, h, w)


@op("space_to_depth", rows=ROW_WISE)
def space_to_depth(x: Array, *, blocksize: int = 2) -> Array:
    """Darknet's `reorg`, which moves depth to space and then reads that in the opposite shape."""
    (n, c, h, w), k = x.shape, blocksize
    blocks = x.reshape(n, k, k, _divide(c, k * k, "number of channels"), h, w)
    shape = (n, c * k * k, _divide(h, k, "height"), _divide(w, k, "width"))
    return blocks.transpose(0, 3, 4, 1, 5, 2).reshape(shape)


@op("channel_shuffle", rows=ROW_WISE, lod="", layout=ChannelsLast(attribute="data_format"))
def channel_shuffle(x: Array, *, groups: int, data_format: Layout = "NCHW") -> Array:
    axis = channel_axis(x, data_format)
    members = _divide(x.shape[axis], groups, "number of channels")
    grouped = x.reshape(*x.shape[:axis], groups, members, *x.shape[axis + 1 :])
    return grouped.swapaxes(axis, axis + 1).reshape(x.shape)


@op("shuffle_channel", rows=ROW_WISE, lod="")
def shuffle_channel(x: Array, *, group: int = 1) -> Array:
    return channel_shuffle(x, groups=group)


@op("temporal_shift", lod="Out")
def temporal_shift(
    x: Array, *, seg_num: int, shift_ratio: float = 0.25, data_format: Layout = "NCHW"
) -> Array:
    """Take a share of the channels from the frame before, and as many from the frame after."""
    clips = x.reshape(_divide(x.shape[0], seg_num, "number of frames"), seg_num, *x.shape[1:])
    axis = channel_axis(x, data_format) + 1
    share = np.float32(clips.shape[axis]) * np.float32(shift_ratio)
    past, future, present = jnp.split(clips, [int(share), int(2 * share)], axis)
    past = jnp.concatenate([jnp.zeros_like(past[:, :1]), past[:, :-1]], 1)
    future = jnp.concatenate([future[:, 1:], jnp.zeros_like(future[:, :1])], 1)
    return jnp.concatenate([past, future, present], axis).reshape(x.shape)


@op("unfold", outputs="Y", rows=ROW_WISE, lod="")
def unfold(
    x: Array,
    *,
    kernel_sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> Array:
    """One column for each window. `paddings` is top, left, bottom, right."""
    require_spatial(x, kernel_sizes=kernel_sizes, strides=strides, dilations=dilations)
    padding = tuple(zip(paddings[:2], paddings[-2:], strict=True))
    extents = dilated(kernel_sizes, dilations)
    require_fit(x.shape[2:], extents, padding)
    padded = jnp.pad(x, ((0, 0), (0, 0), *padding))
    rows, columns = (
        size - extent + 1 for size, extent in zip(padded.shape[2:], extents, strict=True)
    )
    offsets = (range(0, extent, step) for extent, step in zip(extents, dilations, strict=True))
    shifted = [
        lax.slice(padded, (0, 0, i, j), (*x.shape[:2], i + rows, j + columns), (1, 1, *strides))
        for i, j in itertools.product(*offsets)
    ]
    shape = (x.shape[0], x.shape[1] * len(shifted), math.prod(shifted[0].shape[2:]))
    return jnp.stack(shifted, 2).reshape(shape)


@op("fold", outputs="Y", rows=ROW_WISE, lod="", attributes_of=unfold)
def fold(
    x: Array, *, output_sizes: Sequence[int], kernel_sizes: Sequence[int], **attributes: Any
) -> Array:
    """The transpose of `unfold`: add each column to its window."""
    to_columns = functools.partial(unfold, kernel_sizes=kernel_sizes, **attributes)
    channels = _divide(x.shape[1], math.prod(kernel_sizes), "length of a column")
    image = jnp.zeros((x.shape[0], channels, *output_sizes), x.dtype)
    if (expected := jax.eval_shape(to_columns, image).shape) != x.shape:
        raise ValueError(f"an image of {list(output_sizes)} unfolds to the shape {list(expected)}")
    folded: Array = jax.linear_transpose(to_columns, image)(x)[0]
    return folded

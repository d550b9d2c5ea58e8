"""Pooling the bins of each box: their maximum, their mean, or their integral."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.detection.images import locate, per_box
from fluidjax.ops.detection.sampling import pixel_table, quotient, rounded
from fluidjax.ops.registry import op
from fluidjax.ops.specs import pooled_regions
from fluidjax.values import Ragged


def _edges(extent: Array, bins: int) -> Array:
    """[box, edge]: where bins begin and end, from the box's start."""
    return rounded(jnp.arange(bins + 1, dtype=extent.dtype) * quotient(extent, bins)[:, None])


def _pixel_ranges(edges: Array, size: int, shift: Array | int = 0) -> tuple[Array, Array]:
    """The first pixel that each bin touches, and how many it does."""
    first = jnp.clip(jnp.floor(edges[:, :-1]) + shift, 0, size).astype(np.int32)
    return first, jnp.clip(jnp.ceil(edges[:, 1:]) + shift, 0, size).astype(np.int32) - first


def _in_own_image(weights: Array, image: Array, images: int) -> Array:
    """From [box, bin, row] to [box, bin, image, row], with zeros for the other images."""
    own = image[:, None, None, None] == jnp.arange(images)[:, None]
    return jnp.where(own, weights[:, :, None], 0)


@op("roi_pool", inputs="X ROIs RoisNum? RoisLod?", outputs="Out Argmax", shape=pooled_regions)
def roi_pool(
    x: Array,
    rois: Ragged | Array,
    counts: Array | None = None,
    offsets: Array | None = None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
) -> tuple[Ragged | Array, Ragged | Array]:
    images, channels, height, width = x.shape
    counts = counts if offsets is None else jnp.diff(offsets.ravel())
    boxes, image, real = locate(rois, images, counts)
    boxes = lax.round(lax.stop_gradient(boxes) * spatial_scale).astype(np.float32)
    extent = jnp.maximum(boxes[:, 2:] - boxes[:, :2] + 1, 1)
    left, columns = _pixel_ranges(_edges(extent[:, 0], pooled_width), width, boxes[:, :1])
    top, rows = _pixel_ranges(_edges(extent[:, 1], pooled_height), height, boxes[:, 1:2])
    left, columns, top, rows = left[:, None], columns[:, None], top[..., None], rows[..., None]
    cells = jnp.where(real[:, None, None], rows * columns, 0)
    table, plane = pixel_table(x), image[:, None, None] * (height * width)

    def visit(cell: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        best, argmax = state
        row, column = jnp.divmod(cell, jnp.maximum(columns, 1))
        pixel = (top + row) * width + left + column
        values = lax.stop_gradient(table).at[plane + pixel].get(mode="clip")
        better = (cell < cells)[..., None] & ((values > best) | (cell == 0))
        return jnp.where(better, values, best), jnp.where(better, pixel[..., None], argmax)

    shape = (*cells.shape, channels)
    start = jnp.zeros(shape, x.dtype), jnp.full(shape, -1, np.int32)
    _, argmax = lax.fori_loop(np.int32(0), cells.max(initial=0), visit, start)
    pooled = jnp.where(argmax < 0, 0, table[plane[..., None] + argmax, jnp.arange(channels)])
    pooled, argmax = jnp.moveaxis(pooled, -1, 1), jnp.moveaxis(argmax, -1, 1).astype(int)
    return per_box(rois, pooled), per_box(rois, argmax)


@op("psroi_pool", inputs="X ROIs RoisNum?")
def psroi_pool(
    x: Array,
    rois: Ragged | Array,
    counts: Array | None = None,
    *,
    output_channels: int = 1,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
) -> Ragged | Array:
    """The mean over each bin, of channels that belong to that bin."""
    images, channels, height, width = x.shape
    if channels != output_channels * pooled_height * pooled_width:
        bins = f"{pooled_height} by {pooled_width} bins"
        raise ValueError(f"{channels} channels are not {output_channels} for each of {bins}")
    boxes, image, real = locate(rois, images, counts)
    boxes = lax.round(lax.stop_gradient(boxes)) + np.array([0, 0, 1, 1], boxes.dtype)
    boxes = rounded(boxes * spatial_scale)
    extent = jnp.maximum(boxes[:, 2:] - boxes[:, :2], 0.1)

    def weights(axis: int, bins: int, size: int) -> Array:
        first, length = _pixel_ranges(_edges(extent[:, axis], bins) + boxes[:, axis, None], size)
        position = jnp.arange(size) - first[..., None]
        inside = (position >= 0) & (position < length[..., None])
        return inside / jnp.maximum(length, 1).astype(x.dtype)[..., None]

    rows = _in_own_image(weights(1, pooled_height, height), image, images)
    planes = x.reshape(images, output_channels, pooled_height, pooled_width, height, width)
    pooled = jnp.einsum("rinh,ncijhw,rjw->rcij", rows, planes, weights(0, pooled_width, width))
    return per_box(rois, jnp.where(real[:, None, None, None], pooled, 0))


@op("prroi_pool", inputs="X ROIs BatchRoINums?")
def prroi_pool(
    x: Array,
    rois: Ragged | Array,
    counts: Array | None = None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
) -> Ragged | Array:
    """The mean of the interpolated map over each bin. It is differentiable in the boxes too."""
    images, _, height, width = x.shape
    boxes, image, _ = locate(rois, images, counts)
    boxes = boxes.astype(x.dtype) * spatial_scale
    extent = boxes[:, 2:] - boxes[:, :2]
    solid = (extent > 0).all(axis=1)  # Padding is not.

    def weights(axis: int, bins: int, size: int) -> Array:
        step = jnp.where(solid, extent[:, axis], 1)[:, None] / bins
        edges = boxes[:, axis, None] + jnp.arange(bins + 1, dtype=x.dtype) * step
        # Each pixel contributes a tent, whose integral up to a distance t is t - t|t| / 2.
        distance = jnp.clip(edges[..., None] - jnp.arange(size, dtype=x.dtype), -1, 1)
        return jnp.diff(distance - distance * jnp.abs(distance) / 2, axis=1) / step[..., None]

    rows = _in_own_image(weights(1, pooled_height, height), image, images)
    pooled = jnp.einsum("rinh,nchw,rjw->rcij", rows, x, weights(0, pooled_width, width))
    return per_box(rois, jnp.where(solid[:, None, None, None], pooled, 0))

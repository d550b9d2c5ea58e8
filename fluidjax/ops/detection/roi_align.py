"""RoI Align, whose number of samples per bin can depend on the size of each box.

The samples of all boxes are numbered end to end, and a loop takes a block of them at a time. So the
work is what the boxes need, padding costs nothing, and no size is part of the compilation.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fluidjax.ops.checks import check
from fluidjax.ops.detection.images import locate, per_box
from fluidjax.ops.detection.sampling import (
    clamped_taps,
    corners,
    interpolate,
    pixel_table,
    quotient,
    rounded,
)
from fluidjax.ops.registry import op
from fluidjax.ops.specs import pooled_regions
from fluidjax.values import Ragged


class Bins(NamedTuple):
    """For each box: its image, then as (x, y) its corner, its bins' size and their samples."""

    image: Array
    origin: Array
    size: Array
    samples: Array


def _fold_samples(
    add: Callable[[Array, Array, list[tuple[Array, Array]]], Array],
    total: Array,
    bins: Bins,
    shape: tuple[int, ...],
    pooled: tuple[int, int],
) -> Array:
    """Call `add(total, boxes, taps)` for each block of samples; taps are [sample, row, column]."""
    counts = bins.samples.prod(axis=1)
    ends, block = jnp.cumsum(counts), min(counts.shape[0], 64)
    if not block:
        return total

    def step(index: Array, total: Array) -> Array:
        number = index * block + jnp.arange(block)
        # `searchsorted` would need a trace for each number of boxes.
        box = jnp.minimum((ends <= number[:, None]).sum(axis=1), ends.shape[0] - 1)
        samples = jnp.maximum(bins.samples[box], 1)
        row, column = jnp.divmod(number - ends[box] + counts[box], samples[:, 0])

        def taps(axis: int, sample: Array, length: int, size: int) -> list[tuple[Array, Array]]:
            origin, step = bins.origin[box, axis, None], bins.size[box, axis, None]
            count, sample = (n.astype(step.dtype)[:, None] for n in (samples[:, axis], sample))
            at = (
                origin + jnp.arange(length, dtype=step.dtype) * step + (sample + 0.5) * step / count
            )
            wanted = (at >= -1) & (at <= size) & (number < ends[-1])[:, None]
            pairs = [(i, jnp.where(wanted, w / count, 0)) for i, w in clamped_taps(at, size)]
            return [(jnp.expand_dims(i, 1 + axis), jnp.expand_dims(w, 1 + axis)) for i, w in pairs]

        rows, columns = taps(1, row, pooled[0], shape[2]), taps(0, column, pooled[1], shape[3])
        return add(total, box, corners(bins.image[box, None, None], rows, columns, shape[2:]))

    return jnp.asarray(lax.fori_loop(0, (ends[-1] + block - 1) // block, step, total))


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _average(x: Array, bins: Bins, pooled: tuple[int, int]) -> Array:
    table = pixel_table(x)

    def add(total: Array, boxes: Array, taps: list[tuple[Array, Array]]) -> Array:
        return total.at[boxes].add(interpolate(table, taps), indices_are_sorted=True)

    zeros = jnp.zeros((*bins.image.shape, *pooled, x.shape[1]), x.dtype)
    return _fold_samples(add, zeros, bins, x.shape, pooled)


def _spread(
    pooled: tuple[int, int], kept: tuple[Array, Bins], cotangent: Array
) -> tuple[Array, None]:
    """The transpose of `_average`. JAX cannot derive it, as the loop's length is not static."""
    # `x` is kept for its shape alone: an open size cannot be a static argument.
    x, bins = kept
    images, channels, height, width = x.shape

    def add(total: Array, boxes: Array, taps: list[tuple[Array, Array]]) -> Array:
        for at, weight in taps:
            share = jnp.where(weight[..., None] == 0, 0, cotangent[boxes] * weight[..., None])
            total = total.at[at].add(share)
        return total

    zeros = jnp.zeros((images * height * width, channels), cotangent.dtype)
    table = _fold_samples(add, zeros, bins, x.shape, pooled)
    return jnp.moveaxis(table.reshape(images, height, width, channels), -1, 1), None


_average.defvjp(lambda x, bins, pooled: (_average(x, bins, pooled), (x, bins)), _spread)


@op("roi_align", inputs="X ROIs RoisNum? RoisLod?", shape=pooled_regions, varies="spatial_scale")
def roi_align(
    x: Array,
    rois: Ragged | Array,
    counts: Array | None = None,
    offsets: Array | None = None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float | Array = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Ragged | Array:
    counts = counts if offsets is None else jnp.diff(offsets.ravel())
    boxes, image, real = locate(rois, len(x), counts)
    scale = jnp.asarray(spatial_scale, x.dtype)
    boxes = rounded(lax.stop_gradient(boxes).astype(x.dtype) * scale) - 0.5 * aligned
    extent = boxes[:, 2:] - boxes[:, :2]
    extent = extent if aligned else jnp.maximum(extent, 1)
    size = jnp.stack(
        [quotient(extent[:, 0], pooled_width), quotient(extent[:, 1], pooled_height)], 1
    )

    samples = jnp.full_like(size, sampling_ratio) if sampling_ratio > 0 else jnp.ceil(size)
    feasible = samples.astype("float32").prod(axis=1) < 2**24
    check(feasible, "box {} is too large to sample", jnp.arange(boxes.shape[0]))
    samples = jnp.where((real & feasible)[:, None], jnp.maximum(samples, 0), 0).astype(int)
    bins = Bins(image, boxes[:, :2], size, samples)
    pooled = _average(x, bins, (pooled_height, pooled_width))
    return per_box(rois, jnp.moveaxis(pooled, -1, 1))

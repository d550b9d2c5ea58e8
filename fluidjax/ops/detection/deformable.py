"""Convolution and pooling that read the input at learnt offsets."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.checks import check
from fluidjax.ops.detection.images import locate, per_box
from fluidjax.ops.detection.sampling import (
    clamped_taps,
    corners,
    fading_taps,
    interpolate,
    pixel_table,
    quotient,
    rounded,
)
from fluidjax.ops.registry import op
from fluidjax.ops.rows import align
from fluidjax.values import Ragged
from fluidjax.values.arrays import is_comparable


@op(
    "deformable_conv deformable_conv_v1",
    inputs="Input Offset Filter Mask?",
    outputs="Output",
    ignores="im2col_step",
)
def deformable_conv(
    x: Array,
    offsets: Array,
    filters: Array,
    mask: Array | None = None,
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
    deformable_groups: int = 1,
) -> Array:
    images, channels, height, width = x.shape
    kernel, outputs = filters.shape[2:], offsets.shape[2:]

    def regular(axis: int) -> Array:
        """[tap, output]: where an ordinary convolution would read."""
        taps = np.arange(kernel[axis]) * dilations[axis] - paddings[axis]
        count = (x.shape[2 + axis] + paddings[axis] - int(taps[-1]) - 1) // strides[axis] + 1
        message = "offsets for {} positions do not fit {}"
        if not is_comparable(count - outputs[axis]):
            check(jnp.asarray(count) == outputs[axis], message, outputs[axis], count)
        elif count != outputs[axis]:
            raise ValueError(message.format(outputs[axis], count))
        return (jnp.arange(outputs[axis]) * strides[axis] + taps[:, None]).astype(x.dtype)

    # Axes: image and deformable group, kernel row, kernel column, output row, output column.
    planes = images * deformable_groups
    dy, dx = jnp.unstack(offsets.reshape(planes, *kernel, 2, *outputs), axis=3)
    rows = fading_taps(regular(0)[:, None, :, None] + dy, height)
    columns = fading_taps(regular(1)[:, None, :] + dx, width)
    taps = corners(jnp.arange(planes).reshape(-1, 1, 1, 1, 1), rows, columns, (height, width))
    if mask is not None:
        taps = [(at, weight * mask.reshape(dy.shape)) for at, weight in taps]
    table = pixel_table(x.reshape(planes, channels // deformable_groups, height, width))
    patches = interpolate(table, taps).reshape(images, deformable_groups, *dy.shape[1:], -1)

    patches = jnp.moveaxis(patches, 1, -2).reshape(images, *dy.shape[1:], groups, filters.shape[1])
    grouped = filters.reshape(groups, -1, *filters.shape[1:])
    return lax.collapse(jnp.einsum("nijhwgc,gocij->ngohw", patches, grouped), 1, 3)


@op("deformable_psroi_pooling", inputs="Input ROIs Trans", outputs="Output TopCount")
def deformable_psroi_pooling(
    x: Array,
    rois: Ragged,
    shifts: Ragged | Array,
    *,
    no_trans: bool,
    spatial_scale: float,
    output_dim: int,
    group_size: Sequence[int],
    pooled_height: int,
    pooled_width: int,
    part_size: Sequence[int],
    sample_per_part: int,
    trans_std: float,
) -> tuple[Ragged | Array, Ragged | Array]:
    """The mean of the samples of each shifted bin that fall on the map, and their number."""
    images, _, height, width = x.shape
    boxes, image, real = locate(rois, images)
    boxes = lax.round(lax.stop_gradient(boxes)) + np.array([0, 0, 1, 1], boxes.dtype)
    boxes = rounded(boxes * spatial_scale) - 0.5
    pooled = (pooled_height, pooled_width)

    # Axes: box, class, bin row, bin column; then the sample's row and column within the bin.
    moves = jnp.zeros((boxes.shape[0], 1, 2, *pooled), x.dtype)
    if not no_trans:
        given = rois.with_values(align(shifts, rois)).masked()
        given = given.reshape(boxes.shape[0], given.shape[1] // 2, 2, *part_size) * trans_std
        i, j = (np.arange(n, dtype=x.dtype) / n * m for n, m in zip(pooled, part_size, strict=True))
        moves = given[..., i.astype(int)[:, None], j.astype(int)]
    classes = moves.shape[1]
    if output_dim % classes:
        raise ValueError(f"{output_dim} channels cannot be shared among {classes} classes")

    def positions(axis: int, bins: Array, count: int) -> Array:
        start, end = (boxes[:, side, None, None, None] for side in (axis, axis + 2))
        extent = jnp.maximum(end - start, 0.1)
        step = quotient(extent, count)
        first = rounded(bins * step) + start + rounded(moves[:, :, axis] * extent)
        within = jnp.arange(sample_per_part, dtype=x.dtype)
        return first[..., None] + rounded(within * quotient(step, sample_per_part)[..., None])

    u = positions(0, jnp.arange(pooled_width, dtype=x.dtype), pooled_width)[..., None, :]
    v = positions(1, jnp.arange(pooled_height, dtype=x.dtype)[:, None], pooled_height)[..., None]
    on_map = (u >= -0.5) & (u <= width - 0.5) & (v >= -0.5) & (v <= height - 0.5)
    on_map &= real.reshape(-1, 1, 1, 1, 1, 1)

    cells = group_size[0] * group_size[1]
    i, j = (np.arange(n) * m // n for n, m in zip(pooled, group_size, strict=True))
    planes = (image[:, None] * classes + jnp.arange(classes))[..., None, None] * cells
    planes += i[:, None] * group_size[1] + j
    maps = x[:, : output_dim * cells].reshape(images * classes, -1, cells, height, width)
    table = pixel_table(lax.collapse(jnp.swapaxes(maps, 1, 2), 0, 2))
    rows, columns = clamped_taps(v, height), clamped_taps(u, width)
    values = interpolate(table, corners(planes[..., None, None], rows, columns, (height, width)))

    counts = on_map.sum(axis=(4, 5), dtype=x.dtype)[..., None]
    means = jnp.where(on_map[..., None], values, 0).sum(axis=(4, 5)) / jnp.maximum(counts, 1)
    means, counts = (
        lax.collapse(jnp.moveaxis(y, -1, 2), 1, 3) for y in jnp.broadcast_arrays(means, counts)
    )
    return per_box(rois, means), per_box(rois, counts)

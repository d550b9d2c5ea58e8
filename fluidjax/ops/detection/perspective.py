"""Straightening quadrilaterals, such as slanted lines of text."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.detection.anchors import cell_grid
from fluidjax.ops.detection.images import locate, per_box
from fluidjax.ops.detection.sampling import clamped_taps, corners, interpolate, pixel_table
from fluidjax.ops.registry import op
from fluidjax.ops.versions import FLUID, FLUID_1_7
from fluidjax.values import Ragged

TOLERANCE = 1e-4


def _homographies(quads: Array, height: int, width: int) -> Array:
    """From an upright rectangle to each quad. The rectangle keeps the quad's aspect if it fits."""
    p0, p1, p2, p3 = jnp.unstack(quads, axis=1)
    sides = jnp.linalg.norm(quads - jnp.roll(quads, -1, axis=1), axis=-1)
    rows = max(height, 2) - 1
    columns = lax.round((sides[:, 0] + sides[:, 2]) * rows / (sides[:, 1] + sides[:, 3]))
    columns = jnp.fmax(jnp.minimum(columns, width - 1), 1)

    def cross(a: Array, b: Array) -> Array:
        return a[:, 0] * b[:, 1] - b[:, 0] * a[:, 1]

    skew, determinant = p0 - p1 + p2 - p3, cross(p1 - p2, p3 - p2) + 1e-5
    g, h = (
        cross(a, b)[:, None] / determinant[:, None] for a, b in [(skew, p3 - p2), (p1 - p2, skew)]
    )
    across = jnp.hstack([p1 - p0 + g * p1, g]) / columns[:, None]
    down = jnp.hstack([p3 - p0 + h * p3, h]) / rows
    return jnp.stack([across, down, jnp.hstack([p0, jnp.ones_like(g)])], axis=-1)


def _within(quads: Array, x: Array, y: Array) -> Array:
    """Whether each point is on an edge of its quad, or has an odd number of them to its right."""
    x0, y0 = jnp.unstack(quads[:, None, None], axis=-1)
    x1, y1, x, y = jnp.roll(x0, -1, axis=-1), jnp.roll(y0, -1, axis=-1), x[..., None], y[..., None]

    def near(a: Array, b: Array) -> Array:
        return jnp.abs(a - b) < TOLERANCE

    def between(at: Array, a: Array, b: Array) -> Array:
        return (jnp.minimum(a, b) - at < TOLERANCE) & (at - jnp.maximum(a, b) < TOLERANCE)

    level, crossing = near(y0, y1), (y - y0) * (x1 - x0) / (y1 - y0) + x0
    on_level = near(y, y0) & near(y, y1) & between(x, x0, x1)
    on_edge = jnp.where(level, on_level, near(crossing, x) & between(y, y0, y1))
    spans = ~level & between(y, y0, y1) & ~near(y, jnp.minimum(y0, y1))
    return on_edge.any(axis=-1) | ((spans & (crossing > x)).sum(axis=-1) % 2 == 1)


@op("roi_perspective_transform", inputs="X ROIs", outputs="Out Mask TransformMatrix")
def roi_perspective_transform(
    x: Array,
    rois: Ragged,
    *,
    transformed_height: int = 1,
    transformed_width: int = 1,
    spatial_scale: float = 1.0,
    paddle_version: int = FLUID,
) -> tuple[Ragged, Ragged | Array, Ragged | Array]:
    images, _, height, width = x.shape
    boxes, image, real = locate(rois, images)
    quads = lax.stop_gradient(boxes).reshape(boxes.shape[0], 4, 2) * spatial_scale
    matrices = _homographies(quads, transformed_height, transformed_width)
    column, row = jnp.unstack(cell_grid(transformed_height, transformed_width, x.dtype), axis=-1)
    across, down, origin = jnp.unstack(matrices[..., None, None], axis=2)
    u, v, w = jnp.unstack(across * column + down * row + origin, axis=1)
    u, v = u / w, v / w

    mask = real[:, None, None] & _within(quads, u, v)
    margin = -TOLERANCE if paddle_version < FLUID_1_7 else TOLERANCE  # the map's edge was inside
    mask &= (u + 0.5 >= margin) & (width - 0.5 - u >= margin)
    mask &= (v + 0.5 >= margin) & (height - 0.5 - v >= margin)
    rows = clamped_taps(jnp.where(mask, v, 0), height)
    columns = clamped_taps(jnp.where(mask, u, 0), width)
    values = interpolate(pixel_table(x), corners(image[:, None, None], rows, columns, x.shape[2:]))
    return (
        rois.with_values(jnp.where(mask[:, None], jnp.moveaxis(values, -1, 1), 0)),
        per_box(rois, mask[:, None].astype(np.int32)),
        per_box(rois, matrices.reshape(boxes.shape[0], 9)),
    )

"""Greedy non-maximum suppression of many groups of boxes at once."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.detection.geometry import area, size
from fluidjax_converters.onnx_model.staging import as_size, new_size, operator, spec


def best_first(scores: Array, limit: int) -> tuple[Array, Array]:
    """Up to `limit` of the scores along the last axis, and their indices. Negative means all."""
    count = scores.shape[-1]
    return lax.top_k(scores, count if limit < 0 else jax.core.min_dim(limit, count))


def leading(wanted: Array, *arrays: Array) -> list[Array]:
    """`[group, box, ...]` arrays, without the boxes that come after the last wanted one."""
    used = jnp.max(jnp.where(wanted, jnp.arange(wanted.shape[1]) + 1, 1), initial=1)
    count = as_size(used)
    return [
        operator("Slice", spec((x.shape[0], count, *x.shape[2:]), x.dtype), x, (0,), (count,), (1,))
        for x in (wanted, *arrays)
    ]


def overlaps(a: Array, b: Array, pixel: int) -> Array:
    """The IoU of boxes that broadcast, as `ops.detection.suppression.overlaps` defines it."""
    sides = jnp.minimum(a[..., 2:], b[..., 2:]) - jnp.maximum(a[..., :2], b[..., :2]) + pixel
    apart = (b[..., :2] > a[..., 2:]) | (b[..., 2:] < a[..., :2])
    shared = sides[..., 0] * sides[..., 1]
    return jnp.where(apart.any(-1), 0, shared / (area(a, pixel) + area(b, pixel) - shared))


def suppress(
    boxes: Array, wanted: Array, threshold: float, pixel: int, eta: float = 1.0, limit: int = -1
) -> Array:
    """Which of the wanted `[group, box, 4]`, that come best first, survive in their group.

    ONNX's own operator does it, unless a box is one for which Fluid defines the overlap otherwise:
    empty, inside out, or so thin that a gap of less than a pixel would decide.
    """
    if boxes.shape[-1] != 4:
        raise NotImplementedError("ONNX cannot intersect polygons")
    most = np.iinfo(np.int32).max if limit < 0 else limit

    def by_loop() -> Array:
        return _by_loop(boxes, wanted, threshold, pixel, eta, most)

    if (eta < 1 and threshold > 0.5) or not 0 < threshold <= 1 or boxes.dtype != np.float32:
        return by_loop()
    thinnest = (1 / threshold - 1) / 2 * pixel
    usual = jnp.all((size(boxes, 0) > thinnest).all(-1) | ~wanted)
    return lax.cond(usual, lambda: _by_operator(boxes, wanted, threshold, pixel, most), by_loop)  # type: ignore[no-any-return]


def _by_operator(boxes: Array, wanted: Array, threshold: float, pixel: int, most: int) -> Array:
    boxes += np.array([0, 0, pixel, pixel], np.float32)
    count = boxes.shape[1]
    merit = jnp.where(wanted, count - jnp.arange(count), 0).astype(np.float32)[:, None]
    limits = np.array([most], np.int64), np.array([threshold], "f"), np.array([0.5], "f")
    kept = operator("NonMaxSuppression", spec((new_size(), 3), np.int64), boxes, merit, *limits)
    return jnp.zeros_like(wanted).at[kept[:, 0], kept[:, 2]].set(True)


def _by_loop(
    boxes: Array, wanted: Array, threshold: float, pixel: int, eta: float, most: int
) -> Array:
    def keep_best(state: tuple[Any, ...]) -> tuple[Any, ...]:
        turn, waiting, kept, worst, limit = state
        first = jnp.argmax(waiting, axis=1)[:, None]
        chosen = waiting & (jnp.arange(waiting.shape[1]) == first)
        best = jnp.take_along_axis(boxes, first[..., None], 1, mode="clip")
        overlap = overlaps(best, boxes, pixel)
        worst = jnp.maximum(worst, jnp.where(jnp.isnan(overlap), jnp.inf, overlap))
        limit = jnp.where(limit > 0.5, limit * min(eta, 1), limit)
        return turn + 1, waiting & ~chosen & (worst <= limit), kept | chosen, worst, limit

    worst, limit = (
        jnp.full(wanted.shape, -jnp.inf, boxes.dtype),
        jnp.asarray(threshold, boxes.dtype),
    )
    start = 0, wanted, jnp.zeros_like(wanted), worst, limit
    kept: Array = lax.while_loop(lambda s: (s[0] < most) & s[1].any(), keep_best, start)[2]
    return kept

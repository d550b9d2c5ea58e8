"""Polygons on the host, as arrays of (x, y) vertices: how they overlap, and what they cover."""

import numpy as np

from fluidjax.ops.detection.geometry import intersection
from fluidjax.ops.detection.images import Host


def bounding_box(points: Host) -> Host:
    return np.concatenate([points.min(axis=-2), points.max(axis=-2)], axis=-1)


def _area(polygons: Host) -> Host:
    x, y = polygons[..., 0], polygons[..., 1]
    return np.asarray(np.abs((x * np.roll(y, -1, -1) - y * np.roll(x, -1, -1)).sum(axis=-1)) / 2)


def _shared_area(a: Host, b: Host) -> Host:
    """The area inside both of each pair, convex or not.

    Between two neighbouring vertices or crossings, the shared height is linear in x, so its value
    in the middle gives the area of that slab exactly.
    """
    start = np.concatenate([a, b], axis=1)
    end = np.concatenate([np.roll(a, -1, axis=1), np.roll(b, -1, axis=1)], axis=1)
    x0, y0, x1, y1 = start[..., 0], start[..., 1], end[..., 0], end[..., 1]
    first, second = np.triu_indices(start.shape[1], 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        slope = (y1 - y0) / (x1 - x0)
        height = y0 - slope * x0
        crossings = (height[:, second] - height[:, first]) / (slope[:, first] - slope[:, second])
        cuts = np.concatenate([x0, np.nan_to_num(crossings)], axis=1)
        cuts = np.sort(np.clip(cuts, x0.min(axis=1)[:, None], x0.max(axis=1)[:, None]), axis=1)
        x = (cuts[:, 1:, None] + cuts[:, :-1, None]) / 2
        spans = (x0[:, None] < x) != (x1[:, None] < x)
        y = np.where(spans, y0[:, None] + slope[:, None] * (x - x0[:, None]), 0)

    order = np.argsort(y, axis=-1)
    y, spans = np.take_along_axis(y, order, -1), np.take_along_axis(spans, order, -1)
    in_a = np.logical_xor.accumulate(spans & (order < a.shape[1]), axis=-1)
    in_b = np.logical_xor.accumulate(spans & (order >= a.shape[1]), axis=-1)
    heights = (np.diff(y, axis=-1) * (in_a & in_b)[..., :-1]).sum(axis=-1)
    return np.asarray((heights * np.diff(cuts, axis=1)).sum(axis=1))


def polygon_iou(a: Host, b: Host) -> Host:
    """Intersection over union of each row of `a` with each row of `b`, given as x, y, x, y, ..."""
    result = np.zeros((len(a), len(b)), a.dtype)
    a, b = (x.reshape(len(x), x.shape[1] // 2, 2).astype(np.float64) for x in (a, b))
    areas_a, areas_b = _area(a), _area(b)
    near = intersection(bounding_box(a), bounding_box(b), 0) > 0
    pairs = np.argwhere(near & (areas_a[:, None] > 0) & (areas_b > 0))
    batch = max(2**18 // a.shape[1] ** 3, 1)  # The work for a pair is cubic in its vertices.
    for start in range(0, len(pairs), batch):
        i, j = pairs[start : start + batch].T
        shared = _shared_area(a[i], b[j])
        result[i, j] = shared / (areas_a[i] + areas_b[j] - shared)
    return result


def rasterize(polygon: Host, side: int) -> Host:
    """The pixels of a square that `polygon` covers, by the rule of the COCO data set.

    The outline is walked on a grid five times finer. Wherever it crosses the center of a column of
    pixels, those below switch between outside and inside.
    """
    start = (5 * polygon.astype(np.float64) + 0.5).astype(np.int64)
    end = np.roll(start, -1, axis=0)
    extent = np.abs(end - start)
    steps, major = extent.max(axis=1), extent.argmax(axis=1)
    # An edge is rounded from its lower end, so that it is the same in either direction.
    backward = np.take_along_axis(start > end, major[:, None], axis=1)
    low, high = np.where(backward, end, start), np.where(backward, start, end)
    edge = np.repeat(np.arange(len(start)), steps + 1)
    step = np.arange(len(edge)) - (np.cumsum(steps + 1) - steps - 1)[edge]
    step = np.where(backward[edge, 0], steps[edge] - step, step)[:, None]
    exact = low[edge] + ((high - low) / np.maximum(steps, 1)[:, None])[edge] * step
    x, y = np.where(major[edge, None] == np.arange(2), exact, exact + 0.5).astype(np.int64).T

    column, phase = np.divmod(np.where(x[1:] < x[:-1], x[1:], x[1:] - 1) - 2, 5)
    crosses = (x[1:] != x[:-1]) & (phase == 0) & (column >= 0) & (column < side)
    row = np.clip((np.minimum(y[1:], y[:-1]) + 2) // 5, 0, side)
    switches = np.bincount((column * side + row)[crosses], minlength=side * side)[: side * side]
    return np.asarray(np.cumsum(switches) % 2 == 1).reshape(side, side).T

"""Greedy non-maximum suppression on the host, shared by every op that needs it."""

import numpy as np

from fluidjax.ops.detection.geometry import area
from fluidjax.ops.detection.images import Host
from fluidjax.ops.detection.polygons import polygon_iou


def overlaps(a: Host, b: Host, pixel: int) -> Host:
    """The IoU of each of `a` with each of `b`: boxes of 4 numbers, or polygons of more.

    Unlike in `geometry.iou`, boxes less than a pixel apart share nothing, and two empty boxes that
    touch overlap by NaN, which suppresses.
    """
    if a.shape[1] > 4:
        return polygon_iou(a, b)
    (left, top, right, bottom), others = a.T[:, :, None], np.ascontiguousarray(b.T)
    width = np.minimum(right, others[2]) - np.maximum(left, others[0])
    height = np.minimum(bottom, others[3]) - np.maximum(top, others[1])
    apart = (others[0] > right) | (others[2] < left) | (others[1] > bottom) | (others[3] < top)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        shared = (width + pixel) * (height + pixel)
        return np.where(apart, 0, shared / (area(a, pixel)[:, None] + area(b, pixel) - shared))


def best_first(scores: Host, threshold: float | None = None, limit: int = -1) -> Host:
    """The indices of up to `limit` scores above `threshold`, from the best; ties stay in order."""
    index = np.arange(len(scores)) if threshold is None else np.flatnonzero(scores > threshold)
    if 0 < limit < len(index):
        costs = -scores[index]
        index = index[~(costs > np.partition(costs, limit - 1)[limit - 1])]
    return index[np.argsort(-scores[index], kind="stable")[: None if limit < 0 else limit]]


def suppress(
    boxes: Host,
    threshold: float,
    pixel: int,
    *,
    eta: float = 1.0,
    labels: Host | None = None,
    limit: int = -1,
) -> Host:
    """The indices of up to `limit` survivors among `boxes`, which come best first.

    A box survives unless it overlaps an earlier survivor of its label by more than `threshold`.
    While that is above a half, each survivor multiplies it by `eta`. Boxes are compared a block at
    a time, so that those after the last survivor cost nothing.
    """
    if labels is not None and limit < 0:
        groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        survivors = [group[suppress(boxes[group], threshold, pixel, eta=eta)] for group in groups]
        return np.sort(np.concatenate([np.zeros(0, int), *survivors]))
    classes = np.zeros(len(boxes), int) if labels is None else labels
    thresholds = np.full(classes.max(initial=0) + 1, threshold, boxes.dtype)

    def rivalry(first: Host, second: Host) -> Host:
        overlap = overlaps(boxes[first], boxes[second], pixel)
        return (
            overlap
            if labels is None
            else np.where(labels[first, None] == labels[second], overlap, -1)
        )

    kept: list[int] = []
    for start in range(0, len(boxes) if limit else 0, 128):
        block = np.arange(start, min(start + 128, len(boxes)))
        worst = rivalry(np.array(kept, int), block).max(axis=0, initial=-np.inf)
        hopeful = worst <= thresholds[classes[block]]
        block, worst = block[hopeful], worst[hopeful]
        within = rivalry(block, block)
        for position, label in enumerate(classes[block].tolist()):
            if worst[position] <= thresholds[label]:
                kept.append(block[position])
                if len(kept) == limit:
                    return np.array(kept, int)
                np.maximum(worst, within[position], out=worst)
                if eta < 1 and thresholds[label] > 0.5:
                    thresholds[label] *= eta
    return np.array(kept, int)

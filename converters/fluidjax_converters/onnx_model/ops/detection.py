"""From scored boxes to detections, as `ops.detection.nms` finds them on the host."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.detection.geometry import clip, decode, original_size
from fluidjax.ops.detection.images import Counted
from fluidjax.ops.rows import align
from fluidjax.ops.sequence.segments import offsets_of, pad, take
from fluidjax.ops.versions import PADDLE_2_4
from fluidjax.values import Ragged
from fluidjax.values.ragged import values_of
from fluidjax_converters.onnx_model.ops.suppression import best_first, leading, overlaps, suppress
from fluidjax_converters.onnx_model.ops.table import stand_in
from fluidjax_converters.onnx_model.staging import (
    as_size,
    assumed,
    first_rows,
    nonzero,
    padded_nonzero,
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Detections(Ragged):
    """If there are none, Fluid shows a lone -1, as one sequence, whatever the batch."""


def exact(x: Ragged) -> Array:
    """The real rows alone."""
    return first_rows(x.values, as_size(x.num_rows))


def counted(boxes: Ragged, details: Ragged, paddle_version: int) -> Counted:
    if paddle_version < PADDLE_2_4:
        return boxes, details, boxes.lengths
    rows = exact(boxes)
    return rows, first_rows(details.values, rows.shape[0]), boxes.lengths


def by_image(chosen: Array, *arrays: Array) -> list[Ragged]:
    """The chosen entries of `[image, entry, ...]` arrays, as one sequence per image."""
    index, offsets = padded_nonzero(chosen), offsets_of(chosen.sum(1))
    rows = (take(lax.collapse(x, 0, 2), index) for x in arrays)
    return [Ragged(values, (offsets,), (chosen.shape[1],)) for values in rows]


def with_images(boxes: Ragged | Array, counts: Array | None) -> Ragged:
    """Boxes whose LoD says which image each is in, even if Paddle 2's counts did that."""
    if counts is not None:
        longest = as_size(jnp.max(counts, initial=1))
        spare = jnp.pad(values_of(boxes), [(0, 1)] + [(0, 0)] * (values_of(boxes).ndim - 1))
        return Ragged(spare, (offsets_of(counts.ravel()),), (longest,))
    if not isinstance(boxes, Ragged) or not boxes.offsets:
        raise ValueError("the boxes need a LoD, or their number in each image")
    return boxes


def _candidates(
    boxes: Array, scores: Array, threshold: float, top_k: int, background: int
) -> list[Array]:
    """For each class of each image: which of its best are wanted, their scores, indices and boxes.

    `boxes` is `[image, class or 1, box, 4]`, and `scores` is `[image, class, box]`.
    """
    is_object = (jnp.arange(scores.shape[1]) != background)[:, None]
    best, index = best_first(jnp.where((scores > threshold) & is_object, scores, -jnp.inf), top_k)
    wanted, best, index = leading(*(lax.collapse(x, 0, 2) for x in (best > threshold, best, index)))
    picks = index.reshape(*scores.shape[:2], index.shape[1], 1)
    found = jnp.take_along_axis(boxes, picks, 2, mode="clip")
    return [wanted, best, index, lax.collapse(found, 0, 2)]


def _rows(images: Any, classes: Any, scores: Array, boxes: Array) -> Array:
    """`[image, candidate, (label, score, *box)]`, from values for each class of each image."""
    labels = lax.broadcasted_iota(scores.dtype, (images, classes, scores.shape[1]), 1)
    rows = jnp.dstack([labels.reshape(scores.shape), scores, boxes])
    return rows.reshape(images, classes * scores.shape[1], rows.shape[2])


@stand_in("multiclass_nms2")
def multiclass_nms2(
    boxes: Ragged | Array,
    scores: Ragged | Array,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    nms_eta: float,
    background_label: int,
    normalized: bool,
) -> list[Ragged]:
    if shared := values_of(scores).ndim == 3:
        boxes, scores = (exact(x) if isinstance(x, Ragged) else x for x in (boxes, scores))
        starts, table = jnp.arange(scores.shape[0]) * scores.shape[2], boxes[:, None]
    else:
        boxes = with_images(boxes, None)
        scores = pad(boxes.with_values(align(scores, boxes)), boxes.bounds[-1], -jnp.inf)
        starts, table = boxes.starts, pad(boxes, boxes.bounds[-1]).swapaxes(1, 2)
        scores = scores.swapaxes(1, 2)
    images, classes, count = scores.shape
    wanted, best, index, found = _candidates(
        table, scores, score_threshold, nms_top_k, background_label
    )
    kept = suppress(found, wanted, nms_threshold, int(not normalized), nms_eta, keep_top_k)

    rows = _rows(images, classes, best, found)
    kept, index = (x.reshape(rows.shape[:2]) for x in (kept, index))
    labels = rows[..., 0].astype(int)
    _, order = best_first(jnp.where(kept, rows[..., 1], -jnp.inf), keep_top_k)
    rank = order if shared else jnp.take_along_axis(labels * count + index, order, 1)
    order = lax.sort((rank, order), num_keys=1)[1]
    flat = starts[:, None] + index if shared else (starts[:, None] + index) * classes + labels
    rows, flat = (jnp.take_along_axis(x, order[..., None], 1) for x in (rows, flat[..., None]))
    return by_image(jnp.take_along_axis(kept, order, 1), rows, flat.astype(np.int32))


@stand_in("multiclass_nms3")
def multiclass_nms3(
    boxes: Ragged | Array,
    scores: Ragged | Array,
    counts: Array | None = None,
    *,
    paddle_version: int,
    **attributes: Any,
) -> Counted:
    if counts is not None and values_of(scores).ndim == 2:
        boxes = with_images(boxes, counts)
    detections, indices = multiclass_nms2(boxes, scores, **attributes)
    return counted(detections, indices, paddle_version)


@stand_in("multiclass_nms")
def multiclass_nms(boxes: Ragged | Array, scores: Ragged | Array, **attributes: Any) -> Ragged:
    found, _ = multiclass_nms2(boxes, scores, **attributes)
    return Detections(found.values, found.offsets, found.bounds)


@stand_in("matrix_nms")
def matrix_nms(
    boxes: Array,
    scores: Array,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float,
    use_gaussian: bool,
    gaussian_sigma: float,
    background_label: int,
    normalized: bool,
    paddle_version: int,
) -> Counted:
    images, classes, count = scores.shape
    wanted, best, index, found = _candidates(
        boxes[:, None], scores, score_threshold, nms_top_k, background_label
    )
    order = jnp.arange(found.shape[1])
    overlap = overlaps(found[:, :, None], found[:, None], int(not normalized))
    overlap = jnp.where(order[:, None] > order, overlap, 0)
    worst = jnp.where(jnp.isnan(overlap), 0, overlap).max(2, initial=0)[:, None]
    if use_gaussian:
        decay = jnp.exp((worst**2 - overlap**2) * gaussian_sigma)
    else:
        decay = (1 - overlap) / (1 - worst)
    decay = jnp.where(jnp.isnan(decay) | ~wanted[:, None], 1, decay).min(2, initial=1)
    rows = _rows(images, classes, jnp.where(wanted, best * decay, -jnp.inf), found)
    decayed, order = best_first(rows[..., 1], keep_top_k)
    flat = count * jnp.arange(images)[:, None] + index.reshape(rows.shape[:2])
    rows, flat = (jnp.take_along_axis(x, order[..., None], 1) for x in (rows, flat[..., None]))
    detections, indices = by_image(decayed > post_threshold, rows, flat.astype(np.int32))
    return counted(detections, indices, paddle_version)


@stand_in("nms")
def nms(boxes: Array, *, iou_threshold: float) -> Array:
    # A spare box keeps the group from being empty.
    padded = jnp.pad(boxes, ((0, 1), (0, 0)))[None]
    solid = (padded[..., 2:] > padded[..., :2]).all(-1)
    kept = suppress(padded, solid, iou_threshold, 0) | ~solid
    return nonzero(first_rows(kept[0], boxes.shape[0]))


@stand_in("retinanet_detection_output")
def retinanet_detection_output(
    deltas: Sequence[Array],
    scores: Sequence[Array],
    anchors: Sequence[Array],
    im_info: Array,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    nms_eta: float,
) -> Ragged:
    images, _, classes = scores[0].shape
    info, found = assumed(im_info, (images, 3))[:, None], []
    thresholds = [score_threshold] * (len(scores) - 1) + [0.0]
    for moves, level, priors, threshold in zip(deltas, scores, anchors, thresholds, strict=True):
        best, picks = best_first(lax.collapse(level, 1), nms_top_k)
        index, labels = jnp.divmod(picks, classes)
        moves = jnp.take_along_axis(moves, index[..., None], 1, mode="clip")
        boxes = clip(decode(moves, take(priors, index), 1) / info[..., 2:], original_size(info))
        best = jnp.where(best > threshold, best, -jnp.inf)
        found.append(jnp.dstack([(labels + 1).astype(best.dtype), best, boxes]))
    rows = jnp.concatenate(found, 1)
    rows = jnp.take_along_axis(rows, jnp.lexsort((rows[..., 0], -rows[..., 1]))[..., None], 1)

    # One group for each class of each image, in which only that class's boxes are wanted.
    wanted = (rows[:, None, :, 0] == jnp.arange(1, classes + 1)[:, None]) & (
        rows[:, None, :, 1] > -jnp.inf
    )
    boxes = jnp.broadcast_to(rows[:, None, :, 2:], (*wanted.shape, 4))
    boxes, groups = (lax.collapse(x, 0, 2) for x in (boxes, wanted))
    kept = suppress(boxes, groups, nms_threshold, 1, nms_eta, keep_top_k)
    kept = kept.reshape(wanted.shape).any(1)
    kept &= (jnp.cumsum(kept, 1) <= keep_top_k) | (keep_top_k < 0)
    return by_image(kept, rows)[0]

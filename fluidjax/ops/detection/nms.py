"""From scored boxes to detections: rows of (label, score, *box), one sequence per image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fluidjax.ops.detection.geometry import clip, decode, original_size
from fluidjax.ops.detection.images import (
    Counted,
    Host,
    counted,
    join_images,
    split_images,
    zip_images,
)
from fluidjax.ops.detection.suppression import best_first, overlaps, suppress
from fluidjax.ops.registry import op
from fluidjax.ops.specs import OpSignature, OutputSpecs, Spec, needs_shapes
from fluidjax.ops.versions import FLUID
from fluidjax.values import Ragged

VARYING = "the number of detections depends on the scores"
_PAIRS_AT_ONCE = 1 << 17


def _detections(labels: Host, scores: Host, boxes: Host) -> Host:
    return np.column_stack([labels.astype(scores.dtype), scores, boxes])


def _candidates(scores: Host, threshold: float, top_k: int, background: int) -> tuple[Host, Host]:
    """The (class, box) of each class's best scores, from the best of all; ties go by class."""
    promising = np.flatnonzero((scores > threshold).any(axis=1))
    promising = promising[promising != background]
    picks = [best_first(scores[label], threshold, top_k) for label in promising]
    labels = np.repeat(promising, np.array([len(pick) for pick in picks], int))
    index = np.concatenate([np.zeros(0, int), *picks])
    order = best_first(scores[labels, index])
    return labels[order], index[order]


@needs_shapes
def _detections_shape(op: OpSignature) -> OutputSpecs:
    """Fluid declares a row for each box of one image, whatever comes out."""
    boxes = op["BBoxes"]
    if len(boxes.shape) != 3:
        raise ValueError(f"the boxes must have 3 dimensions, but are {list(boxes.shape)}")
    rows = boxes.shape[1] if len(op["Scores"].shape) == 3 else -1
    levels = int(op.type.startswith(("multiclass", "matrix")))
    return {
        "Out": Spec((rows, boxes.shape[2] + 2), boxes.dtype, levels),
        "Index": Spec((rows, 1), None, levels),
    }


@op(
    "multiclass_nms2",
    inputs="BBoxes Scores",
    outputs="Out Index",
    host=VARYING,
    shape=_detections_shape,
)
def multiclass_nms2(
    boxes: Ragged | Host,
    scores: Host,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    nms_eta: float = 1.0,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[Ragged, Ragged]:
    """Scores are [image, class, box] if classes share their boxes, and [box, class] otherwise."""
    rows = np.asarray(boxes.values if isinstance(boxes, Ragged) else boxes)
    shared = scores.ndim == 3
    if rows.shape[:2] != (scores.shape[::2] if shared else scores.shape):
        raise ValueError(f"scores of shape {scores.shape} do not fit boxes of shape {rows.shape}")
    detections, indices, start = [], [], 0
    for image, own_boxes in enumerate(rows if shared else split_images(boxes)):
        own_scores = scores[image] if shared else scores[start : start + len(own_boxes)].T
        labels, index = _candidates(own_scores, score_threshold, nms_top_k, background_label)
        found = own_boxes[index] if shared else own_boxes[index, labels]
        pixel = int(not normalized)
        kept = suppress(found, nms_threshold, pixel, eta=nms_eta, labels=labels, limit=keep_top_k)
        kept = kept[np.lexsort((kept if shared else index[kept], labels[kept]))]
        labels, index = labels[kept], index[kept]
        detections.append(_detections(labels, own_scores[labels, index], found[kept]))
        flat = start + index if shared else (start + index) * scores.shape[1] + labels
        indices.append(flat[:, None])
        start += len(own_boxes)
    return join_images(detections), join_images(indices, np.int32)


@op(
    "multiclass_nms3",
    inputs="BBoxes Scores RoisNum?",
    outputs="Out Index NmsRoisNum",
    host=VARYING,
    attributes_of=multiclass_nms2,
)
def multiclass_nms3(
    boxes: Ragged | Host,
    scores: Host,
    counts: Host | None = None,
    *,
    paddle_version: int = FLUID,
    **attributes: Any,
) -> Counted:
    if counts is not None and scores.ndim == 2:
        boxes = join_images(split_images(boxes, counts))
    detections, indices = multiclass_nms2(boxes, scores, **attributes)
    return counted(detections, indices, paddle_version)


@op(
    "multiclass_nms",
    inputs="BBoxes Scores",
    host=VARYING,
    shape=_detections_shape,
    attributes_of=multiclass_nms2,
)
def multiclass_nms(boxes: Ragged | Host, scores: Host, **attributes: Any) -> Ragged:
    detections, _ = multiclass_nms2(boxes, scores, **attributes)
    nothing = Ragged.from_lengths(np.full((1, 1), -1, scores.dtype), [1])  # Whatever the batch.
    return detections if detections.capacity else nothing


def _decay(boxes: Host, pixel: int, sigma: float | None) -> Host:
    """How much of its score each box keeps, given the better ones before it."""
    suppressed, kept = np.zeros((2, len(boxes)), boxes.dtype)
    # PP-YOLO puts no limit on its candidates, so all their pairs could take gigabytes.
    rows = max(_PAIRS_AT_ONCE // len(boxes), 1)
    for start in range(0, len(boxes), rows):
        own, end = slice(start, start + rows), start + rows
        overlap = overlaps(boxes[own], boxes[:end], pixel)
        overlap[:, start:] = np.tril(overlap[:, start:], -1)
        suppressed[own] = np.fmax.reduce(overlap, axis=1, initial=0)
        with np.errstate(divide="ignore", invalid="ignore"):
            if sigma is None:
                decay = (1 - overlap) / (1 - suppressed[:end])
            else:
                decay = np.exp((suppressed[:end] ** 2 - overlap**2) * sigma)
        kept[own] = np.fmin.reduce(decay, axis=1, initial=1)
    return np.asarray(kept)


@op(
    "matrix_nms",
    inputs="BBoxes Scores",
    outputs="Out Index RoisNum",
    host=VARYING,
    shape=_detections_shape,
)
def matrix_nms(
    boxes: Host,
    scores: Host,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    paddle_version: int = FLUID,
) -> Counted:
    detections, indices, sigma = [], [], gaussian_sigma if use_gaussian else None
    for image, (own_boxes, own_scores) in enumerate(zip_images(boxes, scores)):
        labels, index = _candidates(own_scores, score_threshold, nms_top_k, background_label)
        decayed = own_scores[labels, index]
        for label in np.unique(labels):
            group = labels == label
            decayed[group] *= _decay(own_boxes[index[group]], int(not normalized), sigma)
        kept = best_first(decayed, post_threshold, keep_top_k)
        detections.append(_detections(labels[kept], decayed[kept], own_boxes[index[kept]]))
        indices.append(image * len(own_boxes) + index[kept, None])
    return counted(join_images(detections), join_images(indices, np.int32), paddle_version)


def _merge_neighbours(boxes: Host, scores: Host, threshold: float, pixel: int) -> None:
    """Fold each run of overlapping boxes into its first, weighted by score, in place."""
    head = 0
    for index in range(1, len(boxes)):
        if overlaps(boxes[index, None], boxes[head, None], pixel).item() > threshold:
            total = scores[index] + scores[head]
            with np.errstate(divide="ignore", invalid="ignore"):
                boxes[head] = (boxes[index] * scores[index] + boxes[head] * scores[head]) / total
            scores[head], scores[index] = total, -np.inf
        else:
            head = index


@op(
    "locality_aware_nms",
    inputs="BBoxes Scores",
    host=VARYING,
    limits="one class",
    shape=_detections_shape,
    attributes_of=multiclass_nms2,
)
def locality_aware_nms(
    boxes: Host,
    scores: Host,
    *,
    nms_threshold: float = 0.3,
    background_label: int = -1,
    normalized: bool = True,
    **attributes: Any,
) -> Ragged:
    if scores.shape[1] != 1:
        raise ValueError(f"boxes can only be merged for one class, not {scores.shape[1]}")
    boxes, scores = boxes.copy(), scores.copy()
    for own_boxes, own_scores in zip_images(boxes, scores[:, 0]):
        _merge_neighbours(own_boxes, own_scores, nms_threshold, int(not normalized))
    attributes |= {"nms_threshold": nms_threshold, "normalized": normalized}
    return multiclass_nms(boxes, scores, background_label=background_label, **attributes)


@op("nms", inputs="Boxes", outputs="KeepBoxesIdxs", host="the number kept depends on the boxes")
def nms(boxes: Host, *, iou_threshold: float = 1.0) -> Host:
    """The survivors among boxes that come best first. Empty boxes overlap nothing."""
    solid = np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(axis=1))
    losers = np.delete(solid, suppress(boxes[solid], iou_threshold, 0))
    return np.delete(np.arange(len(boxes), dtype=np.int64), losers)


@op(
    "retinanet_detection_output",
    inputs="BBoxes* Scores* Anchors* ImInfo",
    host=VARYING,
    shape=_detections_shape,
)
def retinanet_detection_output(
    deltas: Sequence[Host],
    scores: Sequence[Host],
    anchors: Sequence[Host],
    im_info: Host,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    nms_eta: float,
) -> Ragged:
    thresholds = [score_threshold] * (len(scores) - 1) + [0.0]  # The coarsest level keeps all.
    levels = list(zip(deltas, scores, anchors, thresholds, strict=True))
    detections = []
    for image, info in enumerate(im_info):
        found = []
        for level_deltas, level_scores, level_anchors, threshold in levels:
            picks = best_first(level_scores[image].ravel(), threshold, nms_top_k)
            index, labels = np.divmod(picks, level_scores.shape[2])
            boxes = decode(level_deltas[image, index], level_anchors[index], 1) / info[2]
            boxes = clip(boxes, original_size(info))
            found.append(_detections(labels + 1, level_scores[image, index, labels], boxes))
        rows = np.concatenate(found)
        rows = rows[np.lexsort((rows[:, 0], -rows[:, 1]))]
        labels = rows[:, 0].astype(int)
        kept = suppress(rows[:, 2:], nms_threshold, 1, eta=nms_eta, labels=labels, limit=keep_top_k)
        detections.append(rows[kept])
    return join_images(detections)

"""Training targets for anchors, proposals and masks, sampled on the host."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from fluidjax.ops.checks import check_index
from fluidjax.ops.detection.geometry import center, encode, iou, size
from fluidjax.ops.detection.images import Host, join_images, zip_images
from fluidjax.ops.detection.polygons import bounding_box, rasterize
from fluidjax.ops.registry import op
from fluidjax.ops.specs import OpSignature, OutputSpecs, any_rows
from fluidjax.ops.versions import FLUID, FLUID_1_1, FLUID_1_7
from fluidjax.values import Ragged

VARYING = "the number of samples depends on the ground truth"


def _generator(rng: Array) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(rng)))


def _sample(chosen: Host, quota: int | None, random: np.random.Generator | None) -> Host:
    """The indices of up to `quota` of the chosen: the first, unless there is a generator."""
    index = np.flatnonzero(chosen)
    if random is not None and quota is not None and len(index) > quota:
        index = random.permutation(index)
    return index[:quota]


def _deltas(truths: Host, anchors: Host) -> Host:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(encode(center(truths, 1), size(truths, 1), anchors, 1))


def _join_outputs(images: Sequence[Sequence[Host]]) -> tuple[Ragged, ...]:
    """Each output over all images, with int32 for integers."""
    columns = zip(*images, strict=True)
    return tuple(join_images(x, None if x[0].dtype.kind == "f" else np.int32) for x in columns)


def _label_anchors(
    anchors: Host,
    truths: Host,
    classes: Host,
    thresholds: tuple[float, float],
    quotas: tuple[int, int] | None = None,
    random: np.random.Generator | None = None,
) -> tuple[Host, Host, Host, Host, Host]:
    """The anchors to regress and to classify, then their deltas, labels and regression weights.

    `thresholds` are for positives and negatives, and `quotas` for positives and for all together.
    """
    overlap = iou(truths, anchors, 1)
    best = overlap.max(axis=0, initial=0)
    closest = (overlap.max(axis=1, keepdims=True, initial=0) - overlap < 1e-5).any(axis=0)
    eligible = (closest | (best >= thresholds[0])) & bool(len(truths))
    sampled = _sample(eligible, quotas[0] if quotas else None, random)
    negatives = _sample(best < thresholds[1], quotas[1] - len(sampled) if quotas else None, random)
    positives = np.setdiff1d(sampled, negatives)

    # An anchor sampled as both ends up negative, and leaves a regression row of no weight.
    located = np.concatenate([sampled[:1].repeat(len(sampled) - len(positives)), positives])
    weights = np.zeros((len(located), 4), anchors.dtype)
    weights[len(located) - len(positives) :] = 1
    owner = overlap.argmax(axis=0) if len(truths) else np.zeros(0, int)
    labels = np.concatenate([classes[owner[positives]], np.zeros_like(negatives)])
    scored = np.concatenate([positives, np.sort(negatives)])
    deltas = _deltas(truths[owner[located]], anchors[located])
    return located, scored, deltas, labels[:, None], weights


def _anchor_targets_shape(op: OpSignature) -> OutputSpecs:
    return (
        dict.fromkeys(("LocationIndex", "ScoreIndex"), any_rows(np.int32))
        | dict.fromkeys(("TargetLabel", "ForegroundNumber"), any_rows(np.int32, 1))
        | dict.fromkeys(("TargetBBox", "BBoxInsideWeight"), any_rows(op["Anchor"].dtype, 4))
    )


@op(
    "rpn_target_assign",
    inputs="Anchor GtBoxes IsCrowd ImInfo",
    outputs="LocationIndex ScoreIndex TargetBBox TargetLabel BBoxInsideWeight",
    host=VARYING,
    shape=_anchor_targets_shape,
)
def rpn_target_assign(
    anchors: Host,
    truths: Ragged,
    crowds: Ragged,
    im_info: Host,
    *,
    rng: Array,
    rpn_straddle_thresh: float = 0.0,
    rpn_batch_size_per_im: int = 256,
    rpn_positive_overlap: float = 0.7,
    rpn_negative_overlap: float = 0.3,
    rpn_fg_fraction: float = 0.25,
    use_random: bool = True,
    paddle_version: int = FLUID,
) -> tuple[Ragged, ...]:
    random, margin = _generator(rng) if use_random else None, rpn_straddle_thresh
    thresholds, quotas = (rpn_positive_overlap, rpn_negative_overlap), None
    if rpn_fg_fraction > 0 and rpn_batch_size_per_im > 0:
        quotas = int(np.float32(rpn_fg_fraction) * rpn_batch_size_per_im), rpn_batch_size_per_im

    images = []
    for image, (boxes, crowd, info) in enumerate(zip_images(truths, crowds, im_info)):
        within = (anchors[:, :2] >= -margin) & (anchors[:, 2:] < info[[1, 0]] + margin)
        inside = np.flatnonzero(within.all(axis=1) | (margin < 0))
        boxes = boxes[crowd.ravel() == 0] * info[2]
        located, scored, deltas, labels, weights = _label_anchors(
            anchors[inside], boxes, np.ones(len(boxes), int), thresholds, quotas, random
        )
        kept = weights.any(axis=1) | (paddle_version >= FLUID_1_1)  # 1.0 had no weights
        inside += image * len(anchors)
        images.append((inside[located[kept]], inside[scored], deltas[kept], labels, weights[kept]))
    return _join_outputs(images)


@op(
    "retinanet_target_assign",
    inputs="Anchor GtBoxes GtLabels IsCrowd ImInfo",
    outputs="LocationIndex ScoreIndex TargetBBox TargetLabel BBoxInsideWeight ForegroundNumber",
    host=VARYING,
    shape=_anchor_targets_shape,
)
def retinanet_target_assign(
    anchors: Host,
    truths: Ragged,
    labels: Ragged,
    crowds: Ragged,
    im_info: Host,
    *,
    positive_overlap: float = 0.5,
    negative_overlap: float = 0.4,
) -> tuple[Ragged, ...]:
    images, thresholds = [], (positive_overlap, negative_overlap)
    inputs = zip_images(truths, labels, crowds, im_info)
    for image, (boxes, classes, crowd, info) in enumerate(inputs):
        single, start = crowd.ravel() == 0, image * len(anchors)
        located, scored, *rest = _label_anchors(
            anchors, boxes[single] * info[2], classes.ravel()[single], thresholds
        )
        images.append((start + located, start + scored, *rest, np.array([[len(located) + 1]])))
    return _join_outputs(images)


def _by_class(rows: Host, classes: Host, count: int, fill: Any) -> Host:
    """Give each row a slot per class, and put it in that of its own unless that is background."""
    check_index(classes, count, "the class", unless=classes <= 0)
    spread = np.full((len(rows), count, rows.shape[1]), fill, rows.dtype)
    spread[classes > 0, classes[classes > 0]] = rows[classes > 0]
    return spread.reshape(len(rows), count * rows.shape[1])


def _proposal_targets_shape(op: OpSignature) -> OutputSpecs:
    dtype, slots = op["RpnRois"].dtype, ("BboxTargets", "BboxInsideWeights", "BboxOutsideWeights")
    offsets = dict.fromkeys(slots, any_rows(dtype, 4 * op.attrs["class_nums"]))
    return {"Rois": any_rows(dtype, 4), "LabelsInt32": any_rows(np.int32, 1), **offsets}


@op(
    "generate_proposal_labels",
    inputs="RpnRois GtClasses IsCrowd GtBoxes ImInfo MaxOverlap?",
    outputs="Rois LabelsInt32 BboxTargets BboxInsideWeights BboxOutsideWeights MaxOverlapWithGT",
    host=VARYING,
    shape=_proposal_targets_shape,
)
def generate_proposal_labels(
    proposals: Ragged,
    classes: Ragged,
    crowds: Ragged,
    truths: Ragged,
    im_info: Host,
    earlier_overlap: Array | None = None,
    *,
    rng: Array,
    batch_size_per_im: int,
    fg_fraction: float,
    fg_thresh: float,
    bg_thresh_hi: float,
    bg_thresh_lo: float,
    bbox_reg_weights: Sequence[float],
    class_nums: int,
    use_random: bool = True,
    is_cascade_rcnn: bool = False,
    is_cls_agnostic: bool = False,
    paddle_version: int = FLUID,
) -> tuple[Ragged, ...]:
    """Sample boxes for the second stage among the truths and the proposals; a cascade keeps all."""
    random = _generator(rng) if use_random else None
    earlier = proposals if earlier_overlap is None else proposals.with_values(earlier_overlap)
    images = []
    for rois, before, labels, crowd, boxes, info in zip_images(
        proposals, earlier, classes, crowds, truths, im_info
    ):
        # In a cascade, the truths are already among the proposals. Fluid 1.8 takes them to be the
        # first, and does not rescale them; Paddle 2 knows them by their overlap, and replaces them.
        if not is_cascade_rcnn:
            pool = np.concatenate([boxes, rois / info[2]])
        elif earlier_overlap is None:
            first = boxes if paddle_version < FLUID_1_7 else rois[: len(boxes)]
            pool = np.concatenate([first, rois[len(boxes) :] / info[2]])
        else:
            fresh = rois / info[2]
            fresh = fresh[(before.ravel() < 1) & (size(fresh, 1) > 0).all(axis=1)]
            pool = np.concatenate([boxes, fresh if len(fresh) else np.zeros((1, 4), rois.dtype)])

        overlap = iou(pool, boxes, 1)
        best = overlap.max(axis=1, initial=0)
        usable = ((size(pool, 1) > 0).all(axis=1) | (not is_cascade_rcnn)) & bool(len(rois))
        usable[: len(boxes)] &= crowd.ravel()[: len(pool)] == 0
        positive = usable & (best >= fg_thresh) & bool(len(boxes))
        negative = usable & ~positive & (best >= bg_thresh_lo) & (best < bg_thresh_hi)
        quota = None if is_cascade_rcnn else int(np.float32(fg_fraction) * batch_size_per_im)
        positives = _sample(positive, quota, random)
        quota = None if is_cascade_rcnn else batch_size_per_im - len(positives)
        sampled = np.concatenate([positives, _sample(negative, quota, random)])

        ties = best[positives, None] - overlap[positives] < 1e-5
        owners = ties.argmax(axis=1) if len(boxes) else positives
        targets, deltas = np.zeros(len(sampled), int), np.zeros((len(sampled), 4), pool.dtype)
        targets[: len(owners)] = labels.ravel()[owners]
        deltas[: len(owners)] = _deltas(boxes[owners], pool[positives]) / bbox_reg_weights
        slots = np.minimum(targets, 1) if is_cls_agnostic else targets
        deltas, weights = (
            _by_class(x, slots, class_nums, 0) for x in (deltas, np.ones_like(deltas))
        )
        images.append(
            (pool[sampled] * info[2], targets[:, None], deltas, weights, weights, best[sampled])
        )
    return _join_outputs(images)


def _mask_within(box: Host, polygons: Sequence[Host], resolution: int) -> Host:
    scale = np.maximum(size(box, 0), 1)
    parts = [rasterize((points - box[:2]) * resolution / scale, resolution) for points in polygons]
    return np.ravel(np.any(parts, axis=0))


def _mask_targets_shape(op: OpSignature) -> OutputSpecs:
    return {
        "MaskRois": any_rows(op["Rois"].dtype, 4),
        "RoiHasMaskInt32": any_rows(np.int32, 1),
        "MaskInt32": any_rows(np.int32, op.attrs["num_classes"] * op.attrs["resolution"] ** 2),
    }


@op(
    "generate_mask_labels",
    inputs="ImInfo GtClasses IsCrowd GtSegms Rois LabelsInt32",
    outputs="MaskRois RoiHasMaskInt32 MaskInt32",
    host=VARYING,
    shape=_mask_targets_shape,
)
def generate_mask_labels(
    im_info: Host,
    classes: Ragged,
    crowds: Ragged,
    segments: Ragged,
    rois: Ragged,
    labels: Ragged,
    *,
    num_classes: int,
    resolution: int,
) -> tuple[Ragged, ...]:
    """For each foreground box, the mask of the nearest object; -1 for the other classes."""
    if len(segments.offsets) != 3:
        raise ValueError("the segments need three levels of LoD: images, objects and polygons")
    images = []
    for info, kinds, crowd, objects, boxes, targets in zip_images(
        im_info, classes, crowds, segments.to_sequences(), rois, labels
    ):
        targets, chosen = targets.ravel(), np.flatnonzero(targets > 0)
        if not len(chosen):  # The mask head still needs a row, so it gets one that is all ignored.
            ignored = np.full((len(boxes[:1]), num_classes * resolution**2), -1, np.int32)
            images.append((boxes[:1], np.argsort(targets != 0, stable=True)[:1, None], ignored))
            continue
        shapes = [objects[i] for i in np.flatnonzero((kinds.ravel() > 0) & (crowd.ravel() == 0))]
        if not shapes or not all(len(shape) and min(map(len, shape)) for shape in shapes):
            raise ValueError("an image with foreground boxes needs a polygon for each object")
        outlines = np.stack([bounding_box(np.concatenate(shape)) for shape in shapes])
        unscaled = boxes[chosen] / info[2]
        nearest = zip(unscaled, iou(unscaled, outlines, 1).argmax(axis=1), strict=True)
        masks = np.array([_mask_within(box, shapes[i], resolution) for box, i in nearest], np.int32)
        spread = _by_class(masks, targets[chosen], num_classes, -1)
        images.append((boxes[chosen], chosen[:, None], spread))
    return _join_outputs(images)

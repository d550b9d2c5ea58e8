"""Region proposals, and their way to and from the levels of a feature pyramid."""

import math
from collections.abc import Sequence

import numpy as np

from fluidjax.ops.detection.geometry import area, center, clip, decode, size
from fluidjax.ops.detection.images import (
    Counted,
    Host,
    counted,
    join_images,
    split_images,
    zip_images,
)
from fluidjax.ops.detection.suppression import best_first, suppress
from fluidjax.ops.registry import op
from fluidjax.ops.specs import OpSignature, OutputSpecs, Spec, any_rows
from fluidjax.ops.versions import FLUID, PADDLE_2
from fluidjax.values import Ragged

VARYING = "the number of proposals depends on the boxes"


def _propose(
    scores: Host, deltas: Host, info: Host, anchors: Host, variances: Host, top: int, pixel: int
) -> tuple[Host, Host]:
    """One image's `top` anchors, decoded and clipped, and their scores."""
    flat = scores.transpose(1, 2, 0).ravel()
    if not (flat.size * 4 == deltas.size == anchors.size == variances.size):
        sizes = f"{deltas.size // 4} deltas and {anchors.size // 4} anchors"
        raise ValueError(f"{flat.size} scores per image do not fit {sizes}")
    index = best_first(flat, limit=top if top > 0 else -1)
    cell, anchor = np.divmod(index, len(scores))
    scaled = deltas.reshape(len(scores), 4, -1)[anchor, :, cell] * variances.reshape(-1, 4)[index]
    boxes = decode(scaled, anchors.reshape(-1, 4)[index], pixel, math.log(1000 / 16))
    return clip(boxes, info, pixel), flat[index, None]


def _proposals_shape(op: OpSignature) -> OutputSpecs:
    return {
        "RpnRois": any_rows(op["Scores"].dtype, 4),
        "RpnRoiProbs": any_rows(op["Scores"].dtype, 1),
    }


@op(
    "generate_proposals",
    inputs="Scores BboxDeltas ImInfo Anchors Variances",
    outputs="RpnRois RpnRoiProbs RpnRoisNum RpnRoisLod",
    host=VARYING,
    shape=_proposals_shape,
)
def generate_proposals(
    scores: Host,
    deltas: Host,
    im_info: Host,
    anchors: Host,
    variances: Host,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool = True,
    paddle_version: int = FLUID,
) -> tuple[Ragged, Ragged, Host, Host]:
    """`im_info` is each image's (height, width, scale); `min_size` applies before scaling."""
    pixel, rois, probabilities = int(pixel_offset), [], []
    for own_scores, own_deltas, info in zip_images(scores, deltas, im_info):
        boxes, best = _propose(
            own_scores, own_deltas, info, anchors, variances, pre_nms_top_n, pixel
        )
        large = size(boxes, 0) / info[2] + pixel >= max(min_size, 1)
        usable = (large & (center(boxes, pixel) <= info[[1, 0]])).all(axis=1)
        boxes, best = boxes[usable], best[usable]
        if not len(boxes) and paddle_version >= PADDLE_2:
            boxes, best = np.zeros((1, 4), boxes.dtype), np.zeros((1, 1), best.dtype)
        elif nms_thresh > 0:
            limit = post_nms_top_n if post_nms_top_n > 0 else -1
            kept = suppress(boxes, nms_thresh, pixel, eta=eta, limit=limit)
            boxes, best = boxes[kept], best[kept]
        rois.append(boxes)
        probabilities.append(best)
    counts = np.array([len(boxes) for boxes in rois], np.int32)
    return join_images(rois), join_images(probabilities), counts, np.cumsum(counts, dtype=np.int64)


@op(
    "generate_proposals_v2",
    inputs="Scores BboxDeltas ImShape Anchors Variances",
    outputs="RpnRois RpnRoiProbs RpnRoisNum",
    host=VARYING,
)
def generate_proposals_v2(
    scores: Host,
    deltas: Host,
    im_shape: Host,
    anchors: Host,
    variances: Host,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool = True,
    paddle_version: int = FLUID,
) -> Counted:
    im_info = np.column_stack([im_shape[:, :2], np.ones_like(im_shape[:, 0])])
    rois, probabilities, *_ = generate_proposals(
        scores,
        deltas,
        im_info,
        anchors,
        variances,
        pre_nms_top_n=pre_nms_top_n,
        post_nms_top_n=post_nms_top_n,
        nms_thresh=nms_thresh,
        min_size=min_size,
        eta=eta,
        pixel_offset=pixel_offset,
        paddle_version=PADDLE_2,
    )
    return counted(rois, probabilities, paddle_version)


def _by_level_shape(op: OpSignature) -> OutputSpecs:
    levels = [op["FpnRois"].with_shape((-1, 4))] * op.output_counts["MultiFpnRois"]
    return {"MultiFpnRois": levels, "RestoreIndex": any_rows(np.int32, 1)}


@op(
    "distribute_fpn_proposals",
    inputs="FpnRois RoisNum?",
    outputs="MultiFpnRois* RestoreIndex MultiLevelRoIsNum*",
    host="the number of boxes at each level depends on their sizes",
    shape=_by_level_shape,
)
def distribute_fpn_proposals(
    rois: Ragged | Host,
    counts: Host | None = None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[list[Ragged], Host, list[Host]]:
    """The boxes of each level, and where each box lands when the levels are concatenated."""
    images = split_images(rois, counts)

    def level_of(boxes: Host) -> Host:
        scales = np.sqrt(area(boxes, int(pixel_offset))) / refer_scale
        levels = np.floor(np.log2(scales + 1e-6) + refer_level)
        return np.asarray(np.fmin(np.fmax(levels, min_level), max_level))

    levels = [level_of(boxes) for boxes in images]
    spread = [
        join_images([boxes[own == level] for boxes, own in zip(images, levels, strict=True)])
        for level in range(min_level, max_level + 1)
    ]
    restore = np.argsort(np.argsort(np.concatenate(levels), kind="stable")).astype(np.int32)
    return spread, restore[:, None], [np.asarray(x.lengths) for x in spread]


def _best_of_levels_shape(op: OpSignature) -> OutputSpecs:
    return {"FpnRois": Spec((op.attrs["post_nms_topN"], 4), op["MultiLevelRois"].dtype)}


@op(
    "collect_fpn_proposals",
    inputs="MultiLevelRois* MultiLevelScores* MultiLevelRoIsNum*",
    outputs="FpnRois RoisNum",
    host=VARYING,
    shape=_best_of_levels_shape,
)
def collect_fpn_proposals(
    rois: Sequence[Ragged | Host],
    scores: Sequence[Host],
    counts: Sequence[Host] = (),
    *,
    post_nms_top_n: int,
) -> tuple[Ragged, Host]:
    """The best boxes of the whole batch, grouped by image."""
    levels = [split_images(x, counts[level] if counts else None) for level, x in enumerate(rois)]
    boxes = np.concatenate([part for level in levels for part in level])
    owners = np.concatenate([np.repeat(range(len(x)), list(map(len, x))) for x in levels])
    flat = np.concatenate([level.ravel() for level in scores])
    if len(flat) != len(boxes):
        raise ValueError(f"{len(flat)} scores do not fit {len(boxes)} boxes")
    best = len(flat) - 1 - best_first(flat[::-1], limit=post_nms_top_n)  # Later boxes win ties.
    joined = join_images([boxes[best[owners[best] == image]] for image in range(len(levels[0]))])
    return joined, np.asarray(joined.lengths)

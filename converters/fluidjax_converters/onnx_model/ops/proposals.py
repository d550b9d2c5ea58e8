"""Region proposals, as `ops.detection.proposals` finds them on the host, and their features."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.checks import check
from fluidjax.ops.detection.geometry import area, center, clip, decode, size
from fluidjax.ops.detection.images import Counted, locate, per_box
from fluidjax.ops.rows import align
from fluidjax.ops.sequence.segments import offsets_of, select_rows, take
from fluidjax.ops.versions import PADDLE_2
from fluidjax.values import Ragged
from fluidjax_converters.onnx_model.ops.detection import by_image, counted, exact, with_images
from fluidjax_converters.onnx_model.ops.suppression import best_first, suppress
from fluidjax_converters.onnx_model.ops.table import stand_in
from fluidjax_converters.onnx_model.staging import as_size, assumed, first_rows, operator, spec


@stand_in("generate_proposals")
def generate_proposals(
    scores: Array,
    deltas: Array,
    im_info: Array,
    anchors: Array,
    variances: Array,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool,
    paddle_version: int,
) -> tuple[Ragged, Ragged, Array, Array]:
    # PaddleDetection slices each input to one image, which gives each a size of its own.
    check(jnp.asarray(im_info.shape[0]) == scores.shape[0], "each image needs its size")
    pixel, info = int(pixel_offset), assumed(im_info, (scores.shape[0], 3))[:, None]
    flat = lax.collapse(jnp.moveaxis(scores, 1, 3), 1)
    best, index = best_first(flat, pre_nms_top_n or -1)
    deltas = jnp.moveaxis(deltas, 1, 3)
    deltas = operator("Reshape", spec((*flat.shape, 4), deltas.dtype), deltas, (*flat.shape, 4))
    anchors, variances = (take(x.reshape(-1, 4), index) for x in (anchors, variances))
    scaled = jnp.take_along_axis(deltas, index[..., None], 1, mode="clip") * variances
    boxes = clip(decode(scaled, anchors, pixel, math.log(1000 / 16)), info, pixel)
    large = size(boxes, 0) / info[..., 2:3] + pixel >= max(min_size, 1)
    kept = usable = (large & (center(boxes, pixel) <= info[..., [1, 0]])).all(-1)
    if nms_thresh > 0:
        kept = suppress(boxes, usable, nms_thresh, pixel, eta, post_nms_top_n or -1)
    if paddle_version >= PADDLE_2:
        blank = ~usable.any(1, keepdims=True) & (jnp.arange(kept.shape[1]) == 0)
        kept, boxes = kept | blank, jnp.where(blank[..., None], 0, boxes)
        best = jnp.where(blank, 0, best)
    rois, probabilities = by_image(kept, boxes, best[..., None])
    # Later ops pad each image to the bound, so it had better be tight.
    bounds = (as_size(jnp.max(rois.lengths, initial=1)),)
    rois, probabilities = (Ragged(x.values, x.offsets, bounds) for x in (rois, probabilities))
    return rois, probabilities, rois.lengths, jnp.cumsum(rois.lengths, dtype=np.int64)


@stand_in("generate_proposals_v2")
def generate_proposals_v2(
    scores: Array,
    deltas: Array,
    im_shape: Array,
    anchors: Array,
    variances: Array,
    *,
    paddle_version: int,
    **attributes: Any,
) -> Counted:
    im_info = jnp.pad(im_shape[:, :2], ((0, 0), (0, 1)), constant_values=1)
    rois, probabilities, *_ = generate_proposals(
        scores, deltas, im_info, anchors, variances, paddle_version=PADDLE_2, **attributes
    )
    return counted(rois, probabilities, paddle_version)


@stand_in("distribute_fpn_proposals")
def distribute_fpn_proposals(
    rois: Ragged | Array,
    counts: Array | None = None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool,
) -> tuple[list[Ragged], Array, list[Array]]:
    rois = with_images(rois, counts)
    scales = jnp.sqrt(area(rois.values, int(pixel_offset))) / refer_scale
    levels = jnp.floor(jnp.log2(scales + 1e-6) + refer_level)
    levels = jnp.fmin(jnp.fmax(levels, min_level), max_level).astype(np.int32)
    spread = [select_rows(rois, levels == level) for level in range(min_level, max_level + 1)]
    # Without most of the padding, on which every later op would work.
    spread = [x.with_values(take(x.values, jnp.arange(as_size(x.num_rows + 1)))) for x in spread]
    restore = jnp.argsort(jnp.argsort(jnp.where(rois.mask, levels, max_level + 1)))
    restore = exact(rois.with_values(restore[:, None].astype(np.int32)))
    return spread, restore, [x.lengths for x in spread]


@stand_in("collect_fpn_proposals")
def collect_fpn_proposals(
    rois: Sequence[Ragged | Array],
    scores: Sequence[Ragged | Array],
    counts: Sequence[Array] = (),
    *,
    post_nms_top_n: int,
) -> tuple[Ragged, Array]:
    levels = [with_images(x, counts[level] if counts else None) for level, x in enumerate(rois)]
    images = levels[0].num_sequences
    pairs = zip(levels, scores, strict=True)
    merits = [jnp.where(x.mask, align(s, x).ravel(), -jnp.inf) for x, s in pairs]
    # Later boxes win ties.
    merit, owners, boxes = (
        jnp.concatenate(parts)[::-1]
        for parts in (merits, [x.sequence_ids for x in levels], [x.values for x in levels])
    )
    _, best = best_first(merit, post_nms_top_n)
    owners, best = lax.sort((take(owners, best), best), num_keys=1)
    lengths = (owners == jnp.arange(images)[:, None]).sum(1, np.int32)
    return Ragged(take(boxes, best), (offsets_of(lengths),), (best.shape[0],)), lengths


@stand_in("roi_align")
def roi_align(
    x: Array,
    rois: Ragged | Array,
    counts: Array | None = None,
    offsets: Array | None = None,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Ragged | Array:
    counts = counts if offsets is None else jnp.diff(offsets.ravel())
    grouped = with_images(rois, counts)
    boxes, image, _ = locate(grouped, x.shape[0])
    pooled = operator(
        "RoiAlign",
        spec((boxes.shape[0], x.shape[1], pooled_height, pooled_width), x.dtype),
        *(x, boxes.astype(x.dtype), image.astype(np.int64)),
        output_height=pooled_height,
        output_width=pooled_width,
        spatial_scale=float(spatial_scale),
        sampling_ratio=max(sampling_ratio, 0),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )
    if counts is not None:
        pooled = first_rows(pooled, grouped.capacity - 1)
    return per_box(rois, pooled)

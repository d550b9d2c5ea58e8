"""Coding, clipping and comparing boxes."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import jax.numpy as jnp
from jax import Array

from fluidjax.ops.detection.anchors import cell_grid
from fluidjax.ops.detection.geometry import clip, decode, encode, iou, original_size, size
from fluidjax.ops.detection.images import locate, per_box
from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE, RowWise, exact_rows, map_rows
from fluidjax.ops.versions import FLUID, FLUID_1_1, FLUID_1_3
from fluidjax.values import Ragged
from fluidjax.values.ragged import values_of


def _by_row(function: Callable[..., Array], *rows: Ragged | Array) -> Ragged | Array:
    """Apply a row-wise function. The result has the LoD of the first input."""
    lead = next((x for x in rows if isinstance(x, Ragged)), None)
    if lead is None:
        return function(*rows)
    result = map_rows(function, lead, rows)
    return lead.with_values(result) if lead is rows[0] else per_box(lead, result)


@op("box_coder", inputs="PriorBox PriorBoxVar? TargetBox", outputs="OutputBox")
def box_coder(
    priors: Ragged | Array,
    variances: Ragged | Array | None,
    targets: Ragged | Array,
    *,
    code_type: Literal["encode_center_size", "decode_center_size"] = "encode_center_size",
    box_normalized: bool = True,
    axis: Literal[0, 1] = 0,
    variance: Sequence[float] = (),
    paddle_version: int = FLUID,
) -> Ragged | Array:
    if variances is not None and variance:
        raise ValueError("the variance is given twice, as an input and as an attribute")
    pixel = int(not box_normalized)
    common: Array | Sequence[float] | int = variance or 1
    if variances is not None and values_of(variances).ndim == 1:  # as 1.3 allowed
        common, variances = values_of(variances), None

    def scale(given: Array | None, like: Array) -> Array:
        return jnp.asarray(common, like.dtype) if given is None else given

    def encode_all(targets: Array) -> Array:
        boxes = targets[:, None]
        centers = (boxes[..., :2] + boxes[..., 2:]) / 2
        # Fluid takes the logarithm of the absolute ratio of sizes.
        sizes = jnp.abs(size(boxes, pixel)) * jnp.sign(size(shared, pixel))
        return jnp.divide(encode(centers, sizes, shared, pixel), scale(shared_variances, targets))

    def decode_columns(deltas: Array) -> Array:
        return jnp.asarray(decode(deltas * scale(shared_variances, deltas), shared, pixel))

    def decode_rows(priors: Array, deltas: Array, variances: Array | None = None) -> Array:
        deltas *= scale(None if variances is None else variances[:, None], deltas)
        return jnp.asarray(decode(deltas, priors[:, None], pixel))

    if code_type == "decode_center_size" and axis == 1:
        return _by_row(decode_rows, priors, targets, *([] if variances is None else [variances]))
    shared, shared_variances = (
        exact_rows(priors),
        None if variances is None else exact_rows(variances),
    )
    if pixel and paddle_version < FLUID_1_3:  # the last pixel counted for a prior's size alone
        shared = shared - 0.5
    return _by_row(encode_all if code_type == "encode_center_size" else decode_columns, targets)


@op("box_clip", inputs="Input ImInfo", outputs="Output")
def box_clip(boxes: Ragged, im_info: Array) -> Ragged:
    rows, images, _ = locate(boxes, im_info.shape[0])
    grouped = rows.reshape(rows.shape[0], math.prod(rows.shape[1:]) // 4, 4)
    limits = jnp.asarray(original_size(im_info))[images, None]
    return boxes.with_values(clip(grouped, limits).reshape(rows.shape))


@op(
    "box_decoder_and_assign",
    inputs="PriorBox PriorBoxVar TargetBox BoxScore",
    outputs="DecodeBox OutputAssignBox",
    rows=RowWise("PriorBox TargetBox BoxScore"),
    lod={"DecodeBox": "TargetBox", "OutputAssignBox": "PriorBox"},
)
def box_decoder_and_assign(
    priors: Array, variance: Array, deltas: Array, scores: Array, *, box_clip: float = 4.135
) -> tuple[Array, Array]:
    """Decode a box for every class, and pick that of the best class other than the background."""
    scaled = deltas.reshape(*scores.shape, 4) * variance.ravel()[:4]
    boxes = jnp.asarray(decode(scaled, priors[:, None], 1, box_clip))
    best = jnp.asarray(scores).at[:, 0].set(-1).argmax(axis=1)
    assigned = jnp.where(best[:, None] > 0, boxes[jnp.arange(boxes.shape[0]), best], priors)
    return boxes.reshape(deltas.shape), assigned


@op("iou_similarity", inputs="X Y", rows=ROW_WISE)
def iou_similarity(x: Array, y: Array, *, box_normalized: bool = True) -> Array:
    return jnp.asarray(iou(x, y, int(not box_normalized)))


@op("polygon_box_transform", inputs="Input", outputs="Output")
def polygon_box_transform(offsets: Array, *, paddle_version: int = FLUID) -> Array:
    """EAST's corner offsets, alternately x and y at a quarter of the resolution, to coordinates."""
    _, channels, height, width = offsets.shape
    if channels % 2:
        raise ValueError(f"{channels} channels cannot be pairs of x and y")
    cells = cell_grid(height, width, offsets.dtype).transpose(2, 0, 1)
    stride = 1 if paddle_version < FLUID_1_1 else 4
    return stride * jnp.tile(cells, (channels // 2, 1, 1)) - offsets

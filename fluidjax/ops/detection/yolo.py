"""YOLOv3's head: decoding it into boxes, and its loss."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.checks import check
from fluidjax.ops.detection.anchors import cell_grid
from fluidjax.ops.detection.geometry import around, iou
from fluidjax.ops.registry import op
from fluidjax.ops.versions import FLUID, FLUID_1_4, FLUID_1_5, PADDLE_2


def _predictions(x: Array, anchors: int, classes: int) -> Array:
    """[image, anchor, row, column, (x, y, w, h, objectness, *classes)]."""
    images, channels, height, width = x.shape
    if channels != anchors * (5 + classes):
        raise ValueError(f"{channels} channels do not fit {anchors} anchors and {classes} classes")
    return jnp.moveaxis(x.reshape(images, anchors, 5 + classes, height, width), 2, -1)


def _boxes(
    predictions: Array, anchors: Array, downsample_ratio: int, scale_x_y: float, square: bool
) -> Array:
    """The predicted boxes, as fractions of the image. Fluid 1.8 takes every map to be `square`."""
    height, width = predictions.shape[2:4]
    cells = jnp.array([height if square else width, height], predictions.dtype)
    shifts = jax.nn.sigmoid(predictions[..., :2]) * scale_x_y - (scale_x_y - 1) / 2
    centers = (cell_grid(height, width, predictions.dtype) + shifts) / cells
    sizes = jnp.exp(predictions[..., 2:4]) * anchors[:, None, None] / (cells * downsample_ratio)
    return jnp.asarray(around(centers, sizes))


@op("yolo_box", inputs="X ImgSize", outputs="Boxes Scores")
def yolo_box(
    x: Array,
    image_sizes: Array,
    *,
    anchors: Sequence[int] = (),
    class_num: int = 1,
    conf_thresh: float = 0.01,
    downsample_ratio: int = 32,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
    paddle_version: int = FLUID,
) -> tuple[Array, Array]:
    shapes = jnp.asarray(anchors, x.dtype).reshape(-1, 2)
    predictions = _predictions(x[:, len(shapes) :] if iou_aware else x, len(shapes), class_num)
    confidence = jax.nn.sigmoid(predictions[..., 4:5])
    if iou_aware:
        quality = jax.nn.sigmoid(x[:, : len(shapes), :, :, None])
        confidence = confidence ** (1 - iou_aware_factor) * quality**iou_aware_factor

    extent = image_sizes[:, None, None, None, ::-1].astype(x.dtype)
    boxes = _boxes(predictions, shapes, downsample_ratio, scale_x_y, paddle_version < PADDLE_2)
    boxes *= jnp.tile(extent, 2)
    if clip_bbox:
        corners = [jnp.maximum(boxes[..., :2], 0), jnp.minimum(boxes[..., 2:], extent - 1)]
        boxes = jnp.concatenate(corners, axis=-1)
    scores = confidence * jax.nn.sigmoid(predictions[..., 5:])
    boxes, scores = (jnp.where(confidence < conf_thresh, 0, y) for y in (boxes, scores))
    return lax.collapse(boxes, 1, 4), lax.collapse(scores, 1, 4)


def _cross_entropy(logits: Array, targets: Array | float) -> Array:
    return jax.nn.softplus(logits) - logits * targets


@op(
    "yolov3_loss",
    inputs="X GTBox GTLabel GTScore?",
    outputs="Loss ObjectnessMask GTMatchMask",
    limits="square feature maps",
)
def yolov3_loss(
    x: Array,
    truths: Array,
    labels: Array,
    weights: Array | None = None,
    *,
    anchors: Sequence[int] = (),
    anchor_mask: Sequence[int] = (),
    class_num: int = 1,
    ignore_thresh: float = 0.7,
    downsample_ratio: int = 32,
    use_label_smooth: bool = True,
    scale_x_y: float = 1.0,
    paddle_version: int = FLUID,
) -> tuple[Array, Array, Array]:
    """The loss per image. `truths` are (x, y, w, h) in fractions, padded with empty boxes."""
    predictions = _predictions(x, len(anchor_mask), class_num)
    images, _, side, width, _ = predictions.shape
    if side != width:
        raise ValueError(f"the feature map must be square, not {side} by {width}")
    shapes = jnp.asarray(anchors, x.dtype).reshape(-1, 2)
    weights = jnp.ones(labels.shape, x.dtype) if weights is None else weights
    truths, weights = lax.stop_gradient((truths, weights))
    real = (truths[..., 2:] >= 1e-6).all(axis=-1)
    truths = jnp.where(real[..., None], truths, 0.5)
    centers, sizes = truths[..., :2], truths[..., 2:]

    # A truth goes to the anchor of the closest shape, if this head has it, in its center's cell.
    relative = shapes / (side * downsample_ratio)
    closest = iou(around(0, sizes), around(0, relative), 0).argmax(axis=-1)
    slots = [anchor_mask.index(i) if i in anchor_mask else -1 for i in range(len(shapes))]
    slot = jnp.where(real, jnp.asarray(slots, np.int32)[closest], -1)
    matched, cell = slot >= 0, (centers * side).astype(np.int32)
    inside = ((cell >= 0) & (cell < side)).all(axis=-1)
    check(inside | ~matched, "the center of a ground-truth box is outside the image")
    place = (slot * side + cell[..., 1]) * side + cell[..., 0]

    flat, image = lax.collapse(predictions, 1, 4), jnp.arange(images)[:, None]
    chosen = flat[image, jnp.where(matched, place, 0)]
    error = chosen[..., 2:4] - jnp.log(sizes / relative[closest])
    location = _cross_entropy(chosen[..., :2], centers * side - cell)
    if paddle_version < FLUID_1_4:
        location, use_label_smooth = location + error**2 / 2, False
    else:
        location += jnp.where(error > 0, error, -error)
    spread = class_num if paddle_version < FLUID_1_5 else max(class_num, 40)
    smoothing = 1 / spread if use_label_smooth else 0.0
    classes = jnp.abs(jax.nn.one_hot(labels, class_num, dtype=x.dtype) - smoothing)
    losses = location.sum(axis=-1) * (2 - sizes.prod(axis=-1))
    losses += _cross_entropy(chosen[..., 5:], classes).sum(axis=-1)
    losses = jnp.where(matched, losses * weights, 0)

    # Of the truths that share a place, all count in Fluid's loss but only the last in its gradient.
    followed = jnp.triu((place[..., None] == place[:, None]) & matched[:, None], 1).any(axis=-1)
    losses = jnp.where(followed, lax.stop_gradient(losses), losses)

    boxes = _boxes(predictions, shapes[np.array(anchor_mask)], downsample_ratio, scale_x_y, True)
    overlaps = iou(lax.collapse(boxes, 1, 4), around(centers, sizes), 0)
    ignored = overlaps.max(axis=-1, where=real[:, None], initial=0) > ignore_thresh
    owned = jnp.where(matched & ~followed, place, flat.shape[1])
    objectness = (
        jnp.where(ignored, -1, 0).astype(x.dtype).at[image, owned].set(weights, mode="drop")
    )
    background = jnp.where(objectness > -0.5, _cross_entropy(flat[..., 4], 0), 0)
    presence = jnp.where(
        objectness > 1e-5, _cross_entropy(flat[..., 4], 1) * objectness, background
    )
    return (
        losses.sum(axis=1) + presence.sum(axis=1),
        objectness.reshape(predictions.shape[:4]),
        slot,
    )

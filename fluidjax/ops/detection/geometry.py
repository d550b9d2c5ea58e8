"""Boxes as (left, top, right, bottom) along the last axis, in NumPy or JAX alike.

`pixel` is 1 where a box includes its last pixel, so that its width is `right - left + 1`, else 0.
"""

from typing import Any

from fluidjax.values.arrays import namespace


def size(boxes: Any, pixel: int) -> Any:
    return boxes[..., 2:4] - boxes[..., :2] + pixel


def center(boxes: Any, pixel: int) -> Any:
    return boxes[..., :2] + size(boxes, pixel) / 2


def around(centers: Any, sizes: Any, pixel: int = 0) -> Any:
    """The boxes of the given centers and sizes."""
    corners = [centers - sizes / 2, centers + sizes / 2 - pixel]
    return namespace(centers, sizes).concatenate(corners, axis=-1)


def signed_area(boxes: Any, pixel: int) -> Any:
    return (boxes[..., 2] - boxes[..., 0] + pixel) * (boxes[..., 3] - boxes[..., 1] + pixel)


def area(boxes: Any, pixel: int) -> Any:
    """Zero for a box that is inside out."""
    inverted = (boxes[..., 2] < boxes[..., 0]) | (boxes[..., 3] < boxes[..., 1])
    return namespace(boxes).where(inverted, 0, signed_area(boxes, pixel))


def intersection(a: Any, b: Any, pixel: int) -> Any:
    """The area that each box of `a` shares with each box of `b`."""
    xp, a, b = namespace(a, b), a[..., :, None, :], b[..., None, :, :]
    width = xp.minimum(a[..., 2], b[..., 2]) - xp.maximum(a[..., 0], b[..., 0]) + pixel
    height = xp.minimum(a[..., 3], b[..., 3]) - xp.maximum(a[..., 1], b[..., 1]) + pixel
    return xp.maximum(width, 0) * xp.maximum(height, 0)


def iou(a: Any, b: Any, pixel: int) -> Any:
    """Intersection over union of each box of `a` with each box of `b`; 0 if they share nothing."""
    shared = intersection(a, b, pixel)
    union = signed_area(a, pixel)[..., :, None] + signed_area(b, pixel)[..., None, :] - shared
    return shared / namespace(shared).where(shared == 0, 1, union)


def encode(centers: Any, sizes: Any, anchors: Any, pixel: int) -> Any:
    """The (dx, dy, log dw, log dh) that take `anchors` to the given centers and sizes."""
    xp, scale = namespace(centers, anchors), size(anchors, pixel)
    deltas = [(centers - center(anchors, pixel)) / scale, xp.log(sizes / scale)]
    return xp.concatenate(deltas, axis=-1)


def decode(deltas: Any, anchors: Any, pixel: int, max_log_scale: float | None = None) -> Any:
    """The boxes that `deltas` make of `anchors`."""
    xp, scale, growth = namespace(deltas, anchors), size(anchors, pixel), deltas[..., 2:]
    if max_log_scale is not None:
        growth = xp.minimum(growth, max_log_scale)
    return around(deltas[..., :2] * scale + center(anchors, pixel), xp.exp(growth) * scale, pixel)


def clip(boxes: Any, image: Any, pixel: int = 1) -> Any:
    """Keep `boxes` within images of (height, width)."""
    xp = namespace(boxes, image)
    return xp.maximum(xp.minimum(boxes, image[..., [1, 0, 1, 0]] - pixel), 0)


def original_size(im_info: Any) -> Any:
    """An image's (height, width) before resizing, from its (height, width, scale)."""
    return namespace(im_info).floor(im_info[..., :2] / im_info[..., 2:3] + 0.5)

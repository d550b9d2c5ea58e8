"""Resizing as OpenCV does it, since Paddle's suites trained with that.

Pillow's filters widen as an image shrinks and OpenCV's do not, so the two give other pixels.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

# For each pixel of a result: the pixels that it is made from, and their weights.
Taps = tuple[np.ndarray, np.ndarray]


def resize(
    image: np.ndarray, size: tuple[int, int], method: str, factor: float | None = None
) -> np.ndarray:
    """An image [H, W, C] at `size`. `factor` is the scale, if not the ratio of the sizes."""
    if image.shape[:2] == size:
        return image
    if method.startswith("pillow-"):
        return _with_pillow(image, size, method.removeprefix("pillow-"))
    steps = [1 / (factor or new / old) for new, old in zip(size, image.shape, strict=False)]
    taps_of = _enlarged_area if method == "area" and min(steps) < 1 else _OPENCV[method]
    result = image
    for axis, (count, step) in enumerate(zip(size, steps, strict=True)):
        taps, weights = taps_of(count, step, image.shape[axis])
        weights = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
        columns = zip(taps.T.astype(np.intp), weights.T, strict=True)
        source, result = result, np.float32(0)  # type: ignore[assignment]
        for tap, weight in columns:
            result += source.take(tap, axis, mode="clip") * weight.reshape(-1, *[1] * (2 - axis))
    return (result + 0.5).clip(0, 255).astype(np.uint8) if image.dtype == np.uint8 else result


def _with_pillow(image: np.ndarray, size: tuple[int, int], method: str) -> np.ndarray:
    from PIL import Image

    bands, kind = map(Image.fromarray, np.moveaxis(image, 2, 0)), Image.Resampling[method.upper()]
    return np.dstack([np.asarray(band.resize(size[::-1], kind)) for band in bands])


def _nearest(count: int, step: float, length: int) -> Taps:
    return np.floor(np.arange(count) * step)[:, None], np.ones((count, 1))


def _filtered(
    kernel: Callable[[np.ndarray], np.ndarray], radius: int, count: int, step: float, length: int
) -> Taps:
    centres = (np.arange(count)[:, None] + 0.5) * step - 0.5
    taps = np.floor(centres) + np.arange(1 - radius, 1 + radius)
    return taps, kernel(np.abs(taps - centres))


def _cubic(x: np.ndarray, a: float = -0.75) -> np.ndarray:
    near, far = ((a + 2) * x - a - 3) * x**2 + 1, a * (x - 1) * (x - 2) ** 2
    return np.asarray(np.where(x < 1, near, far))


def _area(count: int, step: float, length: int) -> Taps:
    starts = np.arange(count)[:, None] * step
    taps = np.floor(starts) + np.arange(math.ceil(step) + 1)
    overlaps = np.minimum(taps + 1, np.minimum(starts + step, length)) - np.maximum(taps, starts)
    return taps, overlaps.clip(0)


def _enlarged_area(count: int, step: float, length: int) -> Taps:
    first = np.floor(np.arange(count) * step)
    beyond = (np.arange(1, count + 1) - (first + 1) / step).astype(np.float32).clip(0) % 1
    return np.stack([first, first + 1], 1), np.stack([1 - beyond, beyond], 1)


# In the order of OpenCV's numbers for them, and of Pillow's.
_OPENCV: dict[str, Callable[[int, float, int], Taps]] = {
    "nearest": _nearest,
    "linear": functools.partial(_filtered, lambda x: 1 - x, 1),
    "cubic": functools.partial(_filtered, _cubic, 2),
    "area": _area,
    "lanczos": functools.partial(_filtered, lambda x: np.sinc(x) * np.sinc(x / 4), 4),
}
OPENCV = tuple(_OPENCV)
PILLOW = tuple(f"pillow-{name}" for name in "nearest lanczos bilinear bicubic box hamming".split())

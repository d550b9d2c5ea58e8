"""Preparing pictures for a network. They are BGR arrays, height first. Decoding needs OpenCV."""

import os
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from fluidjax.fluid.toplevel.dataset import common
from fluidjax.formats.files import PathLike

__all__ = [
    "center_crop", "left_right_flip", "load_and_transform", "load_image", "load_image_bytes",
    "random_crop", "resize_short", "simple_transform", "to_chw",
]  # fmt: skip


def _opencv() -> ModuleType:
    return common.optional("cv2", "decoding and resizing pictures needs opencv-python")


def load_image_bytes(bytes: bytes, is_color: bool = True) -> Any:
    cv2 = _opencv()
    mode = cv2.IMREAD_COLOR if is_color else cv2.IMREAD_GRAYSCALE
    return cv2.imdecode(np.frombuffer(bytes, np.uint8), mode)


def load_image(file: PathLike, is_color: bool = True) -> Any:
    """As OpenCV's `imread`, this gives None for a file that it cannot read, and scripts skip it."""
    cv2 = _opencv()
    return cv2.imread(os.fspath(file), cv2.IMREAD_COLOR if is_color else cv2.IMREAD_GRAYSCALE)


def resize_short(im: np.ndarray, size: int) -> Any:
    """The picture scaled so that its shorter side is `size`."""
    height, width = (side * size // min(im.shape[:2]) for side in im.shape[:2])
    return _opencv().resize(im, (width, height), interpolation=_opencv().INTER_CUBIC)


def to_chw(im: np.ndarray, order: Sequence[int] = (2, 0, 1)) -> np.ndarray:
    return im.transpose(order)


def center_crop(im: np.ndarray, size: int, is_color: bool = True) -> np.ndarray:
    top, left = ((side - size) // 2 for side in im.shape[:2])
    return im[top : top + size, left : left + size]


def random_crop(im: np.ndarray, size: int, is_color: bool = True) -> np.ndarray:
    top, left = (np.random.randint(side - size + 1) for side in im.shape[:2])
    return im[top : top + size, left : left + size]


def left_right_flip(im: np.ndarray, is_color: bool = True) -> np.ndarray:
    return im[:, ::-1]


def simple_transform(
    im: np.ndarray,
    resize_size: int,
    crop_size: int,
    is_train: bool,
    is_color: bool = True,
    mean: Any = None,
) -> np.ndarray:
    """Resize and crop: at random and perhaps mirrored, or in the middle. Channels come first."""
    im = (random_crop if is_train else center_crop)(resize_short(im, resize_size), crop_size)
    im = left_right_flip(im) if is_train and not np.random.randint(2) else im
    im = (to_chw(im) if im.ndim == 3 else im).astype(np.float32)
    mean = np.asarray(0 if mean is None else mean, np.float32)
    centred: np.ndarray = im - (mean[:, None, None] if is_color and mean.ndim == 1 else mean)
    return centred


def load_and_transform(
    filename: PathLike,
    resize_size: int,
    crop_size: int,
    is_train: bool,
    is_color: bool = True,
    mean: Any = None,
) -> np.ndarray:
    im = load_image(filename, is_color)
    return simple_transform(im, resize_size, crop_size, is_train, is_color, mean)

"""The steps from a photo's pixels to a model's input, and where they leave the photo."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from fluidjax.errors import FeedError
from fluidjax.formats.limits import IMAGE_PIXELS
from fluidjax.workflows.inputs import resizing

CHANNELS = {"rgb": 3, "bgr": 3, "gray": 1}


@dataclasses.dataclass
class Frame:
    """Where a photo lies in the array that was made of it. Each pair is (y, x).

    Attributes:
        original: The photo's size, upright.
        resized: Its size after the last resizing.
        final: The array's size.
        scale: With `offset`, takes a point of the photo to the array: `point * scale - offset`.
    """

    original: tuple[int, int]
    resized: tuple[int, int]
    final: tuple[int, int]
    scale: np.ndarray = dataclasses.field(default_factory=lambda: np.ones(2))
    offset: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(2))


def check_size(height: int, width: int, what: str) -> None:
    if height * width > IMAGE_PIXELS:
        raise FeedError(f"{what} {width}x{height}, and the limit is {IMAGE_PIXELS:,} pixels")


def _resized(
    image: np.ndarray, frame: Frame, size: tuple[int, int], method: str, factor: float | None = None
) -> np.ndarray:
    check_size(*size, "it would be resized to")
    factors = factor or np.divide(size, image.shape[:2])
    frame.scale, frame.offset, frame.resized = frame.scale * factors, frame.offset * factors, size
    return resizing.resize(image, size, method, factor)


@dataclasses.dataclass(frozen=True)
class Resize:
    """Stretch to a size."""

    height: int
    width: int
    method: str = "linear"

    def __call__(self, image: np.ndarray, frame: Frame) -> np.ndarray:
        return _resized(image, frame, (self.height, self.width), self.method)


@dataclasses.dataclass(frozen=True)
class Fit:
    """Scale both sides alike, as little as brings each within its bounds. Upper bounds win.

    Attributes:
        multiple: Then stretch each side to a multiple of this: the next, or if `closest`, that.
        truncate: Whether a side's fraction of a pixel is dropped, and not rounded.
        by_factor: Whether pixels are sampled at that scale, and not at the ratio of the sizes.
    """

    min_short: int = 0
    max_short: int | None = None
    min_long: int = 0
    max_long: int | None = None
    method: str = "linear"
    multiple: int = 1
    closest: bool = False
    truncate: bool = False
    by_factor: bool = False

    def __call__(self, image: np.ndarray, frame: Frame) -> np.ndarray:
        short, long = sorted(image.shape[:2])
        factor = max(1, self.min_short / short, self.min_long / long)
        for side, most in (short, self.max_short), (long, self.max_long):
            if most and round(side * factor) > most:
                factor = most / side
        height, width = (self._whole(side * factor) for side in image.shape[:2])
        exact = factor if self.by_factor else None
        return _resized(image, frame, (height, width), self.method, exact)

    def _whole(self, side: float) -> int:
        units = (int(side) if self.truncate else round(side)) / self.multiple
        return max(round(units) if self.closest else math.ceil(units), 1) * self.multiple


@dataclasses.dataclass(frozen=True)
class Crop:
    """Keep the middle."""

    height: int
    width: int

    def __call__(self, image: np.ndarray, frame: Frame) -> np.ndarray:
        top, left = (image.shape[0] - self.height) // 2, (image.shape[1] - self.width) // 2
        if min(top, left) < 0:
            raise FeedError(f"{_size(image)} is too small to crop to {self.width}x{self.height}")
        frame.offset += top, left
        return image[top : top + self.height, left : left + self.width]


@dataclasses.dataclass(frozen=True)
class Pad:
    """Fill below and to the right: up to a size, or else to a multiple."""

    height: int | None = None
    width: int | None = None
    multiple: int = 1
    value: Sequence[float] = (0,)

    def __call__(self, image: np.ndarray, frame: Frame) -> np.ndarray:
        rows, columns, channels = image.shape
        height = self.height or -(-rows // self.multiple) * self.multiple
        width = self.width or -(-columns // self.multiple) * self.multiple
        if rows > height or columns > width:
            raise FeedError(f"{_size(image)} is too large to pad to {width}x{height}")
        check_size(height, width, "it would be padded to")
        padded = np.full((height, width, channels), self.value, np.float32)
        padded[:rows, :columns] = image
        return padded


@dataclasses.dataclass(frozen=True)
class Normalize:
    """`(pixel * factor - mean) / std`, for all channels or for each."""

    mean: Sequence[float]
    std: Sequence[float]
    factor: float = 1 / 255

    def __call__(self, image: np.ndarray, frame: Frame) -> np.ndarray:
        result: np.ndarray = image * np.float32(self.factor)
        result -= np.array(self.mean, np.float32)
        result /= np.array(self.std, np.float32)
        return result


@dataclasses.dataclass(frozen=True)
class Reverse:
    """Reverse the channels."""

    def __call__(self, image: np.ndarray, frame: Frame) -> np.ndarray:
        return image[..., ::-1]


Step: TypeAlias = Resize | Fit | Crop | Pad | Normalize | Reverse
_STEPS: dict[str, type[Step]] = {
    step.__name__: step for step in (Resize, Fit, Crop, Pad, Normalize, Reverse)
}


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """The channels to decode, and the steps that follow.

    Raises:
        ValueError: If a step's values make no sense.
    """

    channels: str
    steps: Sequence[Step]

    def __post_init__(self) -> None:
        if self.channels not in CHANNELS:
            raise ValueError(f"the channels {self.channels!r} are none of {', '.join(CHANNELS)}")
        for step in self.steps:
            for field in dataclasses.fields(step):
                if (value := getattr(step, field.name)) != field.default:
                    _check(field.name, value, CHANNELS[self.channels])

    def __call__(self, pixels: np.ndarray) -> tuple[np.ndarray, Frame]:
        """The array [H, W, C] for RGB or grey pixels."""
        image, size = pixels[..., ::-1] if self.channels == "bgr" else pixels, pixels.shape[:2]
        frame = Frame(size, size, size)
        for step in self.steps:
            image = step(image, frame)
        frame.final = image.shape[:2]
        return image, frame

    def to_json(self) -> dict[str, Any]:
        steps = [{"type": type(step).__name__, **vars(step)} for step in self.steps]
        return {"channels": self.channels, "steps": steps}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        steps = [dict(step) for step in saved["steps"]]
        return cls(saved["channels"], [_STEPS[step.pop("type")](**step) for step in steps])


def _check(name: str, value: Any, channels: int) -> None:
    if name == "method":
        methods = resizing.OPENCV + resizing.PILLOW
        fault = value not in methods and f"none of {', '.join(methods)}"
    elif name in "mean std value".split():
        if len(value) not in (1, channels):
            raise ValueError(f"the {name} has {len(value)} numbers, for {channels} channel(s)")
        fault = not all(math.isfinite(x) and (x or name != "std") for x in value) and "unusable"
    elif name == "factor":
        fault = not 0 < value < math.inf and "not positive"
    else:
        fault = not (isinstance(value, int) and value > 0) and "not a positive whole number"
    if fault:
        raise ValueError(f"the {name.replace('_', ' ')} {value!r} is {fault}")


def _size(image: np.ndarray) -> str:
    return f"{image.shape[1]}x{image.shape[0]}"

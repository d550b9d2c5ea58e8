"""Feeding images to a model: its image input, and those that describe the image."""

from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fluidjax.data.background import chain_in_parallel
from fluidjax.errors import FeedError, FluidError, FormatError
from fluidjax.ir import Program, Variable
from fluidjax.native import machine
from fluidjax.spelling import option
from fluidjax.workflows.inputs import images
from fluidjax.workflows.inputs.description import Description
from fluidjax.workflows.inputs.options import Reading
from fluidjax.workflows.inputs.preprocessing import CHANNELS, Frame
from fluidjax.workflows.inputs.presets import PRESETS, REQUIRED

_MOST_THREADS, _IMAGES_PER_TASK = 8, 2
_DESCRIBING = ("im_shape", "im_size", "im_info", "scale_factor")


class Prepared(NamedTuple):
    """One image's part of a feed, without the batch axis."""

    values: dict[str, np.ndarray]
    frame: Frame


def image_input(program: Program, feeds: Sequence[str]) -> Variable | None:
    variables = (program.global_block().vars[name] for name in feeds)
    found = [x for x in variables if len(x.shape) == 4 and {1, 3, -1} & {x.shape[1], x.shape[3]}]
    return found[0] if len(found) == 1 else None


def is_channels_last(shape: Sequence[int]) -> bool:
    return shape[3] in (1, 3) and shape[1] not in (1, 3)


class ImageFeeder:
    """Turns images into a model's inputs."""

    def __init__(
        self, program: Program, feeds: Sequence[str], description: Description, options: Reading
    ) -> None:
        declared = program.global_block().vars
        if (image := image_input(program, feeds)) is None:
            inputs = ", ".join(f"{name!r} {list(declared[name].shape)}" for name in feeds)
            raise FeedError(f"the model does not take one image, but {inputs}")
        self._image, self._others = image, [declared[name] for name in feeds if name != image.name]
        if unknown := [x.name for x in self._others if x.name not in _DESCRIBING]:
            raise FeedError(f"the model also takes {unknown[0]!r}, which an image does not give")
        self._channels_last = is_channels_last(shape := image.shape)
        channels, *size = (shape[3], *shape[1:3]) if self._channels_last else shape[1:]
        takes = f"{image.name!r} is declared {list(shape)}"
        if description.preprocessing is None:
            raise FluidError(
                f"{description.problem}. Name a {option('preset')} ({', '.join(PRESETS)}), or a "
                f"suite's file with {option('config')}, or give "
                f"{', '.join(map(option, REQUIRED))}. {takes}"
            )
        self.preprocessing = description.preprocessing
        if channels not in (-1, CHANNELS[order := self.preprocessing.channels]):
            raise FluidError(f"{takes}, which does not suit {order} images")
        # Many exports declare a size that they do not need, so only a preset is held to it.
        preset = "" if "size" in options else options.get("preset") or ""
        side = PRESETS.get(preset, {}).get("size")
        if side and min(size) > 0 and size != [side, side]:
            raise FluidError(
                f"{takes}, but {option('preset', preset)} has the size {side}. "
                f"If the rest of it is right, add {option('size')}"
            )

    def prepare(self, source: Any) -> Prepared:
        gray = self.preprocessing.channels == "gray"
        array, frame = self.preprocessing(images.decode(source, gray=gray))
        values = {self._image: array if self._channels_last else array.transpose(2, 0, 1)}
        values |= {variable: self._describe(variable, frame) for variable in self._others}
        return Prepared({x.name: _as_declared(value, x) for x, value in values.items()}, frame)

    def _describe(self, variable: Variable, frame: Frame) -> np.ndarray:
        (scale_y, scale_x), width = frame.scale, variable.shape[-1]
        is_stretched = abs(scale_x - scale_y) * min(frame.original) > 2
        if frame.offset.any() or (variable.name == "im_info" and is_stretched):
            raise FeedError(f"{variable.name!r} cannot describe a cropped or stretched image")
        if variable.name == "scale_factor":
            return np.array([scale_x, scale_y] * 2 if width == 4 else [scale_y, scale_x])
        if variable.name == "im_info":
            return np.array([*frame.final, scale_x])
        # Paddle 2's detectors divide the size by the scale. Fluid's are given the quotient.
        has_scale = any(other.name == "scale_factor" for other in self._others)
        return np.array([*(frame.resized if has_scale else frame.original), 1][: max(width, 2)])

    def prepare_all(self, sources: Sequence[Any]) -> Generator[Prepared | FeedError, None, None]:
        """Each image or its error, in order. Threads keep a few images ahead."""

        def task(first: int) -> Iterator[Prepared | FeedError]:
            for position, source in enumerate(sources[first : first + _IMAGES_PER_TASK], first):
                try:
                    yield self.prepare(source)
                except FormatError as error:
                    yield FeedError(str(error))
                except FeedError as error:
                    yield FeedError(f"{images.name_of(source, position)}: {error}")

        tasks = map(task, range(0, len(sources), _IMAGES_PER_TASK))
        return chain_in_parallel(tasks, min(machine.cores(), _MOST_THREADS), _IMAGES_PER_TASK)


def stacked(prepared: Sequence[Prepared]) -> dict[str, np.ndarray]:
    return {name: np.stack([each.values[name] for each in prepared]) for name in prepared[0].values}


def _as_declared(value: np.ndarray, variable: Variable) -> np.ndarray:
    dtype = variable.numpy_dtype or np.dtype(np.float32)
    if dtype.kind in "iu" and value.dtype.kind == "f":
        value = np.rint(value) if np.allclose(value, np.rint(value), atol=1e-3) else value
        if (value.astype(dtype) != value).any():
            raise FeedError(f"{variable.name!r} takes {dtype}, which cannot hold normalized pixels")
    return np.ascontiguousarray(value, dtype)

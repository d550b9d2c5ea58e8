"""Reading outputs as classes, boxes, masks or plain values."""

import dataclasses
import enum
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Protocol

import numpy as np

from fluidjax.errors import FluidError
from fluidjax.spelling import option
from fluidjax.workflows.answers.outputs import Outputs, split
from fluidjax.workflows.inputs.description import Description
from fluidjax.workflows.inputs.preprocessing import Frame
from fluidjax.workflows.inputs.sources import Batch

Record = dict[str, Any]

# A box that is a fraction of its image may stick out of it, but not this far.
_FARTHEST_FRACTION = 8


class Task(enum.StrEnum):
    CLASSES = "classes"
    BOXES = "boxes"
    MASKS = "masks"
    VALUES = "values"


class Reader(Protocol):
    task: ClassVar[Task]

    def read(self, outputs: Outputs, batch: Batch) -> Iterator[Record]:
        """The answer for each input of the batch's feed."""


def shortest(values: np.ndarray) -> Any:
    """As Python's numbers, with no more digits than tell a float32 from the next."""
    if values.dtype.kind in "biu":
        return values.tolist()
    wide = values.dtype == np.float64
    return (values if wide else values.astype(np.float32).astype(str).astype(float)).tolist()


def _named(labels: Sequence[str] | None, number: int) -> Record:
    return {"class": number, "label": labels[number] if labels else None}


@dataclasses.dataclass(frozen=True)
class Values:
    """The outputs as they are: a number for one, and otherwise an array."""

    task: ClassVar[Task] = Task.VALUES
    description: Description
    counted: Sequence[str]
    without: str | None = None

    def read(self, outputs: Outputs, batch: Batch) -> Iterator[Record]:
        columns = {}
        for name in outputs.keys() - {self.without}:
            parts = split(outputs, name, batch.size, counted=name in self.counted)
            is_single = isinstance(parts, np.ndarray) and parts.size == batch.size
            columns[name] = shortest(np.ravel(parts)) if is_single else parts
        names = {n: self.description.aliases.get(n, n) for n in outputs if n in columns}
        for at in range(batch.size):
            yield {"outputs": {names[n]: columns[n][at] for n in names}} if names else {}


@dataclasses.dataclass(frozen=True)
class Classes:
    """The best classes, and any other outputs."""

    task: ClassVar[Task] = Task.CLASSES
    name: str
    description: Description
    others: Values

    def read(self, outputs: Outputs, batch: Batch) -> Iterator[Record]:
        scores = class_scores(outputs, self.name, batch.size)
        labels = self.description.labels_for(scores.shape[1])
        best = np.argsort(-scores, axis=1, kind="stable")[:, : self.description.top]
        ranked = zip(best.tolist(), shortest(np.take_along_axis(scores, best, 1)), strict=True)
        for pairs, others in zip(ranked, self.others.read(outputs, batch), strict=True):
            classes = [_named(labels, n) | {"score": s} for n, s in zip(*pairs, strict=True)]
            yield {"classes": classes, **others}


def class_scores(outputs: Outputs, name: str, size: int) -> np.ndarray:
    """[inputs, classes]. A lone score is the probability of the second of two classes."""
    value = outputs[name]
    is_scores = isinstance(value, np.ndarray) and value.dtype.kind not in "biu"
    if not is_scores or value.shape[:1] != (size,) or sum(n > 1 for n in value.shape[1:]) > 1:
        raise FluidError(
            f"{name!r} is not a score for each class of each input. Choose another output with "
            f"{option('fetches')}, or pass {option('task', 'values')}"
        )
    scores: np.ndarray = value.reshape(size, -1).astype(np.promote_types(value.dtype, np.float32))
    if np.isnan(scores).any():
        raise FluidError(f"{name!r} holds NaN, so no class is the best")
    if scores.shape[1] > 1:
        return scores
    if ((scores < 0) | (scores > 1)).any():
        raise FluidError(f"{name!r} is one number, and not a probability, so it names no class")
    return np.hstack([1 - scores, scores])


@dataclasses.dataclass(frozen=True)
class Boxes:
    """Rows of (class, score, left, top, right, bottom), taken to the photo's own pixels.

    Attributes:
        unit: What the model measures in: the "photo"'s pixels, the "input"'s, or "fractions" of it.
    """

    task: ClassVar[Task] = Task.BOXES
    name: str
    description: Description
    unit: str

    def read(self, outputs: Outputs, batch: Batch) -> Iterator[Record]:
        found = split(outputs, self.name, batch.size, counted=True)
        masks, first = self._masks(outputs), 0
        for rows, frame in zip(found, batch.frames, strict=True):
            start, first = first, first + len(rows)
            rows = np.empty((0, 6), rows.dtype) if rows.size <= 1 else rows  # Fluid's lone -1
            if rows.shape[1:] != (6,):
                raise FluidError(f"{self.name!r} is not boxes: its shape is {list(rows.shape)}")
            kept = np.flatnonzero((rows[:, 0] >= 0) & (rows[:, 1] > self.description.threshold))
            kept = kept[np.argsort(-rows[kept, 1], kind="stable")]
            corners = self._in_photo(rows[kept, 2:], frame).round(2).tolist()
            boxes = [
                self._class(int(rows[at, 0])) | {"score": shortest(rows[at, 1]), "box": box}
                for at, box in zip(kept, corners, strict=True)
            ]
            height, width = frame.original
            if masks is not None and masks.shape[1] >= height and masks.shape[2] >= width:
                for at, box in zip(kept, boxes, strict=True):
                    box["mask"] = masks[start + at, :height, :width] > 0
            yield {"width": width, "height": height, "boxes": boxes}

    def _masks(self, outputs: Outputs) -> np.ndarray | None:
        """Paddle 2's Mask R-CNN gives one for each box, at the size of the photo."""
        rows, dense = outputs[self.name], (x for x in outputs.values() if isinstance(x, np.ndarray))
        count = len(rows) if isinstance(rows, np.ndarray) else -1
        fitting = (x for x in dense if x.ndim == 3 and len(x) == count and x.dtype.kind in "biu")
        return next(fitting, None)

    def _class(self, number: int) -> Record:
        labels, source = self.description.labels, self.description.labels_from
        if labels and number >= len(labels):
            raise FluidError(f"{source or 'the preset'} has no name for the class {number}")
        return _named(labels, number)

    def _in_photo(self, boxes: np.ndarray, frame: Frame) -> np.ndarray:
        points: np.ndarray = boxes.astype(float).reshape(-1, 2, 2)[..., ::-1]
        if self.unit == "fractions":
            if (farthest := np.abs(points).max(initial=0)) > _FARTHEST_FRACTION:
                raise FluidError(
                    f"the model says that {self.name!r} is normalized, but it holds {farthest:g}. "
                    f"To get its rows as they are, pass {option('task', 'values')}"
                )
            points = points * frame.final
        if self.unit != "photo":
            points = (points + frame.offset) / frame.scale
        return points.clip(0, frame.original)[..., ::-1].reshape(-1, 4)


@dataclasses.dataclass(frozen=True)
class Masks:
    """A class for each of the photo's own pixels. What a crop left out is -1."""

    task: ClassVar[Task] = Task.MASKS
    name: str
    description: Description
    channels_last: bool

    def read(self, outputs: Outputs, batch: Batch) -> Iterator[Record]:
        for value, frame in zip(split(outputs, self.name, batch.size), batch.frames, strict=True):
            classes, labels = self._classes(value)
            mask = _over_photo(classes, frame)
            counts = np.bincount(mask.ravel() + 1)[1:]
            areas = [
                _named(labels, int(number)) | {"fraction": float(counts[number] / mask.size)}
                for number in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
            ]
            yield {"width": mask.shape[1], "height": mask.shape[0], "areas": areas, "mask": mask}

    def _classes(self, value: np.ndarray) -> tuple[np.ndarray, Sequence[str] | None]:
        if value.ndim == 2:
            value = value[None]
        elif value.ndim == 3 and self.channels_last:
            value = np.moveaxis(value, 2, 0)
        is_classes, description = value.dtype.kind in "biu", self.description
        if value.ndim != 3 or (is_classes and (len(value) > 1 or value.min() < 0)):
            raise FluidError(
                f"{self.name!r} is not a mask: for one image it is {list(value.shape)}"
            )
        if is_classes:
            named = max(len(description.labels or ()), int(value.max()) + 1)
            return value[0], description.labels_for(named)
        classes = value.argmax(0) if len(value) > 1 else value[0] > description.threshold
        return classes, description.labels_for(max(len(value), 2))


def _over_photo(classes: np.ndarray, frame: Frame) -> np.ndarray:
    """Each of the photo's pixels takes the class at its centre."""
    mask: np.ndarray = classes.astype(np.int32)
    for axis, (size, final) in enumerate(zip(frame.original, frame.final, strict=True)):
        centres = (np.arange(size) + 0.5) * frame.scale[axis] - frame.offset[axis]
        mask = mask.take((centres * classes.shape[axis] / final).astype(int), axis, mode="clip")
        if final < frame.resized[axis]:
            np.moveaxis(mask, axis, 0)[(centres < 0) | (centres > final)] = -1
    return mask

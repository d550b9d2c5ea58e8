"""What variables are declared to hold, and the parts that shape rules share.

A rule is for an op whose shapes tracing cannot tell, or for which Fluid declares something else.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from fluidjax.values.dtypes import DTYPES

Shape: TypeAlias = tuple[int, ...]
OutputSpecs: TypeAlias = Mapping[str, Any]  # for an output slot, its Spec or a list of them


@dataclasses.dataclass(frozen=True)
class Spec:
    """What a variable is declared to hold. An empty shape is one that nobody has stated."""

    shape: Shape
    dtype: Any
    lod_level: int = 0
    kind: Literal["dense", "sparse", "array", "other"] = "dense"

    def with_shape(self, shape: Sequence[int]) -> Spec:
        return Spec(tuple(shape), self.dtype, self.lod_level)

    def with_lod(self, lod_level: int) -> Spec:
        return dataclasses.replace(self, lod_level=lod_level)


@dataclasses.dataclass(frozen=True)
class OpSignature:
    """An op, with specs for its inputs. `op["X"]` is the first in a slot."""

    type: str
    inputs: Mapping[str, Sequence[Spec]]
    attrs: Mapping[str, Any]
    output_counts: Mapping[str, int]
    paddle_version: int
    tracer: Callable[[OpSignature], OutputSpecs]

    def __contains__(self, slot: str) -> bool:
        return slot in self.inputs

    def __getitem__(self, slot: str) -> Spec:
        return self.inputs[slot][0]

    @property
    def specs(self) -> list[Spec]:
        return [spec for specs in self.inputs.values() for spec in specs]

    def traced(self) -> OutputSpecs:
        """The outputs as tracing the op's function finds them."""
        return self.tracer(self)


def needs_shapes(
    rule: Callable[[OpSignature], OutputSpecs],
) -> Callable[[OpSignature], OutputSpecs]:
    """Skip `rule` if an input has no declared shape."""
    return lambda op: rule(op) if all(spec.shape for spec in op.specs) else {}


def known_size(shape: Sequence[int]) -> int:
    return -1 if -1 in shape else math.prod(shape)


def agreed(dims: Sequence[int], complaint: str) -> int:
    """The one size that `dims` have, where -1 agrees with any."""
    if len(known := set(dims) - {-1}) > 1:
        raise ValueError(complaint)
    return next(iter(known), -1)


def unknown_shape(tensor: Spec) -> Shape:
    """The shape that a tensor of dimensions stands for."""
    return (-1,) * max(known_size(tensor.shape), 1)


def image_like(x: Spec, layout: str, sizes: Sequence[int], channels: int | None = None) -> Spec:
    last = layout.endswith("C")
    channels = x.shape[-1 if last else 1] if channels is None else channels
    return x.with_shape((x.shape[0], *sizes, channels) if last else (x.shape[0], channels, *sizes))


def any_rows(dtype: object, *width: int) -> Spec:
    return Spec((-1, *width), dtype)


def stated_shape(op: OpSignature) -> OutputSpecs:
    shape = unknown_shape(op["ShapeTensor"]) if "ShapeTensor" in op else op.attrs["shape"]
    return {"Out": Spec(tuple(shape), DTYPES[op.attrs["dtype"]])}


def broadcast_shape(op: OpSignature, dtype: Any = None) -> OutputSpecs:
    x, y = op["X"], op["Y"]
    if not (x.shape and y.shape):
        return {}
    long, short = sorted((x.shape, y.shape), key=len, reverse=True)
    gap, axis = len(long) - len(short), op.attrs.get("axis", -1)
    before = gap if axis == -1 else axis
    complaint = f"{list(x.shape)} and {list(y.shape)} do not broadcast with axis={axis}"
    if before < 0 or any(dim not in (1, -1) for dim in short[max(len(long) - before, 0) :]):
        raise ValueError(complaint)
    pairs = zip(long, [*[1] * before, *short, *[1] * gap], strict=False)
    shape = [agreed([dim for dim in pair if dim != 1] or [1], complaint) for pair in pairs]
    return {"Out": Spec(tuple(shape), dtype or x.dtype, x.lod_level, x.kind)}


def like_x(op: OpSignature) -> OutputSpecs:
    """A tensor array is declared as its elements are."""
    return {"Out": op["X"].with_shape(op["X"].shape)} if op["X"].shape else {}


def copy_of_x(op: OpSignature) -> OutputSpecs:
    return {"Out": op["X"]} if op["X"].shape else {}


@needs_shapes
def pooled_regions(op: OpSignature) -> OutputSpecs:
    x, bins = op["X"], (op.attrs["pooled_height"], op.attrs["pooled_width"])
    if len(x.shape) != 4 or op["ROIs"].shape[1:] not in ((4,), (-1,)):
        raise ValueError("it needs NCHW images, and four coordinates for each region")
    return {"Out": Spec((op["ROIs"].shape[0], x.shape[1], *bins), x.dtype)}


def one_count(op: OpSignature) -> OutputSpecs:
    return {"Out": Spec((1,), np.int64)}


def as_declared(op: OpSignature) -> OutputSpecs:
    return {}

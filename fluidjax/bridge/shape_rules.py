"""Output shapes for the ops that tracing cannot tell, or where Fluid declares something else."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from fluidjax.bridge.probes import Answer, Query, Shape, Spec
from fluidjax.values.dtypes import DTYPES

Rule: TypeAlias = Callable[[Query], Answer]

RULES: dict[str, tuple[Rule, bool]] = {}


def rule(types: str, *, needs_shapes: bool = True) -> Callable[[Rule], Rule]:
    """Register a rule. One that `needs_shapes` is skipped if an input has no declared shape."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(types.split(), (function, needs_shapes)))
        return function

    return register


def _size(shape: Sequence[int]) -> int:
    return -1 if -1 in shape else math.prod(shape)


def _agreed(dims: Sequence[int], complaint: str) -> int:
    """The one size that `dims` have, where -1 agrees with any."""
    if len(known := set(dims) - {-1}) > 1:
        raise ValueError(complaint)
    return next(iter(known), -1)


def _unknown_shape(tensor: Spec) -> Shape:
    """The shape that a tensor of dimensions stands for."""
    return (-1,) * max(_size(tensor.shape), 1)


@rule(
    "fill_constant uniform_random gaussian_random truncated_gaussian_random assign_value",
    needs_shapes=False,
)
def _stated(op: Query) -> Answer:
    shape = _unknown_shape(op["ShapeTensor"]) if "ShapeTensor" in op else op.attrs["shape"]
    return {"Out": Spec(tuple(shape), DTYPES[op.attrs["dtype"]])}


@rule(
    "elementwise_add elementwise_sub elementwise_mul elementwise_div elementwise_max "
    "elementwise_min elementwise_pow elementwise_mod elementwise_floordiv "
    "equal not_equal less_than less_equal greater_than greater_equal"
)
def _broadcast(op: Query) -> Answer:
    x, y = op["X"], op["Y"]
    long, short = sorted((x.shape, y.shape), key=len, reverse=True)
    gap, axis = len(long) - len(short), op.attrs.get("axis", -1)
    before = gap if axis == -1 else axis
    complaint = f"{list(x.shape)} and {list(y.shape)} do not broadcast with axis={axis}"
    if before < 0 or any(dim not in (1, -1) for dim in short[max(len(long) - before, 0) :]):
        raise ValueError(complaint)
    shape = []
    for pair in zip(long, itertools.chain([1] * before, short, [1] * gap), strict=False):
        stretched = [dim for dim in pair if dim != 1] or [1]
        size = _agreed(stretched, complaint)
        shape.append(-1 if -1 in pair else size)
    dtype = x.dtype if op.type.startswith("elementwise") else np.bool_
    return {"Out": Spec(tuple(shape), dtype, x.lod_level)}


@rule("reshape reshape2", needs_shapes=False)
def _reshape(op: Query) -> Answer:
    x, asked = op["X"], list(op.attrs["shape"])
    if "Shape" in op and not asked:
        return {"Out": x.with_shape(_unknown_shape(op["Shape"]))}
    if x.shape and 0 in asked[len(x.shape) :]:
        raise ValueError(f"a 0 in {asked} copies a dimension that the input does not have")
    shape = [(x.shape[i] if x.shape else -1) if d == 0 else d for i, d in enumerate(asked)]
    if "ShapeTensor" in op:
        return {"Out": x.with_shape(shape).with_lod(0)}
    if asked.count(-1) > 1 or min(asked, default=0) < -1:
        raise ValueError(f"only one dimension of {asked} may be negative, and it must be -1")
    if x.shape and (size := _size(x.shape)) > 0:
        rest = math.prod(dim for dim in shape if dim != -1)
        shape = [size // rest if dim == -1 else dim for dim in shape]
        if math.prod(shape) != size:
            raise ValueError(f"{size} elements cannot take the shape {asked}")
    return {"Out": x.with_shape(shape).with_lod(x.lod_level * (shape[:1] == list(x.shape[:1])))}


@rule("concat")
def _concat(op: Query) -> Answer:
    first, shapes = op["X"], [x.shape for x in op.inputs["X"]]
    if "AxisTensor" in op:
        return {"Out": first.with_shape([-1] * len(first.shape))}
    rank, axis = len(first.shape), op.attrs["axis"]
    complaint = f"the shapes {[list(shape) for shape in shapes]} may differ only in axis {axis}"
    if not -rank <= axis < rank:
        raise ValueError(f"there is no axis {axis} in {list(first.shape)}")
    if any(len(shape) != rank for shape in shapes):
        raise ValueError(complaint)
    joined = [
        (-1 if -1 in dims else sum(dims)) if index == axis % rank else _agreed(dims, complaint)
        for index, dims in enumerate(zip(*shapes, strict=True))
    ]
    return {"Out": first.with_shape(joined)}


@rule("write_to_array read_from_array rnn_memory_helper shrink_rnn_memory", needs_shapes=False)
def _like_x(op: Query) -> Answer:
    """A tensor array is declared as its elements are."""
    return {"Out": op["X"]} if op["X"].shape else {}

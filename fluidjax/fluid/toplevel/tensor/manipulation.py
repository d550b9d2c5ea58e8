"""Shapes, joins and indexing."""

from typing import Any

import numpy as np

from fluidjax.fluid import layers
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layers import (
    cast,
    rank,
    scatter_nd,
    shape,
    shard_index,
    slice,
    t,
    transpose,
    unstack,
)
from fluidjax.fluid.layers import crop_tensor as crop
from fluidjax.fluid.layers.builder import Layer
from fluidjax.fluid.toplevel.paddle2 import new_op

__all__ = [
    "broadcast_to", "cast", "chunk", "clone", "concat", "crop", "expand", "expand_as", "flatten",
    "flip", "gather", "gather_nd", "index_add", "is_empty", "moveaxis", "multiplex", "numel",
    "put_along_axis", "rank", "repeat_interleave", "reshape", "reverse", "roll", "scatter",
    "scatter_nd", "scatter_nd_add", "shape", "shard_index", "slice", "split", "squeeze", "stack",
    "strided_slice", "t", "take_along_axis", "tile", "transpose", "tril", "triu", "unbind",
    "unsqueeze", "unstack",
]  # fmt: skip

Name = str | None


def _axes(axis: Any) -> list[int]:
    return [] if axis is None else np.ravel(axis).tolist()


def reshape(x: Variable, shape: Any, name: Name = None) -> Variable:
    return layers.reshape(x, shape, name=name)


def flatten(x: Variable, start_axis: int = 0, stop_axis: int = -1, name: Name = None) -> Any:
    axes = {"start_axis": start_axis % len(x.shape), "stop_axis": stop_axis % len(x.shape)}
    return new_op("flatten_contiguous_range", {"X": x}, "Out XShape", **axes)[0]


def squeeze(x: Variable, axis: Any = None, name: Name = None) -> Variable:
    """Axes whose size is not 1 stay."""
    axes = [each for each in _axes(axis) if x.shape[each] in (1, -1)]
    return layers.squeeze(x, axes, name) if axes or axis is None else layers.assign(x)


def unsqueeze(x: Variable, axis: Any, name: Name = None) -> Variable:
    return layers.unsqueeze(x, axis, name)


def numel(x: Variable, name: Name = None) -> Variable:
    return layers.size(x)


def concat(x: Any, axis: Any = 0, name: Name = None) -> Variable:
    return layers.concat(x, axis, name)


def stack(x: Any, axis: int = 0, name: Name = None) -> Variable:
    return layers.stack(x, axis)


def split(x: Variable, num_or_sections: Any, axis: Any = 0, name: Name = None) -> Any:
    return layers.split(x, num_or_sections, axis, name)


def chunk(x: Variable, chunks: int, axis: Any = 0, name: Name = None) -> Any:
    return split(x, chunks, axis, name)


def unbind(input: Variable, axis: int = 0) -> Any:
    return unstack(input, axis)


def _with_sizes(type: str, x: Variable, sizes: Any, attribute: str, *slots: str) -> Any:
    given = Layer(type).integers(sizes, attribute, *slots)
    attrs = {attribute: given.pop(attribute, None)}
    return new_op(type, {"X": x, **given}, "Out", **attrs)


def expand(x: Variable, shape: Any, name: Name = None) -> Any:
    return _with_sizes("expand_v2", x, shape, "shape", "Shape", "expand_shapes_tensor")


broadcast_to = expand


def expand_as(x: Variable, y: Variable, name: Name = None) -> Any:
    return new_op("expand_as_v2", {"X": x, "Y": y}, target_shape=list(y.shape))


def tile(x: Variable, repeat_times: Any, name: Name = None) -> Any:
    return _with_sizes(
        "tile", x, repeat_times, "repeat_times", "RepeatTimes", "repeat_times_tensor"
    )


def flip(x: Variable, axis: Any, name: Name = None) -> Variable:
    return layers.reverse(x, [each % len(x.shape) for each in _axes(axis)])


reverse = flip


def clone(x: Variable, name: Name = None) -> Variable:
    return layers.assign(x)


def moveaxis(x: Variable, source: Any, destination: Any, name: Name = None) -> Variable:
    numbered = np.empty(range(len(x.shape)))  # The size of each axis is its number.
    return transpose(x, list(np.moveaxis(numbered, source, destination).shape))


def repeat_interleave(x: Variable, repeats: Any, axis: Any = None, name: Name = None) -> Any:
    x, axis = (reshape(x, [-1]), 0) if axis is None else (x, axis)
    if isinstance(repeats, Variable):
        return new_op("repeat_interleave", {"X": x, "RepeatsTensor": repeats}, dim=axis)
    return new_op("repeat_interleave", {"X": x}, Repeats=repeats, dim=axis)


def roll(x: Variable, shifts: Any, axis: Any = None, name: Name = None) -> Variable:
    return layers.roll(x, shifts, axis)


def tril(x: Variable, diagonal: int = 0, name: Name = None) -> Variable:
    return layers.tril(x, diagonal, name)


def triu(x: Variable, diagonal: int = 0, name: Name = None) -> Variable:
    return layers.triu(x, diagonal, name)


def strided_slice(
    x: Variable, axes: Any, starts: Any, ends: Any, strides: Any, name: Name = None
) -> Variable:
    return layers.strided_slice(x, axes, starts, ends, strides)


def gather(x: Variable, index: Variable, axis: int | None = None, name: Name = None) -> Variable:
    return layers.index_select(x, index, axis) if axis else layers.gather(x, index, overwrite=False)


def is_empty(x: Variable, name: Name = None) -> Variable:
    return layers.is_empty(x)


def multiplex(inputs: Any, index: Variable, name: Name = None) -> Variable:
    return layers.multiplex(inputs, index)


def gather_nd(x: Variable, index: Variable, name: Name = None) -> Variable:
    return layers.gather_nd(x, index, name)


def scatter(
    x: Variable, index: Variable, updates: Variable, overwrite: bool = True, name: Name = None
) -> Variable:
    return layers.scatter(x, index, updates, name, overwrite)


def scatter_nd_add(x: Variable, index: Variable, updates: Variable, name: Name = None) -> Variable:
    return layers.scatter_nd_add(x, index, updates, name)


def index_add(x: Variable, index: Variable, axis: int, value: Variable, name: Name = None) -> Any:
    return new_op("index_add", {"X": x, "Index": index, "AddValue": value}, axis=axis)


def _along(arr: Variable, indices: Variable, axis: int) -> Variable:
    """The indices, as large as `arr` along all other axes."""
    others = set(range(len(arr.shape))) - {axis % len(arr.shape)}
    for each in sorted(others):
        if indices.shape[each] == 1 != arr.shape[each]:
            times: list[Any] = [1] * len(arr.shape)
            times[each] = arr.shape[each] if arr.shape[each] > 0 else shape(arr)[each]
            indices = tile(indices, times)
    return indices


def take_along_axis(arr: Variable, indices: Variable, axis: int) -> Any:
    inputs = {"Input": arr, "Index": _along(arr, indices, axis)}
    return new_op("take_along_axis", inputs, "Result", Axis=axis % len(arr.shape))


def put_along_axis(
    arr: Variable, indices: Variable, values: Any, axis: int, reduce: str = "assign"
) -> Any:
    indices = _along(arr, indices, axis)
    given = values if isinstance(values, Variable) else layers.fill_constant([1], arr.dtype, values)
    inputs = {"Input": arr, "Index": indices, "Value": expand(given, shape(indices))}
    return new_op("put_along_axis", inputs, "Result", Axis=axis % len(arr.shape), Reduce=reduce)

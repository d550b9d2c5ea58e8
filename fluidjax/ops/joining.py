"""Joining tensors along an axis, and cutting them apart."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.axes import positive_axis, spares_rows
from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE, RowWise, align, as_ragged
from fluidjax.ops.specs import OpSignature, OutputSpecs, agreed, needs_shapes
from fluidjax.ops.traits import ChannelsLast
from fluidjax.values import Ragged
from fluidjax.values.arrays import differ, namespace
from fluidjax.values.ragged import values_of


@needs_shapes
def _concat_shape(op: OpSignature) -> OutputSpecs:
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
        (-1 if -1 in dims else sum(dims)) if index == axis % rank else agreed(dims, complaint)
        for index, dims in enumerate(zip(*shapes, strict=True))
    ]
    return {"Out": first.with_shape(joined)}


@op(
    "concat",
    inputs="X*",
    overrides={"axis": "AxisTensor"},
    ignores="num sections",
    folds=True,
    layout=ChannelsLast(axis="axis"),
    shape=_concat_shape,
)
def concat(xs: list[Ragged | Array], *, axis: int = 0) -> Ragged | Array:
    """Empty inputs are skipped. Along axis 0 the LoDs are joined; otherwise the first is kept.

    As the gradient of `split`, this op is saved with the attributes of that one.
    """
    xs = [x for x in xs if isinstance(x, Ragged) or x.size] or xs
    axis = positive_axis(axis, values_of(xs[0]).ndim)
    lead = next((x for x in xs if isinstance(x, Ragged)), None)
    if lead is None:
        return namespace(xs).concatenate(xs, axis)
    if axis == 0:
        return _append_rows([as_ragged(x) for x in xs])
    joined = jnp.concatenate([align(x, lead) for x in xs], axis)
    return (lead if lead is xs[0] else lead.without_lod()).with_values(joined)


def _pack(arrays: Sequence[Array], counts: Sequence[Array]) -> Array:
    """The first `counts` rows of each array, end to end, and then the last array's padding."""
    if differ(array.shape[1:] for array in arrays):
        raise ValueError("the rows of all inputs must have one shape")
    rows = sum(array.shape[0] for array in arrays)
    packed = jnp.zeros((rows, *arrays[0].shape[1:]), arrays[0].dtype)
    start: int | Array = 0
    for array, count in zip(arrays, counts, strict=True):
        packed = lax.dynamic_update_slice_in_dim(packed, array, start, 0)
        start += count
    return packed


def _append_rows(xs: Sequence[Ragged]) -> Ragged:
    if not all(x.offsets for x in xs):
        xs = [x.without_lod() for x in xs]
    if len({len(x.offsets) for x in xs}) > 1:
        raise ValueError("all inputs must have the same number of LoD levels")
    counts: list[Any] = [x.sizes[0] if x.count is None else x.count for x in xs]
    count = None if all(x.count is None for x in xs) else jnp.asarray(sum(counts), np.int32)
    offsets = []
    for levels in zip(*(x.offsets for x in xs), strict=True):
        # Padding entries are empty, so the packed lengths end in zeros too.
        lengths = _pack([jnp.diff(level) for level in levels], counts)
        offsets.append(jnp.cumulative_sum(lengths, dtype=np.int32, include_initial=True))
        counts = [level[-1] for level in levels]
    by_level = zip(*(x.bounds for x in xs), strict=True)
    bounds = tuple(functools.reduce(jax.core.max_dim, level) for level in by_level)
    return Ragged(_pack([x.values for x in xs], counts), tuple(offsets), bounds, count)


@needs_shapes
def _split_shape(op: OpSignature) -> OutputSpecs:
    x, axis, count = op["X"], op.attrs["axis"], op.output_counts["Out"]
    if "AxisTensor" in op:
        return {"Out": [x.with_shape([-1] * len(x.shape))] * count}
    if x.shape[axis] >= 0 and "SectionsTensorList" not in op:
        return op.traced()
    part = x.with_lod(x.lod_level if axis else 0)
    before, after = x.shape[:axis], x.shape[axis:][1:]
    sizes = op.attrs["sections"] or [-1] * count
    return {"Out": [part.with_shape((*before, size, *after)) for size in sizes]}


@op(
    "split",
    outputs="Out*",
    rows=RowWise(when=spares_rows, lod_otherwise=False),
    overrides={"axis": "AxisTensor", "sections": "SectionsTensorList*"},
    folds=True,
    layout=ChannelsLast(axis="axis"),
    shape=_split_shape,
)
def split(x: Array, *, sections: Sequence[int] = (), num: int = 0, axis: int = 0) -> list[Array]:
    """Cut into `num` equal parts or into `sections`, of which one may be -1 for the rest."""
    size = x.shape[positive_axis(axis, x.ndim)]
    sizes = [size // num] * num if num > 0 else list(sections)
    if -1 in sizes:
        sizes[sizes.index(-1)] = size - sum(sizes) - 1
    if sum(sizes) != size or min(sizes, default=-1) < 0:
        raise ValueError(f"cannot split a length of {size} into {num or list(sections)} parts")
    return list(namespace(x).split(x, list(itertools.accumulate(sizes[:-1])), axis))


@op(
    "stack",
    inputs="X*",
    outputs="Y",
    rows=RowWise(when=lambda xs, *, axis: positive_axis(axis, xs[0].ndim + 1) != 0),
    folds=True,
)
def stack(xs: list[Array], *, axis: int = 0) -> Array:
    return namespace(xs).stack(xs, axis)


@op("unbind", outputs="Out*", rows=RowWise(when=spares_rows), folds=True)
def unbind(x: Array, *, axis: int = 0) -> list[Array]:
    parts = split(x, num=x.shape[positive_axis(axis, x.ndim)], axis=axis)
    return [part.squeeze(axis) for part in parts]


@op("unstack", outputs="Y*", rows=RowWise(when=spares_rows), lod="", folds=True)
def unstack(x: Array, *, axis: int = 0, num: int = 0) -> list[Array]:
    parts = unbind(x, axis=axis)
    if num > 0 and num != len(parts):
        raise ValueError(f"num is {num}, but axis {axis} has a length of {len(parts)}")
    return parts


def _columns(x: Array, start: int, length: int) -> Array:
    first = start + x.shape[1] if start < 0 else start
    end = x.shape[1] if length < 0 else first + length
    if not 0 <= first < end <= x.shape[1]:
        raise ValueError(f"{length} columns from {start} on do not fit into {x.shape[1]}")
    return x[:, first:end]


@op("partial_concat", inputs="X*", rows=ROW_WISE)
def partial_concat(xs: list[Array], *, start_index: int = 0, length: int = -1) -> Array:
    return jnp.concatenate([_columns(x, start_index, length) for x in xs], 1)


@op("partial_sum", inputs="X*", rows=ROW_WISE)
def partial_sum(xs: list[Array], *, start_index: int = 0, length: int = -1) -> Array:
    return jnp.stack([_columns(x, start_index, length) for x in xs]).sum(0, xs[0].dtype)

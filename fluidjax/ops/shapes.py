"""Ops that rearrange or repeat the elements of one tensor."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from fluidjax.ops.axes import as_matrix, positive_axis
from fluidjax.ops.checks import check
from fluidjax.ops.creation import is_small
from fluidjax.ops.registry import op
from fluidjax.ops.rows import RowWise
from fluidjax.ops.specs import (
    OpSignature,
    OutputSpecs,
    Spec,
    known_size,
    needs_shapes,
    unknown_shape,
)
from fluidjax.values import Ragged
from fluidjax.values.arrays import is_comparable, is_traced, namespace, resize_rows
from fluidjax.values.ragged import rows_like, values_of


def _resolved_shape(x: Array, shape: Sequence[int]) -> list[int]:
    """A 0 copies the size of the same axis of `x`, and a -1 takes what is left."""
    sizes = [x.shape[i] if size == 0 and i < x.ndim else size for i, size in enumerate(shape)]
    if x.size == 0 and math.prod(sizes) > 0:
        sizes = list(shape)
    if -1 in sizes:
        known = -math.prod(sizes)
        sizes[sizes.index(-1)] = x.size // known if known != 0 else 0
    if any(is_comparable(size) and size < 0 for size in sizes) or math.prod(sizes) != x.size:
        raise ValueError(f"cannot reshape {list(x.shape)} to {list(shape)}")
    return sizes


def _reshape_rows(x: Ragged, shape: Sequence[int]) -> Ragged | Array:
    """Keep the padding at the end, unless `shape` fixes the number of rows."""
    if shape and shape[0] in (0, -1) and x.values.size:
        if shape[0] == 0:
            return x.with_values(x.values.reshape(_resolved_shape(x.values, shape)))
        row = [size or x.values.shape[i] for i, size in enumerate(shape)][1:]
        old, new = math.prod(x.values.shape[1:]), math.prod(row)
        if old == new:
            return x.with_values(x.values.reshape(-1, *row))
        elements = x.num_rows * old
        check(elements % new == 0, f"{{}} elements do not make whole rows of {new}", elements)
        flat = resize_rows(x.values.ravel(), -(-x.values.size // new) * new)
        return Ragged(flat.reshape(-1, *row), (), (), elements // new)
    exact = x.trimmed()
    out = exact.values.reshape(_resolved_shape(exact.values, shape))
    return exact.with_values(out) if exact.offsets and out.shape[:1] == (exact.capacity,) else out


def _reshape_shape(op: OpSignature) -> OutputSpecs:
    x, asked = op["X"], list(op.attrs["shape"])
    if "Shape" in op and not asked:
        return {"Out": x.with_shape(unknown_shape(op["Shape"]))}
    if x.shape and 0 in asked[len(x.shape) :]:
        raise ValueError(f"a 0 in {asked} copies a dimension that the input does not have")
    shape = [(x.shape[i] if x.shape else -1) if d == 0 else d for i, d in enumerate(asked)]
    if "ShapeTensor" in op:
        return {"Out": x.with_shape(shape).with_lod(0)}
    if asked.count(-1) > 1 or min(asked, default=0) < -1:
        raise ValueError(f"only one dimension of {asked} may be negative, and it must be -1")
    if x.shape and (size := known_size(x.shape)) > 0:
        rest = math.prod(dim for dim in shape if dim != -1)
        shape = [size // rest if dim == -1 else dim for dim in shape]
        if math.prod(shape) != size:
            raise ValueError(f"{size} elements cannot take the shape {asked}")
    return {"Out": x.with_shape(shape).with_lod(x.lod_level * (shape[:1] == list(x.shape[:1])))}


@op(
    "reshape reshape2",
    overrides={"shape": "ShapeTensor* Shape"},
    ignores="inplace",
    folds=True,
    shape=_reshape_shape,
)
def reshape(x: Ragged | Array, *, shape: Sequence[int] = ()) -> Ragged | Array:
    if isinstance(x, Ragged):
        return _reshape_rows(x, shape)
    return x.reshape(_resolved_shape(x, shape))


@op("flatten flatten2", folds=True)
def flatten(x: Ragged | Array, *, axis: int = 1) -> Ragged | Array:
    if not isinstance(x, Ragged):
        return as_matrix(x, axis)
    return _reshape_rows(x, (-1, math.prod(x.values.shape[axis:])) if axis else (1, -1))


@op("flatten_contiguous_range", folds=True)
def flatten_contiguous_range(
    x: Ragged | Array, *, start_axis: int = 1, stop_axis: int = 1
) -> Ragged | Array:
    shape = values_of(x).shape
    start, stop = (
        positive_axis(axis, len(shape)) if shape else 0 for axis in (start_axis, stop_axis)
    )
    if start > stop:
        raise ValueError(f"start_axis {start_axis} comes after stop_axis {stop_axis}")
    merged = (*shape[:start], math.prod(shape[start : stop + 1]), *shape[stop + 1 :])
    return _reshape_rows(x, (-1, *merged[1:])) if isinstance(x, Ragged) else x.reshape(merged)


def _with_lod_if_same_rows(x: Spec, shape: Sequence[int]) -> OutputSpecs:
    return {"Out": Spec(tuple(shape), x.dtype, x.lod_level if shape[0] == x.shape[0] else 0)}


@needs_shapes
def _squeeze_shape(op: OpSignature) -> OutputSpecs:
    x, rank = op["X"], len(op["X"].shape)
    if not all(-rank <= axis < rank for axis in op.attrs["axes"]):
        raise ValueError(f"{list(x.shape)} does not have all the axes {op.attrs['axes']}")
    # A dimension that varies is taken to be 1 if it is named.
    named = {axis % rank for axis in op.attrs["axes"]}
    gone = [abs(d) == 1 and i in named if named else d == 1 for i, d in enumerate(x.shape)]
    return _with_lod_if_same_rows(
        x, [d for d, g in zip(x.shape, gone, strict=True) if not g] or [1]
    )


@op("squeeze squeeze2", folds=True, shape=_squeeze_shape)
def squeeze(x: Ragged | Array, *, axes: Sequence[int] = ()) -> Ragged | Array:
    """A named axis that is longer than 1 stays."""
    rank = values_of(x).ndim
    named = {positive_axis(axis, rank) for axis in axes} or range(rank)
    if isinstance(x, Ragged) and 0 in named:
        x = x.trimmed()
    values = values_of(x)
    out = values.reshape([n for axis, n in enumerate(values.shape) if n != 1 or axis not in named])
    return rows_like(x, out) if out.shape[:1] == values.shape[:1] else out


def _new_axes_spare_rows(x: Array, *, axes: Sequence[int], **_: Any) -> bool:
    return all(positive_axis(axis, x.ndim + 1 + i) for i, axis in enumerate(axes))


@needs_shapes
def _unsqueeze_shape(op: OpSignature) -> OutputSpecs:
    x, axes = op["X"], op.inputs.get("AxesTensorList") or op.inputs.get("AxesTensor")
    if axes:
        added = sum(len(unknown_shape(tensor)) for tensor in axes)
        return {"Out": Spec((-1,) * (len(x.shape) + added), x.dtype)}
    return _with_lod_if_same_rows(x, op.traced()["Out"].shape)


@op(
    "unsqueeze unsqueeze2",
    rows=RowWise(when=_new_axes_spare_rows, lod_otherwise=False),
    overrides={"axes": "AxesTensorList* AxesTensor"},
    folds=True,
    shape=_unsqueeze_shape,
)
def unsqueeze(x: Array, *, axes: Sequence[int] = ()) -> Array:
    """The axes are inserted one after another."""
    shape = list(x.shape)
    for axis in axes:
        shape.insert(positive_axis(axis, len(shape) + 1), 1)
    return x.reshape(shape)


@op(
    "transpose transpose2",
    rows=RowWise(when=lambda x, *, axis: axis[0] % x.ndim == 0),
    lod="",
    ignores="data_format",
    folds=True,
)
def transpose2(x: Array, *, axis: Sequence[int]) -> Array:
    return x.transpose(axis)


@op(
    "expand",
    rows=RowWise(when=lambda x, *, expand_times: 1 in expand_times[:1], lod_otherwise=False),
    overrides={"expand_times": "ExpandTimes expand_times_tensor*"},
    folds=True,
)
def expand(x: Array, *, expand_times: Sequence[int] = ()) -> Array:
    if len(expand_times) != x.ndim:
        raise ValueError(f"expand_times needs {x.ndim} entries, but is {list(expand_times)}")
    return tile(x, repeat_times=expand_times)


def _tiles_within_rows(x: Array, *, repeat_times: Sequence[int]) -> bool:
    return len(repeat_times) < x.ndim or (len(repeat_times) == x.ndim and 1 in repeat_times[:1])


@op(
    "tile",
    rows=RowWise(when=_tiles_within_rows, lod_otherwise=False),
    overrides={"repeat_times": "RepeatTimes repeat_times_tensor*"},
)
def tile(x: Array, *, repeat_times: Sequence[int] = ()) -> Array:
    if any(times < 0 for times in repeat_times):
        raise ValueError(f"cannot repeat a negative number of times: {list(repeat_times)}")
    return jnp.tile(x, tuple(repeat_times))


@op("expand_as", inputs="X target_tensor")
def expand_as(x: Array, target: Array) -> Array:
    if x.ndim != target.ndim or any(map(operator.mod, target.shape, x.shape)):
        raise ValueError("each size of the target must be a multiple of the input's")
    return jnp.tile(x, tuple(map(operator.floordiv, target.shape, x.shape)))


def _keeps_rows(x: Array, *, shape: Sequence[Any]) -> bool:
    return len(shape) == x.ndim and not is_traced(shape[:1]) and -1 in shape[:1]


@needs_shapes
def _expanded_shape(op: OpSignature) -> OutputSpecs:
    """No trial value of a size that is a variable need suit the input."""
    if "Shape" not in op and "expand_shapes_tensor" not in op:
        return op.traced()
    wanted = unknown_shape(op["Shape"]) if "Shape" in op else op.attrs.get("shape")
    wanted = wanted or (-1,) * len(op.inputs["expand_shapes_tensor"])
    own = (1,) * (len(wanted) - len(op["X"].shape)) + op["X"].shape
    shape = [old if old > 1 else new for old, new in zip(own, wanted, strict=False)]
    return {"Out": op["X"].with_shape(shape)}


@op(
    "expand_v2",
    shape=_expanded_shape,
    rows=RowWise(when=_keeps_rows, lod_otherwise=False),
    overrides={"shape": "Shape expand_shapes_tensor*"},
    folds=True,
)
def expand_v2(x: Array, *, shape: Sequence[int] = ()) -> Array:
    """A -1 keeps the size of the matching axis, counted from the end."""
    if len(shape) < x.ndim or -1 in shape[: len(shape) - x.ndim]:
        raise ValueError(f"cannot expand {list(x.shape)} to {list(shape)}")
    sizes = [x.shape[i - len(shape)] if size == -1 else size for i, size in enumerate(shape)]
    return namespace(x).broadcast_to(x, sizes) if is_small(sizes) else jnp.broadcast_to(x, sizes)


@op("expand_as_v2", inputs="X Y? target_tensor?")
def expand_as_v2(
    x: Array,
    y: Array | None = None,
    target: Array | None = None,
    *,
    target_shape: Sequence[int] = (),
) -> Array:
    like = target if y is None else y
    return expand_v2(x, shape=target_shape if like is None else like.shape)


@op("broadcast_tensors", inputs="X*", outputs="Out*")
def broadcast_tensors(xs: list[Array]) -> list[Array]:
    return list(jnp.broadcast_arrays(*xs))


def _flipped_axes(x: Array, axes: Sequence[int]) -> tuple[int, ...]:
    return tuple({positive_axis(axis, x.ndim) for axis in axes}) if x.ndim else ()


@op("flip", rows=RowWise(when=lambda x, *, dims, axis: 0 not in _flipped_axes(x, axis or dims)))
def flip(x: Array, *, dims: Sequence[int] = (), axis: Sequence[int] = ()) -> Array:
    """`dims` is Fluid's name for `axis`."""
    return jnp.flip(x, _flipped_axes(x, axis or dims))


@op("reverse", rows=RowWise(when=lambda x, *, axis: 0 not in _flipped_axes(x, axis)), lod="")
def reverse(x: Array, *, axis: Sequence[int]) -> Array:
    return flip(x, axis=axis)


@op("roll", lod="Out", overrides={"shifts": "ShiftsTensor"})
def roll(
    x: Array,
    *,
    shifts: Sequence[int | Array] = (),
    dims: Sequence[int] = (),
    axis: Sequence[int] = (),
) -> Array:
    """`dims` is Fluid's name for `axis`. With neither, the flattened tensor rolls."""
    if not (axis or dims):
        return jnp.roll(x, shifts[0])
    for shift, each in zip(shifts, axis or dims, strict=True):
        x = jnp.roll(x, shift, each)
    return x

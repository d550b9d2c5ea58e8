"""Reading and writing regular blocks of a tensor."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from fluidjax.ops.axes import checked_index, positive_axis
from fluidjax.ops.checks import check
from fluidjax.ops.registry import op
from fluidjax.ops.rows import RowWise
from fluidjax.ops.specs import OpSignature, OutputSpecs, Spec, needs_shapes
from fluidjax.ops.versions import FLUID, PADDLE_2_3, PADDLE_2_6, PADDLE_3
from fluidjax.values.arrays import is_comparable, is_traced, namespace
from fluidjax.values.tensor_array import ListArray, TensorArray

_BOUNDS = {"starts": "StartsTensor StartsTensorList*", "ends": "EndsTensor EndsTensorList*"}


def _slices_within_rows(x: TensorArray | Array, *, axes: Sequence[int], **_: Any) -> bool:
    return not isinstance(x, TensorArray) and all(positive_axis(axis, x.ndim) for axis in axes)


def _python_slice(start: Any, end: Any, step: int) -> slice:
    """Going backwards, an end of -1 means "through the first element"."""
    if step == 1 and all(is_comparable(n) and not hasattr(n, "shape") for n in (start, end)):
        return slice(start, end)  # Open bounds stay so, and a loop over time shares one trace.
    return slice(int(start), None if step < 0 and end == -1 else int(end), step)


def _slice_tensor_array(array: TensorArray, start: Any, end: Any, step: int, one: bool) -> Any:
    if not one:
        return ListArray(tuple(array.unstacked()[_python_slice(start, end, step)]))
    index = start + array.length * (start < 0)
    inside = (index >= 0) & (index < array.length)
    check(inside, "cannot read item {} of a tensor array of {}", start, array.length)
    return array.read(index)


def _require_one_entry(start: Any, end: Any, size: int) -> None:
    """Only the start of a dropped axis is read. Paddle 2 writes `x[-1]` as a slice from -1 to 0."""
    if all(is_comparable(n) for n in (start, end, size)) and (start, end) != (-1, 0):
        is_next = 0 <= start < size and end == start + 1  # `range` would fix open bounds.
        length = 1 if is_next else len(range(size)[start:end])
        if length != 1:
            raise ValueError(f"an axis cannot be dropped from a slice that has {length} entries")


def _block(
    x: Array,
    axes: Sequence[int],
    starts: Sequence[Any],
    ends: Sequence[Any],
    steps: Sequence[int],
    dropped: Sequence[int],
) -> tuple[Any, ...]:
    """A slice for each axis of `x`, or a one-element index where a dropped axis has a traced one.

    Any other traced bound decides a shape, and JAX's error then asks the bridge for its value.
    """
    if not len(axes) == len(starts) == len(ends) == len(steps):
        raise ValueError(f"each of the axes {list(axes)} needs one start, end and step")
    block: list[Any] = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if axis in dropped and step == 1:
            index = checked_index(namespace(start).asarray(start), x.shape[axis], from_end=True)
            _require_one_entry(start, end, x.shape[axis])
            block[axis] = index if is_traced(index) else slice(int(index), int(index) + 1)
        else:
            block[axis] = _python_slice(start, end, step)
    return tuple(block)


def _read(x: Array, block: Sequence[Any], dropped: Sequence[int]) -> Array:
    x = x[tuple(part if isinstance(part, slice) else slice(None) for part in block)]
    for axis, part in enumerate(block):
        if not isinstance(part, slice):
            x = lax.dynamic_index_in_dim(x, part, axis)
    return x.squeeze(tuple(dropped))


@needs_shapes
def _slice_shape(op: OpSignature) -> OutputSpecs:
    x, axes, dropped = op["Input"], op.attrs["axes"], op.attrs["decrease_axis"]
    if x.kind == "array":
        return {"Out": x.with_shape(x.shape) if dropped else x}
    if not all(-len(x.shape) <= axis < len(x.shape) for axis in axes):
        raise ValueError(f"{list(x.shape)} does not have all the axes {axes}")
    all_vary = any(slot.endswith("Tensor") for slot in op.inputs)
    flags = [-1] * len(axes) if all_vary else op.attrs["infer_flags"] or [1] * len(axes)
    known = [flag != -1 and x.shape[axis] >= 0 for axis, flag in zip(axes, flags, strict=True)]
    shape = list(x.shape)
    if op.type == "slice" and any(known):  # An unrolled loop has too many bounds to trace each.
        bounds = zip(axes, op.attrs["starts"], op.attrs["ends"], strict=True)
        for axis, start, end in itertools.compress(bounds, known):
            shape[axis] = len(range(x.shape[axis])[start:end])
    elif any(known):
        lists = [name for name in ("axes", "starts", "ends", "strides") if name in op.attrs]
        attrs = {name: list(itertools.compress(op.attrs[name], known)) for name in lists}
        alone = dataclasses.replace(op, inputs={"Input": [x]}, attrs=attrs)
        shape = list(alone.traced()["Out"].shape)
    for axis, is_known in zip(axes, known, strict=True):
        shape[axis] = shape[axis] if is_known else -1
    out = x.with_shape([dim for axis, dim in enumerate(shape) if axis not in dropped] or [1])
    return {"Out": out.with_lod(0) if op.type == "slice" and axes[0] == 0 else out}


@op(
    "slice",
    inputs="Input",
    rows=RowWise(when=_slices_within_rows, lod_otherwise=False),
    overrides=_BOUNDS,
    ignores="infer_flags",
    folds=True,
    shape=_slice_shape,
)
def slice_(
    x: TensorArray | Array,
    *,
    axes: Sequence[int],
    starts: Sequence[int | Array] = (),
    ends: Sequence[int | Array] = (),
    decrease_axis: Sequence[int] = (),
    paddle_version: int = FLUID,
) -> Any:
    if isinstance(x, TensorArray):
        return _slice_tensor_array(x, starts[0], ends[0], 1, bool(decrease_axis))
    out = _read(x, _block(x, axes, starts, ends, [1] * len(axes), decrease_axis), decrease_axis)
    # Indexing gave scalars one release later than the other ops.
    return out.reshape(1) if out.ndim == 0 and paddle_version < PADDLE_2_6 else out


@op(
    "strided_slice",
    inputs="Input",
    rows=RowWise(when=_slices_within_rows),
    overrides={**_BOUNDS, "strides": "StridesTensor StridesTensorList*"},
    ignores="infer_flags",
    folds=True,
    shape=_slice_shape,
)
def strided_slice(
    x: TensorArray | Array,
    *,
    axes: Sequence[int],
    starts: Sequence[int | Array] = (),
    ends: Sequence[int | Array] = (),
    strides: Sequence[int] = (),
    decrease_axis: Sequence[int] = (),
    paddle_version: int = FLUID,
) -> Any:
    if isinstance(x, TensorArray):
        return _slice_tensor_array(x, starts[0], ends[0], strides[0], bool(decrease_axis))
    if PADDLE_2_3 <= paddle_version < PADDLE_3:
        ends = [*map(_short_of_first, ends, strides, (x.shape[axis] for axis in axes))]
    ends = fluid_ends(ends, strides, paddle_version)
    out = _read(x, _block(x, axes, starts, ends, strides, decrease_axis), decrease_axis)
    return out.reshape(1) if out.ndim == 0 else out


def fluid_ends(ends: Sequence[Any], steps: Sequence[Any], paddle_version: int) -> Sequence[Any]:
    """In Paddle 3 an end of -1 is the last element, as in Python, even going backwards."""
    if paddle_version < PADDLE_3 or not steps:
        return ends
    pairs = zip(ends, steps, strict=True)
    return [
        end if not is_traced(step) and step > 0 else end + ((step < 0) & (end == -1)) * (2**31 - 1)
        for end, step in pairs
    ]


def _short_of_first(end: Any, step: int, size: int) -> Any:
    """Going backwards, these releases move an end that is before the first element onto it."""
    return max(int(end) + size, 0) if step < 0 and int(end) < -1 else end


@op(
    "set_value",
    inputs="Input ValueTensor?",
    lod="Out",
    overrides={
        "starts": "StartsTensorList*",
        "ends": "EndsTensorList*",
        "steps": "StepsTensorList*",
    },
    ignores="dtype",
)
def set_value(
    x: Array,
    value: Array | None = None,
    *,
    axes: Sequence[int],
    starts: Sequence[int | Array] = (),
    ends: Sequence[int | Array] = (),
    steps: Sequence[int] = (),
    decrease_axes: Sequence[int] = (),
    none_axes: Sequence[int] = (),
    shape: Sequence[int] = (),
    values: Sequence[Any] = (),
    bool_values: Sequence[int] = (),
    fp16_values: Sequence[float] = (),
    fp32_values: Sequence[float] = (),
    fp64_values: Sequence[float] = (),
    int32_values: Sequence[int] = (),
    int64_values: Sequence[int] = (),
    paddle_version: int = FLUID,
) -> Array:
    """`x[block] = value`. Before Paddle 2.5, a constant value is in the list of its dtype."""
    if value is None:
        floats, integers = fp64_values or fp32_values or fp16_values, int64_values or int32_values
        value = namespace().asarray(values or floats or integers or bool_values).reshape(shape)
    ends = fluid_ends(ends, steps, paddle_version)
    block = _block(x, axes, starts, ends, steps or [1] * len(axes), decrease_axes)
    extents = [
        len(range(size)[part]) if isinstance(part, slice) else 1
        for size, part in zip(x.shape, block, strict=True)
    ]
    seen = [size for axis, size in enumerate(extents) if axis not in decrease_axes]
    for axis in none_axes:
        seen.insert(axis, 1)
    update = jnp.broadcast_to(value, [1] * (value.ndim - len(seen)) + seen).astype(x.dtype)
    written = [size for size, part in zip(extents, block, strict=True) if isinstance(part, slice)]
    return jnp.asarray(x).at[block].set(update.reshape(written))


def _crop(x: Array, shape: Sequence[int], offsets: Sequence[int | Array]) -> Array:
    """A size of -1 takes everything from the offset on."""
    offsets = offsets or [0] * x.ndim
    if not len(shape) == len(offsets) == x.ndim:
        raise ValueError(f"the shape and the offsets need {x.ndim} entries each")
    sizes = [x.shape[i] - int(offsets[i]) if size == -1 else size for i, size in enumerate(shape)]
    for offset, size, whole in zip(offsets, sizes, x.shape, strict=True):
        message = f"a crop of {size} at offset {{}} does not fit into a length of {whole}"
        check((offset >= 0) & (offset + size <= whole), message, offset)
    return lax.dynamic_slice(x, [jnp.asarray(offset, int) for offset in offsets], sizes)


@op("crop", inputs="X Y?", overrides={"offsets": "Offsets"})
def crop(
    x: Array,
    like: Array | None = None,
    *,
    shape: Sequence[int] = (),
    offsets: Sequence[int | Array] = (),
) -> Array:
    return _crop(x, shape if like is None else like.shape, offsets)


@needs_shapes
def _crop_tensor_shape(op: OpSignature) -> OutputSpecs:
    x, asked, offsets = op["X"], op.attrs["shape"], op.attrs["offsets"]
    if "Shape" in op:
        return {"Out": Spec((-1,) * len(x.shape), x.dtype)}
    if len(asked) != len(x.shape):
        raise ValueError(f"{asked} must have a size for each axis of {list(x.shape)}")
    offsets = offsets or [0] * len(asked)
    rest = [-1 if -1 in pair else pair[0] - pair[1] for pair in zip(x.shape, offsets, strict=True)]
    shape = [left if size == -1 else size or -1 for size, left in zip(asked, rest, strict=True)]
    return {"Out": Spec(tuple(shape), x.dtype)}


@op(
    "crop_tensor",
    overrides={"shape": "ShapeTensor* Shape", "offsets": "OffsetsTensor* Offsets"},
    shape=_crop_tensor_shape,
)
def crop_tensor(
    x: Array, *, shape: Sequence[int] = (), offsets: Sequence[int | Array] = ()
) -> Array:
    return _crop(x, shape, offsets)

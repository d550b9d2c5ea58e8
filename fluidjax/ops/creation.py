"""Constants, copies, and facts about a tensor's shape."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.ops.axes import versioned_rank
from fluidjax.ops.checks import check_index
from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE
from fluidjax.ops.specs import OpSignature, OutputSpecs, Spec, copy_of_x, stated_shape
from fluidjax.ops.traits import POINTWISE
from fluidjax.ops.versions import FLUID, PADDLE_3
from fluidjax.values import Ragged
from fluidjax.values.arrays import namespace
from fluidjax.values.dtypes import FLOAT32, INT64, dtype_of
from fluidjax.values.ragged import values_of

# Constants up to this size stay in NumPy, where they can decide shapes and trip counts.
LARGEST_KNOWN_CONSTANT = 256

SHAPE_INPUTS = {"shape": "ShapeTensor ShapeTensorList*"}


def checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    if any(size < 0 for size in shape):
        raise ValueError(f"the shape {list(shape)} has a negative size")
    return tuple(shape)


def is_small(shape: Sequence[int]) -> bool:
    """Whether a constant of this shape is worth keeping in NumPy."""
    is_open = any(map(jax.export.is_symbolic_dim, shape))
    return not is_open and math.prod(shape) <= LARGEST_KNOWN_CONSTANT


def full(shape: Sequence[int], value: Any, dtype: Any) -> Array:
    scalar = namespace(value).asarray(value).astype(dtype).reshape(())
    if not is_small(checked_shape(shape)):
        return jnp.full(shape, scalar)
    return namespace(scalar).full(tuple(shape), scalar)


def _exact_value(value: float, text: str) -> float:
    """`value` is saved in float32, so the text takes precedence."""
    if text.lstrip("-").isdigit() and abs(int(text)) < 2**63:
        return int(text)
    if text in ("True", "False"):
        return text == "True"
    return float(text) if text else value


@op("fill_constant", inputs="ValueTensor?", overrides=SHAPE_INPUTS, folds=True, shape=stated_shape)
def fill_constant(
    given: Array | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int = FLOAT32,
    value: float = 0.0,
    str_value: str = "",
) -> Array:
    return full(shape, _exact_value(value, str_value) if given is None else given, dtype_of(dtype))


@op("empty", inputs="", overrides=SHAPE_INPUTS, folds=True)
def empty(*, shape: Sequence[int] = (), dtype: int = FLOAT32) -> Array:
    return full(shape, 0, dtype_of(dtype))


def with_batch_of(
    x: Ragged | Array,
    make: Callable[[Sequence[int]], Array],
    shape: Sequence[int],
    input_axis: int,
    output_axis: int,
) -> Ragged | Array:
    """`make` a tensor of `shape`, but with the size of one axis taken from `x`."""
    if isinstance(x, Ragged) and input_axis == 0 and output_axis != 0:
        x = x.trimmed().values
    sizes = list(shape)
    sizes[output_axis] = values_of(x).shape[input_axis]
    if isinstance(x, Ragged) and input_axis == 0:
        return x.without_lod().with_values(make(sizes))
    return make(sizes)


@op("fill_constant_batch_size_like", inputs="Input", contents={"Input": "shape"})
def fill_constant_batch_size_like(
    x: Ragged | Array,
    *,
    shape: Sequence[int],
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    dtype: int = FLOAT32,
    value: float = 0.0,
    str_value: str = "",
) -> Ragged | Array:
    """The batch size of a value with LoD is its number of innermost sequences."""
    if isinstance(x, Ragged) and x.offsets and input_dim_idx == 0:
        x = x.per_sequence(x.starts)
    fill = functools.partial(full, value=_exact_value(value, str_value), dtype=dtype_of(dtype))
    return with_batch_of(x, fill, shape, input_dim_idx, output_dim_idx)


@op("fill_zeros_like", rows=ROW_WISE, ignores="dtype", contents={"X": "shape"})
def fill_zeros_like(x: Array) -> Array:
    return full(x.shape, 0, x.dtype)


@op("fill_zeros_like2", rows=ROW_WISE, contents={"X": "shape"})
def fill_zeros_like2(x: Array, *, dtype: int = FLOAT32) -> Array:
    return fill_any_like(x, dtype=dtype)


@op("fill_any_like fill_any", rows=ROW_WISE, contents={"X": "shape"})
def fill_any_like(x: Array, *, value: float | Array = 0.0, dtype: int = -1) -> Array:
    return full(x.shape, value, x.dtype if dtype < 0 else dtype_of(dtype))


def _constant(values: Any, shape: Sequence[int], dtype: int) -> Array:
    return namespace().asarray(values).astype(dtype_of(dtype)).reshape(shape)


@op("fill", inputs="", folds=True)
def fill(*, value: Sequence[float], shape: Sequence[int], dtype: int = FLOAT32) -> Array:
    return _constant(value, shape, dtype)


@op("assign_value", inputs="", folds=True, shape=stated_shape)
def assign_value(
    *,
    shape: Sequence[int],
    dtype: int,
    bool_values: Sequence[int] = (),
    fp32_values: Sequence[float] = (),
    fp64_values: Sequence[float] = (),
    int32_values: Sequence[int] = (),
    int64_values: Sequence[int] = (),
    values: Sequence[Any] = (),
) -> Array:
    given = values or bool_values or fp64_values or fp32_values or int64_values or int32_values
    return _constant(given, shape, dtype)


@op("assign share_data", folds=True, layout=POINTWISE, copies=True, shape=copy_of_x)
def assign(x: Any) -> Any:
    return x


@op("shape", inputs="Input", folds=True, measures=True)
def shape_of(x: Array) -> Array:
    is_symbolic = any(map(jax.export.is_symbolic_dim, x.shape))
    return namespace().asarray(x.shape, object if is_symbolic else np.int32)


@op("size", inputs="Input", folds=True, measures=True)
def size_of(x: Ragged | Array, *, paddle_version: int = FLUID) -> Array:
    size = x.num_rows * math.prod(x.values.shape[1:]) if isinstance(x, Ragged) else x.size
    return versioned_rank(namespace(size).asarray(size, dtype_of(INT64)), paddle_version)


@op("is_empty", folds=True, measures=True)
def is_empty(x: Ragged | Array, *, paddle_version: int = FLUID) -> Array:
    return size_of(x, paddle_version=paddle_version) == 0


def _range_shape(op: OpSignature) -> OutputSpecs:
    return {"Out": Spec((-1,), op["Start"].dtype)}


@op("range", inputs="Start End Step", folds=True, shape=_range_shape)
def arange(start: Array, end: Array, step: Array, *, paddle_version: int = FLUID) -> Array:
    first, last, stride = start.item(), end.item(), step.item()
    may_be_empty = paddle_version >= PADDLE_3
    if jax.export.is_symbolic_dim(first) or jax.export.is_symbolic_dim(last):
        count = -((first - last) // stride)
        count = jax.core.max_dim(count, 0) if may_be_empty else count
        # An array of open sizes holds objects, so another operand has to give the width.
        kind = next((x.dtype for x in (start, end, step) if x.dtype != object), int)
        values = jnp.add(jnp.asarray(first), stride * jnp.arange(count))
        return values.astype(jax.dtypes.canonicalize_dtype(kind))
    if stride == 0 or (not may_be_empty and (last - first) * stride < 0):
        raise ValueError(f"steps of {stride} do not lead from {first} to {last}")
    if isinstance(first, int):
        count = len(range(first, last, stride))
    else:
        # Rounding in the inputs' own precision decides whether the last step is taken.
        real = start.dtype.type
        count = math.ceil((real(last) - real(first)) / real(stride))
    return namespace().asarray(first + stride * np.arange(count), start.dtype)


def _evenly_spaced(start: Array, stop: Array, num: int) -> Array:
    if num < 1:
        raise ValueError(f"the number of points must be positive, not {num}")
    first, last = start.astype(float).reshape(()), stop.astype(float).reshape(())
    return namespace(start, stop).linspace(first, last, num)


@op("linspace", inputs="Start Stop", overrides={"num": "Num"}, folds=True)
def linspace(start: Array, stop: Array, *, num: int, dtype: int = -1) -> Array:
    kind = start.dtype if dtype < 0 else dtype_of(dtype)
    return _evenly_spaced(start.astype(kind), stop.astype(kind), num).astype(kind)


@op("logspace", inputs="Start Stop Base", overrides={"num": "Num"})
def logspace(start: Array, stop: Array, base: Array, *, num: int, dtype: int) -> Array:
    start, stop, base = (x.astype(dtype_of(dtype)) for x in (start, stop, base))
    return jnp.power(base.reshape(()), _evenly_spaced(start, stop, num)).astype(base.dtype)


@op("meshgrid", inputs="X*", outputs="Out*")
def meshgrid(xs: list[Array]) -> list[Array]:
    return list(jnp.meshgrid(*map(jnp.atleast_1d, xs), indexing="ij"))


@op("one_hot_v2", rows=ROW_WISE, overrides={"depth": "depth_tensor"})
def one_hot_v2(
    x: Array, *, depth: int = -1, dtype: int = FLOAT32, allow_out_of_range: bool = False
) -> Array:
    if depth < 1:
        raise ValueError(f"the depth must be positive, not {depth}")
    if not allow_out_of_range:
        check_index(x, depth, "class")
    return (x[..., None] == jnp.arange(depth, dtype=x.dtype)).astype(dtype_of(dtype))


@op("one_hot", rows=ROW_WISE, overrides={"depth": "depth_tensor"})
def one_hot(
    x: Array, *, depth: int = -1, dtype: int = FLOAT32, allow_out_of_range: bool = False
) -> Array:
    return one_hot_v2(
        x.squeeze(-1), depth=depth, dtype=dtype, allow_out_of_range=allow_out_of_range
    )

"""The ops that take more than a row of the table: several Fluid ops, or attributes in another form.

A rule takes the builder, the operands, and as keywords the attributes that it reads.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from fluidjax.formats.attributes import AttrType, encode
from fluidjax.formats.pir.builder import Builder, Operand, Setting, Untranslatable, Value
from fluidjax.formats.pir.syntax import TensorType, Type
from fluidjax.formats.pir.table import refuse_unread
from fluidjax.values.dtypes import BOOL, DTYPES, FLOAT32, FLOAT64, INT32, INT64

Function = TypeVar("Function", bound=Callable[..., Any])
Rule: TypeAlias = Callable[
    [Builder, Sequence[Operand], Mapping[str, Any], Sequence[Type]], list[Operand]
]

RULES: dict[str, Rule] = {}
TO_THE_END = 2**31 - 1


def rule(kinds: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        signature = inspect.signature(function)

        def apply(
            builder: Builder,
            operands: Sequence[Operand],
            attributes: Mapping[str, Any],
            types: Sequence[Type],
        ) -> list[Operand]:
            refuse_unread({k: v for k, v in attributes.items() if k not in signature.parameters})
            results = function(builder, *operands, **attributes)
            results = list(results) if isinstance(results, tuple) else [results]
            for result, type in zip(results, types, strict=False):
                # The file's word is better than none, but not better than what the rule knows.
                if (
                    isinstance(type, TensorType)
                    and result.constant is None
                    and not result.type.shape
                ):
                    result.declare(type)
            return results

        RULES.update(dict.fromkeys(kinds.split(), apply))
        return function

    return register


def _elements(values: Sequence[float], dtype: int) -> list[Any]:
    """Numbers as a tensor of `dtype` holds them. The file has doubles, even for integers."""
    with np.errstate(all="ignore"):
        return list(np.array(values).astype(DTYPES[dtype]).tolist())


@rule("full")
def full(b: Builder, *, shape: Sequence[int], value: float, dtype: int) -> Value:
    (exact,) = _elements([value], dtype)
    result = b.op(
        "fill_constant",
        like=TensorType(dtype, tuple(shape)),
        shape=encode("shape", shape, AttrType.LONGS),
        dtype=dtype,
        value=encode("value", value, AttrType.FLOAT),
        str_value=repr(int(exact) if isinstance(exact, bool) else exact.real),
    )
    result.constant = [exact] * math.prod(shape) if list(shape) in ([], [1]) else None
    return result


@rule("full_")
def refill(b: Builder, _: Value, *, shape: Sequence[int], value: float, dtype: int) -> Value:
    return full(b, shape=shape, value=value, dtype=dtype)


@rule("assign_value assign_value_")
def assign_value(
    b: Builder, _: Operand = None, *, shape: Sequence[int], dtype: int, values: Sequence[float]
) -> Value:
    name, type = {
        BOOL: ("bool_values", AttrType.INTS),
        INT32: ("int32_values", AttrType.INTS),
        INT64: ("int64_values", AttrType.LONGS),
        FLOAT64: ("fp64_values", AttrType.FLOAT64S),
    }.get(dtype, ("fp32_values", AttrType.FLOATS))
    elements = _elements(values, dtype)
    listed = encode(name, elements, type)
    like = TensorType(dtype, tuple(shape))
    result = b.op("assign_value", like=like, shape=shape, dtype=dtype, listed=listed)
    result.constant = elements
    return result


@rule("full_int_array")
def full_int_array(b: Builder, *, value: Sequence[int], dtype: int) -> Value:
    return assign_value(b, shape=[len(value)], dtype=dtype, values=value)


def scalar(b: Builder, value: float, like: Value) -> Value:
    return full(b, shape=[], value=value, dtype=like.dtype)


@rule("cast")
def cast(b: Builder, x: Value, *, dtype: int) -> Value:
    known = FLOAT32 if x.type.dtype is None else x.type.dtype
    return b.op("cast", like=TensorType(dtype), X=x, in_dtype=known, out_dtype=dtype)


@rule("shape64")
def shape64(b: Builder, x: Value) -> Value:
    return cast(b, b.op("shape", like=TensorType(INT32, (-1,)), Input=x), dtype=INT64)


@rule("stack")
def stack(b: Builder, xs: list[Value], *, axis: int) -> Value:
    result = b.op("stack", "Y", X=xs, axis=axis)
    if not any(x.type.shape or x.changes for x in xs):
        result.parts = xs
    return result


@rule("set_value")
def set_value(
    b: Builder,
    x: Value,
    starts: Operand,
    ends: Operand,
    steps: Operand,
    *,
    axes: Sequence[int],
    decrease_axes: Sequence[int],
    none_axes: Sequence[int],
    shape: Sequence[int],
    values: Sequence[float],
) -> Value:
    return b.op(
        "set_value",
        Input=x,
        ValueTensor=assign_value(b, shape=shape, dtype=x.dtype, values=values),
        starts=Setting(starts, scalars="StartsTensorList", is_list=True),
        ends=Setting(ends, scalars="EndsTensorList", is_list=True),
        steps=Setting(steps, scalars="StepsTensorList", is_list=True),
        axes=axes,
        decrease_axes=decrease_axes,
        none_axes=none_axes,
    )


@rule("masked_fill")
def masked_fill(b: Builder, x: Value, mask: Value, value: Value) -> Value:
    return b.op("where", like=TensorType(x.type.dtype), Condition=mask, X=value, Y=x)


@rule("copysign")
def copysign(b: Builder, x: Value, y: Value) -> Value:
    angle = b.op("atan2", X1=y, X2=scalar(b, -1, y))  # which tells -0 from 0
    sign = cast(b, b.op("sign", X=angle), dtype=x.dtype)
    return b.op("elementwise_mul", X=b.op("abs", X=x), Y=sign)


@rule("trunc_divide")
def trunc_divide(b: Builder, x: Value, y: Value) -> Value:
    return b.op("trunc", X=b.op("elementwise_div", X=x, Y=y))


@rule("median")
def median(
    b: Builder, x: Value, *, axis: Sequence[int], keepdim: bool, mode: str
) -> Value | tuple[Value, Value]:
    if mode == "min":
        return _lower_median(b, x, axis, keepdim)
    x = x if x.type.dtype in (FLOAT32, FLOAT64) else cast(b, x, dtype=FLOAT32)
    nans = b.op("isnan_v2", like=TensorType(BOOL), X=x)
    spoilt = b.op("reduce_any", X=nans, dim=axis, keep_dim=keepdim)
    middle = b.op("nanmedian", X=x, axis=axis, keepdim=keepdim)
    return masked_fill(b, middle, spoilt, scalar(b, math.nan, x))


def _lower_median(b: Builder, x: Value, axes: Sequence[int], keepdim: bool) -> tuple[Value, Value]:
    """The lower of the middle values, or the first NaN, and where it is."""
    if len(axes) > 1:
        raise Untranslatable('with the mode "min", only one axis or all are supported')
    rank, axis = len(x.type.shape), axes[0] % max(len(x.type.shape), 1) if axes else 0
    x = x if axes else b.op("reshape2", X=x, shape=[-1])
    order = b.op("argsort", "Indices", like=TensorType(INT64), X=x, axis=axis)
    size = b.op("slice", Input=shape64(b, x), axes=[0], starts=[axis], ends=[axis + 1])
    last = b.op("scale", X=size, bias=-1.0)
    middle = b.op("elementwise_floordiv", X=last, Y=scalar(b, 2, size))
    nans = b.op("isnan_v2", like=TensorType(BOOL), X=x)
    index = masked_fill(
        b,
        b.op("index_select", X=order, Index=middle, dim=axis),
        b.op("reduce_any", X=nans, dim=[axis], keep_dim=True),
        b.op("arg_max", X=cast(b, nans, dtype=INT64), axis=axis, keepdims=True),
    )
    value = b.op("take_along_axis", "Result", Input=x, Index=index, Axis=axis)

    def shaped(y: Value) -> Value:
        if not keepdim:
            return b.op("squeeze2", X=y, axes=[axis])
        return y if axes else b.op("reshape2", X=y, shape=[1] * rank)

    return shaped(value), shaped(index)


@rule("arange")
def arange(b: Builder, start: Value, end: Value, step: Value, *, dtype: int) -> Value:
    start, end, step = (
        x if x.type.dtype == dtype else cast(b, x, dtype=dtype) for x in (start, end, step)
    )
    return b.op("range", Start=start, End=end, Step=step)


@rule("range_v2")
def closed_range(b: Builder, start: Value, end: Value, step: Value, *, dtype: int) -> Value:
    """Unlike `arange`, it includes the end."""
    first, last, stride = (cast(b, x, dtype=FLOAT64) for x in (start, end, step))
    steps = b.op("elementwise_div", X=b.op("elementwise_sub", X=last, Y=first), Y=stride)
    count = b.op("scale", X=cast(b, steps, dtype=INT64), bias=1.0)
    taken = b.op("range", Start=scalar(b, 0, count), End=count, Step=scalar(b, 1, count))
    taken, start, step = (cast(b, x, dtype=dtype) for x in (taken, start, step))
    return b.op("elementwise_add", X=b.op("elementwise_mul", X=taken, Y=step), Y=start)


@rule("swiglu")
def swiglu(b: Builder, x: Value, y: Value | None) -> Value:
    if y is None:
        halves = [b.variable(TensorType(x.type.dtype)) for _ in range(2)]
        b.emit("split", {"X": x, "num": 2, "axis": -1}, {"Out": halves})
        x, y = halves
    return b.op("elementwise_mul", X=b.op("silu", X=x), Y=y)


@rule("linear_v2")
def linear(
    b: Builder, x: Value, weight: Value, bias: Value, *, transpose_weight: bool = False
) -> Value:
    product = b.op("matmul_v2", X=x, Y=weight, trans_y=transpose_weight)
    return b.op("elementwise_add", X=product, Y=bias)


@rule("lp_pool2d")
def lp_pool2d(
    b: Builder,
    x: Value,
    *,
    norm_type: float,
    kernel_size: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    padding_algorithm: str,
    data_format: str,
    ceil_mode: bool,
    global_pooling: bool,
    adaptive: bool,
    exclusive: bool,
    pooling_type: str,
) -> Value:
    """The norm of each window, from the mean of its powers. The last two attributes are unused."""
    if ceil_mode or global_pooling or adaptive or padding_algorithm == "SAME" or len(paddings) > 2:
        raise Untranslatable("only whole windows with even padding are supported")
    if not 0 < norm_type < math.inf:
        raise Untranslatable(f"norm_type is {norm_type}, but must be positive and finite")
    means = b.op(
        "pool2d",
        X=b.op("pow", X=x, factor=norm_type),
        pooling_type="avg",
        exclusive=False,
        ksize=kernel_size,
        strides=strides,
        paddings=paddings,
        padding_algorithm=padding_algorithm,
        data_format=data_format,
    )
    sums = b.op("scale", X=means, scale=float(math.prod(kernel_size)))
    return b.op("pow", X=sums, factor=1 / norm_type)


@rule("create_array")
def create_array(b: Builder, *, dtype: int | None) -> Value:
    """In Fluid an array is empty from its declaration on."""
    return b.variable(TensorType(dtype, is_array=True))


@rule("array_write_")
def array_write(b: Builder, array: Value, x: Value, index: Value) -> Value:
    b.emit("write_to_array", {"X": x, "I": index}, {"Out": array})
    return array


@rule("slice_array_dense")
def array_item(b: Builder, array: Value, index: Operand) -> Value:
    start = Setting(index, "StartsTensor", "StartsTensorList", is_list=True)
    return b.op("slice", Input=array, starts=start, ends=[TO_THE_END], axes=[0], decrease_axis=[0])


@rule("array_pop")
def array_pop(b: Builder, array: Value, *, index: int) -> tuple[Value, Value]:
    if index not in (0, -1):
        raise Untranslatable(f"index is {index}, and only the first or last item can be popped")
    item = array_item(b, array, full_int_array(b, value=[index], dtype=INT64))
    start, end = (0, -1) if index else (1, TO_THE_END)
    return b.op("slice", like=array.type, Input=array, axes=[0], starts=[start], ends=[end]), item

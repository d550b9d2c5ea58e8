"""Layers that declare, fill, convert and join tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fluidjax.fluid import mode
from fluidjax.fluid.framework import Variable, VarType, convert_np_dtype_to_dtype_, device_guard
from fluidjax.fluid.framework.enums import numpy_dtype
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.framework.operator import listed
from fluidjax.fluid.initializer import Constant, Initializer, array_attributes
from fluidjax.fluid.layers.builder import Layer, apply, frozen, scalar
from fluidjax.fluid.param_attr import ParamAttr

__all__ = [
    "arange", "argmax", "argmin", "argsort", "assign", "cast", "concat", "create_global_var",
    "create_parameter", "create_tensor", "data", "diag", "eye", "fill_constant",
    "fill_constant_batch_size_like", "full", "full_like", "has_inf", "has_nan", "isfinite", "kron",
    "linspace", "ones", "ones_like", "range", "reverse", "sums", "tensor_array_to_tensor", "trace",
    "tril", "triu", "zeros", "zeros_like",
]  # fmt: skip


def data(
    name: str,
    shape: Sequence[int | None],
    append_batch_size: bool = True,
    dtype: Any = "float32",
    lod_level: int = 0,
    type: int = VarType.LOD_TENSOR,
    stop_gradient: bool = True,
) -> Variable:
    """A variable to feed. A batch axis is put before `shape`, unless a size in it varies."""
    dims = [-1 if size is None else size for size in shape]
    if append_batch_size and min(dims, default=0) >= 0:
        dims.insert(0, -1)
    return Layer("data", name).create_global_variable(
        False, type, name, dims, dtype, lod_level, stop_gradient=stop_gradient, is_data=True
    )


def create_tensor(dtype: Any, name: str | None = None, persistable: bool = False) -> Variable:
    """A variable with no value yet."""
    layer = Layer("create_tensor", name)
    return layer.create_variable(name=layer.name, dtype=dtype, persistable=persistable)


def create_parameter(
    shape: Sequence[int],
    dtype: Any,
    name: str | None = None,
    attr: Any = None,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Variable:
    """A parameter outside any layer."""
    attr = ParamAttr(name) if attr is None else attr
    layer = Layer("create_parameter", name)
    parameter: Variable = layer.create_parameter(attr, shape, dtype, is_bias, default_initializer)
    return parameter


def create_global_var(
    shape: Sequence[int],
    value: float,
    dtype: Any,
    persistable: bool = False,
    force_cpu: bool = False,
    name: str | None = None,
) -> Variable:
    """A variable of the first block, which the startup program fills with `value`."""
    layer = Layer("global_var", name)
    variable = layer.create_global_variable(persistable, name=name, shape=shape, dtype=dtype)
    layer.set_variable_initializer(variable, Constant(value, force_cpu))
    return frozen(variable)


def cast(x: Variable, dtype: Any) -> Variable:
    """`x` with another element type."""
    layer = Layer("cast", input=x)
    out = layer.temporary(dtype)
    return layer.op("cast", X=x, Out=out, in_dtype=layer.input().dtype, out_dtype=out.dtype)


def concat(input: Any, axis: int | Variable = 0, name: str | None = None) -> Variable:
    """Tensors, or the items of a tensor array, joined along an axis."""
    layer = Layer("concat", name, input=input)
    if layer.input_dtype() is None:
        raise BuildError("concat needs at least one input")
    if listed(input)[0].type == VarType.LOD_TENSOR_ARRAY:
        return layer.op("tensor_array_to_tensor", "Out OutIndex:int32", X=input, axis=axis)
    return layer.op("concat", X=input, **scalar(axis, "axis", "AxisTensor"))


def tensor_array_to_tensor(
    input: Variable, axis: int = 1, name: str | None = None, use_stack: bool = False
) -> tuple[Variable, ...]:
    """The items of a tensor array joined or stacked, and the size of each along `axis`."""
    if mode.tracer:
        items = listed(input)
        sizes = [item.shape[axis] if axis < len(item.shape) else 1 for item in items]
        joined = apply("stack", name, "Y", X=items, axis=axis) if use_stack else concat(items, axis)
        return joined, assign(np.array(sizes, np.int32))
    type, outputs = "tensor_array_to_tensor", "Out OutIndex:int32"
    return Layer(type, name).ops(type, outputs, X=input, axis=axis, use_stack=use_stack)


def sums(input: Any, out: Variable | None = None) -> Variable:
    """The sum of several tensors."""
    return apply("sum", X=input, Out=out)


def assign(input: Any, output: Variable | None = None) -> Variable:
    """A copy of a variable or of a NumPy array."""
    if isinstance(input, np.ndarray):
        return Layer("assign").op("assign_value", Out=output, **array_attributes(input))
    return apply("assign", X=input, Out=output)


def _value(value: float, dtype: Any) -> dict[str, Any]:
    """The value, and the same as text, since the attribute has only the digits of a float32."""
    exact = int(value) if numpy_dtype(dtype) in (np.int32, np.int64) else float(value)
    return {"value": float(value), "str_value": str(exact)}


def shape_arguments(shape: Any) -> dict[str, Any]:
    """The arguments for the shape of a new tensor: a variable, or a list that may hold some."""

    def int32(size: Any) -> Variable:
        if not isinstance(size, Variable):
            return fill_constant([1], "int32", size, force_cpu=True)
        return cast(size, "int32") if frozen(size).dtype == VarType.INT64 else size

    if isinstance(shape, Variable):
        return {"ShapeTensor": int32(shape)}
    if not any(isinstance(size, Variable) for size in shape):
        return {"shape": list(shape)}
    stated = [-1 if isinstance(size, Variable) else size for size in shape]
    return {"shape": stated, "ShapeTensorList": [int32(size) for size in shape]}


def fill_constant(
    shape: Any, dtype: Any, value: Any, force_cpu: bool = False, out: Variable | None = None
) -> Variable:
    """A tensor with one value everywhere."""
    layer = Layer("fill_constant")
    arguments = shape_arguments(shape)
    arguments |= {"ValueTensor": value} if isinstance(value, Variable) else _value(value, dtype)
    out = frozen(layer.temporary(dtype) if out is None else out)
    return layer.op("fill_constant", Out=out, dtype=out.dtype, force_cpu=force_cpu, **arguments)


def fill_constant_batch_size_like(
    input: Variable,
    shape: Sequence[int],
    dtype: Any,
    value: float,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    force_cpu: bool = False,
) -> Variable:
    """As `fill_constant`, with one size taken from `input`."""
    attrs = {"input_dim_idx": input_dim_idx, "output_dim_idx": output_dim_idx}
    attrs |= _value(value, dtype) | {"dtype": convert_np_dtype_to_dtype_(dtype)}
    type = "fill_constant_batch_size_like"
    return frozen(apply(type, Input=input, shape=shape, force_cpu=force_cpu, **attrs))


def ones(shape: Any, dtype: Any, force_cpu: bool = False) -> Variable:
    """A tensor of ones."""
    return fill_constant(shape, dtype, 1.0, force_cpu)


def zeros(shape: Any, dtype: Any, force_cpu: bool = False) -> Variable:
    """A tensor of zeros."""
    return fill_constant(shape, dtype, 0.0, force_cpu)


def full(
    shape: Any,
    fill_value: Any,
    out: Variable | None = None,
    dtype: Any = None,
    device: str | None = None,
    stop_gradient: bool = True,
    name: str | None = None,
) -> Variable:
    """A tensor with one value everywhere, float32 by default."""
    layer, dtype = Layer("full", name), dtype or "float32"
    with device_guard(device):
        out = layer.temporary(dtype) if out is None else out
        return fill_constant(shape, dtype, fill_value, out=out)


def full_like(
    input: Variable,
    fill_value: float,
    out: Variable | None = None,
    dtype: Any = None,
    device: str | None = None,
    stop_gradient: bool = True,
    name: str | None = None,
) -> Variable:
    """A tensor of the shape of `input`, with one value everywhere."""
    dtype = convert_np_dtype_to_dtype_(dtype or input.dtype)
    layer = Layer("full_like", name)
    out = layer.op("fill_any_like", X=input, Out=out, value=fill_value, dtype=dtype)
    out.stop_gradient = stop_gradient
    return out


def zeros_like(x: Variable, out: Variable | None = None) -> Variable:
    """Zeros, in the shape and dtype of `x`."""
    return frozen(Layer("zeros_like").op("fill_zeros_like", X=x, Out=out))


def ones_like(x: Variable, out: Variable | None = None) -> Variable:
    """Ones, in the shape and dtype of `x`."""
    return Layer("ones_like").op("fill_any_like", X=x, Out=out, value=1.0)


def _as_variable(value: Any, dtype: Any) -> Variable:
    if not isinstance(value, Variable):
        return fill_constant([1], dtype, value)
    return value if value.dtype == convert_np_dtype_to_dtype_(dtype) else cast(value, dtype)


def arange(
    start: Any, end: Any, step: Any = 1, dtype: Any = None, name: str | None = None
) -> Variable:
    """The numbers from `start` up to `end`, `step` apart; float32 by default."""
    layer = Layer("range", name)
    start, end, step = (_as_variable(value, dtype or "float32") for value in (start, end, step))
    return layer.op("range", "Out!", Start=start, End=end, Step=step)


def range(start: Any, end: Any, step: Any, dtype: Any) -> Variable:
    """The numbers from `start` up to `end`, `step` apart."""
    return arange(start, end, step, dtype)


def linspace(start: Any, stop: Any, num: Any, dtype: Any) -> Variable:
    """`num` evenly spaced numbers from `start` to `stop`."""
    first, last = _as_variable(start, dtype), _as_variable(stop, dtype)
    return apply("linspace", Start=first, Stop=last, Num=_as_variable(num, "int32"))


def eye(
    num_rows: int,
    num_columns: int | None = None,
    batch_shape: Sequence[int] | None = None,
    dtype: Any = "float32",
) -> Variable:
    """An identity matrix, or a batch of them."""
    columns = num_rows if num_columns is None else num_columns
    dtype = convert_np_dtype_to_dtype_(dtype)
    out = frozen(apply("eye", num_rows=num_rows, num_columns=columns, dtype=dtype))
    for size in reversed(batch_shape or ()):
        out = apply("stack", None, "Y", X=[out] * size)
    return out


def diag(diagonal: Any) -> Variable:
    """A square matrix with this diagonal."""
    vector = diagonal if isinstance(diagonal, Variable) else assign(diagonal)
    return frozen(apply("diag", Diagonal=vector))


def _triangle(which: str, x: Variable, diagonal: int, name: str | None) -> Variable:
    layer = Layer(which, name)
    out = layer.named(layer.name, x.dtype)
    return layer.op("tril_triu", X=x, Out=out, diagonal=diagonal, lower=which == "tril")


def tril(input: Variable, diagonal: int = 0, name: str | None = None) -> Variable:
    """Matrices with zeros above a diagonal."""
    return _triangle("tril", input, diagonal, name)


def triu(input: Variable, diagonal: int = 0, name: str | None = None) -> Variable:
    """Matrices with zeros below a diagonal."""
    return _triangle("triu", input, diagonal, name)


def trace(
    input: Variable,
    offset: int = 0,
    dim1: int = 0,
    dim2: int = 1,
    out: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """The sum along a diagonal of two axes."""
    return apply("trace", name, Input=input, Out=out, offset=offset, dim1=dim1, dim2=dim2)


def kron(
    x: Variable, y: Variable, out: Variable | None = None, name: str | None = None
) -> Variable:
    """The Kronecker product."""
    return apply("kron", name, X=x, Y=y, Out=out)


def argmin(x: Variable, axis: int = 0) -> Variable:
    """Where the least element along an axis is."""
    return frozen(apply("arg_min", X=x, axis=axis))


def argmax(x: Variable, axis: int = 0) -> Variable:
    """Where the greatest element along an axis is."""
    return frozen(apply("arg_max", X=x, axis=axis))


def argsort(
    input: Variable, axis: int = -1, descending: bool = False, name: str | None = None
) -> tuple[Variable, ...]:
    """The elements sorted along an axis, and where each came from."""
    layer = Layer("argsort", name)
    return layer.ops("argsort", "Out! Indices:int64!", X=input, axis=axis, descending=descending)


def reverse(x: Variable, axis: int | Sequence[int]) -> Variable:
    """`x` flipped along some axes."""
    return apply("reverse", X=x, axis=axis)


def has_inf(x: Variable) -> Variable:
    """Whether any element is infinite."""
    return apply("isinf", X=x)


def has_nan(x: Variable) -> Variable:
    """Whether any element is NaN."""
    return apply("isnan", X=x)


def isfinite(x: Variable) -> Variable:
    """Whether all elements are finite."""
    return apply("isfinite", X=x)

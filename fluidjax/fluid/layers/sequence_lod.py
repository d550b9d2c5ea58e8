"""Layers on sequences: rows that a LoD groups."""

from collections.abc import Sequence
from typing import Any

from fluidjax.fluid.framework import Variable, convert_np_dtype_to_dtype_
from fluidjax.fluid.layers.builder import Layer, apply, frozen, one_of

__all__ = [
    "sequence_concat", "sequence_conv", "sequence_enumerate", "sequence_expand",
    "sequence_expand_as", "sequence_first_step", "sequence_last_step", "sequence_mask",
    "sequence_pad", "sequence_pool", "sequence_reshape", "sequence_reverse", "sequence_scatter",
    "sequence_slice", "sequence_softmax", "sequence_unpad",
]  # fmt: skip


def sequence_conv(
    input: Variable,
    num_filters: int,
    filter_size: int = 3,
    filter_stride: int = 1,
    padding: bool = True,
    padding_start: int | None = None,
    bias_attr: Any = None,
    param_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """A convolution along each sequence, then a bias and an activation."""
    layer = Layer("sequence_conv", name, bias_attr=bias_attr, act=act)
    shape = [filter_size * input.shape[1], num_filters]
    weight = layer.create_parameter(param_attr, shape, input.dtype)
    start = -(filter_size // 2) if padding_start is None else padding_start
    attrs = {"contextStart": start, "contextLength": filter_size, "contextStride": filter_stride}
    out = layer.op("sequence_conv", X=input, Filter=weight, **attrs)
    return layer.append_activation(layer.append_bias_op(out))


def sequence_pool(
    input: Variable, pool_type: str, is_test: bool = False, pad_value: float = 0.0
) -> Variable:
    """One row for each sequence; `pad_value` for an empty one."""
    one_of("pool_type", pool_type.lower(), "average", "sum", "sqrt", "max", "first", "last")
    outputs = "Out MaxIndex!" if pool_type == "max" else "Out MaxIndex"
    attrs = {"pooltype": pool_type.upper(), "is_test": is_test, "pad_value": pad_value}
    return apply("sequence_pool", None, outputs, X=input, **attrs)


def sequence_first_step(input: Variable) -> Variable:
    """The first row of each sequence."""
    return sequence_pool(input, "first")


def sequence_last_step(input: Variable) -> Variable:
    """The last row of each sequence."""
    return sequence_pool(input, "last")


def sequence_softmax(input: Variable, use_cudnn: bool = False, name: str | None = None) -> Variable:
    """The softmax over each sequence of numbers."""
    return apply("sequence_softmax", name, X=input, use_cudnn=use_cudnn)


def sequence_concat(input: Sequence[Variable], name: str | None = None) -> Variable:
    """The corresponding sequences of several inputs, joined end to end."""
    return apply("sequence_concat", name, X=input)


def sequence_slice(
    input: Variable, offset: Variable, length: Variable, name: str | None = None
) -> Variable:
    """A stretch of each sequence."""
    return apply("sequence_slice", name, X=input, Offset=frozen(offset), Length=frozen(length))


def sequence_reverse(x: Variable, name: str | None = None) -> Variable:
    """Each sequence backwards."""
    return apply("sequence_reverse", name, "Y", X=x)


def sequence_reshape(input: Variable, new_dim: int) -> Variable:
    """The elements of each sequence, in rows of another width."""
    return apply("sequence_reshape", X=input, new_dim=new_dim)


def sequence_expand(
    x: Variable, y: Variable, ref_level: int = -1, name: str | None = None
) -> Variable:
    """Each row or sequence of `x`, as many times as a level of `y` has entries there."""
    return apply("sequence_expand", name, X=x, Y=y, ref_level=ref_level)


def sequence_expand_as(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """Each row of `x`, repeated to the length of a sequence of `y`."""
    return apply("sequence_expand_as", name, X=x, Y=y)


def sequence_pad(
    x: Variable, pad_value: Variable, maxlen: int | None = None, name: str | None = None
) -> tuple[Variable, ...]:
    """The sequences as one dense batch, and their lengths."""
    arguments = {"X": x, "PadValue": frozen(pad_value), "padded_length": maxlen}
    return Layer("sequence_pad", name).ops("sequence_pad", "Out Length:int64!", **arguments)


def sequence_unpad(x: Variable, length: Variable, name: str | None = None) -> Variable:
    """A dense batch as sequences of these lengths."""
    return apply("sequence_unpad", name, X=x, Length=frozen(length))


def sequence_mask(
    x: Variable, maxlen: int | Variable | None = None, dtype: Any = "int64", name: str | None = None
) -> Variable:
    """For each length in `x`, that many ones and then zeros."""
    width = {"MaxLenTensor" if isinstance(maxlen, Variable) else "maxlen": maxlen}
    out_dtype = convert_np_dtype_to_dtype_(dtype)
    return apply("sequence_mask", name, "Y!", X=x, out_dtype=out_dtype, **width)


def sequence_scatter(
    input: Variable, index: Variable, updates: Variable, name: str | None = None
) -> Variable:
    """`input`, with each sequence of updates added to its row, at the columns in `index`."""
    return apply("sequence_scatter", name, X=input, Ids=index, Updates=updates)


def sequence_enumerate(
    input: Variable, win_size: int, pad_value: int = 0, name: str | None = None
) -> Variable:
    """For each id, the `win_size` ids of its sequence that start there."""
    return Layer("sequence_enumerate", name).ops_from("Out!", locals(), X=input)[0]

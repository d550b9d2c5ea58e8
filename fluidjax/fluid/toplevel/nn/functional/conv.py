"""Convolutions whose filters the caller brings."""

from typing import Any

from fluidjax.fluid import layers
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layers.builder import one_of
from fluidjax.fluid.layers.nn.convolution import channel_axis, padding_attributes
from fluidjax.fluid.layers.utils import Sizes, convert_to_list
from fluidjax.fluid.toplevel.paddle2 import new_op

__all__ = ["conv1d", "conv2d", "conv2d_transpose"]


def _convolved(
    type: str,
    x: Variable,
    weight: Variable,
    bias: Variable | None,
    stride: Sizes,
    padding: Any,
    dilation: Sizes,
    groups: int,
    data_format: str,
    **attrs: Any,
) -> Variable:
    axis = channel_axis(x, 2, data_format)
    attrs |= padding_attributes(padding, 2, axis)
    attrs["strides"] = convert_to_list(stride, 2, "stride")
    attrs["dilations"] = convert_to_list(dilation, 2, "dilation")
    attrs |= {"groups": groups, "data_format": data_format}
    out: Variable = new_op(type, {"Input": x, "Filter": weight}, "Output", **attrs)
    return out if bias is None else layers.elementwise_add(out, bias, axis)


def conv2d(
    x: Variable,
    weight: Variable,
    bias: Variable | None = None,
    stride: Sizes = 1,
    padding: Any = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    is_depthwise = 1 < groups == x.shape[channel_axis(x, 2, data_format)]
    type = "depthwise_conv2d" if is_depthwise else "conv2d"
    return _convolved(type, x, weight, bias, stride, padding, dilation, groups, data_format)


def sizes_of_row(size: Sizes) -> list[int]:
    return [1, *convert_to_list(size, 1, "a size, stride or dilation")]


def padding_of_row(padding: Any) -> Any:
    if isinstance(padding, str):
        return padding
    sides = [padding] if isinstance(padding, int) else list(padding)
    return [0] * len(sides) + sides


def conv1d(
    x: Variable,
    weight: Variable,
    bias: Variable | None = None,
    stride: Sizes = 1,
    padding: Any = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str = "NCL",
    name: str | None = None,
) -> Variable:
    """A convolution over images that are one row high."""
    one_of("data_format", data_format, "NCL", "NLC")
    axis, layout = data_format.index("L"), data_format.replace("L", "HW")
    steps, gaps, padding = sizes_of_row(stride), sizes_of_row(dilation), padding_of_row(padding)
    x, weight = layers.unsqueeze(x, [axis]), layers.unsqueeze(weight, [2])
    return layers.squeeze(conv2d(x, weight, bias, steps, padding, gaps, groups, layout), [axis])


def conv2d_transpose(
    x: Variable,
    weight: Variable,
    bias: Variable | None = None,
    stride: Sizes = 1,
    padding: Any = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    output_size: Sizes | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    wanted = [] if output_size is None else convert_to_list(output_size, 2, "output_size")
    extra = convert_to_list(output_padding, 2, "output_padding") if output_padding else None
    window = stride, padding, dilation, groups, data_format
    sizes: dict[str, Any] = {"output_size": wanted, "output_padding": extra}
    return _convolved("conv2d_transpose", x, weight, bias, *window, **sizes)

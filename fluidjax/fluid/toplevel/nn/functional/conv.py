"""Convolutions whose filters the caller brings."""

from collections.abc import Callable
from typing import Any

from fluidjax.fluid import layers
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layers.builder import one_of
from fluidjax.fluid.layers.nn.convolution import channel_axis, padding_attributes
from fluidjax.fluid.layers.utils import Sizes, convert_to_list
from fluidjax.fluid.toplevel.paddle2 import new_op

__all__ = ["conv1d", "conv1d_transpose", "conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose"]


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
    output_padding: Sizes = 0,
    output_size: Sizes | None = None,
) -> Variable:
    rank = 3 if "3d" in type else 2
    axis = channel_axis(x, rank, data_format)
    attrs = padding_attributes(padding, rank, axis)
    attrs["strides"] = convert_to_list(stride, rank, "stride")
    attrs["dilations"] = convert_to_list(dilation, rank, "dilation")
    if output_padding:
        attrs["output_padding"] = convert_to_list(output_padding, rank, "output_padding")
    if output_size is not None:
        attrs["output_size"] = convert_to_list(output_size, rank, "output_size")
    layout = data_format.replace("D", "") if "transpose" in type else data_format
    attrs |= {"groups": groups, "data_format": layout}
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


def conv3d(
    x: Variable,
    weight: Variable,
    bias: Variable | None = None,
    stride: Sizes = 1,
    padding: Any = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Variable:
    return _convolved("conv3d", x, weight, bias, stride, padding, dilation, groups, data_format)


def sizes_of_row(size: Sizes) -> list[int]:
    return [1, *convert_to_list(size, 1, "a size, stride or dilation")]


def padding_of_row(padding: Any) -> Any:
    if isinstance(padding, str):
        return padding
    sides = [padding] if isinstance(padding, int) else list(padding)
    return [0] * len(sides) + sides


def _along_row(
    convolve: Callable[..., Variable],
    x: Variable,
    weight: Variable,
    stride: Sizes,
    padding: Any,
    dilation: Sizes,
    data_format: str,
    **options: Any,
) -> Variable:
    """A convolution over images that are one row high."""
    one_of("data_format", data_format, "NCL", "NLC")
    axis, options["data_format"] = data_format.index("L"), data_format.replace("L", "HW")
    options |= {"stride": sizes_of_row(stride), "dilation": sizes_of_row(dilation)}
    x, weight = layers.unsqueeze(x, [axis]), layers.unsqueeze(weight, [2])
    return layers.squeeze(convolve(x, weight, padding=padding_of_row(padding), **options), [axis])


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
    window = stride, padding, dilation, data_format
    return _along_row(conv2d, x, weight, *window, bias=bias, groups=groups)


def conv1d_transpose(
    x: Variable,
    weight: Variable,
    bias: Variable | None = None,
    stride: Sizes = 1,
    padding: Any = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    output_size: Sizes | None = None,
    data_format: str = "NCL",
    name: str | None = None,
) -> Variable:
    window = stride, padding, dilation, data_format
    sizes: dict[str, Any] = {
        "output_padding": output_padding and padding_of_row(output_padding),
        "output_size": output_size and sizes_of_row(output_size),
    }
    return _along_row(conv2d_transpose, x, weight, *window, bias=bias, groups=groups, **sizes)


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
    window = stride, padding, dilation, groups, data_format
    return _convolved("conv2d_transpose", x, weight, bias, *window, output_padding, output_size)


def conv3d_transpose(
    x: Variable,
    weight: Variable,
    bias: Variable | None = None,
    stride: Sizes = 1,
    padding: Any = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    output_size: Sizes | None = None,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Variable:
    window = stride, padding, dilation, groups, data_format
    return _convolved("conv3d_transpose", x, weight, bias, *window, output_padding, output_size)

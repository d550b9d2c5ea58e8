"""Convolutions and their transposes, in two and three dimensions. Filters are OIHW."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE
from fluidjax.ops.specs import OpSignature, OutputSpecs, image_like, needs_shapes
from fluidjax.ops.surrogates import second_gradient
from fluidjax.ops.traits import ChannelsLast, Product
from fluidjax.ops.windows import (
    Layout,
    Padding,
    PaddingAlgorithm,
    channel_axis,
    dilated,
    for_all_axes,
    require_fit,
    require_spatial,
    resolve_padding,
    spatial_axes,
    spatial_shape,
)
from fluidjax.values.arrays import is_comparable

convolution_op = functools.partial(
    op,
    inputs="Input Filter",
    outputs="Output",
    rows=ROW_WISE,
    # A grouped convolution is bound by memory, and has no product worth narrowing.
    product=Product("Input Filter", when=lambda groups, **_: groups <= 1),
)


def convolve(
    x: Array,
    kernel: Array,
    strides: Sequence[int],
    padding: Padding,
    dilations: Sequence[int],
    groups: int,
    layout: str,
    input_dilations: Sequence[int] | None = None,
) -> Array:
    """Correlate `x` with an OIHW kernel, keeping the layout of `x`."""
    if any(jax.export.is_symbolic_dim(amount) for pair in padding for amount in pair):
        # XLA's convolution takes only constant padding.
        holes = [step - 1 for step in input_dilations or [1] * len(padding)]
        margins = [(*pair, between) for pair, between in zip(padding, holes, strict=True)]
        x = lax.pad(x, jnp.zeros((), x.dtype), for_all_axes(margins, (0, 0, 0), layout))
        padding, input_dilations = ((0, 0),) * len(padding), None
    image = (0, channel_axis(x, layout), *spatial_axes(x, layout))
    axes = lax.ConvDimensionNumbers(image, tuple(range(x.ndim)), image)
    return lax.conv_general_dilated(
        x, kernel, strides, padding, input_dilations, dilations, axes, groups
    )


def conv_geometry(
    x: Array,
    kernel: Array,
    strides: Sequence[int],
    paddings: Sequence[int],
    algorithm: PaddingAlgorithm,
    dilations: Sequence[int],
    layout: str,
) -> tuple[Padding, Sequence[int]]:
    """The padding and the dilations in effect: SAME padding cancels dilation."""
    window = kernel.shape[2:]
    require_spatial(x, filter_sizes=window, strides=strides, dilations=dilations)
    padding = resolve_padding(paddings, algorithm, spatial_shape(x, layout), window, strides)
    return padding, (1,) * len(window) if algorithm == "SAME" else dilations


def _conv(
    x: Array,
    kernel: Array,
    strides: Sequence[int],
    paddings: Sequence[int],
    algorithm: PaddingAlgorithm,
    dilations: Sequence[int],
    groups: int,
    layout: str,
) -> Array:
    padding, dilations = conv_geometry(x, kernel, strides, paddings, algorithm, dilations, layout)
    channels = x.shape[channel_axis(x, layout)]
    if channels != kernel.shape[1] * groups:
        raise ValueError(
            f"the input has {channels} channels ({layout}), "
            f"but the filter takes {groups} group(s) of {kernel.shape[1]}"
        )
    require_fit(spatial_shape(x, layout), dilated(kernel.shape[2:], dilations), padding)
    return convolve(x, kernel, strides, padding, dilations, groups, layout)


@convolution_op("conv2d depthwise_conv2d")
def conv2d(
    x: Array,
    kernel: Array,
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
    data_format: Layout = "NCHW",
    fuse_relu_before_depthwise_conv: bool = False,
) -> Array:
    if fuse_relu_before_depthwise_conv:
        x = jnp.where(x <= 0, 0, x)
    return _conv(x, kernel, strides, paddings, padding_algorithm, dilations, groups, data_format)


@convolution_op("conv3d")
def conv3d(
    x: Array,
    kernel: Array,
    *,
    strides: Sequence[int] = (1, 1, 1),
    paddings: Sequence[int] = (0, 0, 0),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    dilations: Sequence[int] = (1, 1, 1),
    groups: int = 1,
    data_format: Layout = "NCDHW",
) -> Array:
    return _conv(x, kernel, strides, paddings, padding_algorithm, dilations, groups, data_format)


def _conv_transpose(
    x: Array,
    kernel: Array,
    strides: Sequence[int],
    paddings: Sequence[int],
    algorithm: PaddingAlgorithm,
    dilations: Sequence[int],
    groups: int,
    layout: str,
    output_size: Sequence[int],
    output_padding: Sequence[int],
) -> Array:
    padding, dilations = conv_geometry(x, kernel, strides, paddings, algorithm, dilations, layout)
    inputs, group_outputs, *window = kernel.shape
    channels = x.shape[channel_axis(x, layout)]
    if channels != inputs or inputs % groups:
        raise ValueError(
            f"the input has {channels} channels ({layout}), "
            f"but the filter takes {inputs} in {groups} group(s)"
        )
    if len(output_size or output_padding or window) != len(window):
        raise ValueError(f"output_size and output_padding need {len(window)} entries, or none")

    sizes, full_padding = spatial_shape(x, layout), []
    for axis, extent in enumerate(dilated(window, dilations)):
        before, after = padding[axis]
        smallest = (sizes[axis] - 1) * strides[axis] + extent - before - after
        extra = output_padding[axis] if output_padding else 0
        if output_size:
            extra = output_size[axis] - smallest
        if is_comparable(extra) and not 0 <= extra < max(strides[axis], dilations[axis]):
            raise ValueError(
                f"spatial axis {axis} cannot grow from {sizes[axis]} to {smallest + extra}: "
                f"a stride of {strides[axis]} gives {smallest}, or less than a stride more"
            )
        full_padding.append((extent - 1 - before, extent - 1 - after + extra))

    by_group = kernel.reshape(groups, inputs // groups, group_outputs, *window)
    swapped = by_group.swapaxes(1, 2).reshape(groups * group_outputs, inputs // groups, *window)
    flipped = jnp.flip(swapped, range(2, x.ndim))
    steps = (1,) * len(window)
    return convolve(x, flipped, steps, tuple(full_padding), dilations, groups, layout, strides)


@needs_shapes
def _transposed_convolution_shape(op: OpSignature) -> OutputSpecs:
    x, sizes = op["Input"], op.attrs["output_size"]
    if not sizes or -1 not in x.shape[1:]:
        return op.traced()
    channels = op["Filter"].shape[1] * op.attrs["groups"]
    return {"Output": image_like(x, op.attrs["data_format"], sizes, channels).with_lod(0)}


@convolution_op(
    "conv2d_transpose depthwise_conv2d_transpose",
    layout=ChannelsLast(attribute="data_format", preferred=True),
    shape=_transposed_convolution_shape,
)
def conv2d_transpose(
    x: Array,
    kernel: Array,
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
    data_format: Layout = "NCHW",
    output_size: Sequence[int] = (),
    output_padding: Sequence[int] = (),
) -> Array:
    geometry = (strides, paddings, padding_algorithm, dilations, groups, data_format)
    return _conv_transpose(x, kernel, *geometry, output_size, output_padding)


@convolution_op("conv3d_transpose", shape=_transposed_convolution_shape)
def conv3d_transpose(
    x: Array,
    kernel: Array,
    *,
    strides: Sequence[int] = (1, 1, 1),
    paddings: Sequence[int] = (0, 0, 0),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    dilations: Sequence[int] = (1, 1, 1),
    groups: int = 1,
    data_format: Layout = "NCHW",
    output_size: Sequence[int] = (),
    output_padding: Sequence[int] = (),
) -> Array:
    geometry = (strides, paddings, padding_algorithm, dilations, groups, data_format)
    return _conv_transpose(x, kernel, *geometry, output_size, output_padding)


# The last three inputs and outputs are the same as the three before, under Paddle 2.6's names.
@op(
    "conv2d_grad_grad conv3d_grad_grad depthwise_conv2d_grad_grad",
    inputs="Input Filter DOutput? DDInput? DDFilter? grad_out? grad_input@GRAD? grad_filter@GRAD?",
    outputs="DInput DFilter DDOutput Input@GRAD Filter@GRAD grad_out@GRAD",
)
def conv_grad_grad(
    x: Array,
    kernel: Array,
    dy: Array | None = None,
    ddx: Array | None = None,
    ddkernel: Array | None = None,
    later_dy: Array | None = None,
    later_ddx: Array | None = None,
    later_ddkernel: Array | None = None,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    groups: int = 1,
    data_format: Layout = "NCHW",
    fuse_relu_before_depthwise_conv: bool = False,
) -> tuple[Array, ...]:
    def forward(x: Array, kernel: Array) -> Array:
        x = jnp.where(x <= 0, 0, x) if fuse_relu_before_depthwise_conv else x
        geometry = (strides, paddings, padding_algorithm, dilations, groups, data_format)
        return _conv(x, kernel, *geometry)

    if dy is None:
        dy, ddx, ddkernel = later_dy, later_ddx, later_ddkernel
    if dy is None:
        raise ValueError("the input DOutput is not connected")
    return 2 * second_gradient(forward, (x, kernel), dy, (ddx, ddkernel))

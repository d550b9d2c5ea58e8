"""Layers that slide a window over images: convolution and pooling."""

import math
from typing import Any

import numpy as np

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.initializer import Normal
from fluidjax.fluid.layers.builder import Layer, apply, one_of
from fluidjax.fluid.layers.utils import Sizes, convert_to_list

__all__ = [
    "adaptive_pool2d", "adaptive_pool3d", "conv2d", "conv2d_transpose", "conv3d",
    "conv3d_transpose", "deformable_conv", "pool2d", "pool3d",
]  # fmt: skip

_FORMATS = {2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


def channel_axis(x: Variable, rank: int, data_format: str) -> int:
    one_of("data_format", data_format, *_FORMATS[rank])
    if len(x.shape) != rank + 2:
        raise BuildError(f"{x.name!r} must be laid out as {data_format}, but has shape {x.shape}")
    return data_format.index("C")


def padding_attributes(padding: Any, rank: int, axis: int) -> dict[str, Any]:
    """The attributes for "SAME", "VALID", one size, one per axis, one per side, or pairs."""
    if isinstance(padding, str):
        one_of("padding", padding.upper(), "SAME", "VALID")
        return {"padding_algorithm": padding.upper(), "paddings": [0] * rank}
    if np.ndim(padding) == 2 and len(padding) == rank + 2:
        if np.any(padding[0]) or np.any(padding[axis]):
            raise BuildError(f"the batch and the channels cannot be padded, as in {padding}")
        padding = np.delete(padding, [0, axis], axis=0).ravel().tolist()
    if np.size(padding) != 2 * rank:
        return {"paddings": convert_to_list(padding, rank, "padding")}
    before, after = list(padding[::2]), list(padding[1::2])
    return {"paddings": before if before == after else list(padding)}


def _convolve(
    rank: int,
    input: Variable,
    num_filters: int,
    filter_size: Sizes,
    stride: Sizes,
    padding: Any,
    dilation: Sizes,
    groups: int | None,
    param_attr: Any,
    data_format: str,
    **options: Any,
) -> Variable:
    axis = channel_axis(input, rank, data_format)
    channels, window = input.shape[axis], convert_to_list(filter_size, rank, "filter_size")
    if channels < 0 or channels % (groups or 1):
        raise BuildError(
            f"{input.name!r} has the shape {input.shape}, but its number of channels must be known "
            f"and a multiple of groups={groups or 1}"
        )
    one_per_group = rank == 2 and channels == groups and num_filters % channels == 0
    type = "depthwise_conv2d" if one_per_group and not options["use_cudnn"] else f"conv{rank}d"
    layer = Layer(type, **options)
    shape = [num_filters, channels // (groups or 1), *window]
    he = Normal(0.0, math.sqrt(2 / (channels * math.prod(window))))
    out = layer.op(
        type,
        "Output",
        Input=input,
        Filter=layer.create_parameter(param_attr, shape, input.dtype, default_initializer=he),
        strides=convert_to_list(stride, rank, "stride"),
        dilations=convert_to_list(dilation, rank, "dilation"),
        groups=groups,
        use_cudnn=options["use_cudnn"],
        data_format=data_format,
        **padding_attributes(padding, rank, axis),
    )
    return layer.append_activation(layer.append_bias_op(out, axis, axis + 1))


def _convolve_transposed(
    rank: int,
    input: Variable,
    num_filters: int,
    output_size: Sizes | None,
    filter_size: Sizes | None,
    padding: Any,
    stride: Sizes,
    dilation: Sizes,
    groups: int | None,
    param_attr: Any,
    data_format: str,
    **options: Any,
) -> Variable:
    axis = channel_axis(input, rank, data_format)
    channels, attrs = input.shape[axis], padding_attributes(padding, rank, axis)
    strides = convert_to_list(stride, rank, "stride")
    dilations = convert_to_list(dilation, rank, "dilation")
    wanted = [] if output_size is None else convert_to_list(output_size, rank, "output_size")
    if filter_size is None:
        sizes = np.delete(input.shape, [0, axis])
        if not wanted or -1 in sizes:
            raise BuildError("without filter_size, give output_size and an input of known size")
        sides = np.reshape(attrs["paddings"], (rank, -1))
        reach = wanted + sides[:, 0] + sides[:, -1] - (sizes - 1) * strides
        filter_size = ((reach - 1) // dilations + 1).tolist()
    depthwise = rank == 2 and channels == groups == num_filters and not options["use_cudnn"]
    type = "depthwise_" * depthwise + f"conv{rank}d_transpose"
    layer = Layer(type, **options)
    window = convert_to_list(filter_size, rank, "filter_size")
    shape = [channels, num_filters // (groups or 1), *window]
    out = layer.op(
        type,
        "Output",
        Input=input,
        Filter=layer.create_parameter(param_attr, shape, input.dtype),
        output_size=wanted,
        strides=strides,
        dilations=dilations,
        groups=groups,
        use_cudnn=options["use_cudnn"],
        data_format=data_format.replace("D", ""),
        **attrs,
    )
    return layer.append_activation(layer.append_bias_op(out, axis, axis + 1))


def conv2d(
    input: Variable,
    num_filters: int,
    filter_size: Sizes,
    stride: Sizes = 1,
    padding: Any = 0,
    dilation: Sizes = 1,
    groups: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Variable:
    """A convolution over images, then a bias and an activation."""
    return _convolve(2, **locals())


def conv3d(
    input: Variable,
    num_filters: int,
    filter_size: Sizes,
    stride: Sizes = 1,
    padding: Any = 0,
    dilation: Sizes = 1,
    groups: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCDHW",
) -> Variable:
    """A convolution over volumes, then a bias and an activation."""
    return _convolve(3, **locals())


def conv2d_transpose(
    input: Variable,
    num_filters: int,
    output_size: Sizes | None = None,
    filter_size: Sizes | None = None,
    padding: Any = 0,
    stride: Sizes = 1,
    dilation: Sizes = 1,
    groups: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Variable:
    """The transpose of a convolution over images, then a bias and an activation."""
    return _convolve_transposed(2, **locals())


def conv3d_transpose(
    input: Variable,
    num_filters: int,
    output_size: Sizes | None = None,
    filter_size: Sizes | None = None,
    padding: Any = 0,
    stride: Sizes = 1,
    dilation: Sizes = 1,
    groups: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCDHW",
) -> Variable:
    """The transpose of a convolution over volumes, then a bias and an activation."""
    return _convolve_transposed(3, **locals())


def deformable_conv(
    input: Variable,
    offset: Variable,
    mask: Variable | None,
    num_filters: int,
    filter_size: Sizes,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int | None = None,
    deformable_groups: int | None = None,
    im2col_step: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    modulated: bool = True,
    name: str | None = None,
) -> Variable:
    """A convolution whose taps move by `offset`, and if `modulated` are weighted by `mask`."""
    layer = Layer("deformable_conv", name, bias_attr=bias_attr)
    channels, window = input.shape[1], convert_to_list(filter_size, 2, "filter_size")
    shape = [num_filters, channels // (groups or 1), *window]
    he = Normal(0.0, math.sqrt(2 / (channels * math.prod(window))))
    out = layer.op(
        "deformable_conv" if modulated else "deformable_conv_v1",
        "Output",
        Input=input,
        Offset=offset,
        Filter=layer.create_parameter(param_attr, shape, input.dtype, default_initializer=he),
        strides=convert_to_list(stride, 2, "stride"),
        paddings=convert_to_list(padding, 2, "padding"),
        dilations=convert_to_list(dilation, 2, "dilation"),
        groups=groups,
        deformable_groups=deformable_groups,
        im2col_step=im2col_step,
        **({"Mask": mask} if modulated else {}),
    )
    return layer.append_bias_op(out, 1, 2)


def _pool(
    rank: int,
    input: Variable,
    pool_size: Sizes,
    pool_type: str,
    pool_stride: Sizes,
    pool_padding: Any,
    name: str | None,
    **attrs: Any,
) -> Variable:
    one_of("pool_type", pool_type, "max", "avg")
    if pool_size == -1 and not attrs["global_pooling"]:
        raise BuildError("pooling needs a pool_size, or global_pooling=True")
    attrs |= padding_attributes(pool_padding, rank, channel_axis(input, rank, attrs["data_format"]))
    if attrs.get("padding_algorithm") == "VALID" and attrs["ceil_mode"]:
        raise BuildError("ceil_mode cannot be used with VALID padding")
    attrs["ksize"] = convert_to_list(pool_size, rank, "pool_size")
    attrs["strides"] = convert_to_list(pool_stride, rank, "pool_stride")
    return apply(f"pool{rank}d", name, X=input, pooling_type=pool_type, **attrs)


def pool2d(
    input: Variable,
    pool_size: Sizes = -1,
    pool_type: str = "max",
    pool_stride: Sizes = 1,
    pool_padding: Any = 0,
    global_pooling: bool = False,
    use_cudnn: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
    exclusive: bool = True,
    data_format: str = "NCHW",
) -> Variable:
    """The "max" or "avg" of each window of an image."""
    return _pool(2, **locals())


def pool3d(
    input: Variable,
    pool_size: Sizes = -1,
    pool_type: str = "max",
    pool_stride: Sizes = 1,
    pool_padding: Any = 0,
    global_pooling: bool = False,
    use_cudnn: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
    exclusive: bool = True,
    data_format: str = "NCDHW",
) -> Variable:
    """The "max" or "avg" of each window of a volume."""
    return _pool(3, **locals())


def _pool_adaptively(
    rank: int, x: Variable, size: Sizes, pool_type: str, with_index: bool, name: str | None
) -> Any:
    one_of("pool_type", pool_type, "max", "avg")
    attrs = {"X": x, "ksize": convert_to_list(size, rank, "pool_size"), "adaptive": True}
    if pool_type == "max":
        type = f"max_pool{rank}d_with_index"
        results = Layer(type, name).ops(type, "Out Mask", **attrs)
        return results if with_index else results[0]
    if with_index:
        raise BuildError("require_index needs pool_type='max'")
    return apply(f"pool{rank}d", name, pooling_type="avg", **attrs)


def adaptive_pool2d(
    input: Variable,
    pool_size: Sizes,
    pool_type: str = "max",
    require_index: bool = False,
    name: str | None = None,
) -> Any:
    """Pool images down to `pool_size`; with `require_index`, also say where each maximum was."""
    return _pool_adaptively(2, input, pool_size, pool_type, require_index, name)


def adaptive_pool3d(
    input: Variable,
    pool_size: Sizes,
    pool_type: str = "max",
    require_index: bool = False,
    name: str | None = None,
) -> Any:
    """Pool volumes down to `pool_size`; with `require_index`, also say where each maximum was."""
    return _pool_adaptively(3, input, pool_size, pool_type, require_index, name)

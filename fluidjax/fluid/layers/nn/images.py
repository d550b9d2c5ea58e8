"""Layers that resize, sample and rearrange images."""

from collections.abc import Sequence
from typing import Any

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.layers.builder import Layer, apply, frozen, one_of, scalar
from fluidjax.fluid.layers.utils import Sizes, convert_to_list

__all__ = [
    "affine_grid", "fsp_matrix", "grid_sampler", "im2sequence", "image_resize",
    "image_resize_short", "interpolate", "maxout", "pad2d", "pixel_shuffle", "resize_bilinear",
    "resize_nearest", "resize_trilinear", "shuffle_channel", "similarity_focus", "space_to_depth",
    "temporal_shift", "unfold",
]  # fmt: skip


def image_resize(
    input: Variable,
    out_shape: Any = None,
    scale: float | Variable | None = None,
    name: str | None = None,
    resample: str = "BILINEAR",
    actual_shape: Variable | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Variable:
    """Images or volumes resampled to `out_shape`, or else by `scale`."""
    one_of("resample", resample, "BILINEAR", "TRILINEAR", "NEAREST", "BICUBIC")
    one_of("align_mode", align_mode, 0, 1)
    axes = "DHW" if resample == "TRILINEAR" else "HW"
    one_of("data_format", data_format, f"NC{axes}", f"N{axes}C")
    if len(input.shape) != len(data_format):
        raise BuildError(f"{input.name!r} must be laid out as {data_format}, not as {input.shape}")
    type = f"{resample.lower()}_interp"
    layer = Layer(type, name)
    arguments: dict[str, Any] = {"out_d": -1, "out_h": -1, "out_w": -1}
    if out_shape is not None:
        arguments |= layer.integers(out_shape, "sizes", "OutSize", "SizeTensor")
        sizes = arguments.pop("sizes", [-1] * len(axes))
        if len(sizes) != len(axes):
            raise BuildError(f"out_shape must have {len(axes)} sizes, but has {len(sizes)}")
        arguments |= {f"out_{a}": int(size) for a, size in zip(axes.lower(), sizes, strict=True)}
    elif isinstance(scale, Variable) or (scale is not None and scale > 0):
        arguments |= scalar(scale, "scale", "Scale")
    else:
        raise BuildError("resizing needs an out_shape or a positive scale")
    if actual_shape is not None:
        arguments["OutSize"] = frozen(actual_shape)
    arguments |= {"interp_method": resample.lower(), "data_layout": data_format.replace("D", "")}
    return layer.op(type, X=input, align_corners=align_corners, align_mode=align_mode, **arguments)


interpolate = image_resize


def resize_bilinear(
    input: Variable,
    out_shape: Any = None,
    scale: float | Variable | None = None,
    name: str | None = None,
    actual_shape: Variable | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Variable:
    """`image_resize`, linear in both directions."""
    return image_resize(resample="BILINEAR", **locals())


def resize_trilinear(
    input: Variable,
    out_shape: Any = None,
    scale: float | Variable | None = None,
    name: str | None = None,
    actual_shape: Variable | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCDHW",
) -> Variable:
    """`image_resize` for volumes."""
    return image_resize(resample="TRILINEAR", **locals())


def resize_nearest(
    input: Variable,
    out_shape: Any = None,
    scale: float | Variable | None = None,
    name: str | None = None,
    actual_shape: Variable | None = None,
    align_corners: bool = True,
    data_format: str = "NCHW",
) -> Variable:
    """`image_resize`, taking the nearest pixel."""
    return image_resize(resample="NEAREST", **locals())


def image_resize_short(input: Variable, out_short_len: int, resample: str = "BILINEAR") -> Variable:
    """Images resampled in proportion, so that their shorter side is `out_short_len`."""
    sides = input.shape[2:]
    if len(sides) != 2 or -1 in sides:
        raise BuildError(f"{input.name!r} must hold images of known size, not {input.shape}")
    ratio = out_short_len / min(sides)
    return image_resize(input, [int(side * ratio + 0.5) for side in sides], resample=resample)


def pad2d(
    input: Variable,
    paddings: Sequence[int] | Variable = (0, 0, 0, 0),
    mode: str = "constant",
    pad_value: float = 0.0,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Images extended at the top, bottom, left and right."""
    one_of("mode", mode, "constant", "reflect", "edge")
    arguments: dict[str, Any] = {"paddings": [], "mode": mode, "data_format": data_format}
    arguments["Paddings" if isinstance(paddings, Variable) else "paddings"] = paddings
    return apply("pad2d", name, X=input, pad_value=pad_value, **arguments)


def affine_grid(theta: Variable, out_shape: Any, name: str | None = None) -> Variable:
    """For each pixel of an image of `out_shape`, the point to which `theta` maps it."""
    size = {"OutputShape" if isinstance(out_shape, Variable) else "output_shape": out_shape}
    return apply("affine_grid", None, "Output", Theta=theta, **size)


def grid_sampler(x: Variable, grid: Variable, name: str | None = None) -> Variable:
    """Images interpolated at the points of `grid`."""
    return apply("grid_sampler", name, "Output", X=x, Grid=grid)


def _four_sides(padding: Sizes) -> list[int]:
    if isinstance(padding, Sequence) and len(padding) == 4:
        return list(padding)
    return convert_to_list(padding, 2, "padding") * 2


def unfold(
    x: Variable,
    kernel_sizes: Sizes,
    strides: Sizes = 1,
    paddings: Sizes = 0,
    dilations: Sizes = 1,
    name: str | None = None,
) -> Variable:
    """Each window of each image, as a column."""
    pairs = {"kernel_sizes": kernel_sizes, "strides": strides, "dilations": dilations}
    attrs = {key: convert_to_list(value, 2, key) for key, value in pairs.items()}
    return apply("unfold", name, "Y", X=x, paddings=_four_sides(paddings), **attrs)


def im2sequence(
    input: Variable,
    filter_size: Sizes = 1,
    stride: Sizes = 1,
    padding: Sizes = 0,
    input_image_size: Variable | None = None,
    out_stride: Sizes = 1,
    name: str | None = None,
) -> Variable:
    """Each image as a sequence, with a row for each window."""
    pairs = {"kernels": filter_size, "strides": stride}
    pairs |= {} if input_image_size is None else {"out_stride": out_stride}
    attrs = {key: convert_to_list(value, 2, key) for key, value in pairs.items()}
    attrs["paddings"] = _four_sides(padding)
    return apply("im2sequence", name, X=input, Y=input_image_size, **attrs)


def maxout(x: Variable, groups: int, name: str | None = None, axis: int = 1) -> Variable:
    """The maximum of each `groups` consecutive channels."""
    one_of("axis", axis, 1, 3, -1)
    return apply("maxout", name, X=x, groups=groups, axis=axis % 4)


def pixel_shuffle(x: Variable, upscale_factor: int) -> Variable:
    """Channels spread out into blocks of pixels."""
    return apply("pixel_shuffle", X=x, upscale_factor=upscale_factor)


def space_to_depth(x: Variable, blocksize: int, name: str | None = None) -> Variable:
    """Blocks of pixels moved into channels."""
    return apply("space_to_depth", name, X=x, blocksize=blocksize)


def shuffle_channel(x: Variable, group: int, name: str | None = None) -> Variable:
    """The channels of `group` groups, interleaved."""
    return apply("shuffle_channel", name, X=x, group=group)


def temporal_shift(
    x: Variable, seg_num: int, shift_ratio: float = 0.25, name: str | None = None
) -> Variable:
    """Clips of `seg_num` frames, with some channels moved a frame forward and some a frame back."""
    return apply("temporal_shift", name, X=x, seg_num=seg_num, shift_ratio=shift_ratio)


def similarity_focus(
    input: Variable, axis: int, indexes: Sequence[int], name: str | None = None
) -> Variable:
    """A mask of the greatest elements of some slices, no two in one row or column."""
    one_of("axis", axis, 1, 2, 3)
    return apply("similarity_focus", name, X=input, axis=axis, indexes=indexes)


def fsp_matrix(x: Variable, y: Variable) -> Variable:
    """For each pair of a channel of `x` and one of `y`, the mean of their product."""
    return Layer("fsp_matrix").op("fsp", X=x, Y=y)

"""Pooling. A sequence is pooled as an image that is one row high."""

import math
from collections.abc import Callable
from typing import Any

from fluidjax.fluid import layers
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.layers.builder import apply
from fluidjax.fluid.layers.nn.convolution import channel_axis, padding_attributes
from fluidjax.fluid.layers.utils import convert_to_list
from fluidjax.fluid.toplevel.nn.functional.conv import padding_of_row, sizes_of_row
from fluidjax.fluid.toplevel.paddle2 import new_op

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool2d", "adaptive_max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d",
    "max_pool1d", "max_pool2d", "max_pool3d",
]  # fmt: skip

Name = str | None


def _sizes(output_size: Any, own: tuple[int, ...]) -> list[int]:
    """None keeps the size that an axis has."""
    if isinstance(output_size, list | tuple) and None in output_size:
        output_size = [size or kept for size, kept in zip(output_size, own, strict=True)]
    return convert_to_list(output_size, len(own), "output_size")


def _of_rank(layout: str) -> tuple[Callable[..., Any], ...]:
    """The four kinds of pooling, for images or for volumes."""
    rank = len(layout) - 2
    pool: Callable[..., Variable] = layers.pool2d if rank == 2 else layers.pool3d
    adaptive_pool = layers.adaptive_pool2d if rank == 2 else layers.adaptive_pool3d

    def maximum(
        x: Variable,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = layout,
        name: Name = None,
    ) -> Any:
        stride = stride or kernel_size
        if not return_mask:
            options = {"ceil_mode": ceil_mode, "name": name, "data_format": data_format}
            return pool(x, kernel_size, "max", stride, padding, **options)
        attrs = padding_attributes(padding, rank, channel_axis(x, rank, data_format))
        if ceil_mode or attrs.pop("padding_algorithm", "") == "SAME" or data_format != layout:
            raise BuildError(f"return_mask needs {layout}, and neither ceil_mode nor SAME padding")
        attrs["ksize"] = convert_to_list(kernel_size, rank, "kernel_size")
        attrs["strides"] = convert_to_list(stride, rank, "stride")
        return new_op(f"max_pool{rank}d_with_index", {"X": x}, "Out Mask", **attrs)

    def average(
        x: Variable,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: float | None = None,
        data_format: str = layout,
        name: Name = None,
    ) -> Variable:
        options = {"ceil_mode": ceil_mode, "exclusive": exclusive, "data_format": data_format}
        y = pool(x, kernel_size, "avg", stride or kernel_size, padding, name=name, **options)
        cells = math.prod(convert_to_list(kernel_size, rank, "kernel_size"))
        return y if divisor_override is None else layers.scale(y, cells / divisor_override)

    def adaptive_maximum(
        x: Variable, output_size: Any, return_mask: bool = False, name: Name = None
    ) -> Any:
        channel_axis(x, rank, layout)
        return adaptive_pool(x, _sizes(output_size, x.shape[2:]), "max", return_mask, name)

    def adaptive_average(
        x: Variable, output_size: Any, data_format: str = layout, name: Name = None
    ) -> Variable:
        own = x.shape[2:] if channel_axis(x, rank, data_format) == 1 else x.shape[1:-1]
        attrs = {"ksize": _sizes(output_size, own), "data_format": data_format}
        return apply(f"pool{rank}d", name, X=x, pooling_type="avg", adaptive=True, **attrs)

    return maximum, average, adaptive_maximum, adaptive_average


max_pool2d, avg_pool2d, adaptive_max_pool2d, adaptive_avg_pool2d = _of_rank("NCHW")
max_pool3d, avg_pool3d, adaptive_max_pool3d, adaptive_avg_pool3d = _of_rank("NCDHW")


def _as_row(pool: Callable[..., Any], x: Variable, *args: Any) -> Any:
    found = pool(layers.unsqueeze(x, [2]), *args)
    if isinstance(found, tuple):
        return tuple(layers.squeeze(each, [2]) for each in found)
    return layers.squeeze(found, [2])


def max_pool1d(
    x: Variable,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    name: Name = None,
) -> Any:
    window = *map(sizes_of_row, (kernel_size, stride or kernel_size)), padding_of_row(padding)
    return _as_row(max_pool2d, x, *window, return_mask, ceil_mode)


def avg_pool1d(
    x: Variable,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
    name: Name = None,
) -> Any:
    window = *map(sizes_of_row, (kernel_size, stride or kernel_size)), padding_of_row(padding)
    return _as_row(avg_pool2d, x, *window, ceil_mode, exclusive)


def adaptive_avg_pool1d(x: Variable, output_size: Any, name: Name = None) -> Any:
    return _as_row(adaptive_avg_pool2d, x, sizes_of_row(output_size))


def adaptive_max_pool1d(
    x: Variable, output_size: Any, return_mask: bool = False, name: Name = None
) -> Any:
    return _as_row(adaptive_max_pool2d, x, sizes_of_row(output_size), return_mask)

"""Pooling. A sequence is pooled as an image that is one row high."""

from collections.abc import Callable
from typing import Any

from fluidjax.fluid import layers
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layers.builder import apply, one_of
from fluidjax.fluid.layers.utils import convert_to_list
from fluidjax.fluid.toplevel.nn.functional.conv import padding_of_row, sizes_of_row

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_max_pool1d", "adaptive_max_pool2d",
    "avg_pool1d", "avg_pool2d", "max_pool1d", "max_pool2d",
]  # fmt: skip

Name = str | None


def max_pool2d(
    x: Variable,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    name: Name = None,
) -> Variable:
    one_of("return_mask", return_mask, False)
    options: dict[str, Any] = {"ceil_mode": ceil_mode, "name": name, "data_format": data_format}
    return layers.pool2d(x, kernel_size, "max", stride or kernel_size, padding, **options)


def avg_pool2d(
    x: Variable,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: None = None,
    data_format: str = "NCHW",
    name: Name = None,
) -> Variable:
    one_of("divisor_override", divisor_override, None)
    options: dict[str, Any] = {
        "ceil_mode": ceil_mode,
        "exclusive": exclusive,
        "data_format": data_format,
    }
    return layers.pool2d(
        x, kernel_size, "avg", stride or kernel_size, padding, name=name, **options
    )


def _sizes(output_size: Any, own: tuple[int, ...]) -> list[int]:
    """None keeps the size that an axis has."""
    if isinstance(output_size, list | tuple) and None in output_size:
        output_size = [size or kept for size, kept in zip(output_size, own, strict=True)]
    return convert_to_list(output_size, 2, "output_size")


def adaptive_avg_pool2d(
    x: Variable, output_size: Any, data_format: str = "NCHW", name: Name = None
) -> Variable:
    own = x.shape[2:] if data_format == "NCHW" else x.shape[1:3]
    attrs = {"ksize": _sizes(output_size, own), "data_format": data_format}
    return apply("pool2d", name, X=x, pooling_type="avg", adaptive=True, **attrs)


def adaptive_max_pool2d(
    x: Variable, output_size: Any, return_mask: bool = False, name: Name = None
) -> Any:
    sizes = _sizes(output_size, x.shape[2:])
    found = layers.adaptive_pool2d(x, sizes, "max", require_index=True, name=name)
    return found if return_mask else found[0]


def _as_row(pool: Callable[..., Variable], x: Variable, *args: Any, **kwargs: Any) -> Variable:
    return layers.squeeze(pool(layers.unsqueeze(x, [2]), *args, **kwargs), [2])


def max_pool1d(
    x: Variable,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    name: Name = None,
) -> Variable:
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
) -> Variable:
    window = *map(sizes_of_row, (kernel_size, stride or kernel_size)), padding_of_row(padding)
    return _as_row(avg_pool2d, x, *window, ceil_mode, exclusive)


def adaptive_avg_pool1d(x: Variable, output_size: Any, name: Name = None) -> Variable:
    return _as_row(adaptive_avg_pool2d, x, sizes_of_row(output_size))


def adaptive_max_pool1d(
    x: Variable, output_size: Any, return_mask: bool = False, name: Name = None
) -> Variable:
    one_of("return_mask", return_mask, False)
    return _as_row(adaptive_max_pool2d, x, sizes_of_row(output_size))

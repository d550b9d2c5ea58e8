"""Convolution of NHWC images with HWIO filters, by whichever method suits the shapes."""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Literal

import jax.numpy as jnp
from jax import Array, lax

from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE
from fluidjax.ops.traits import Product
from fluidjax.ops.tuning import TUNED
from fluidjax.ops.windows import Padding, PaddingAlgorithm, dilated, require_fit, resolve_padding
from fluidjax.values.arrays import namespace

# Past this many taps, unrolling a depthwise filter costs more to compile than it saves.
_MOST_TAPS = 49


@op("relayout", rows=ROW_WISE, folds=True, internal=True)
def relayout(x: Array, *, axis: Sequence[int]) -> Array:
    """A transpose that, unlike Fluid's, keeps the LoD."""
    if x.ndim != len(axis):
        raise ValueError(f"a convolution needs {len(axis)} dimensions here, not {x.ndim}")
    return namespace(x).transpose(x, axis)


@op(
    "conv2d_channels_last",
    inputs="Input Filter",
    outputs="Output",
    rows=ROW_WISE,
    ignores="data_format",
    product=Product("Input Filter"),
    internal=True,
)
def conv2d_channels_last(
    x: Array,
    kernel: Array,
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
    fuse_relu_before_depthwise_conv: bool = False,
    filter_format: Literal["HWIO", "OIHW"] = "HWIO",
    for_xla: bool = True,
) -> Array:
    hwio = kernel.transpose(2, 3, 1, 0) if filter_format == "OIHW" else kernel
    if fuse_relu_before_depthwise_conv:
        x = jnp.where(x <= 0, 0, x)
    height, width, inputs, _ = hwio.shape
    if x.shape[-1] != inputs * groups:
        raise ValueError(
            f"the input has {x.shape[-1]} channels, "
            f"but the filter takes {groups} group(s) of {inputs}"
        )
    padding = resolve_padding(paddings, padding_algorithm, x.shape[1:3], (height, width), strides)
    dilations = (1, 1) if padding_algorithm == "SAME" else dilations
    require_fit(x.shape[1:3], dilated((height, width), dilations), padding)

    if TUNED and groups == height == width == 1:
        (pixels,) = _taps(x, (1, 1), strides, padding, dilations)
        matrix = kernel.reshape(-1, inputs).T if filter_format == "OIHW" else hwio[0, 0]
        return (pixels.reshape(-1, inputs) @ matrix).reshape(*pixels.shape[:3], hwio.shape[3])
    if TUNED and for_xla and _is_small_depthwise(hwio, groups):
        taps = _taps(x, (height, width), strides, padding, dilations)
        products: Iterator[Array] = map(operator.mul, taps, hwio.reshape(-1, groups))
        return functools.reduce(operator.add, products)
    return lax.conv_general_dilated(
        x,
        hwio,
        strides,
        padding,
        rhs_dilation=dilations,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=groups,
    )


def _is_small_depthwise(kernel: Array, groups: int) -> bool:
    height, width, inputs, outputs = kernel.shape
    return inputs == 1 and outputs == groups > 1 and height * width <= _MOST_TAPS


def _taps(
    x: Array,
    window: Sequence[int],
    strides: Sequence[int],
    padding: Padding,
    dilations: Sequence[int],
) -> list[Array]:
    """For each cell of the window, the pixels that it meets."""
    if any(map(any, padding)):
        x = jnp.pad(x, ((0, 0), *padding, (0, 0)))
    spans = [
        n - extent + 1 for n, extent in zip(x.shape[1:3], dilated(window, dilations), strict=True)
    ]
    corners = itertools.product(
        *(range(0, n * d, d) for n, d in zip(window, dilations, strict=True))
    )
    return [
        lax.slice(
            x, (0, i, j, 0), (x.shape[0], i + spans[0], j + spans[1], x.shape[3]), (1, *strides, 1)
        )
        for i, j in corners
    ]

"""The geometry that convolution, pooling and the other image ops share."""

from collections.abc import Sequence
from typing import Literal, TypeAlias, TypeVar

import jax
from jax import Array

from fluidjax.values.arrays import is_comparable

Layout: TypeAlias = Literal["NCHW", "NHWC", "NCDHW", "NDHWC", "AnyLayout"]
PaddingAlgorithm: TypeAlias = Literal["EXPLICIT", "SAME", "VALID"]
Padding: TypeAlias = tuple[tuple[int, int], ...]
Item = TypeVar("Item")


def is_channels_last(layout: str) -> bool:
    return layout in ("NHWC", "NDHWC")


def channel_axis(x: Array, layout: str) -> int:
    return x.ndim - 1 if is_channels_last(layout) else 1


def spatial_axes(x: Array, layout: str) -> tuple[int, ...]:
    return tuple(range(1, x.ndim - 1) if is_channels_last(layout) else range(2, x.ndim))


def spatial_shape(x: Array, layout: str) -> tuple[int, ...]:
    return tuple(x.shape[axis] for axis in spatial_axes(x, layout))


def for_all_axes(spatial: Sequence[Item], other: Item, layout: str) -> tuple[Item, ...]:
    """Extend one item per spatial axis with `other`, for the batch and the channels."""
    return (other, *spatial, other) if is_channels_last(layout) else (other, other, *spatial)


def along(vector: Array, axis: int, ndim: int) -> Array:
    """Reshape `vector` to broadcast along one axis of an array of rank `ndim`."""
    if axis == ndim - 1:
        return vector.ravel()
    return vector.reshape([vector.size if index == axis else 1 for index in range(ndim)])


def require_spatial(x: Array, **attributes: Sequence[int]) -> None:
    """Each attribute must have one positive entry per spatial axis of `x`."""
    for name, sizes in attributes.items():
        if len(sizes) != x.ndim - 2 or any(is_comparable(n) and n < 1 for n in sizes):
            raise ValueError(
                f"an input of rank {x.ndim} needs {x.ndim - 2} positive {name}, not {list(sizes)}"
            )


def require_fit(sizes: Sequence[int], window: Sequence[int], padding: Padding) -> None:
    """XLA would give an empty result for a window that is larger than the padded input."""
    for size, extent, pair in zip(sizes, window, padding, strict=True):
        slack = size + sum(pair) - extent
        if is_comparable(slack) and slack < 0:
            raise ValueError(
                f"a window of {list(window)} does not fit {list(sizes)} padded by {list(padding)}"
            )


def dilated(kernel: Sequence[int], dilations: Sequence[int]) -> tuple[int, ...]:
    """The extent of a kernel once it is dilated."""
    if all(step == 1 for step in dilations):
        return tuple(kernel)
    return tuple((size - 1) * step + 1 for size, step in zip(kernel, dilations, strict=True))


def resolve_padding(
    paddings: Sequence[int],
    algorithm: PaddingAlgorithm,
    sizes: Sequence[int],
    window: Sequence[int],
    strides: Sequence[int],
) -> Padding:
    """The padding before and after each spatial axis."""
    if algorithm == "VALID":
        return ((0, 0),) * len(sizes)
    if algorithm == "SAME":
        totals = (
            jax.core.max_dim(extent - 1 - (size - 1) % stride, 0)
            for size, extent, stride in zip(sizes, window, strides, strict=True)
        )
        return tuple((total // 2, total - total // 2) for total in totals)
    if len(paddings) == len(sizes):
        return tuple((amount, amount) for amount in paddings)
    if len(paddings) == 2 * len(sizes):
        return tuple(zip(paddings[::2], paddings[1::2], strict=True))
    raise ValueError(f"paddings needs {len(sizes)} or {2 * len(sizes)} entries: {list(paddings)}")

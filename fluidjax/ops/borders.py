"""Adding a border around a tensor."""

from collections.abc import Sequence
from typing import Literal

import jax.numpy as jnp
from jax import Array, lax

from fluidjax.ops.checks import check
from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE, RowWise
from fluidjax.ops.traits import ChannelsLast
from fluidjax.values.arrays import is_comparable

_TOO_WIDE = "a reflected border must be narrower than the input"


def _pairs(paddings: Sequence[int], axes: int) -> list[tuple[int, int]]:
    if len(paddings) != 2 * axes:
        raise ValueError(f"paddings needs {2 * axes} entries, but is {list(paddings)}")
    return list(zip(paddings[::2], paddings[1::2], strict=True))


def _pad(x: Array, widths: Sequence[tuple[int, int]], mode: str, value: float | Array) -> Array:
    if mode == "constant":
        return lax.pad(x, jnp.asarray(value).astype(x.dtype), [(*pair, 0) for pair in widths])
    if not all(map(is_comparable, x.shape)):
        return _pad_by_index(x, widths, mode)
    if mode == "reflect" and any(
        max(w) >= size > 0 for w, size in zip(widths, x.shape, strict=True)
    ):
        raise ValueError(_TOO_WIDE)
    added = [(max(before, 0), max(after, 0)) for before, after in widths]
    x = jnp.pad(x, added, {"replicate": "edge", "circular": "wrap"}.get(mode, mode))
    # A negative width crops, but the opposite border is still made from the whole input.
    return x[tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in widths)]


def _pad_by_index(x: Array, widths: Sequence[tuple[int, int]], mode: str) -> Array:
    """For symbolic sizes, which `jnp.pad` would have to compare with the widths."""
    for axis, (before, after) in enumerate(widths):
        if before or after:
            size, at = (
                jnp.asarray(x.shape[axis]),
                jnp.arange(x.shape[axis] + before + after) - before,
            )
            if mode == "reflect":
                check(max(before, after) < size, _TOO_WIDE)
                at = size - 1 - abs(size - 1 - abs(at))
            x = jnp.take(x, at % size if mode == "circular" else at, axis, mode="clip")
    return x


@op(
    "pad", rows=RowWise(when=lambda x, *, paddings, **_: not any(paddings[:2]), lod_otherwise=False)
)
def pad(x: Array, *, paddings: Sequence[int], pad_value: float | Array = 0.0) -> Array:
    return _pad(x, _pairs(paddings, x.ndim), "constant", pad_value)


@op("pad_constant_like", inputs="X Y", lod="Out", contents={"X": "shape"})
def pad_constant_like(like: Array, y: Array, *, pad_value: float = 0.0) -> Array:
    widths = [(0, whole - size) for whole, size in zip(like.shape, y.shape, strict=True)]
    if any(width < 0 for _, width in widths):
        raise ValueError("Y must not be larger than X along any axis")
    return _pad(y, widths, "constant", pad_value)


def _around_image(spatial: list[tuple[int, int]], data_format: str) -> list[tuple[int, int]]:
    return [(0, 0), (0, 0), *spatial] if data_format[1] == "C" else [(0, 0), *spatial, (0, 0)]


@op(
    "pad2d",
    rows=ROW_WISE,
    overrides={"paddings": "Paddings"},
    layout=ChannelsLast(attribute="data_format"),
)
def pad2d(
    x: Array,
    *,
    paddings: Sequence[int],
    pad_value: float = 0.0,
    mode: Literal["constant", "reflect", "edge"] = "constant",
    data_format: Literal["NCHW", "NHWC"] = "NCHW",
) -> Array:
    """The paddings are top, bottom, left, right."""
    return _pad(x, _around_image(_pairs(paddings, 2), data_format), mode, pad_value)


@op("pad3d", rows=ROW_WISE, overrides={"paddings": "Paddings"})
def pad3d(
    x: Array,
    *,
    paddings: Sequence[int],
    value: float = 0.0,
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    data_format: Literal["NCDHW", "NDHWC"] = "NCDHW",
) -> Array:
    """The paddings are left, right, top, bottom, front, back."""
    return _pad(x, _around_image(_pairs(paddings, 3)[::-1], data_format), mode, value)

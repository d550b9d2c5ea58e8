"""Resizing by interpolation, one spatial axis at a time.

Source positions are worked out in float32, as Fluid does: rounding decides which cell is nearest.
"""

import fractions
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE
from fluidjax.ops.specs import OpSignature, OutputSpecs, image_like, needs_shapes
from fluidjax.ops.traits import ChannelsLast
from fluidjax.ops.versions import FLUID, PADDLE_3_3
from fluidjax.ops.windows import Layout, along, require_spatial, spatial_axes, spatial_shape
from fluidjax.values.arrays import is_comparable, is_inexact, namespace

Method: TypeAlias = Literal["nearest", "linear", "bilinear", "trilinear", "bicubic"]
# The cells that each new cell reads along one axis, with their weights.
Taps: TypeAlias = list[tuple[Any, Any]]
# The free parameter of Keys's cubic kernel.
SHARPNESS = -0.75

interpolation_op = functools.partial(
    op,
    rows=ROW_WISE,
    lod="",
    overrides={"size_tensor": "SizeTensor*", "out_size": "OutSize", "scale": "Scale"},
    layout=ChannelsLast(attribute="data_layout"),
)


def _scaled(size: int, scale: float) -> int:
    ratio = fractions.Fraction(scale).limit_denominator(1024)
    # A size may stay open if integers give the same as float32 does.
    if is_comparable(size):
        agree = not isinstance(size, int) and ratio == scale and size * ratio.numerator < 2**24
    else:
        sizes = np.arange(2**15)
        rounded = (sizes.astype(np.float32) * np.float32(scale)).astype(int)
        agree = np.array_equal(rounded, sizes * ratio.numerator // ratio.denominator)
    if not agree:
        return int(np.float32(int(size)) * np.float32(scale))
    return size * ratio.numerator // ratio.denominator


def _positions(size: int, new_size: int, scale: float, corners: bool, centres: bool) -> Any:
    """Where each new cell lies along the old axis. They are NumPy values unless symbolic."""
    xp: Any = np if isinstance(size, int) and isinstance(new_size, int) else jnp
    old, new = xp.asarray(size).astype(np.float32), xp.asarray(new_size).astype(np.float32)
    if corners:
        step = (old - 1) / xp.maximum(new - 1, 1)
    else:
        step = np.float32(1 / scale) if scale > 0 else old / new
    step, cells = xp.where(new > 1, step, np.float32(0)), xp.arange(new_size, dtype=np.float32)
    return step.astype(float) * (cells + 0.5) - 0.5 if centres and not corners else step * cells


def _linear_taps(positions: Any) -> Taps:
    xp = namespace(positions)
    positions = xp.maximum(positions, 0).astype(np.float32)
    left = xp.floor(positions)
    return [(left, 1 - (positions - left)), (left + 1, positions - left)]


def _keys(distance: Any, sharpness: float) -> Any:
    near = ((sharpness + 2) * distance - (sharpness + 3)) * distance**2 + 1
    far = sharpness * (((distance - 5) * distance + 8) * distance - 4)
    return namespace(distance).where(distance <= 1, near, far * (distance < 2))


def _cubic_taps(positions: Any) -> Taps:
    left = namespace(positions).floor(positions)
    return [(left + n, _keys(abs(positions - left - n), SHARPNESS)) for n in (-1, 0, 1, 2)]


def _take(x: Array, cells: Any, axis: int) -> Array:
    return jnp.take(x, cells.astype(np.int32), axis, mode="clip")


def _nearest(x: Array, cells: Any, axis: int) -> Array:
    if isinstance(cells, np.ndarray):
        times = len(cells) // x.shape[axis]
        # A plain repetition is a broadcast, and its gradient a sum rather than a scatter.
        if np.array_equal(cells, np.arange(x.shape[axis]).repeat(times)):
            return jnp.repeat(x, times, axis)
    return _take(x, cells, axis)


def _blend(x: Array, taps: dict[int, Taps]) -> Array:
    for axis in reversed(taps):
        terms = [
            _take(x, at, axis) * along(w.astype(x.dtype), axis, x.ndim) for at, w in taps[axis]
        ]
        x = sum(terms[1:], terms[0])
    return x


def _blend_integers(x: Array, taps: dict[int, Taps]) -> Array:
    """Add up the corners in Fluid's order, since truncation shows every last rounding error."""
    corners = list(itertools.product(*taps.values()))
    if len(taps) == 2:
        corners = [corner[::-1] for corner in itertools.product(*reversed(taps.values()))]
    total = jnp.zeros((), np.float32)
    for corner in corners:
        term = x.astype(np.float32)
        for axis, (at, weight) in zip(taps, corner, strict=True):
            term = _take(term, at, axis) * along(weight, axis, x.ndim)
        total += jnp.where(term == 0, 0, term)  # The selection keeps XLA from fusing into an FMA.
    return total.astype(x.dtype)


def _resize(
    x: Array,
    sizes: Sequence[int],
    scales: Sequence[float],
    method: Method,
    corners: bool,
    align_mode: int,
    layout: str,
) -> Array:
    require_spatial(x, sizes=sizes)
    if tuple(sizes) == spatial_shape(x, layout):
        return x
    centres = method == "bicubic" or (method != "nearest" and align_mode == 0)
    positions = {
        axis: _positions(x.shape[axis], size, scale, corners, centres)
        for axis, size, scale in zip(spatial_axes(x, layout), sizes, scales, strict=True)
    }
    if method == "nearest":
        for axis, at in reversed(positions.items()):
            x = _nearest(x, (at.astype(float) + 0.5 * corners).astype(np.int32), axis)
        return x
    if method == "bicubic":
        precision = jnp.promote_types(x.dtype, np.float32)
        taps = {axis: _cubic_taps(at.astype(precision)) for axis, at in positions.items()}
    else:
        taps = {axis: _linear_taps(at) for axis, at in positions.items()}
    return _blend(x, taps) if is_inexact(x) else _blend_integers(x, taps)


@needs_shapes
def _resize_shape(op: OpSignature) -> OutputSpecs:
    """Sizes stated beside a tensor of them are a promise of what it will hold."""
    sizes = [op.attrs[f"out_{axis}"] for axis in "dhw"[5 - len(op["X"].shape) :]]
    if max(sizes) <= 0 or (op.attrs["scale"] > 0 and "SizeTensor" not in op):
        return op.traced()
    return {"Out": image_like(op["X"], op.attrs["data_layout"], sizes)}


@interpolation_op(
    "nearest_interp linear_interp bilinear_interp trilinear_interp bicubic_interp",
    shape=_resize_shape,
)
def interpolate(
    x: Array,
    *,
    interp_method: Method = "bilinear",
    size_tensor: Sequence[int] = (),
    out_size: Sequence[int] = (),
    scale: float = 0.0,
    out_d: int = 0,
    out_h: int = 0,
    out_w: int = 0,
    align_corners: bool = True,
    align_mode: int = 1,
    data_layout: Layout = "NCHW",
) -> Array:
    """The new size is the first one given, in the order of the parameters."""
    old = spatial_shape(x, data_layout)
    stated = [_scaled(n, scale) for n in old] if scale > 0 else [out_d, out_h, out_w][-len(old) :]
    sizes = size_tensor or out_size or stated
    return _resize(x, sizes, [0] * len(old), interp_method, align_corners, align_mode, data_layout)


@interpolation_op(
    "nearest_interp_v2 linear_interp_v2 bilinear_interp_v2 trilinear_interp_v2 bicubic_interp_v2"
)
def interpolate_v2(
    x: Array,
    *,
    interp_method: Method = "bilinear",
    size_tensor: Sequence[int] = (),
    out_size: Sequence[int] = (),
    scale: Sequence[float] = (),
    out_d: int = 0,
    out_h: int = 0,
    out_w: int = 0,
    align_corners: bool = True,
    align_mode: int = 1,
    data_layout: Layout = "NCHW",
    paddle_version: int = FLUID,
) -> Array:
    """There is a scale for each axis, and it sets the step between samples as well as the size."""
    old, stated = spatial_shape(x, data_layout), [out_d, out_h, out_w]
    sizes, scales = _sizes_v2(old, size_tensor, out_size, scale, stated, paddle_version)
    return _resize(x, sizes, scales, interp_method, align_corners, align_mode, data_layout)


def _sizes_v2(
    old: Sequence[int],
    size_tensor: Sequence[int],
    out_size: Sequence[int],
    scale: Sequence[float],
    stated: Sequence[int],
    paddle_version: int,
) -> tuple[Sequence[int], list[float]]:
    """The new sizes, and each axis's scale, which is 0 if it has none."""
    stated, scales = stated[-len(old) :], [0.0] * len(old)
    if scale and min(scale) > 0 and not size_tensor:
        scales = list(scale) * len(old) if len(scale) == 1 else list(scale)
        if len(scales) != len(old):
            raise ValueError(f"scale needs 1 or {len(old)} entries, not {scales}")
        # From Paddle 3.3 on, a scale may be a double, and the product then is one too.
        stated = [
            int(int(size) * factor)
            if paddle_version >= PADDLE_3_3 and factor != float(np.float32(factor))
            else _scaled(size, factor)
            for size, factor in zip(old, scales, strict=True)
        ]
    return size_tensor or out_size or stated, scales


def _filter_taps(size: int, new_size: int, scale: float, corners: bool, is_cubic: bool) -> Taps:
    """Pillow's filters: they widen as the image shrinks, and end at its edges."""
    step = 1 / scale if scale > 0 else size / new_size
    if corners:
        step = (size - 1) / (new_size - 1) if new_size > 1 else 0.0
    centres, width = step * (np.arange(new_size) + 0.5), max(step, 1.0)
    reach = width * (2 if is_cubic else 1)
    cells = np.floor(centres - reach + 0.5) + np.arange(2 * math.ceil(reach) + 1)[:, None]
    distances = abs(cells + 0.5 - centres) / width
    weights = _keys(distances, -0.5) if is_cubic else np.maximum(1 - distances, 0)
    weights *= (cells >= 0) & (cells < size)
    totals = weights.sum(0)
    return list(zip(cells, weights / np.where(totals, totals, 1), strict=True))


@interpolation_op("interp_antialias")
def interpolate_antialiased(
    x: Array,
    *,
    interp_method: Literal["bilinear", "bicubic"] = "bilinear",
    size_tensor: Sequence[int] = (),
    out_size: Sequence[int] = (),
    scale: Sequence[float] = (),
    out_d: int = 0,
    out_h: int = 0,
    out_w: int = 0,
    align_corners: bool = False,
    data_layout: Layout = "NCHW",
) -> Array:
    """Paddle 3.3's `interpolate(antialias=True)`."""
    old, stated = spatial_shape(x, data_layout), [out_d, out_h, out_w]
    sizes, scales = _sizes_v2(old, size_tensor, out_size, scale, stated, PADDLE_3_3)
    require_spatial(x, sizes=sizes)
    if not is_inexact(x):
        raise ValueError(f"only floats can be resized with antialiasing, not {x.dtype}")
    is_cubic = interp_method == "bicubic"
    taps = {
        axis: _filter_taps(int(x.shape[axis]), int(size), factor, align_corners, is_cubic)
        for axis, size, factor in zip(spatial_axes(x, data_layout), sizes, scales, strict=True)
    }
    return _blend(x, taps)

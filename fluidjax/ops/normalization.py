"""Normalisation within each sample, and of weights."""

import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.axes import positive_axis
from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE, RowWise
from fluidjax.ops.surrogates import second_gradient, with_slope
from fluidjax.ops.traits import ChannelsLast
from fluidjax.ops.versions import FLUID, PADDLE_2_6
from fluidjax.ops.windows import Layout, along, channel_axis


def _standardize(
    x: Array, axes: tuple[int, ...], epsilon: float, *, constant_mean: bool = False
) -> tuple[Array, Array, Array]:
    """`x` at zero mean and unit variance over `axes`, and those moments, in 32 bits or more."""
    x = x.astype(jnp.promote_types(x.dtype, np.float32))
    mean = (lax.stop_gradient(x) if constant_mean else x).mean(axes, keepdims=True)
    variance = jnp.square(x - mean).mean(axes, keepdims=True)
    return (x - mean) * lax.rsqrt(variance + epsilon), mean.squeeze(axes), variance.squeeze(axes)


def _scale_and_shift(
    x: Array, scale: Array | None, bias: Array | None, shape: tuple[int, ...]
) -> Array:
    if any(array is not None and array.size != math.prod(shape) for array in (scale, bias)):
        raise ValueError(f"Scale and Bias must have {math.prod(shape)} entries each")
    x = x if scale is None else x * scale.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


def _per_channel(x: Array, axis: int) -> tuple[int, ...]:
    return (x.shape[axis],) + (1,) * (x.ndim - axis - 1)


def _has_moments_per_row(*_: Any, begin_norm_axis: int, paddle_version: int, **__: Any) -> bool:
    return begin_norm_axis == 1 or (begin_norm_axis > 1 and paddle_version >= PADDLE_2_6)


@op(
    "layer_norm",
    inputs="X Scale? Bias?",
    outputs="Y Mean Variance",
    rows=RowWise(when=_has_moments_per_row),
)
def layer_norm(
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
    paddle_version: int = FLUID,
) -> tuple[Array, Array, Array]:
    if not 0 <= begin_norm_axis < x.ndim:
        raise ValueError(f"begin_norm_axis {begin_norm_axis} is not an axis of X")
    y, mean, variance = _standardize(x, tuple(range(begin_norm_axis, x.ndim)), epsilon)
    y = _scale_and_shift(y, scale, bias, x.shape[begin_norm_axis:])
    if paddle_version < PADDLE_2_6:  # the moments are flat until then
        mean, variance = mean.ravel(), variance.ravel()
    return y.astype(x.dtype), mean, variance


def _plus(x: Array, *addends: Array | None) -> Array:
    return sum((addend for addend in addends if addend is not None), x)


def _is_quantised(*, quant_scale: float, **_: Any) -> str | None:
    return "its result is quantised to int8" if quant_scale > 0 else None


_residual_norm_op = functools.partial(
    op,
    inputs="x bias? residual? norm_weight? norm_bias?",
    outputs="out residual_out",
    ignores="quant_round_type quant_max_bound quant_min_bound",
    supports=_is_quantised,
)


@_residual_norm_op("fused_bias_residual_layernorm")
def residual_layer_norm(
    x: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
    residual_alpha: float = 1.0,
    quant_scale: float = -1.0,
) -> tuple[Array, Array]:
    """The norm, and the sum that it is of."""
    if scale is None and shift is None:
        raise ValueError("it has neither norm_weight nor norm_bias")
    total = _plus(x, bias, None if residual is None else residual * residual_alpha)
    y, *_ = layer_norm(total, scale, shift, epsilon=epsilon, begin_norm_axis=begin_norm_axis)
    return y, total


@_residual_norm_op("rms_norm")
def rms_norm(
    x: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
    quant_scale: float = -1.0,
) -> tuple[Array, Array]:
    """The norm, and the sum that it is of."""
    total, first = _plus(x, bias, residual), positive_axis(begin_norm_axis, x.ndim)
    y = total.astype(jnp.promote_types(x.dtype, np.float32))
    y *= lax.rsqrt(jnp.square(y).mean(tuple(range(first, x.ndim)), keepdims=True) + epsilon)
    return _scale_and_shift(y, scale, shift, x.shape[first:]).astype(x.dtype), total


@op("group_norm", inputs="X Scale? Bias?", outputs="Y Mean Variance", rows=ROW_WISE)
def group_norm(
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_layout: Layout = "NCHW",
    constant_mean: bool = False,
) -> tuple[Array, Array, Array]:
    """`constant_mean` is not Paddle's. It asks for the gradient that Fluid has without a scale."""
    axis = channel_axis(x, data_layout)
    if groups < 1 or x.shape[axis] % groups:
        raise ValueError(f"{x.shape[axis]} channels do not divide into {groups} groups")
    grouped = x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])
    within = tuple(index for index in range(1, grouped.ndim) if index != axis)
    y, mean, variance = _standardize(grouped, within, epsilon, constant_mean=constant_mean)
    y = _scale_and_shift(y.reshape(x.shape), scale, bias, _per_channel(x, axis))
    return y.astype(x.dtype), mean, variance


@op("instance_norm", inputs="X Scale? Bias?", outputs="Y SavedMean SavedVariance", lod="Y")
def instance_norm(
    x: Array, scale: Array | None = None, bias: Array | None = None, *, epsilon: float = 1e-5
) -> tuple[Array, Array, Array]:
    y, mean, variance = _standardize(x, tuple(range(2, x.ndim)), epsilon)
    y = _scale_and_shift(y, scale, bias, _per_channel(x, 1))
    return y.astype(x.dtype), mean.ravel(), lax.rsqrt(variance + epsilon).ravel()


@op(
    "instance_norm_grad_grad",
    inputs="X Scale? DY DDX? DDScale? DDBias?",
    outputs="DX DScale DDY",
    ignores="SavedMean SavedVariance",
)
def instance_norm_grad_grad(
    x: Array,
    scale: Array | None,
    dy: Array,
    ddx: Array | None = None,
    ddscale: Array | None = None,
    ddbias: Array | None = None,
    *,
    epsilon: float = 1e-5,
) -> tuple[Array, Array, Array]:
    def forward(x: Array, scale: Array, bias: Array) -> Array:
        return instance_norm(x, scale, bias, epsilon=epsilon)[0]

    scale = jnp.ones(x.shape[1], x.dtype) if scale is None else scale
    primals = (x, scale, jnp.zeros_like(scale))
    dx, dscale, _, ddy = second_gradient(forward, primals, dy, (ddx, ddscale, ddbias))
    return dx, dscale, ddy


@op("lrn", outputs="Out MidOut", rows=ROW_WISE)
def lrn(
    x: Array,
    *,
    n: int = 5,
    k: float = 2.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
    data_format: Layout = "AnyLayout",
) -> tuple[Array, Array]:
    """Local response normalisation, over `n` neighbouring channels."""
    if n < 1 or n % 2 == 0:
        raise ValueError(f"n must be positive and odd, not {n}")
    window = [n if axis == channel_axis(x, data_format) else 1 for axis in range(x.ndim)]
    energy = k + alpha * lax.reduce_window(x * x, 0.0, lax.add, window, (1,) * x.ndim, "SAME")
    return x * energy**-beta, energy


@op(
    "affine_channel",
    inputs="X Scale Bias",
    rows=ROW_WISE,
    layout=ChannelsLast(
        attribute="data_layout", when=lambda data_layout, **_: data_layout == "NCHW"
    ),
)
def affine_channel(
    x: Array, scale: Array, bias: Array, *, data_layout: Layout = "AnyLayout"
) -> Array:
    # Unlike the other ops, this one takes AnyLayout to mean that channels come last.
    axis = 1 if data_layout in ("NCHW", "NCDHW") else x.ndim - 1
    if not scale.size == bias.size == x.shape[axis]:
        raise ValueError(f"Scale and Bias need one entry per channel ({data_layout})")
    return x * along(scale, axis, x.ndim) + along(bias, axis, x.ndim)


@op("spectral_norm", inputs="Weight U V", lod="Out", statistics="U V")
def spectral_norm(
    weight: Array, u: Array, v: Array, *, dim: int = 0, power_iters: int = 1, eps: float = 1e-12
) -> Array:
    """Divide by the largest singular value, with Fluid's elementwise rule for the gradient."""
    moved = jnp.moveaxis(weight, dim, 0)
    matrix, u, v = moved.reshape(moved.shape[0], -1), u.ravel(), v.ravel()
    if matrix.shape != (u.size, v.size):
        raise ValueError(f"U and V must have {matrix.shape[0]} and {matrix.shape[1]} entries")
    for _ in range(power_iters):
        v = u @ matrix
        v /= jnp.linalg.norm(v) + eps
        u = matrix @ v
        u /= jnp.linalg.norm(u) + eps
    sigma = u @ matrix @ v
    slope = (1 - jnp.outer(u, v) * matrix.sum() / sigma) / sigma
    return with_slope(weight / sigma, weight, jnp.moveaxis(slope.reshape(moved.shape), 0, dim))

"""Normalisation by statistics of the whole batch. Padded rows are left out of them."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fluidjax.ops.registry import op
from fluidjax.ops.rows import as_ragged
from fluidjax.ops.surrogates import second_gradient
from fluidjax.ops.traits import ChannelsLast
from fluidjax.ops.windows import Layout, along, channel_axis
from fluidjax.values import Ragged
from fluidjax.values.arrays import is_comparable, per_row
from fluidjax.values.ragged import rows_like, values_of


def is_frozen(is_test: bool, use_global_stats: bool, trainable_statistics: bool, **_: Any) -> bool:
    """Whether batch norm uses its running statistics, rather than measure the batch."""
    return use_global_stats or (is_test and not trainable_statistics)


batch_norm_op = functools.partial(
    op,
    inputs="X Scale? Bias? Mean Variance",
    outputs="Y MeanOut VarianceOut SavedMean SavedVariance",
    lod="Y",
    overrides={"momentum": "MomentumTensor"},
    statistics="Mean Variance",
    frozen=is_frozen,
    layout=ChannelsLast(attribute="data_layout"),
    pools_batch=lambda use_sync_bn=False, **rest: use_sync_bn and not is_frozen(**rest),
)


class Normalized(NamedTuple):
    y: Ragged | Array
    running_mean: Array
    running_variance: Array
    mean: Array
    inverse_deviation: Array


def _channel_mean(x: Array, mask: Array | None, axis: int, axis_name: str) -> Array:
    """The mean of each channel over the real rows, on all the devices of `axis_name`."""
    others = tuple(index for index in range(x.ndim) if index != axis)
    rows = x.shape[0] if mask is None else mask.sum()
    count = jnp.asarray(rows * math.prod(x.shape[index] for index in others[1:]), x.dtype)
    total = (x if mask is None else jnp.where(per_row(mask, x), x, 0)).sum(others, keepdims=True)
    if axis_name:
        total, count = lax.psum((total, count), axis_name)
    return total / jnp.maximum(count, 1)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _standardize(
    axis: int, axis_name: str, epsilon: float, mask: Any, x: Array, scale: Array, bias: Array
) -> tuple[Array, Array, Array]:
    mean = _channel_mean(x, mask, axis, axis_name)
    variance = _channel_mean(jnp.square(x - mean), mask, axis, axis_name)
    return (x - mean) * (scale * lax.rsqrt(variance + epsilon)) + bias, mean, variance


@_standardize.defjvp
def _standardize_jvp(
    axis: int, axis_name: str, epsilon: float, primals: Sequence[Any], tangents: Sequence[Array]
) -> tuple[tuple[Array, Array, Array], tuple[Array, Array, Array]]:
    # Arranged so that its transpose makes two reductions over the batch, and no more.
    (mask, x, scale, _), (_, dx, dscale, dbias) = primals, tangents
    y, mean, variance = _standardize(axis, axis_name, epsilon, *primals)
    centred, inverse = x - mean, lax.rsqrt(variance + epsilon)
    gain = scale * inverse
    dmean = _channel_mean(dx, mask, axis, axis_name)
    dvariance = 2 * _channel_mean(dx * centred, mask, axis, axis_name)
    dgain = dscale * inverse - gain * jnp.square(inverse) / 2 * dvariance
    dy = dx * gain + centred * dgain + (dbias - gain * dmean)
    return (y, mean, variance), (dy, dmean, dvariance)


@batch_norm_op("batch_norm")
@batch_norm_op("sync_batch_norm", pools_batch=lambda **attributes: not is_frozen(**attributes))
def batch_norm(
    x: Ragged | Array,
    scale: Array | None,
    bias: Array | None,
    mean: Array,
    variance: Array,
    *,
    momentum: float | Array = 0.9,
    epsilon: float = 1e-5,
    data_layout: Layout = "NCHW",
    is_test: bool = False,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
    axis_name: str = "",
) -> Normalized:
    """The statistics are pooled over the mapped axis `axis_name`, if one is named."""
    values, mask = (x.masked(), x.mask) if isinstance(x, Ragged) else (x, None)
    axis, rank = channel_axis(values, data_layout), values.ndim
    scale = jnp.ones_like(mean) if scale is None else scale
    bias = jnp.zeros_like(mean) if bias is None else bias
    if rank < 2 or any(x.size != values.shape[axis] for x in (scale, bias, mean, variance)):
        raise ValueError(f"Scale, Bias, Mean and Variance need one entry per {data_layout} channel")
    mean, variance = lax.stop_gradient((mean, variance))

    def finish(y: Array) -> Ragged | Array:
        y = y.astype(values.dtype)
        return rows_like(x, y if mask is None else jnp.where(per_row(mask, y), y, 0))

    if is_frozen(is_test, use_global_stats, trainable_statistics):
        inverse = lax.rsqrt(variance + epsilon)
        gain = scale * inverse
        y = values * along(gain, axis, rank) + along(bias - mean * gain, axis, rank)
        return Normalized(finish(y), mean, variance, mean, inverse)

    wide = jnp.promote_types(values.dtype, scale.dtype)
    affine = (along(array.astype(wide), axis, rank) for array in (scale, bias))
    y, *moments = _standardize(axis, axis_name, epsilon, mask, values.astype(wide), *affine)
    batch_mean, batch_variance = (lax.stop_gradient(moment).ravel() for moment in moments)
    keep = jnp.asarray(momentum, mean.dtype)
    width = math.prod(values.shape[1:])
    if (width == mean.size or not is_comparable(width)) and not axis_name:
        # A batch of one value per channel passes through, and leaves the statistics alone.
        lone = (as_ragged(x).num_rows == 1) & (jnp.asarray(width) == mean.size)
        y, keep = jnp.where(lone, values, y), jnp.where(lone, 1, keep)
    return Normalized(
        finish(y),
        (keep * mean + (1 - keep) * batch_mean).astype(mean.dtype),
        (keep * variance + (1 - keep) * batch_variance).astype(variance.dtype),
        batch_mean,
        lax.rsqrt(batch_variance + epsilon),
    )


@batch_norm_op("inplace_abn", attributes_of=batch_norm)
def inplace_abn(
    x: Ragged | Array,
    scale: Array | None,
    bias: Array | None,
    mean: Array,
    variance: Array,
    *,
    activation: Literal["", "identity", "leaky_relu", "elu"] = "",
    alpha: float = 0.1,
    **attributes: Any,
) -> Normalized:
    """Batch norm, then an activation."""
    result = batch_norm(x, scale, bias, mean, variance, **attributes)
    y = values_of(result.y)
    if activation == "leaky_relu":
        y = jnp.where(y > 0, y, alpha * y)
    elif activation == "elu":
        y = jax.nn.elu(y, alpha)
    return result._replace(y=rows_like(x, y))


@op(
    "batch_norm_grad_grad",
    inputs="X Scale DY DDX? DDScale? DDBias? Mean? Variance?",
    outputs="DX DScale DDY",
    ignores="SavedMean SavedVariance momentum",
)
def batch_norm_grad_grad(
    x: Array,
    scale: Array,
    dy: Array,
    ddx: Array | None = None,
    ddscale: Array | None = None,
    ddbias: Array | None = None,
    mean: Array | None = None,
    variance: Array | None = None,
    *,
    epsilon: float = 1e-5,
    data_layout: Layout = "NCHW",
    is_test: bool = False,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> tuple[Array, Array, Array]:
    frozen = is_frozen(is_test, use_global_stats, trainable_statistics)
    zeros = jnp.zeros_like(scale)
    if frozen and variance is None:
        raise ValueError("the running Variance is needed, since the statistics are frozen")
    running = (zeros if mean is None else mean, zeros if variance is None else variance)
    normalize = functools.partial(batch_norm, epsilon=epsilon, data_layout=data_layout)

    def forward(x: Array, scale: Array, bias: Array) -> Array:
        return values_of(normalize(x, scale, bias, *running, use_global_stats=frozen).y)

    dx, dscale, _, ddy = second_gradient(forward, (x, scale, zeros), dy, (ddx, ddscale, ddbias))
    return dx, dscale, ddy


@jax.custom_vjp
def _summarised(x: Array, statistics: Sequence[Array], summaries: Sequence[Array]) -> Array:
    """`x`. On the way back, `statistics` get the batch's `summaries` in place of a gradient."""
    return x


def _summarised_forward(
    x: Array, statistics: Sequence[Array], summaries: Sequence[Array]
) -> tuple[Array, Sequence[Array]]:
    return x, summaries


def _summarised_backward(summaries: Sequence[Array], dy: Array) -> tuple[Any, ...]:
    return dy, summaries, None


_summarised.defvjp(_summarised_forward, _summarised_backward)
_SUMMARIES = "BatchSize BatchSum BatchSquareSum"


@op(
    "data_norm",
    inputs="X BatchSize BatchSum BatchSquareSum scale_w? bias?",
    outputs="Y Means Scales",
    lod="Y",
    ignores="data_layout summary_decay_rate sync_stats",
    limits="The statistics learn through their gradients, as on Fluid's CPU.",
    statistics=_SUMMARIES,
    unchanged=_SUMMARIES,
)
def data_norm(
    x: Ragged | Array,
    size: Array,
    total: Array,
    square_total: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-4,
    slot_dim: int = -1,
    enable_scale_and_shift: bool = False,
) -> tuple[Ragged | Array, Array, Array]:
    """Normalise by accumulated statistics. A slot whose first value is zero is not shown."""
    values = x.masked() if isinstance(x, Ragged) else x
    if values.ndim != 2 or values.shape[1] != size.size or size.size % max(slot_dim, 1):
        raise ValueError(f"X must be a matrix with {size.size} columns, in whole slots")
    real = x.mask[:, None] if isinstance(x, Ragged) else True
    shown = jnp.broadcast_to(real, values.shape)
    if slot_dim > 0:
        shown &= jnp.repeat(jnp.abs(values[:, ::slot_dim]) >= 1e-7, slot_dim, 1)

    means, scales = lax.stop_gradient((total / size, jnp.sqrt(size / square_total)))
    y = (values - means) * scales
    if not enable_scale_and_shift:
        y = y - lax.stop_gradient(jnp.where(shown, 0, y))
    elif scale is None or bias is None:
        raise ValueError("enable_scale_and_shift needs the inputs scale_w and bias")
    else:
        y = jnp.where(shown, y * scale + bias, 0)

    count = shown.sum(0).astype(size.dtype)
    sums = jnp.where(shown, values, 0).sum(0)
    squares = jnp.where(shown, jnp.square(values - means), 0).sum(0)
    divisor = jnp.maximum(count, 1) if slot_dim > 0 else 1
    summaries = (count / divisor, sums / divisor, squares / divisor + count * epsilon)
    y = _summarised(y, (size, total, square_total), lax.stop_gradient(summaries))
    return rows_like(x, y), means, scales

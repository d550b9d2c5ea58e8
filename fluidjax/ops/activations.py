"""Activations. Each `where` is arranged so that a kink gets the slope that Fluid gives it."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array, lax

from fluidjax.ops.axes import positive_axis, spares_rows
from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE, RowWise
from fluidjax.ops.surrogates import with_gradient_of, with_slope
from fluidjax.ops.traits import POINTWISE, ChannelsLast
from fluidjax.ops.versions import FLUID, PADDLE_2, PADDLE_2_2, PADDLE_3_2


def clamp(x: Array, low: float | Array, high: float | Array) -> Array:
    """Like `jnp.clip`, but with no gradient at the bounds themselves."""
    return jnp.where(x <= low, low, jnp.where(x >= high, high, x))


@op("relu", rows=ROW_WISE, layout=POINTWISE)
def relu(x: Array) -> Array:
    return jnp.where(x <= 0, 0, x)


@op("leaky_relu", rows=ROW_WISE, layout=POINTWISE)
def leaky_relu(x: Array, *, alpha: float = 0.02, paddle_version: int = FLUID) -> Array:
    if paddle_version >= PADDLE_2:
        return jnp.where(x >= 0, x, alpha * x)
    if 0 <= alpha <= 1:
        return jnp.where(x > 0, x, alpha * x)
    # Fluid defines it as a maximum, and takes the slope from the sign of the result.
    y = jnp.maximum(x, alpha * x)
    return with_gradient_of(y, jnp.where(y > 0, x, alpha * x))


@op("relu6", rows=ROW_WISE, layout=POINTWISE)
def relu6(x: Array, *, threshold: float = 6.0) -> Array:
    return clamp(x, 0, threshold)


@op("brelu", rows=ROW_WISE, layout=POINTWISE)
def brelu(x: Array, *, t_min: float = 0.0, t_max: float = 24.0) -> Array:
    return clamp(x, t_min, t_max)


@op("thresholded_relu", rows=ROW_WISE)
def thresholded_relu(x: Array, *, threshold: float = 1.0, value: float = 0.0) -> Array:
    return jnp.where(x <= threshold, value, x)


@op(
    "prelu",
    inputs="X Alpha",
    rows=ROW_WISE,
    layout=ChannelsLast(attribute="data_format", when=lambda mode, **_: mode != "element"),
)
def prelu(
    x: Array,
    alpha: Array,
    *,
    mode: Literal["all", "channel", "element"] = "all",
    data_format: str = "NCHW",
) -> Array:
    channels = (-1,) + (1,) * (x.ndim - 2 if data_format.startswith("NC") else 0)
    shape = {"all": (), "channel": channels, "element": x.shape[1:]}[mode]
    return jnp.where(x > 0, x, alpha.reshape(shape) * x)


@op("elu", rows=ROW_WISE, layout=POINTWISE)
def elu(x: Array, *, alpha: float = 1.0, paddle_version: int = FLUID) -> Array:
    if alpha < 0 and paddle_version < PADDLE_2:
        y = relu(x) + jnp.minimum(alpha * jnp.expm1(x), 0)
        return with_gradient_of(y, jax.nn.elu(x, alpha))
    return jax.nn.elu(x, alpha)


@op("celu", rows=ROW_WISE)
def celu(x: Array, *, alpha: float = 1.0) -> Array:
    return jnp.where(x > 0, x, alpha * jnp.expm1(jnp.where(x > 0, 0, x) / alpha))


@op("selu", rows=ROW_WISE, layout=POINTWISE)
def selu(
    x: Array, *, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772
) -> Array:
    return scale * jax.nn.elu(x, alpha)


@op("gelu", rows=ROW_WISE, layout=POINTWISE)
def gelu(x: Array, *, approximate: bool = False) -> Array:
    if approximate:
        return jax.nn.gelu(x, approximate=True)
    # jax.nn.gelu goes through erfc, which is slower than erf.
    return 0.5 * x * (1 + lax.erf(x * 0.5**0.5))


@op("sigmoid", rows=ROW_WISE, layout=POINTWISE)
def sigmoid(x: Array) -> Array:
    return jax.nn.sigmoid(x)


@op("logsigmoid", rows=ROW_WISE)
def logsigmoid(x: Array) -> Array:
    return jax.nn.log_sigmoid(x)


@op("hard_sigmoid", rows=ROW_WISE, layout=POINTWISE)
def hard_sigmoid(x: Array, *, slope: float = 0.2, offset: float = 0.5) -> Array:
    return clamp(slope * x + offset, 0, 1)


@op("swish silu", rows=ROW_WISE, layout=POINTWISE)
def swish(x: Array, *, beta: float = 1.0) -> Array:
    return x * jax.nn.sigmoid(beta * x)


@op("hard_swish", rows=ROW_WISE, layout=POINTWISE)
def hard_swish(
    x: Array, *, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0
) -> Array:
    # Past the threshold Fluid's slope is 1, even if `scale` differs from `threshold`.
    y = x * clamp(x + offset, 0, threshold) / scale
    return y if scale == threshold else with_gradient_of(y, jnp.where(x + offset < threshold, y, x))


@op("tanh", rows=ROW_WISE, layout=POINTWISE)
def tanh(x: Array) -> Array:
    return jnp.tanh(x)


@op("stanh", rows=ROW_WISE)
def stanh(x: Array, *, scale_a: float = 0.67, scale_b: float = 1.7159) -> Array:
    return scale_b * jnp.tanh(scale_a * x)


@op("tanh_shrink", rows=ROW_WISE)
def tanh_shrink(x: Array) -> Array:
    return x - jnp.tanh(x)


@op("hard_shrink", rows=ROW_WISE)
def hard_shrink(x: Array, *, threshold: float = 0.5, paddle_version: int = FLUID) -> Array:
    is_small = jnp.less if paddle_version >= PADDLE_3_2 else jnp.less_equal
    return jnp.where(is_small(jnp.abs(x), threshold), 0, x)


@op("softshrink", rows=ROW_WISE)
def softshrink(x: Array, *, lambda_: float = 0.5) -> Array:
    return jnp.where(jnp.abs(x) <= lambda_, 0, x - lambda_ * jnp.sign(x))


@op("softsign", rows=ROW_WISE)
def softsign(x: Array) -> Array:
    return jax.nn.soft_sign(x)


@op("softplus", rows=ROW_WISE, layout=POINTWISE)
def softplus(x: Array, *, beta: float = 1.0, threshold: float = 20.0) -> Array:
    return jnp.where(beta * x > threshold, x, jax.nn.softplus(beta * x) / beta)


@op("mish", rows=ROW_WISE, layout=POINTWISE)
def mish(x: Array, *, threshold: float = 20.0, paddle_version: int = FLUID) -> Array:
    """Beyond the threshold softplus gives way to its asymptotes, but keeps its form of slope."""
    limit = threshold if threshold > 0 else jnp.inf
    soft = softplus(x, threshold=limit)
    if paddle_version < PADDLE_2_2:
        soft = jnp.where(x < -limit, jnp.exp(jnp.minimum(x, 0)), soft)
    return x * jnp.tanh(with_slope(soft, x, -jnp.expm1(-soft)))


@op("soft_relu", rows=ROW_WISE)
def soft_relu(x: Array, *, threshold: float = 40.0) -> Array:
    # Fluid's gradient ignores the clipping of x, and stops where the result reaches the threshold.
    y = jax.nn.softplus(with_gradient_of(jnp.clip(x, -threshold, threshold), x))
    return jnp.where(y < threshold, y, lax.stop_gradient(y))


def _shifted_logits(x: Array, axis: int) -> Array:
    """Fluid keeps logits within 64 of the largest, so that no probability underflows to 0."""
    shifted = x - jnp.max(lax.stop_gradient(x), axis, keepdims=True, initial=-jnp.inf)
    return with_gradient_of(jnp.maximum(shifted, -64), shifted)


@op("softmax", rows=RowWise(when=spares_rows), ignores="data_format")
def softmax(x: Array, *, axis: int = -1) -> Array:
    weights = jnp.exp(_shifted_logits(jnp.atleast_1d(x), axis))
    return (weights / weights.sum(axis, keepdims=True)).reshape(x.shape)


@op("log_softmax", rows=RowWise(when=spares_rows))
def log_softmax(x: Array, *, axis: int = -1) -> Array:
    logits = _shifted_logits(jnp.atleast_1d(x), axis)
    return (logits - jnp.log(jnp.exp(logits).sum(axis, keepdims=True))).reshape(x.shape)


@op("maxout", rows=ROW_WISE, lod="")
def maxout(x: Array, *, groups: int, axis: int = 1) -> Array:
    axis = positive_axis(axis, x.ndim)
    if x.shape[axis] % groups:
        raise ValueError(f"{x.shape[axis]} channels do not divide into groups of {groups}")
    grouped = x.reshape(*x.shape[:axis], x.shape[axis] // groups, groups, *x.shape[axis + 1 :])
    # Of equal values, the first takes the whole gradient.
    first = jnp.argmax(grouped, axis + 1, keepdims=True)
    return jnp.take_along_axis(grouped, first, axis + 1).squeeze(axis + 1)

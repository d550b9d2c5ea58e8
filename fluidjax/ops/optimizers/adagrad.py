"""Adagrad and its relatives, which divide by accumulated squares of the gradient."""

from collections.abc import Collection
from typing import Any

import jax.numpy as jnp
from jax import Array

from fluidjax.ops.optimizers.descent import shrink
from fluidjax.ops.optimizers.updates import apply_rule, precise, require_matching, scalar, stored
from fluidjax.ops.registry import op
from fluidjax.ops.versions import FLUID, PADDLE_2
from fluidjax.values import SparseRows


@op(
    "adagrad",
    inputs="Param Grad Moment LearningRate MasterParam?",
    outputs="ParamOut MasterParamOut MomentOut",
    ignores="multi_precision",
    accumulators="Moment",
)
def adagrad(
    param: Array,
    grad: SparseRows | Array,
    square: Array,
    rate: Array,
    master: Array | None = None,
    *,
    epsilon: float = 1e-6,
) -> tuple[Any, ...]:
    def rule(grad: Array, weights: Array, square: Array) -> tuple[Array, Array]:
        square = square + grad * grad
        return weights - scalar(rate, weights) * grad / (jnp.sqrt(square) + epsilon), square

    weights, square = apply_rule(rule, grad, precise(param, master), square)
    return *stored(weights, param, master), square


@op(
    "decayed_adagrad",
    inputs="Param Grad Moment LearningRate",
    outputs="ParamOut MomentOut",
    accumulators="Moment",
)
def decayed_adagrad(
    param: Array,
    grad: Array,
    square: Array,
    rate: Array,
    *,
    decay: float = 0.95,
    epsilon: float = 1e-6,
) -> tuple[Array, Array]:
    require_matching(grad, param, square)
    square = decay * square + (1 - decay) * grad * grad
    return param - scalar(rate, param) * grad / (jnp.sqrt(square) + epsilon), square


@op(
    "proximal_adagrad",
    inputs="Param Grad Moment LearningRate",
    outputs="ParamOut MomentOut",
    accumulators="Moment",
)
def proximal_adagrad(
    param: Array, grad: Array, square: Array, rate: Array, *, l1: float = 0.0, l2: float = 0.0
) -> tuple[Array, Array]:
    require_matching(grad, param, square)
    rate, square = scalar(rate, param), square + grad * grad
    return shrink(param - rate * grad / jnp.sqrt(square), rate, l1, l2), square


@op(
    "adadelta",
    inputs="Param Grad AvgSquaredGrad AvgSquaredUpdate LearningRate? MasterParam?",
    outputs="ParamOut MasterParamOut AvgSquaredGradOut AvgSquaredUpdateOut",
    ignores="multi_precision",
    accumulators="AvgSquaredGrad AvgSquaredUpdate",
)
def adadelta(
    param: Array,
    grad: Array,
    square: Array,
    step_square: Array,
    rate: Array | None = None,
    master: Array | None = None,
    *,
    rho: float = 0.95,
    epsilon: float = 1e-6,
    in_place: Collection[str] = (),
) -> tuple[Any, ...]:
    def rule(grad: Array, weights: Array, square: Array, step_square: Array) -> tuple[Array, ...]:
        square = rho * square + (1 - rho) * grad * grad
        step = jnp.sqrt((step_square + epsilon) / (square + epsilon)) * grad
        step_square = rho * step_square + (1 - rho) * step * step
        if rate is not None:
            step *= scalar(rate, weights)
        elif "AvgSquaredUpdate" in in_place:
            # The older kernel, which has no rate, works the step out again from the new average.
            step = jnp.sqrt((step_square + epsilon) / (square + epsilon)) * grad
        return weights - step, square, step_square

    weights, *squares = apply_rule(rule, grad, precise(param, master), square, step_square)
    return *stored(weights, param, master), *squares


@op(
    "rmsprop",
    inputs="Param Grad Moment MeanSquare LearningRate MeanGrad? MasterParam?",
    outputs="ParamOut MasterParamOut MomentOut MeanSquareOut MeanGradOut",
    ignores="multi_precision",
    accumulators="Moment MeanSquare MeanGrad",
)
def rmsprop(
    param: Array,
    grad: Array,
    velocity: Array,
    square: Array,
    rate: Array,
    mean: Array | None = None,
    master: Array | None = None,
    *,
    epsilon: float = 1e-10,
    decay: float = 0.9,
    momentum: float = 0.0,
    centered: bool = False,
) -> tuple[Any, ...]:
    weights = precise(param, master)
    require_matching(grad, weights, velocity, square)
    grad = grad.astype(weights.dtype)
    variance = square = decay * square + (1 - decay) * grad * grad
    if centered:
        if mean is None:
            raise ValueError("centered needs the input MeanGrad")
        mean = decay * mean + (1 - decay) * grad
        variance = square - mean * mean
    velocity = momentum * velocity + scalar(rate, weights) * grad / jnp.sqrt(variance + epsilon)
    return *stored(weights - velocity, param, master), velocity, square, mean


@op(
    "ftrl",
    inputs="Param Grad SquaredAccumulator LinearAccumulator LearningRate",
    outputs="ParamOut SquaredAccumOut LinearAccumOut",
    accumulators="SquaredAccumulator LinearAccumulator",
)
def ftrl(
    param: Array,
    grad: SparseRows | Array,
    square: Array,
    linear: Array,
    rate: Array,
    *,
    l1: float = 0.0,
    l2: float = 0.0,
    lr_power: float = -0.5,
    paddle_version: int = FLUID,
) -> tuple[Array, ...]:
    """Follow the regularised leader."""
    if paddle_version >= PADDLE_2:
        l1, l2 = l1 + 1e-10, l2 + 1e-10

    def inverse_rate(square: Array) -> Array:
        return (jnp.sqrt(square) if lr_power == -0.5 else square**-lr_power) / scalar(rate, param)

    def rule(grad: Array, weights: Array, square: Array, linear: Array) -> tuple[Array, ...]:
        new_square = square + grad * grad
        linear = linear + grad - (inverse_rate(new_square) - inverse_rate(square)) * weights
        leader = (l1 * jnp.sign(linear) - linear) / (inverse_rate(new_square) + 2 * l2)
        return jnp.where(jnp.abs(linear) > l1, leader, 0), new_square, linear

    return apply_rule(rule, grad, param, square, linear)

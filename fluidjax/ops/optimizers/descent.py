"""Gradient descent, with and without momentum."""

from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from fluidjax.ops.checks import commit, update_rows
from fluidjax.ops.optimizers.updates import apply_rule, precise, require_matching, scalar, stored
from fluidjax.ops.registry import op
from fluidjax.values import SparseRows


@op(
    "sgd",
    inputs="Param Grad LearningRate MasterParam?",
    outputs="ParamOut MasterParamOut",
    ignores="multi_precision",
)
def sgd(
    param: Array, grad: SparseRows | Array, rate: Array, master: Array | None = None
) -> tuple[Array, Any]:
    weights = precise(param, master)
    require_matching(grad, weights)
    rate = scalar(rate, weights)
    if isinstance(grad, SparseRows):
        return stored(update_rows(weights, grad.rows, -rate * grad.values, add=True), param, master)
    return stored(weights - rate * grad, param, master)


@op(
    "momentum",
    inputs="Param Grad Velocity LearningRate MasterParam?",
    outputs="ParamOut MasterParamOut VelocityOut",
    ignores="multi_precision",
    accumulators="Velocity",
)
def momentum(
    param: Array,
    grad: Array,
    velocity: Array,
    rate: Array,
    master: Array | None = None,
    *,
    mu: float,
    use_nesterov: bool = False,
    regularization_method: Literal["", "l2_decay"] = "",
    regularization_coeff: float = 0.0,
    rescale_grad: float = 1.0,
) -> tuple[Any, ...]:
    def rule(grad: Array, weights: Array, velocity: Array) -> tuple[Array, Array]:
        grad = grad * rescale_grad
        if regularization_method:
            grad += regularization_coeff * weights
        velocity = commit(mu * velocity + grad, velocity)
        step = grad + mu * velocity if use_nesterov else velocity
        return weights - scalar(rate, weights) * step, velocity

    weights, velocity = apply_rule(rule, grad, precise(param, master), velocity)
    return *stored(weights, param, master), velocity


def _item(items: Sequence[Any] | None, index: int, default: Any = None) -> Any:
    """The entry for one of several parameters, from a list that may have one for all, or none."""
    return items[index % len(items)] if items else default


@op(
    "merged_momentum",
    inputs="Param* Grad* Velocity* LearningRate* MasterParam*?",
    outputs="ParamOut* MasterParamOut* VelocityOut*",
    ignores="multi_precision",
)
def merged_momentum(
    params: Sequence[Array],
    grads: Sequence[Array],
    velocities: Sequence[Array],
    rates: Sequence[Array],
    masters: Sequence[Array | None] = (),
    *,
    mu: float,
    use_nesterov: bool = False,
    regularization_method: Sequence[str] = (),
    regularization_coeff: Sequence[float] = (),
    rescale_grad: float = 1.0,
) -> tuple[list[Any], ...]:
    results = [
        momentum(
            *tensors,
            _item(rates, index),
            _item(masters, index),
            mu=mu,
            use_nesterov=use_nesterov,
            regularization_method=_item(regularization_method, index, ""),
            regularization_coeff=_item(regularization_coeff, index, 0.0),
            rescale_grad=rescale_grad,
        )
        for index, tensors in enumerate(zip(params, grads, velocities, strict=True))
    ]
    return tuple(map(list, zip(*results, strict=True)))


@op(
    "lars_momentum",
    inputs="Param* Grad* Velocity* LearningRate* MasterParam*?",
    outputs="ParamOut* MasterParamOut* VelocityOut*",
    ignores="multi_precision",
)
def lars_momentum(
    params: Sequence[Array],
    grads: Sequence[Array],
    velocities: Sequence[Array],
    rates: Sequence[Array],
    masters: Sequence[Array | None] = (),
    *,
    mu: float,
    lars_coeff: float = 0.001,
    lars_weight_decay: Sequence[float] = (0.0005,),
    epsilon: float = 0.0,
    rescale_grad: float = 1.0,
) -> tuple[list[Any], ...]:
    """Momentum, with each parameter's rate scaled by its norm over its gradient's."""
    results = []
    for index, (param, grad, velocity) in enumerate(zip(params, grads, velocities, strict=True)):
        master, decay = _item(masters, index), _item(lars_weight_decay, index)
        weights = precise(param, master)
        require_matching(grad, weights, velocity)
        grad = grad.astype(weights.dtype) * rescale_grad
        norm, grad_norm = jnp.linalg.vector_norm(weights), jnp.linalg.vector_norm(grad)
        trust = lars_coeff * norm / (grad_norm + decay * norm + epsilon)
        rate = scalar(_item(rates, index), weights)
        rate *= jnp.where((norm > 0) & (grad_norm > 0), trust, 1)
        velocity = mu * velocity + rate * (grad + decay * weights)
        results.append((*stored(weights - velocity, param, master), velocity))
    return tuple(map(list, zip(*results, strict=True)))


def shrink(x: Array, rate: Array, l1: float, l2: float) -> Array:
    """The proximal step of an L1 and an L2 penalty."""
    return jnp.sign(x) * jnp.maximum(jnp.abs(x) - rate * max(l1, 0), 0) / (1 + rate * l2)


@op("proximal_gd", inputs="Param Grad LearningRate", outputs="ParamOut")
def proximal_gd(
    param: Array, grad: Array, rate: Array, *, l1: float = 0.0, l2: float = 0.0
) -> Array:
    require_matching(grad, param)
    rate = scalar(rate, param)
    return shrink(param - rate * grad, rate, l1, l2)


@op("dpsgd", inputs="Param Grad LearningRate", outputs="ParamOut")
def dpsgd(
    param: Array,
    grad: Array,
    rate: Array,
    *,
    rng: Array,
    clip: float = 10.0,
    batch_size: float = 16.0,
    sigma: float = 1.0,
) -> Array:
    """Descent on a clipped gradient plus noise: as in Fluid, one draw for all the elements."""
    require_matching(grad, param)
    clipped = grad / jnp.maximum(jnp.linalg.vector_norm(grad) / clip, 1)
    noise = sigma * jax.random.normal(rng, (), param.dtype)
    return param - scalar(rate, param) * (clipped + noise / batch_size)

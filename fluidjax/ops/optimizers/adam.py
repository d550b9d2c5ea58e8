"""Adam and its relatives."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from fluidjax.ops.checks import commit
from fluidjax.ops.optimizers.updates import apply_rule, precise, scalar, stored, unless
from fluidjax.ops.registry import op
from fluidjax.ops.versions import FLUID, PADDLE_2, PADDLE_2_1, PADDLE_2_6
from fluidjax.values import SparseRows
from fluidjax.values.arrays import per_row

adam_op = functools.partial(
    op,
    inputs="Param Grad LearningRate Moment1 Moment2 Beta1Pow Beta2Pow MasterParam? SkipUpdate?",
    outputs="ParamOut MasterParamOut Moment1Out Moment2Out Beta1PowOut Beta2PowOut",
    ignores="min_row_size_to_use_multithread multi_precision",
    assumes={"amsgrad": False},
)
HYPERPARAMETER_TENSORS = {
    "beta1": "Beta1Tensor",
    "beta2": "Beta2Tensor",
    "epsilon": "EpsilonTensor",
}


@adam_op("adam", overrides=HYPERPARAMETER_TENSORS, accumulators="Moment1 Moment2")
def adam(
    param: Array,
    grad: SparseRows | Array,
    rate: Array,
    mean: Array,
    square: Array,
    beta1_power: Array,
    beta2_power: Array,
    master: Array | None = None,
    skip: Array | None = None,
    *,
    beta1: float | Array = 0.9,
    beta2: float | Array = 0.999,
    epsilon: float | Array = 1e-8,
    lazy_mode: bool = False,
    use_global_beta_pow: bool = False,
    in_place: Collection[str] = (),
    paddle_version: int = FLUID,
) -> tuple[Any, ...]:
    weights = precise(param, master)
    powers = used = (beta1_power, beta2_power)
    if not use_global_beta_pow:
        powers = (beta1_power * scalar(beta1, powers[0]), beta2_power * scalar(beta2, powers[1]))
    if isinstance(grad, SparseRows) and "Beta1Pow" in in_place:
        used = powers  # Fluid's sparse kernel advances the powers before it reads them.
    decay1, decay2, floor = (scalar(value, weights) for value in (beta1, beta2, epsilon))
    correction = jnp.sqrt(1 - scalar(used[1], weights))
    rate = scalar(rate, weights) * correction / (1 - scalar(used[0], weights))
    corrected_floor = floor * correction if paddle_version >= PADDLE_2 else floor
    if isinstance(grad, SparseRows) and not lazy_mode:
        # Every row moves, but epsilon is corrected only in those of the batch.
        floors = jnp.full(grad.height, floor).at[grad.rows].set(corrected_floor, mode="drop")
        grad, corrected_floor = grad.to_dense(), per_row(floors, weights)

    def rule(grad: Array, weights: Array, mean: Array, square: Array) -> tuple[Array, ...]:
        mean = commit(decay1 * mean + (1 - decay1) * grad, mean)
        square = commit(decay2 * square + (1 - decay2) * grad * grad, square)
        return weights - rate * (mean / (jnp.sqrt(square) + corrected_floor)), mean, square

    weights, *moments = apply_rule(rule, grad, weights, mean, square)
    old = (param, master, mean, square, beta1_power, beta2_power)
    return unless(skip, (*stored(weights, param, master), *moments, *powers), old)


@adam_op("adamw", overrides=HYPERPARAMETER_TENSORS, accumulators="Moment1 Moment2")
def adamw(
    param: Array,
    grad: SparseRows | Array,
    rate: Array,
    mean: Array,
    square: Array,
    beta1_power: Array,
    beta2_power: Array,
    master: Array | None = None,
    skip: Array | None = None,
    *,
    beta1: float | Array = 0.9,
    beta2: float | Array = 0.999,
    epsilon: float | Array = 1e-8,
    lr_ratio: float = 1.0,
    coeff: float = 0.01,
    with_decay: bool = False,
    lazy_mode: bool = False,
    use_global_beta_pow: bool = False,
    in_place: Collection[str] = (),
) -> tuple[Any, ...]:
    """Adam, after shrinking all the weights."""
    rate, weights = rate * lr_ratio, precise(param, master)
    if with_decay:
        (decayed,) = unless(skip, (weights - scalar(rate, weights) * coeff * weights,), (weights,))
        param, master = (decayed, None) if master is None else (param, decayed)
    return adam(
        *(param, grad, rate, mean, square, beta1_power, beta2_power, master, skip),
        beta1=beta1,
        beta2=beta2,
        epsilon=epsilon,
        lazy_mode=lazy_mode,
        in_place=in_place,
        use_global_beta_pow=use_global_beta_pow,
        paddle_version=PADDLE_2,
    )


@op(
    "merged_adam",
    inputs="Param* Grad* LearningRate* Moment1* Moment2* Beta1Pow* Beta2Pow* MasterParam*?",
    outputs="ParamOut* MasterParamOut* Moment1Out* Moment2Out* Beta1PowOut* Beta2PowOut*",
    ignores="multi_precision",
    assumes={"amsgrad": False},
)
def merged_adam(
    params: Sequence[Array],
    grads: Sequence[Array],
    rates: Sequence[Array],
    means: Sequence[Array],
    squares: Sequence[Array],
    beta1_powers: Sequence[Array],
    beta2_powers: Sequence[Array],
    masters: Sequence[Array | None] = (),
    *,
    beta1: float | Array = 0.9,
    beta2: float | Array = 0.999,
    epsilon: float | Array = 1e-8,
    use_global_beta_pow: bool = False,
) -> tuple[list[Any], ...]:
    step = functools.partial(
        adam,
        beta1=beta1,
        beta2=beta2,
        epsilon=epsilon,
        use_global_beta_pow=use_global_beta_pow,
        paddle_version=PADDLE_2,
    )
    lists = (params, grads, rates, means, squares, beta1_powers, beta2_powers)
    results = [step(*each) for each in zip(*lists, masters or [None] * len(params), strict=True)]
    return tuple(map(list, zip(*results, strict=True)))


@adam_op("lamb")
def lamb(
    param: Array,
    grad: Array,
    rate: Array,
    mean: Array,
    square: Array,
    beta1_power: Array,
    beta2_power: Array,
    master: Array | None = None,
    skip: Array | None = None,
    *,
    weight_decay: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-6,
    always_adapt: bool = False,
    in_place: Collection[str] = (),
    paddle_version: int = FLUID,
) -> tuple[Any, ...]:
    def rule(grad: Array, weights: Array, mean: Array, square: Array) -> tuple[Array, ...]:
        first = mean = beta1 * mean + (1 - beta1) * grad
        second = square = beta2 * square + (1 - beta2) * grad * grad
        # The correction came with the outputs that advance the powers, in a patch of 2.0.
        if paddle_version >= PADDLE_2_1 or "Beta1Pow" in in_place:
            first = mean / (1 - scalar(beta1_power, weights))
            second = square / (1 - scalar(beta2_power, weights))
        step = first / (jnp.sqrt(second) + epsilon) + weight_decay * weights
        if weight_decay > 0 or always_adapt or paddle_version < PADDLE_2_6:
            norm, step_norm = jnp.linalg.vector_norm(weights), jnp.linalg.vector_norm(step)
            step *= jnp.where((norm > 0) & (step_norm > 0), norm / step_norm, 1)
        return weights - scalar(rate, weights) * step, mean, square

    weights, *moments = apply_rule(rule, grad, precise(param, master), mean, square)
    new = (*stored(weights, param, master), *moments, beta1_power * beta1, beta2_power * beta2)
    return unless(skip, new, (param, master, mean, square, beta1_power, beta2_power))


@op(
    "adamax",
    inputs="Param Grad LearningRate Moment InfNorm Beta1Pow MasterParam?",
    outputs="ParamOut MasterParamOut MomentOut InfNormOut",
    ignores="multi_precision",
    accumulators="Moment InfNorm",
)
def adamax(
    param: Array,
    grad: Array,
    rate: Array,
    mean: Array,
    peak: Array,
    beta1_power: Array,
    master: Array | None = None,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
) -> tuple[Any, ...]:
    def rule(grad: Array, weights: Array, mean: Array, peak: Array) -> tuple[Array, ...]:
        mean = beta1 * mean + (1 - beta1) * grad
        peak = jnp.maximum(jnp.abs(grad), beta2 * peak + epsilon)
        corrected = scalar(rate, weights) / (1 - scalar(beta1_power, weights))
        return weights - corrected * (mean / peak), mean, peak

    weights, *moments = apply_rule(rule, grad, precise(param, master), mean, peak)
    return *stored(weights, param, master), *moments

"""What runs beside an optimizer: model averaging, and the loss scaling of mixed precision."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.ops.registry import op
from fluidjax.values import SparseRows

# After this many steps the running sum moves to a second one, to keep its precision.
STEPS_PER_SUM = 16384


@op(
    "average_accumulates",
    inputs="param in_sum_1 in_sum_2 in_sum_3 in_num_accumulates in_old_num_accumulates "
    "in_num_updates",
    outputs="out_sum_1 out_sum_2 out_sum_3 out_num_accumulates out_old_num_accumulates "
    "out_num_updates",
)
def average_accumulates(
    param: Array,
    recent: Array,
    earlier: Array,
    last_window: Array,
    count: Array,
    last_count: Array,
    steps: Array,
    *,
    average_window: float = 0.0,
    max_average_window: int = 2**63 - 1,
    min_average_window: int = 10000,
) -> tuple[Array, ...]:
    """Add the parameter to the sums of the current window, and start a new one when it is full."""
    recent, count, steps = recent + param, count + 1, steps + 1
    spills = (steps % STEPS_PER_SUM == 0).reshape(())
    recent, earlier = jnp.where(spills, 0, recent), jnp.where(spills, earlier + recent, earlier)
    window = (steps.astype(np.float32) * average_window).astype(count.dtype)
    window = jnp.minimum(window, min(max_average_window, np.iinfo(window.dtype).max))
    full = ((count >= min_average_window) & (count >= window)).reshape(())
    return (
        jnp.where(full, 0, recent),
        jnp.where(full, 0, earlier),
        jnp.where(full, recent + earlier, last_window),
        jnp.where(full, 0, count),
        jnp.where(full, count, last_count),
        steps,
    )


def _values(grad: SparseRows | Array) -> Array:
    return grad.values if isinstance(grad, SparseRows) else grad


def _holding(grad: SparseRows | Array, values: Array) -> SparseRows | Array:
    return grad.with_values(values) if isinstance(grad, SparseRows) else values


@op("check_finite_and_unscale", inputs="X* Scale", outputs="Out* FoundInfinite")
def check_finite_and_unscale(
    grads: Sequence[SparseRows | Array], scale: Array
) -> tuple[list[SparseRows | Array], Array]:
    """From the first gradient that is not finite on, each is multiplied by zero."""
    unscaled, found = [], jnp.zeros((), bool)
    for grad in grads:
        values = _values(grad)
        found |= ~jnp.isfinite(values).all()
        factor = jnp.where(found, 0, 1 / scale.reshape(()))
        unscaled.append(_holding(grad, (values * factor).astype(values.dtype)))
    return unscaled, found.reshape(1)


@op(
    "update_loss_scaling",
    inputs="X* FoundInfinite PrevLossScaling InGoodSteps InBadSteps",
    outputs="Out* LossScaling OutGoodSteps OutBadSteps",
    overrides={"stop_update": "StopUpdate"},
)
def update_loss_scaling(
    grads: Sequence[SparseRows | Array],
    found: Array,
    scale: Array,
    good_steps: Array,
    bad_steps: Array,
    *,
    incr_every_n_steps: int,
    decr_every_n_nan_or_inf: int,
    incr_ratio: float,
    decr_ratio: float,
    stop_update: bool | Array = False,
) -> tuple[list[SparseRows | Array], Array, Array, Array]:
    """Zero the gradients if any overflowed, and adjust the scale after a run of like steps."""
    found, stop = found.reshape(()), jnp.reshape(stop_update, ())
    good, bad = jnp.where(found, 0, good_steps + 1), jnp.where(found, bad_steps + 1, 0)
    grows = (~found & (good == incr_every_n_steps)).reshape(())
    shrinks = (found & (bad == decr_every_n_nan_or_inf)).reshape(())
    new_scale = jnp.where(grows & jnp.isfinite(scale * incr_ratio), scale * incr_ratio, scale)
    new_scale = jnp.where(shrinks, jnp.maximum(scale * decr_ratio, 1), new_scale)
    return (
        [_holding(grad, jnp.where(found, 0, _values(grad))) for grad in grads],
        jnp.where(stop, scale, new_scale),
        jnp.where(stop, good_steps, jnp.where(grows, 0, good)),
        jnp.where(stop, bad_steps, jnp.where(shrinks, 0, bad)),
    )

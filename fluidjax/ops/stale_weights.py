"""The op that refuses a gradient whose weights have moved on. No program holds it."""

import jax.numpy as jnp
from jax import Array

from fluidjax.ops.checks import check
from fluidjax.ops.registry import op


@op("unchanged_weight", inputs="Then Now", internal=True)
def unchanged_weight(then: Array, now: Array, *, reader: str) -> Array:
    """A weight as the forward pass read it, provided that the backward pass finds the same."""
    check(
        jnp.array_equal(then, now, equal_nan=True),
        f"an optimizer has changed this weight between the forward pass and {reader}, which would "
        "not be the derivative. Minimize the sum of the losses, or call backward for each loss "
        "before the first apply_gradients",
    )
    return then

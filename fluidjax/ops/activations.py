"""Functions of one element."""

import jax.numpy as jnp
from jax import Array

from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE


@op("relu", rows=ROW_WISE)
def relu(x: Array) -> Array:
    return jnp.where(x <= 0, 0, x)


@op("leaky_relu", rows=ROW_WISE)
def leaky_relu(x: Array, *, alpha: float = 0.02) -> Array:
    return jnp.where(x > 0, x, alpha * x)

"""What Fluid's recurrent kernels have in common: their activations, and how they start."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from fluidjax.ops.sequence.segments import one_per_sequence
from fluidjax.values import Ragged

Activation: TypeAlias = Literal["sigmoid", "tanh", "relu", "identity", ""]
GATE_LIMIT = 13


@jax.custom_jvp
def clipped_sigmoid(x: Array) -> Array:
    """The kernels clip the argument, but take the slope from the result as if they had not."""
    # XLA's tanh is twice as quick as its sigmoid, and a gate needs no relative precision near 0.
    return 0.5 + 0.5 * jnp.tanh(0.5 * jnp.minimum(x, GATE_LIMIT))


clipped_sigmoid.defjvps(lambda tangent, y, x: tangent * y * (1 - y))


def activate(name: Activation, x: Array) -> Array:
    functions: dict[str, Callable[[Array], Array]] = {
        "sigmoid": clipped_sigmoid,
        "tanh": jnp.tanh,
        "relu": jax.nn.relu,
    }
    return x if name in ("identity", "") else functions[name](x)


def initial_state(given: Ragged | Array | None, x: Ragged, width: int, name: str) -> Array:
    """The state that each sequence of `x` starts from: zeros unless `given`."""
    if given is None:
        return jnp.zeros((x.num_sequences, width), x.values.dtype)
    state = one_per_sequence(given, x, name)
    if state.shape[1:] != (width,):
        raise ValueError(f"{name} must have rows of width {width}, not of shape {state.shape[1:]}")
    return jnp.asarray(state)

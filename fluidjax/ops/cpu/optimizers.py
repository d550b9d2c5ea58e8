"""A shortcut for Adam on a large dense parameter."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from fluidjax.native.adam import Adam
from fluidjax.ops import checks
from fluidjax.ops.cpu.shortcuts import shortcut
from fluidjax.ops.optimizers import adam as plain
from fluidjax.ops.optimizers.updates import scalar
from fluidjax.ops.versions import PADDLE_2

_FEWEST_ELEMENTS = 8192


@shortcut("adam")
def adam(param: Array, grad: Any, rate: Array, *rest: Any, **attributes: Any) -> Any:
    mean, square, power1, power2, master, skip = rest
    if not (isinstance(grad, Array) and master is skip is None and param.size >= _FEWEST_ELEMENTS):
        return None
    # This checks the shapes and advances the powers. The rest of it is dropped from the trace.
    powers = plain.adam(param, grad, rate, *rest, **attributes)[-2:]
    *decays, epsilon = (scalar(attributes[name], param) for name in ("beta1", "beta2", "epsilon"))
    correction = jnp.sqrt(1 - scalar(power2, param))
    rate = scalar(rate, param) * correction / (1 - scalar(power1, param))
    epsilon = epsilon * correction if attributes["paddle_version"] >= PADDLE_2 else epsilon

    def update(passed: Any) -> list[Array]:
        numbers = jnp.stack([rate, *decays, epsilon, scalar(passed, param)])
        return Adam().bind([param.shape] * 3, param, mean, square, grad, numbers)

    weights, *moments = checks.guarded(update, [param, mean, square])
    return weights, None, *moments, *powers

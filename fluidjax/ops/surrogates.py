"""Ways to give an op Fluid's gradient where that is not the derivative, and second gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


@jax.custom_jvp
def with_gradient_of(value: Array, surrogate: Array) -> Array:
    """`value`, differentiated as if it were `surrogate`, which has the same shape and dtype."""
    return value


@with_gradient_of.defjvp
def _surrogate_tangent(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    return with_gradient_of(*primals), tangents[1]


@jax.custom_jvp
def with_slope(value: Array, x: Array, slope: Array) -> Array:
    """`value`, whose derivative with respect to `x` is taken to be `slope`, element by element."""
    return value


@with_slope.defjvp
def _sloped_tangent(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    # A second derivative goes through `slope`.
    return with_slope(*primals), primals[2] * tangents[1]


def second_gradient(
    function: Callable[..., Array],
    primals: Sequence[Array],
    cotangent: Array,
    second_cotangents: Sequence[Array | None],
) -> tuple[Array, ...]:
    """Pull cotangents of the gradient of `function` back to its primals, then to `cotangent`."""

    def gradient(cotangent: Array, *primals: Array) -> Any:
        return jax.vjp(function, *primals)[1](cotangent)

    seeds = tuple(
        jnp.zeros_like(primal) if seed is None else seed
        for primal, seed in zip(primals, second_cotangents, strict=True)
    )
    to_cotangent, *to_primals = jax.vjp(gradient, cotangent, *primals)[1](seeds)
    return (*to_primals, to_cotangent)

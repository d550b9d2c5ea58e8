"""Complex numbers and their parts."""

import jax.numpy as jnp
from jax import Array, lax

from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE


@op("complex", inputs="X Y")
def complex_from_parts(real: Array, imaginary: Array) -> Array:
    return lax.complex(*jnp.broadcast_arrays(real, imaginary))


@op("as_complex")
def as_complex(x: Array) -> Array:
    return complex_from_parts(*jnp.unstack(x, axis=-1))


@op("as_real", rows=ROW_WISE)
def as_real(x: Array) -> Array:
    return jnp.stack([x.real, x.imag], -1)


@op("real", rows=ROW_WISE)
def real(x: Array) -> Array:
    return jnp.real(x)


@op("imag", rows=ROW_WISE)
def imag(x: Array) -> Array:
    return jnp.imag(x)


@op("conj", rows=ROW_WISE)
def conj(x: Array) -> Array:
    return jnp.conj(x)


@op("angle", rows=ROW_WISE)
def angle(x: Array) -> Array:
    return jnp.angle(x)

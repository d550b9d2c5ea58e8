"""Complex numbers and their parts."""

import jax.numpy as jnp
from jax import Array, lax

from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE

CONJUGATED = "the gradient of a complex variable is the conjugate of Paddle's"


@op("complex", inputs="X Y", limits=CONJUGATED)
def complex_from_parts(real: Array, imaginary: Array) -> Array:
    return lax.complex(*jnp.broadcast_arrays(real, imaginary))


@op("as_complex", limits=CONJUGATED)
def as_complex(x: Array) -> Array:
    return complex_from_parts(*jnp.unstack(x, axis=-1))


@op("as_real", rows=ROW_WISE, limits=CONJUGATED)
def as_real(x: Array) -> Array:
    return jnp.stack([x.real, x.imag], -1)


@op("real", rows=ROW_WISE, limits=CONJUGATED)
def real(x: Array) -> Array:
    return jnp.real(x)


@op("imag", rows=ROW_WISE, limits=CONJUGATED)
def imag(x: Array) -> Array:
    return jnp.imag(x)


@op("conj", rows=ROW_WISE, limits=CONJUGATED)
def conj(x: Array) -> Array:
    return jnp.conj(x)


@op("angle", rows=ROW_WISE, limits=CONJUGATED)
def angle(x: Array) -> Array:
    return jnp.angle(x)

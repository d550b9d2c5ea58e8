"""Reading feature maps between their pixels."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def pixel_table(x: Array) -> Array:
    """A row of channels for each (image, y, x), since rows are what a gather moves quickly."""
    return lax.collapse(jnp.moveaxis(x, 1, -1), 0, 3)


def clamped_taps(position: Array, size: int) -> list[tuple[Array, Array]]:
    """The two (index, weight) that interpolate along an axis, holding the values at its ends."""
    position = jnp.clip(position, 0, size - 1)
    low, high = jnp.floor(position), jnp.ceil(position)
    fraction = position - low
    return [(low.astype(np.int32), 1 - fraction), (high.astype(np.int32), fraction)]


def fading_taps(position: Array, size: int) -> list[tuple[Array, Array]]:
    """The two (index, weight) that interpolate along an axis with zeros beyond its ends."""
    low = jnp.floor(position)
    fraction, near = position - low, (position > -1) & (position < size)
    return [
        (
            jnp.clip(at, 0, size - 1).astype(np.int32),
            jnp.where(near & (at >= 0) & (at < size), w, 0),
        )
        for at, w in [(low, 1 - fraction), (low + 1, fraction)]
    ]


def corners(
    planes: Array,
    rows: list[tuple[Array, Array]],
    columns: list[tuple[Array, Array]],
    shape: tuple[int, ...],
) -> list[tuple[Array, Array]]:
    """Combine the taps of two axes into four of a `pixel_table`, whose planes have `shape`."""
    height, width = shape
    return [((planes * height + y) * width + x, v * u) for y, v in rows for x, u in columns]


def interpolate(table: Array, taps: list[tuple[Array, Array]]) -> Array:
    first, *rest = (table.at[at].get(mode="clip") * weight[..., None] for at, weight in taps)
    return sum(rest, first)


def quotient(x: Array, divisor: float) -> Array:
    """A true division. XLA would multiply by the reciprocal, and so move a floor or a ceiling."""
    opaque: Array = lax.optimization_barrier(jnp.full_like(x, divisor))
    return x / opaque


def rounded(product: Array) -> Array:
    """`product`, kept from fusing with a later sum, which too can move a floor or a ceiling."""
    return jnp.where(jnp.isnan(product), 0, product)

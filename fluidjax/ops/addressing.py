"""Parts of attention layers: position codes, circular shifts and focus masks."""

from collections.abc import Sequence
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE, RowWise
from fluidjax.values import Ragged
from fluidjax.values.ragged import rows_like, values_of


@op("add_position_encoding", lod="Out")
def add_position_encoding(
    x: Ragged | Array, *, alpha: float = 1.0, beta: float = 1.0
) -> Ragged | Array:
    """Add sines, then cosines, of each row's position in its sequence."""
    values = values_of(x)
    has_lod = isinstance(x, Ragged) and bool(x.offsets)
    if values.ndim != (2 if has_lod else 3) or values.shape[-1] % 2:
        raise ValueError("X must be 2-D with a LoD or 3-D without, and of even width")
    positions = x.positions if isinstance(x, Ragged) and has_lod else jnp.arange(values.shape[1])
    half = values.shape[-1] // 2
    wavelengths = 10000.0 ** (np.linspace(0, 1, half) if half > 1 else np.ones(1))
    angles = positions.astype(float)[:, None] / wavelengths
    codes = jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], 1).astype(values.dtype)
    return rows_like(x, alpha * values + beta * codes)


@op("conv_shift", inputs="X Y", rows=RowWise("X Y"))
def conv_shift(x: Array, y: Array) -> Array:
    """Correlate each row of `x`, taken as a ring, with the same row of `y`."""
    width, taps = x.shape[1], y.shape[1]
    if taps % 2 == 0 or taps > width:
        raise ValueError("the width of Y must be odd, and no more than that of X")
    ring = (np.arange(width)[:, None] + np.arange(taps) - taps // 2) % width
    return jnp.einsum("nij,nj->ni", x[:, ring], y)


def _greedy_matching(scores: Array) -> Array:
    """Mark the largest entries of a matrix, at most one to a row and one to a column."""

    def mark_next(_: Array, marks: Array) -> Array:
        taken = marks.any(0) | marks.any(1, keepdims=True)
        best = ~taken & (scores == jnp.where(taken, -np.inf, scores).max())
        return marks.at[jnp.unravel_index(best.argmax(), marks.shape)].set(True)

    marks: Array = lax.fori_loop(0, min(scores.shape), mark_next, jnp.zeros(scores.shape, bool))
    return marks


@op("similarity_focus", rows=ROW_WISE)
def similarity_focus(x: Array, *, axis: Literal[1, 2, 3], indexes: Sequence[int]) -> Array:
    """Ones, all along `axis`, at the greedy matchings of the slices at `indexes`."""
    if x.ndim != 4 or not indexes or not all(0 <= index < x.shape[axis] for index in indexes):
        raise ValueError(f"X must be 4-D, with the indexes {list(indexes)} along axis {axis}")
    slices = jnp.moveaxis(lax.stop_gradient(x), axis, 1)[:, np.array(indexes)]
    marks = jax.vmap(jax.vmap(_greedy_matching))(slices).any(1)
    return jnp.broadcast_to(jnp.expand_dims(marks, axis), x.shape).astype(x.dtype)

"""Sampling an image at a grid of points, whose coordinates run from -1 to 1, x first."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.registry import op
from fluidjax.ops.rows import RowWise
from fluidjax.values.arrays import is_comparable


@op(
    "affine_grid",
    inputs="Theta",
    outputs="Output",
    lod="Output",
    overrides={"output_shape": "OutputShape"},
)
def affine_grid(
    theta: Array, *, output_shape: Sequence[int] = (), align_corners: bool = True
) -> Array:
    sizes = output_shape[2:]
    if theta.shape[1:] != (len(sizes), len(sizes) + 1):
        raise ValueError(f"Theta does not map the points of an image of shape {list(output_shape)}")

    def coordinates(size: int) -> Array:
        if not is_comparable(size):
            # `linspace` would have to compare the size with 1.
            span = jnp.maximum(size - 1, 1) if align_corners else jnp.asarray(size)
            return ((2 * jnp.arange(size) + (not align_corners)) / span - 1).astype(theta.dtype)
        reach = 1 if align_corners else (size - 1) / size
        return jnp.linspace(-reach, reach, size, dtype=theta.dtype)

    axes = jnp.meshgrid(*map(coordinates, sizes), indexing="ij")
    points = jnp.stack([*reversed(axes), jnp.ones_like(axes[0])], -1)
    return jnp.einsum("...j,nij->n...i", points, theta)


def _to_cells(coordinate: Array, size: int, align_corners: bool, padding_mode: str) -> Array:
    """The position along an axis of `size` cells, brought inside it unless the padding is zeros."""
    low, span = (0.0, size - 1) if align_corners else (-0.5, size)
    position = (coordinate + 1) * span / 2
    if padding_mode == "reflection":
        phase = jnp.abs(position) % max(2 * span, 1)
        position = jnp.where(phase <= span, phase, 2 * span - phase)
    position += low
    if padding_mode == "zeros":
        return position
    return jnp.where(position < 0, 0, jnp.where(position > size - 1, size - 1, position))


def _read(image: Array, cells: Sequence[Array]) -> Array:
    """All channels of one image at whole-numbered positions; zero outside it."""
    inside = jnp.stack([(at >= 0) & (at < n) for at, n in zip(cells, image.shape[1:], strict=True)])
    values = image.at[(slice(None), *(at.astype(np.int32) for at in cells))].get(mode="clip")
    return jnp.where(inside.all(0), values, 0)


@op("grid_sampler", inputs="X Grid", outputs="Output", rows=RowWise("X Grid"))
def grid_sampler(
    x: Array,
    grid: Array,
    *,
    mode: Literal["bilinear", "nearest"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = True,
) -> Array:
    rank = x.ndim - 2
    if (grid.ndim, grid.shape[0], grid.shape[-1]) != (x.ndim, x.shape[0], rank):
        raise ValueError(f"Grid must hold a grid of {rank}-D points for each image of X")

    def sample(image: Array, points: Array) -> Array:
        positions = [
            _to_cells(points[..., rank - 1 - axis], size, align_corners, padding_mode)
            for axis, size in enumerate(image.shape[1:])
        ]
        if mode == "nearest":
            return _read(image, [lax.round(position) for position in positions])
        taps = []
        for position in positions:
            left = jnp.floor(position)
            taps.append([(left, left + 1 - position), (left + 1, position - left)])
        corners = (zip(*corner, strict=True) for corner in itertools.product(*taps))
        terms = [_read(image, cells) * math.prod(weights) for cells, weights in corners]
        return sum(terms[1:], terms[0])

    return jax.vmap(sample)(x, grid)

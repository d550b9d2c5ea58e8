"""3x3 convolution by Winograd's minimal filtering (Lavin and Gray, 2015).

A tile of 4x4 outputs takes 36 products per pair of channels instead of 144.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE
from fluidjax.ops.windows import PaddingAlgorithm, require_fit, resolve_padding
from fluidjax.values.arrays import namespace

# Where the polynomials are evaluated, besides infinity. These keep rounding errors small.
_POINTS = (0, 1, -1, 0.5, -2)
_TILE = 4


@functools.cache
def _transforms() -> tuple[Any, Any, Any]:
    """The Toom-Cook matrices for the input, the filter and the output."""

    def evaluation(terms: int) -> Any:
        return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])

    interpolation = np.linalg.inv(evaluation(_TILE + 2)).T
    # Scaling each row to a largest entry of 1 leaves the inexact factors with the filter.
    scale = np.abs(interpolation).max(axis=1, keepdims=True)
    return (interpolation / scale).round(12), evaluation(3) * scale, evaluation(_TILE).T


@op("winograd_filter", folds=True, internal=True)
def winograd_filter(kernel: Array) -> Array:
    """An HWIO filter as one matrix for each cell of the transformed tile."""
    transform = _transforms()[1]
    both_axes = np.kron(transform, transform).astype(kernel.dtype)
    cells: Array = namespace(kernel).matmul(both_axes, kernel.reshape(9, -1))
    return cells.reshape(-1, *kernel.shape[2:])


def _mix(matrix: Any, slices: Sequence[Array]) -> Array:
    """`matrix @ slices`, spelt out so that its zeros cost nothing and XLA fuses the rest."""
    terms = ([x * c for c, x in zip(row, slices, strict=True) if c] for row in matrix.tolist())
    return jnp.stack([functools.reduce(operator.add, row) for row in terms])


@op("conv2d_winograd", inputs="Input Filter", outputs="Output", rows=ROW_WISE, internal=True)
def conv2d_winograd(
    x: Array,
    cells: Array,
    *,
    paddings: Sequence[int] = (0, 0),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
) -> Array:
    """Convolve NHWC images at stride 1 with the result of `winograd_filter`."""
    (batch, *sizes, channels), tile, span = x.shape, _TILE, _TILE + 2
    if channels != cells.shape[1]:
        raise ValueError(
            f"the input has {channels} channels, but the filter takes {cells.shape[1]}"
        )
    padding = resolve_padding(paddings, padding_algorithm, sizes, (3, 3), (1, 1))
    require_fit(sizes, (3, 3), padding)
    height, width = (size + sum(pair) - 2 for size, pair in zip(sizes, padding, strict=True))
    down, across = -(-height // tile), -(-width // tile)
    (top, bottom), (left, right) = padding
    margins = (top, bottom + down * tile - height), (left, right + across * tile - width)
    x = jnp.pad(x, ((0, 0), *margins, (0, 0)))

    into, _, back = _transforms()
    x = _mix(into, [x[:, :, j : j + (across - 1) * tile + 1 : tile] for j in range(span)])
    x = _mix(into, [x[:, :, i : i + (down - 1) * tile + 1 : tile] for i in range(span)])
    y = x.reshape(span * span, -1, channels) @ cells
    y = y.reshape(span, span, batch, down, across, cells.shape[2])
    y = _mix(back, [y[:, j] for j in range(span)])
    y = _mix(back, [y[:, i] for i in range(span)])
    y = y.transpose(2, 3, 0, 4, 1, 5).reshape(batch, down * tile, across * tile, cells.shape[2])
    return y[:, :height, :width]

"""Diagonals and triangles of matrices."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.ops.axes import versioned_rank
from fluidjax.ops.registry import op
from fluidjax.ops.versions import FLUID, PADDLE_2
from fluidjax.values.dtypes import FLOAT32, INT64, dtype_of


@op("eye", inputs="")
def eye(*, num_rows: int, num_columns: int = -1, dtype: int = FLOAT32) -> Array:
    return jnp.eye(num_rows, num_rows if num_columns == -1 else num_columns, dtype=dtype_of(dtype))


@op("diag", inputs="Diagonal")
def diag(diagonal: Array) -> Array:
    return jnp.diag(diagonal.ravel())


@op("diag_v2")
def diag_v2(x: Array, *, offset: int = 0, padding_value: float = 0.0) -> Array:
    """The diagonal of a matrix, or the matrix with a vector as its diagonal."""
    if x.ndim == 2:
        return diagonal(x, offset=offset)
    on_diagonal = jnp.eye(x.size + abs(offset), k=offset, dtype=bool)
    return jnp.where(
        on_diagonal, jnp.diagflat(x, offset), np.asarray(padding_value).astype(x.dtype)
    )


@op("diag_embed", inputs="Input")
def diag_embed(x: Array, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Array:
    matrices = jnp.vectorize(lambda v: jnp.diag(v, offset), signature="(n)->(m,m)")(x)
    return jnp.moveaxis(matrices, (-2, -1), (dim1, dim2))


@op("diagonal", inputs="Input")
def diagonal(x: Array, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    entries: Array = jnp.diagonal(x, offset, axis1, axis2)
    return entries


@op("trace", inputs="Input")
def trace(
    x: Array,
    *,
    offset: int = 0,
    dim1: int = -2,
    dim2: int = -1,
    axis1: int = 0,
    axis2: int = 1,
    paddle_version: int = FLUID,
) -> Array:
    axes = (dim1, dim2) if paddle_version < PADDLE_2 else (axis1, axis2)
    return versioned_rank(jnp.diagonal(x, offset, *axes).sum(-1, x.dtype), paddle_version)


@op("fill_diagonal", lod="Out")
def fill_diagonal(x: Array, *, value: float = 0.0, offset: int = 0, wrap: bool = False) -> Array:
    """With `wrap`, the diagonal of a tall matrix starts again after skipping a row."""
    width = x.shape[1]
    stride = sum(math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim))
    places = np.arange(0, x.size if wrap or x.ndim > 2 else min(x.size, width * width), stride)
    places = places[(places % width + offset >= 0) & (places % width + offset < width)] + offset
    return jnp.ravel(x).at[places].set(np.asarray(value).astype(x.dtype)).reshape(x.shape)


@op("fill_diagonal_tensor", inputs="X Y", lod="Out")
def fill_diagonal_tensor(
    x: Array, y: Array, *, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Array:
    matrices = jnp.moveaxis(x, (dim1, dim2), (-2, -1))
    rows, columns = np.nonzero(np.eye(x.shape[dim1], x.shape[dim2], offset, bool))
    filled = matrices.at[..., rows, columns].set(y.reshape(*matrices.shape[:-2], len(rows)))
    return jnp.moveaxis(filled, (-2, -1), (dim1, dim2))


@op("tril_triu", lod="Out")
def tril_triu(x: Array, *, diagonal: int = 0, lower: bool = False) -> Array:
    return jnp.tril(x, diagonal) if lower else jnp.triu(x, diagonal)


@op("tril_indices", inputs="", outputs="out")
def tril_indices(*, rows: int = 0, cols: int = 0, offset: int = 0, dtype: int = INT64) -> Array:
    return jnp.asarray(np.tril_indices(rows, offset, cols), dtype_of(dtype))


@op("triu_indices", inputs="", outputs="out")
def triu_indices(*, row: int = 0, col: int = 0, offset: int = 0, dtype: int = INT64) -> Array:
    return jnp.asarray(np.triu_indices(row, offset, col), dtype_of(dtype))

"""Lengths of vectors, distances between them, and rescaling by length."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from fluidjax.ops.axes import as_matrix, positive_axis, spares_rows, versioned_rank
from fluidjax.ops.reductions import (
    Axes,
    fill_padding,
    largest,
    reduce_axes,
    reduce_op,
    reduction,
    smallest,
    total,
)
from fluidjax.ops.registry import op
from fluidjax.ops.rows import RowWise, masked_rows
from fluidjax.ops.surrogates import with_gradient_of
from fluidjax.ops.unary import absolute, power
from fluidjax.ops.versions import FLUID, FLUID_1_8_3, PADDLE_2_1, ZERO_DIM
from fluidjax.values import Ragged, SparseRows


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _root(x: Array, p: float, epsilon: float) -> Array:
    """The `p`th root, whose slope `epsilon` keeps finite. At zero it has none."""
    return jnp.sqrt(x) if p == 2 else power(x, factor=1 / p)


@_root.defjvp
def _root_jvp(
    p: float, epsilon: float, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    root = _root(primals[0], p, epsilon)
    slope = jnp.where(root == 0, 0, 1 / (p * (power(root, factor=p - 1) + epsilon)))
    return root, slope * tangents[0]


def _length(
    x: Array, axes: Axes, real: Array | None = None, p: float = 2.0, epsilon: float = 0.0
) -> Array:
    if p == 0:
        return total((x != 0).astype(x.dtype), axes, real)
    if abs(p) == jnp.inf:
        return (largest if p > 0 else smallest)(absolute(x), axes, real)
    powers = power(absolute(fill_padding(x, real, 1)), factor=p)
    return _root(total(powers, axes, real), p, epsilon)


frobenius_norm = reduce_op("frobenius_norm")(reduction(_length))


@op("p_norm")
def p_norm(
    x: Ragged | Array,
    *,
    porder: float = 2.0,
    axis: int = -1,
    epsilon: float = 1e-12,
    keepdim: bool = False,
    asvector: bool = False,
    paddle_version: int = FLUID,
) -> Ragged | Array:
    length = functools.partial(_length, p=porder, epsilon=epsilon)
    if paddle_version < PADDLE_2_1 and not asvector:
        paddle_version = ZERO_DIM  # the norm of a vector had no axis then, too
    norms = reduce_axes(length, x, () if asvector else (axis,), keepdim, paddle_version)
    return norms.without_lod() if isinstance(norms, Ragged) else norms


@op("dist", inputs="X Y")
def dist(x: Array, y: Array, *, p: float = 2.0, paddle_version: int = FLUID) -> Array:
    return versioned_rank(_length((x - y).ravel(), (0,), p=p).reshape(()), paddle_version)


@op("norm", outputs="Out Norm", rows=RowWise(when=spares_rows), lod="")
def l2_normalize(x: Array, *, axis: int, epsilon: float = 1e-10) -> tuple[Array, Array]:
    length = jnp.sqrt(jnp.sum(x * x, axis, keepdims=True) + epsilon)
    return x / length, length


@op("l1_norm")
def l1_norm(x: Ragged | Array, *, paddle_version: int = FLUID) -> Array:
    return versioned_rank(absolute(masked_rows(x)).sum(), paddle_version)


@op("squared_l2_norm")
def squared_l2_norm(x: Ragged | SparseRows | Array) -> Array:
    if isinstance(x, SparseRows):
        x = x.summed().values
    return jnp.square(masked_rows(x)).sum().reshape(1)


def _shrinkage(length: Array, max_norm: float) -> Array:
    return jnp.where(length > max_norm, max_norm / jnp.where(length > max_norm, length, 1), 1)


@op("clip_by_norm")
def clip_by_norm(x: Ragged | SparseRows | Array, *, max_norm: float) -> Ragged | SparseRows | Array:
    if isinstance(x, SparseRows):
        x = x.summed()
    if isinstance(x, Ragged | SparseRows):
        values = x.masked() if isinstance(x, Ragged) else x.values
        return x.with_values(_clip_length(values, max_norm))
    return _clip_length(x, max_norm)


def _clip_length(x: Array, max_norm: float) -> Array:
    return x * _shrinkage(_length(x, tuple(range(x.ndim))), max_norm)


@op("renorm", lod="Out")
def renorm(x: Array, *, p: float, axis: int, max_norm: float) -> Array:
    others = tuple(each for each in range(x.ndim) if each != positive_axis(axis, x.ndim))
    return x * _shrinkage(_length(x, others, p=p), max_norm)


@op("cos_sim", inputs="X Y", outputs="Out XNorm YNorm", rows=RowWise("X Y", broadcast=True))
def cos_sim(x: Array, y: Array, *, paddle_version: int = FLUID) -> tuple[Array, Array, Array]:
    x, y = as_matrix(x, 1), as_matrix(y, 1)
    floor = 1e-8 if paddle_version >= FLUID_1_8_3 else 1e-24  # it had none, and gave NaN for zeros
    x_norm, y_norm = _floored_length(x, floor), _floored_length(y, floor)
    return jnp.sum(x * y, 1, keepdims=True) / (x_norm * y_norm), x_norm, y_norm


def _floored_length(x: Array, floor: float) -> Array:
    """Fluid keeps the square of a row's length from 0, and takes the slope as if it had not."""
    square = jnp.sum(x * x, 1, keepdims=True)
    return jnp.sqrt(with_gradient_of(jnp.maximum(square, floor), square))

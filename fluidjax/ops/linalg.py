"""Inverses, linear systems and decompositions, each over a batch of matrices."""

from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.axes import versioned_rank
from fluidjax.ops.checks import check
from fluidjax.ops.registry import op
from fluidjax.ops.surrogates import with_gradient_of
from fluidjax.ops.versions import FLUID, PADDLE_3_1
from fluidjax.values.dtypes import INT64, dtype_of


def _checked_solution(matrix: Array, solution: Array, message: str) -> Array:
    """LAPACK's failures reach JAX as infinities and NaNs."""
    check(jnp.isfinite(solution).all() | ~jnp.isfinite(matrix).all(), message)
    return solution


def _adjoint(x: Array) -> Array:
    return jnp.conj(jnp.matrix_transpose(x))


@op("inverse", inputs="Input", outputs="Output")
def inverse(x: Array) -> Array:
    return _checked_solution(x, jnp.linalg.inv(x), "the matrix is singular")


@op("matrix_power")
def matrix_power(x: Array, *, n: int) -> Array:
    power: Array = jnp.linalg.matrix_power(inverse(x) if n < 0 else x, abs(n))
    return power


@op("determinant", inputs="Input")
def determinant(x: Array, *, paddle_version: int = FLUID) -> Array:
    return versioned_rank(jnp.linalg.det(x), paddle_version)


@op("slogdeterminant", inputs="Input")
def slogdeterminant(x: Array, *, paddle_version: int = FLUID) -> Array:
    return jnp.stack([versioned_rank(part, paddle_version) for part in jnp.linalg.slogdet(x)])


@op("cholesky")
def cholesky(x: Array, *, upper: bool = False) -> Array:
    factor = jnp.linalg.cholesky(x, upper=upper)
    return _checked_solution(x, factor, "the matrix is not positive definite")


@op("solve", inputs="X Y")
def solve(x: Array, y: Array) -> Array:
    is_vector = y.ndim == 1 or y.shape == x.shape[:-1]
    solution = jnp.linalg.solve(x, y[..., None])[..., 0] if is_vector else jnp.linalg.solve(x, y)
    check(jnp.isfinite(solution).all() | ~jnp.isfinite(x.sum() + y.sum()), "the matrix is singular")
    return jnp.asarray(solution)


@op("triangular_solve", inputs="X Y")
def triangular_solve(
    x: Array, y: Array, *, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Array:
    batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    x, y = (jnp.broadcast_to(m, batch + m.shape[-2:]) for m in (x, y))
    return lax.linalg.triangular_solve(
        x, y, left_side=True, lower=not upper, transpose_a=transpose, unit_diagonal=unitriangular
    )


@op("cholesky_solve", inputs="X Y")
def cholesky_solve(x: Array, factor: Array, *, upper: bool = False) -> Array:
    lower = _adjoint(factor) if upper else factor
    return triangular_solve(_adjoint(lower), triangular_solve(lower, x, upper=False))


@op("qr", outputs="Q R")
def qr(
    x: Array, *, mode: Literal["reduced", "complete", "r"] = "reduced"
) -> tuple[Array | None, Array]:
    q, r = jnp.linalg.qr(x, "complete" if mode == "complete" else "reduced")
    return None if mode == "r" else q, r


_SIGNS = "the sign of each vector may differ from Paddle's"


@op("svd", outputs="U S VH", limits=_SIGNS)
def svd(x: Array, *, full_matrices: bool = False) -> tuple[Array, ...]:
    return tuple(jnp.linalg.svd(x, full_matrices))


@op("eigh eigvalsh", outputs="Eigenvalues Eigenvectors", limits=_SIGNS)
def eigh(x: Array, *, uplo: Literal["L", "U"] = "L") -> tuple[Array, ...]:
    """Only one triangle is read, but the gradient is shared between both."""
    lower = jnp.tril(x if uplo == "L" else _adjoint(x))
    return tuple(jnp.linalg.eigh(with_gradient_of(lower + _adjoint(jnp.tril(lower, -1)), x)))


@op("eig", outputs="Eigenvalues Eigenvectors", limits=f"{_SIGNS}; no gradient", gradient=False)
def eig(x: Array) -> tuple[Array, ...]:
    return tuple(jnp.linalg.eig(x))


@op("eigvals")
def eigvals(x: Array) -> Array:
    # Paddle hands LAPACK the transpose, which can change the order of the values.
    values: Array = jnp.linalg.eigvals(jnp.matrix_transpose(x))
    return values


@op("matrix_rank", inputs="X TolTensor?")
def matrix_rank(
    x: Array,
    tolerances: Array | None = None,
    *,
    tol: float = 0.0,
    hermitian: bool = False,
    use_default_tol: bool = True,
    paddle_version: int = FLUID,
) -> Array:
    values = abs(eigh(x)[0]) if hermitian else jnp.linalg.svdvals(x)
    limit = jnp.asarray(tol if tolerances is None else tolerances)
    if use_default_tol:
        limit = values.max(-1) * max(x.shape[-2:]) * np.finfo(x.dtype).eps
    dtype = dtype_of(INT64) if paddle_version >= PADDLE_3_1 else np.int32
    return versioned_rank((values > limit[..., None]).sum(-1, dtype), paddle_version)


@op("lu", outputs="Out Pivots Infos")
def lu(x: Array, *, pivots: Literal[True] = True) -> tuple[Array, Array, Array]:
    """Pivots count from 1, and `Infos` is the first zero on the diagonal, as in LAPACK."""
    factors, swaps, _ = lax.linalg.lu(x)
    zeros = jnp.diagonal(factors, 0, -2, -1) == 0
    infos = jnp.where(zeros.any(-1), zeros.argmax(-1) + 1, 0).astype(np.int32)
    return factors, swaps + 1, jnp.atleast_1d(infos)


@op("lu_unpack", inputs="X Pivots", outputs="Pmat L U", ignores="unpack_ludata unpack_pivots")
def lu_unpack(x: Array, pivots: Array) -> tuple[Array, Array, Array]:
    rows, rank = x.shape[-2], min(x.shape[-2:])
    order = lax.linalg.lu_pivots_to_permutation(pivots - 1, rows)
    permutation = (jnp.arange(rows)[:, None] == order[..., None, :]).astype(x.dtype)
    lower = jnp.tril(x[..., :rank], -1) + jnp.eye(rows, rank, dtype=x.dtype)
    return permutation, lower, jnp.triu(x[..., :rank, :])

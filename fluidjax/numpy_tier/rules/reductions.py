"""Reductions, running totals and sorting."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from fluidjax.numpy_tier.rules.table import Array, rule, widened

# From this many elements `einsum` is faster than `np.sum`, and up to so many terms as exact.
# BLAS is faster still, but its threads would go on spinning while those of our kernels work.
_LARGE, _MOST_TERMS = 4096, 256


@rule("reduce_sum")
def reduce_sum(x: Array, *, axes: Sequence[int]) -> Array:
    axes, dtype, x = sorted(axes), x.dtype, widened(x)
    adjacent = bool(axes) and axes[-1] - axes[0] == len(axes) - 1
    if x.size < _LARGE or x.dtype.kind != "f" or not (adjacent and x.flags.c_contiguous):
        return np.add.reduce(x, tuple(axes), x.dtype).astype(dtype, copy=False)
    before, after = x.shape[: axes[0]], x.shape[axes[-1] + 1 :]
    sums = _sum_middle(x.reshape(math.prod(before), -1, math.prod(after)))
    return sums.reshape(before + after).astype(dtype, copy=False)


def _sum_middle(x: Array) -> Array:
    outer, terms, inner = x.shape
    if inner == 1 and terms > _MOST_TERMS:
        return x.sum(1)
    if terms <= _MOST_TERMS:
        return np.einsum("oti->oi", x)
    # Summing sums keeps the rounding small, and the rows long.
    whole = terms - terms % 64
    sums = np.einsum("oti->oi", x[:, :whole].reshape(outer, 64, -1))
    return _sum_middle(sums.reshape(outer, -1, inner)) + x[:, whole:].sum(1)


def extremes(dtype: Any) -> tuple[Any, Any]:
    """The lowest value of a dtype, and the highest."""
    if dtype == np.bool_:
        return False, True
    limits = np.iinfo(dtype) if dtype.kind in "iu" else None
    return (limits.min, limits.max) if limits else (-np.inf, np.inf)


@rule("reduce_max")
def reduce_max(x: Array, *, axes: Sequence[int]) -> Array:
    return np.maximum.reduce(x, tuple(axes), initial=extremes(x.dtype)[0])


@rule("reduce_min")
def reduce_min(x: Array, *, axes: Sequence[int]) -> Array:
    return np.minimum.reduce(x, tuple(axes), initial=extremes(x.dtype)[1])


def _reduction(name: str, ufunc: np.ufunc) -> None:
    @rule(name)
    def reduce(x: Array, *, axes: Sequence[int]) -> Array:
        return ufunc.reduce(x, tuple(axes), x.dtype)


def _running(name: str, ufunc: np.ufunc) -> None:
    @rule(name)
    def accumulate(x: Array, *, axis: int, reverse: bool) -> Array:
        wide = widened(np.flip(x, axis) if reverse else x)
        totals = ufunc.accumulate(wide, axis, wide.dtype).astype(x.dtype, copy=False)
        return np.flip(totals, axis) if reverse else totals


_reduction("reduce_prod", np.multiply)
_reduction("reduce_and", np.bitwise_and)
_reduction("reduce_or", np.bitwise_or)
_reduction("reduce_xor", np.bitwise_xor)
_running("cumsum", np.add)
_running("cumprod", np.multiply)
_running("cummax", np.maximum)
_running("cummin", np.minimum)
_running("cumlogsumexp", np.logaddexp)


@rule("argmax")
def argmax(x: Array, *, axes: Sequence[int], index_dtype: Any) -> Array:
    return x.argmax(axes[0]).astype(index_dtype)


@rule("argmin")
def argmin(x: Array, *, axes: Sequence[int], index_dtype: Any) -> Array:
    return x.argmin(axes[0]).astype(index_dtype)


@rule("sort")
def sort(*xs: Array, dimension: int, num_keys: int) -> list[Array]:
    order = np.lexsort([widened(key) for key in reversed(xs[:num_keys])], dimension)
    return [np.take_along_axis(x, order, dimension) for x in xs]


@rule("top_k")
def top_k(x: Array, *, k: int, axis: int = -1) -> list[Array]:
    """Of equal values, the first comes first."""
    rows = widened(np.moveaxis(x, axis, -1))
    size, candidates = rows.shape[-1], None
    if 0 < 8 * k < size and jnp.issubdtype(x.dtype, np.floating):
        large = ~(rows < np.partition(rows, -k)[..., -k, None])
        if (large.sum(-1) == k).all():
            candidates = (np.flatnonzero(large) % size).reshape(*rows.shape[:-1], k)
            rows, size = np.take_along_axis(rows, candidates, -1), k
    order = size - 1 - np.argsort(rows[..., ::-1], kind="stable")[..., ::-1][..., :k]
    order = order if candidates is None else np.take_along_axis(candidates, order, -1)
    order = np.moveaxis(order, -1, axis)
    return [np.take_along_axis(x, order, axis), order.astype(np.int32)]

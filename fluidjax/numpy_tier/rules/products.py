"""Matrix products, through BLAS."""

import functools
import math
from typing import Any

import numpy as np

from fluidjax.numpy_tier.rules.table import Array, rule, widened


def matmul(a: Array, b: Array, out: Array = None) -> Array:
    return np.matmul(_for_blas(a), _for_blas(b), out=out)


def _for_blas(x: Array) -> Array:
    """NumPy falls back on a plain loop unless rows or columns lie end to end."""
    strides = x.strides[-2:]
    return x if x.itemsize in strides and min(strides) > 0 else np.ascontiguousarray(x)


@functools.lru_cache(maxsize=256)
def _orders(numbers: Any, left_rank: int, right_rank: int) -> tuple[Any, Any, int, int]:
    (left_summed, right_summed), (left_batch, right_batch) = numbers
    left = [axis for axis in range(left_rank) if axis not in (*left_summed, *left_batch)]
    right = [axis for axis in range(right_rank) if axis not in (*right_summed, *right_batch)]
    orders = (*left_batch, *left, *left_summed), (*right_batch, *right_summed, *right)
    return *orders, len(left_batch), len(left_summed)


@rule("dot_general")
def dot_general(a: Array, b: Array, *, dimension_numbers: Any, out_dtype: Any) -> Array:
    left, right, batch, summed = _orders(dimension_numbers, a.ndim, b.ndim)
    a, b = a.transpose(left), b.transpose(right)
    if a.dtype != np.float32 or not a.dtype == b.dtype == out_dtype:
        a, b = widened(a.astype(out_dtype, copy=False)), widened(b.astype(out_dtype, copy=False))
    elif a.ndim == b.ndim == 2 and summed == 1 and not batch:
        return matmul(a, b)
    outer, rows, columns = (
        a.shape[:batch],
        a.shape[batch : a.ndim - summed],
        b.shape[batch + summed :],
    )
    depth = math.prod(b.shape[batch : batch + summed])
    a, b = a.reshape(*outer, math.prod(rows), depth), b.reshape(*outer, depth, math.prod(columns))
    return matmul(a, b).reshape(outer + rows + columns).astype(out_dtype, copy=False)

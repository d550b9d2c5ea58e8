"""Pooling the runs of rows that share an id, as `paddle.geometric.segment_*` do."""

from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.checks import check
from fluidjax.ops.registry import op
from fluidjax.ops.surrogates import with_gradient_of
from fluidjax.values.arrays import is_inexact, per_row

PoolType: TypeAlias = Literal["SUM", "MEAN", "MAX", "MIN"]


def pool_segments(x: Array, ids: Array | np.ndarray, count: int, kind: PoolType) -> Array:
    """An id that no row has gives zeros. Rows that tie for an extreme each get its gradient."""

    def total(rows: Array) -> Array:
        return jax.ops.segment_sum(rows, ids, count)

    if kind == "SUM":
        return total(x)
    sizes = per_row(total(jnp.ones(ids.shape, np.int32)), x)
    if kind == "MEAN":
        return lax.div(total(x), jnp.maximum(sizes, 1).astype(x.dtype))
    pick = jax.ops.segment_max if kind == "MAX" else jax.ops.segment_min
    best = jnp.where(sizes > 0, pick(lax.stop_gradient(x), ids, count), 0)
    return with_gradient_of(best, total(jnp.where(x == best[ids], x, 0))) if is_inexact(x) else best


@op("segment_pool", inputs="X SegmentIds", host="the last id decides the number of rows")
def segment_pool(x: Array, ids: np.ndarray, *, pooltype: PoolType = "SUM") -> Array:
    if ids.size != len(x):
        raise ValueError(f"SegmentIds must have one id for each of {len(x)} rows, not {ids.size}")
    ids = ids.ravel()
    check(ids >= 0, "the segment id {} is negative", ids)
    check(ids[:-1] <= ids[1:], "the segment ids decrease, from {} to {}", ids[:-1], ids[1:])
    return pool_segments(jnp.asarray(x), ids, int(ids.max(initial=-1)) + 1, pooltype)

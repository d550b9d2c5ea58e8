"""Pooling the runs of rows that share an id, as `paddle.geometric.segment_*` do."""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.checks import check
from fluidjax.ops.registry import op
from fluidjax.ops.surrogates import with_gradient_of
from fluidjax.values.arrays import is_inexact, per_row


@op("segment_pool", inputs="X SegmentIds", host="the last id decides the number of rows")
def segment_pool(
    x: Array, ids: np.ndarray, *, pooltype: Literal["SUM", "MEAN", "MAX", "MIN"] = "SUM"
) -> Array:
    """An id that no row has gives zeros. Rows that tie for an extreme each get its gradient."""
    if ids.size != len(x):
        raise ValueError(f"SegmentIds must have one id for each of {len(x)} rows, not {ids.size}")
    ids, x = ids.ravel(), jnp.asarray(x)
    check(ids >= 0, "the segment id {} is negative", ids)
    check(ids[:-1] <= ids[1:], "the segment ids decrease, from {} to {}", ids[:-1], ids[1:])
    sizes = np.bincount(ids)

    def total(rows: Array) -> Array:
        return jax.ops.segment_sum(rows, ids, len(sizes))

    if pooltype == "SUM":
        return total(x)
    if pooltype == "MEAN":
        divisors = per_row(jnp.asarray(np.maximum(sizes, 1), x.dtype), x)
        return lax.div(total(x), divisors)
    pick = jax.ops.segment_max if pooltype == "MAX" else jax.ops.segment_min
    best = pick(lax.stop_gradient(x), ids, len(sizes))
    best = jnp.where(per_row(jnp.asarray(sizes > 0), x), best, 0)
    return with_gradient_of(best, total(jnp.where(x == best[ids], x, 0))) if is_inexact(x) else best

"""Ops that select values, so that the size of the result depends on them."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.ops.checks import check
from fluidjax.ops.segment_pooling import PoolType, pool_segments
from fluidjax.values.dtypes import dtype_of
from fluidjax_converters.onnx_model.ops.table import stand_in
from fluidjax_converters.onnx_model.staging import (
    as_size,
    assumed,
    new_size,
    nonzero,
    operator,
    spec,
)


@stand_in("where_index")
def where_index(condition: Array) -> Any:
    if not condition.ndim:
        return nonzero(condition != 0)[:, None][:, :0]
    return operator("NonZero", spec((condition.ndim, new_size()), np.int64), condition != 0).T


@stand_in("masked_select")
def masked_select(x: Array, mask: Array) -> Array:
    x, mask = jnp.broadcast_arrays(x, mask)
    return jnp.take(x.ravel(), nonzero(mask), mode="clip")


@stand_in("unique unique_with_counts")
def unique(x: Array, *, dtype: int, axis: Sequence[int] = (), is_sorted: Any = None) -> Any:
    count, along = new_size(), axis[0] % x.ndim if axis and is_sorted else None
    x = x.ravel() if along is None else x
    shape = [count if each == (along or 0) else size for each, size in enumerate(x.shape)]
    # ONNX Runtime has no Unique for int32.
    wide = x.astype(np.int64) if x.dtype.kind in "biu" else x
    numbers = [spec([size], np.int64) for size in (count, x.shape[along or 0], count)]
    attributes = {"sorted": int(bool(is_sorted))} | ({} if along is None else {"axis": along})
    values, *found = operator("Unique", [spec(shape, wide.dtype), *numbers], wide, **attributes)
    first, inverse, counts = (each.astype(dtype_of(dtype)) for each in found)
    if is_sorted is None:
        return values.astype(x.dtype), inverse, counts
    return values.astype(x.dtype), inverse, first, counts


@stand_in("segment_pool")
def segment_pool(x: Array, ids: Array, *, pooltype: PoolType) -> Array:
    check(jnp.asarray(ids.size) == x.shape[0], "SegmentIds must have one id for each row")
    ids = assumed(ids.ravel(), x.shape[:1])
    check(jnp.diff(ids, prepend=0) >= 0, "the segment ids must rise, and not be negative")
    return pool_segments(x, ids, as_size(jnp.max(ids, initial=-1) + 1), pooltype)

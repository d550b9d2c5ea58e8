"""Reductions within each sequence."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.checks import check_index
from fluidjax.ops.registry import op
from fluidjax.ops.sequence.segments import (
    column,
    dense_like,
    end_rows,
    entries,
    keep,
    one_per_sequence,
    one_row_sequences,
    paired,
    sequence_sum,
    spread,
    take,
)
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.arrays import per_row

PoolType: TypeAlias = Literal["AVERAGE", "SUM", "SQRT", "LAST", "FIRST", "MAX"]


def _first_peaks(values: Array, ids: Array, count: int) -> Array:
    """For each sequence and column, the first row that holds the maximum."""
    is_peak = values == take(jax.ops.segment_max(values, ids, count), ids)
    rows = per_row(jnp.arange(ids.size, dtype=np.int32), values)
    return jax.ops.segment_min(jnp.where(is_peak | jnp.isnan(values), rows, ids.size), ids, count)


@jax.custom_jvp
def _maximum(values: Array, ids: Array, lengths: Array) -> Array:
    """Among equal maxima the first gets the whole gradient, where JAX would share it out."""
    return jax.ops.segment_max(values, ids, lengths.size)


@_maximum.defjvp
def _maximum_tangent(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    values, ids, lengths = primals
    rows = _first_peaks(values, ids, lengths.size)
    tangent = jnp.take_along_axis(tangents[0], rows, axis=0, mode="fill", fill_value=0)
    return _maximum(*primals), tangent


def pool(x: Ragged, pooltype: PoolType, if_empty: float = 0.0) -> Array:
    """One row per sequence."""
    if pooltype in ("FIRST", "LAST") or x.capacity == 0:
        return end_rows(x, x.values, first=pooltype == "FIRST", if_empty=if_empty)
    if pooltype == "MAX":
        return keep(x.lengths > 0, _maximum(x.values, x.sequence_ids, x.lengths), if_empty)
    pooled = sequence_sum(x, x.values)
    if pooltype != "SUM":
        size = per_row(jnp.maximum(x.lengths, 1).astype(pooled.dtype), pooled)
        pooled /= size if pooltype == "AVERAGE" else jnp.sqrt(size)
    return keep(x.lengths > 0, pooled, if_empty) if if_empty else pooled


@op("sequence_pool", outputs="Out MaxIndex")
def sequence_pool(
    x: Ragged, *, pooltype: PoolType = "AVERAGE", pad_value: float = 0.0
) -> tuple[Ragged | Array, Ragged | Array | None]:
    out = x.per_sequence(pool(x, pooltype, pad_value))
    if pooltype != "MAX":
        return out, None
    rows = _first_peaks(lax.stop_gradient(x.values), x.sequence_ids, x.num_sequences)
    return out, dense_like(entries(x), keep(x.lengths > 0, rows, -1))


@op("sequence_softmax", ignores="data_format")
def sequence_softmax(x: Ragged) -> Ragged:
    scores = column(x, "X").masked()
    peaks = jax.ops.segment_max(lax.stop_gradient(scores), x.sequence_ids, x.num_sequences)
    weights = jnp.exp(scores - spread(x, peaks))
    totals = keep(x.mask, spread(x, sequence_sum(x, weights)), 1)
    return x.with_values(keep(x.mask, weights / totals).reshape(x.values.shape))


def pool_each(xs: Sequence[Ragged], pooltype: PoolType) -> list[Array]:
    """Pool inputs that must all have the same number of sequences."""
    return [pool(paired(x, xs[0], "an input"), pooltype) for x in xs]


@op("fusion_seqpool_concat", inputs="X*", gradient=True)
def fusion_seqpool_concat(
    xs: Sequence[Ragged],
    *,
    pooltype: Literal["AVERAGE", "SUM", "SQRT"] = "SUM",
    axis: Literal[1] = 1,
) -> Ragged:
    pooled = jnp.concatenate(pool_each(xs, pooltype), axis)
    return one_row_sequences(entries(xs[0]).with_values(pooled))


def _looked_up(ids: Ragged, padding_idx: int) -> tuple[Array, Array]:
    """The ids as a matrix, and which of them count."""
    flat = ids.values.reshape(ids.capacity, int(np.prod(ids.values.shape[1:])))
    counts = ids.mask[:, None] & ((flat != padding_idx) | (padding_idx == -1))
    return flat, counts


@op("fused_embedding_seq_pool", inputs="W Ids", ignores="is_sparse grad_inplace")
def fused_embedding_seq_pool(
    table: Array, ids: Ragged, *, combiner: Literal["sum"] = "sum", padding_idx: int = -1
) -> Ragged | Array:
    flat, counts = _looked_up(ids, padding_idx)
    check_index(flat, table.shape[0], "the id", unless=~counts)
    pooled = sequence_sum(ids, take(table, flat, counts))
    return ids.per_sequence(pooled.reshape(ids.num_sequences, flat.shape[1] * table.shape[1]))


@op(
    "fused_embedding_seq_pool_grad",
    inputs="W Ids Out@GRAD",
    outputs="W@GRAD",
    ignores="Out combiner grad_inplace",
    sparse_grad="W@GRAD",
)
def fused_embedding_seq_pool_grad(
    table: Array,
    ids: Ragged,
    grad: Ragged | Array,
    *,
    padding_idx: int = -1,
    is_sparse: bool = False,
) -> SparseRows | Array:
    height, width = table.shape
    # Fluid's sparse gradient includes the padding row.
    flat, counts = _looked_up(ids, -1 if is_sparse else padding_idx)
    values = spread(ids, one_per_sequence(grad, ids, "Out@GRAD")).reshape(flat.size, width)
    sparse = SparseRows(jnp.where(counts, flat, height).ravel(), values, height)
    return sparse if is_sparse else sparse.to_dense()

"""Ops on the instances of a click log: their counters, their tags and their rank on the page."""

from collections.abc import Sequence
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.checks import check, check_index
from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE, align
from fluidjax.ops.sequence.pooling import pool_each
from fluidjax.ops.sequence.segments import (
    as_rows,
    column,
    entries,
    keep,
    laid_out,
    linear,
    numbers,
    one_per_sequence,
    one_row_sequences,
    paired,
    sequence_sum,
    spread,
    take,
)
from fluidjax.values import Ragged
from fluidjax.values.ragged import rows_like


@op("cvm", outputs="Y", rows=ROW_WISE, ignores="CVM")
def cvm(x: Array, *, use_cvm: bool = True) -> Array:
    """The first two columns count shows and clicks: turn them into log rates, or drop them."""
    if not use_cvm:
        return x[:, 2:]
    shows, clicks = jnp.log1p(x[:, :1]), jnp.log1p(x[:, 1:2])
    return jnp.hstack([shows, clicks - shows, x[:, 2:]])


@op("cvm_grad", inputs="X CVM Y@GRAD", outputs="X@GRAD", ignores="Y")
def cvm_grad(
    x: Ragged | Array, counters: Ragged | Array, grad: Ragged | Array, *, use_cvm: bool = True
) -> Ragged | Array:
    """Not a derivative: the counters' columns carry each instance's counts back to the table."""
    rows = as_rows(x)
    if isinstance(x, Ragged) and x.offsets:
        counts = spread(x, one_per_sequence(counters, x, "CVM"))
    else:
        counts = align(counters, rows)
    return rows_like(x, jnp.hstack([counts, align(grad, rows)[:, 2 if use_cvm else 0 :]]))


@op("fusion_seqpool_cvm_concat", inputs="X*", ignores="CVM", gradient=True)
def fusion_seqpool_cvm_concat(
    xs: Sequence[Ragged],
    *,
    pooltype: Literal["AVERAGE", "SUM", "SQRT"] = "SUM",
    use_cvm: Literal[True] = True,
    axis: Literal[1] = 1,
) -> Ragged:
    pooled = jnp.concatenate([cvm(rows) for rows in pool_each(xs, pooltype)], axis)
    return one_row_sequences(entries(xs[0]).with_values(pooled))


@op("filter_by_instag", inputs="Ins Ins_tag Filter_tag", outputs="Out LossWeight IndexMap")
def filter_by_instag(
    instances: Ragged | Array,
    tags: Ragged,
    wanted: Ragged | Array,
    *,
    is_lod: bool,
    out_val_if_empty: int = 0,
) -> tuple[Ragged, Ragged, Ragged]:
    """Keep the instances that have a `wanted` tag. If none has, give one row of weight zero."""
    if not is_lod:
        instances = one_row_sequences(as_rows(instances))
    if not isinstance(instances, Ragged) or not instances.offsets:
        raise ValueError("is_lod is set, but Ins has no LoD")
    x, filters = paired(instances, tags, "Ins"), numbers(wanted, "Filter_tag")
    matches = (column(tags, "Ins_tag").values[:, None] == filters.values) & filters.mask
    chosen = sequence_sum(tags, matches.sum(axis=1)) > 0
    (order,) = jnp.nonzero(chosen, size=max(x.num_sequences, 1))
    found = chosen.any()
    starts, lengths = (jnp.where(found, take(v, order), 1) for v in (x.starts, x.lengths))

    kept = Ragged(lengths, (), (), jnp.maximum(chosen.sum(dtype=np.int32), 1))
    out = laid_out(kept, max(x.capacity, 1), max(x.bounds[0], 1))
    rows = take(x.values, spread(out, starts) + out.positions, out.mask)
    weights = jnp.full((kept.capacity, 1), found, np.float32)
    index_map = jnp.stack([out.starts, starts, lengths], axis=1).astype(int)
    return (
        out.with_values(keep(found, rows, out_val_if_empty)),
        one_row_sequences(kept.with_values(weights)),
        one_row_sequences(kept.with_values(index_map)),
    )


@op(
    "rank_attention",
    inputs="X RankOffset RankParam",
    ignores="MaxSize",
    limits="As in Fluid, only RankParam has a gradient.",
)
def rank_attention(
    x: Ragged | Array, rank_offset: Ragged | Array, param: Array, *, max_rank: int = 3
) -> Ragged | Array:
    """Sum the instances on each one's page, through a matrix for each pair of ranks.

    A row of `rank_offset` holds an instance's rank, then the rank and row of each on its page.
    Ranks start at 1; anything lower means none.
    """
    rows = as_rows(x)
    offsets, width = keep(rows.mask, align(rank_offset, rows)), rows.values.shape[1]
    if offsets.shape[1] != 2 * max_rank + 1 or param.shape[0] != max_rank**2 * width:
        raise ValueError(f"the shapes of RankOffset and RankParam do not suit MaxRank {max_rank}")
    own, ranks, peers = offsets[:, :1] - 1, offsets[:, 1::2] - 1, offsets[:, 2::2]
    ranked = (own >= 0) & (ranks >= 0)
    check_index(jnp.maximum(own, ranks), max_rank, "the rank, less one,", unless=~ranked)
    message = "RankOffset names row {}, but X has {} rows"
    check((peers >= 0) & (peers < rows.num_rows) | ~ranked, message, peers, rows.num_rows)

    features = take(lax.stop_gradient(rows.values), peers, ranked)
    pairs = jax.nn.one_hot(own * max_rank + ranks, max_rank**2, dtype=features.dtype)
    by_pair = jnp.einsum("nkp,nkw->npw", pairs, features).reshape(rows.capacity, param.shape[0])
    return rows_like(x, linear(rows.with_values(by_pair), param))

"""How far predicted sequences are from their references."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.checks import check, check_index
from fluidjax.ops.registry import op
from fluidjax.ops.rnn.recurrence import State, recur
from fluidjax.ops.sequence.segments import (
    column,
    dense_like,
    end_rows,
    entries,
    pad,
    paired,
    same_sequences,
    sequences_in,
    shifted,
)
from fluidjax.values import Ragged

# The roles of a chunk type's tags, in order: begin, inside, end, single.
SCHEMES = {"IOB": "BI", "IOE": "IE", "IOBES": "BIES", "plain": "I"}


def _next_distances(state: State, _: Any, row: State, references: Array) -> State:
    """One row of Levenshtein's table. A running minimum takes the place of the inner loop."""
    (above,), (token, sequence) = state, row
    replaced = above[:, :-1] + (references[sequence] != token[:, None])
    best = jnp.hstack([above[:, :1] + 1, jnp.minimum(above[:, 1:] + 1, replaced)])
    columns = jnp.arange(best.shape[1], dtype=best.dtype)
    return (lax.cummin(best - columns, axis=1) + columns,)


@op("edit_distance", inputs="Hyps Refs HypsLength? RefsLength?", outputs="Out SequenceNum")
def edit_distance(
    hyps: Ragged | Array,
    refs: Ragged | Array,
    hyps_length: Ragged | Array | None = None,
    refs_length: Ragged | Array | None = None,
    *,
    normalized: bool = False,
) -> tuple[Ragged | Array, Array]:
    x = column(sequences_in(hyps, hyps_length, "Hyps"), "Hyps")
    y = paired(column(sequences_in(refs, refs_length, "Refs"), "Refs"), x, "Refs")
    longest, pairs = max(y.bounds[-1], 1), entries(x)
    initial = jnp.tile(jnp.arange(longest + 1, dtype=np.int32), (x.num_sequences, 1))
    rows = (x.values, x.sequence_ids)
    (table,) = recur(_next_distances, x, (initial,), rows=rows, shared=pad(y, longest))
    last = end_rows(x, table, if_empty=initial)
    distance = jnp.take_along_axis(last, y.lengths[:, None], axis=1).astype(np.float32)
    if normalized:
        message = "reference {} is empty, so its distance cannot be normalized"
        check((y.lengths > 0) | ~pairs.mask, message, jnp.arange(x.num_sequences))
        distance /= jnp.maximum(y.lengths, 1)[:, None]
    return dense_like(pairs, distance), jnp.full(1, pairs.num_rows, int)


class Chunks(NamedTuple):
    """For each row: whether a chunk ends there, and if so its first row and its type."""

    ends: Array
    first: Array
    type: Array


def _find_chunks(x: Ragged, roles: str, outside: int, excluded: Sequence[int]) -> Chunks:
    check_index(x.values, outside * len(roles) + 1, "the tag")
    type, role = jnp.divmod(x.values, len(roles))
    opens = jnp.asarray([letter in "BS" for letter in roles])[role]
    closes = jnp.asarray([letter in "ES" for letter in roles])[role]
    begins = opens | shifted(x.with_values(closes), -1)
    begins |= type != shifted(x.with_values(type), -1, outside)
    ends = shifted(x.with_values(begins), 1, True) & x.mask
    counted = ~jnp.isin(type, np.asarray([outside, *excluded]))
    return Chunks(ends & counted, lax.cummax(jnp.where(begins, jnp.arange(x.capacity), 0)), type)


@op(
    "chunk_eval",
    inputs="Inference Label SeqLength?",
    outputs="Precision Recall F1-Score NumInferChunks NumLabelChunks NumCorrectChunks",
)
def chunk_eval(
    inference: Ragged | Array,
    label: Ragged | Array,
    length: Ragged | Array | None = None,
    *,
    num_chunk_types: int,
    chunk_scheme: Literal["IOB", "IOE", "IOBES", "plain"] = "IOB",
    excluded_chunk_types: Sequence[int] = (),
) -> tuple[Array, ...]:
    length = None if isinstance(label, Ragged) and label.offsets else length
    x = column(sequences_in(label, length, "Label"), "Label")
    guessed = column(sequences_in(inference, length, "Inference"), "Inference")
    found, wanted = (
        _find_chunks(x.with_values(t), SCHEMES[chunk_scheme], num_chunk_types, excluded_chunk_types)
        for t in (same_sequences(guessed, x, "Inference"), x.masked())
    )
    agree = found.ends & wanted.ends & (found.first == wanted.first) & (found.type == wanted.type)
    counts = [ends.sum(dtype=int, keepdims=True) for ends in (found.ends, wanted.ends, agree)]
    num_found, num_wanted, num_correct = (count.astype(np.float32) for count in counts)
    precision = num_correct / jnp.maximum(num_found, 1)
    recall = num_correct / jnp.maximum(num_wanted, 1)
    return precision, recall, 2 * num_correct / jnp.maximum(num_found + num_wanted, 1), *counts

"""Linear-chain conditional random fields.

`transition` holds the score of starting with each tag, that of ending with it, and then a square
matrix with the score of going from the row's tag to the column's.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.checks import check_index
from fluidjax.ops.registry import op
from fluidjax.ops.rnn.recurrence import Affine, State, recur
from fluidjax.ops.rows import align
from fluidjax.ops.sequence.segments import (
    column,
    dense_like,
    end_rows,
    entries,
    keep,
    pad,
    same_sequences,
    sequence_sum,
    sequences_in,
    shifted,
    spread,
)
from fluidjax.values import Ragged
from fluidjax.values.ragged import values_of


def _count_tags(x: Ragged, transition: Array) -> int:
    tags = x.values.shape[-1]
    if x.values.ndim != 2 or transition.shape != (tags + 2, tags):
        raise ValueError(
            "Emission needs a score per tag, and Transition the shape [tags + 2, tags]"
        )
    return tags


def _log_partition(x: Ragged, transition: Array) -> Array:
    """The forward algorithm, on probabilities that are rescaled at each row to sum to one."""

    def cell(state: State, affine: Sequence[Affine], emitted: Array, _: Any) -> State:
        alpha = affine[0](state[0]) * emitted
        total = alpha.sum(axis=1)
        return alpha / total[:, None], total

    scores, weights = x.masked(), jnp.exp(transition)
    peak = lax.stop_gradient(scores.max(axis=1))
    initial = jnp.zeros((x.num_sequences, scores.shape[1]), scores.dtype)
    entering = keep(x.positions == 0, jnp.broadcast_to(weights[0], scores.shape))
    alpha, totals = recur(
        cell,
        x,
        (initial, initial[:, 0]),
        affine=[(entering, weights[2:])],
        rows=jnp.exp(scores - peak[:, None]),
    )
    leaving = keep(x.lengths > 0, end_rows(x, alpha) @ weights[1], 1)
    return sequence_sum(x, jnp.log(keep(x.mask, totals, 1)) + peak) + jnp.log(leaving)


@op("linear_chain_crf", inputs="Emission Transition Label Length?", outputs="LogLikelihood")
def linear_chain_crf(
    emission: Ragged | Array,
    transition: Array,
    label: Ragged | Array,
    length: Ragged | Array | None = None,
) -> Ragged | Array:
    """The negative log-likelihood of each sequence's labels."""
    labels = column(sequences_in(label, length, "Label"), "Label")
    if length is None and not (isinstance(emission, Ragged) and emission.offsets):
        emission = labels.with_values(align(emission, labels))
    x, transition = sequences_in(emission, length, "Emission"), jnp.asarray(transition)
    tags = same_sequences(labels, x, "Label")
    check_index(tags, _count_tags(x, transition), "the label")

    came_from = shifted(x.with_values(tags + 2), -1)  # A first row gets 0, the row of start scores.
    ends = x.positions == spread(x, x.lengths) - 1
    emitted = jnp.take_along_axis(x.masked(), tags[:, None], axis=1)[:, 0]
    path = emitted + transition[came_from, tags] + keep(ends, transition[1, tags])
    loss = _log_partition(x, transition) - sequence_sum(x, path)
    return dense_like(entries(x), loss[:, None])


def _viterbi(x: Ragged, transition: Array) -> Array:
    def advance(state: State, _: Any, row: State, transition: Array) -> State:
        emitted, begins = row
        best = (state[0][:, :, None] + transition[2:]).max(axis=1)
        return (jnp.where(begins[:, None], transition[0], best) + emitted,)

    def trace_back(state: State, _: Any, scores: Array, into: Array) -> State:
        return (jnp.argmax(scores + into[state[0]], axis=1).astype(np.int32),)

    tags = _count_tags(x, transition)
    initial = jnp.zeros((x.num_sequences, tags), x.values.dtype)
    (scores,) = recur(advance, x, (initial,), rows=(x.values, x.positions == 0), shared=transition)
    # The end of a sequence counts as one more tag, to trace back from.
    into = jnp.vstack([transition[2:].T, transition[1]])
    end = jnp.full(x.num_sequences, tags, np.int32)
    return recur(trace_back, x, (end,), rows=scores, shared=into, reverse=True)[0]


@op("crf_decoding", inputs="Emission Transition Label? Length?", outputs="ViterbiPath")
def crf_decoding(
    emission: Ragged | Array,
    transition: Array,
    label: Ragged | Array | None = None,
    length: Ragged | Array | None = None,
) -> Ragged | Array:
    """The best tags or, given `label`, a 1 wherever they agree with it."""
    x = sequences_in(emission, length, "Emission")
    path = _viterbi(x.with_values(lax.stop_gradient(x.values)), lax.stop_gradient(transition))
    if label is not None:
        labels = column(sequences_in(label, length, "Label"), "Label")
        path = path == same_sequences(labels, x, "Label")
    path = path.astype(int)
    if length is None:
        return x.with_values(path[:, None])
    return dense_like(emission, pad(x.with_values(path), values_of(emission).shape[1]))

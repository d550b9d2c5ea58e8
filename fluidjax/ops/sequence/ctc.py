"""Connectionist temporal classification: the loss, and the decoding of an alignment."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.ops.checks import check, check_index
from fluidjax.ops.registry import op
from fluidjax.ops.rnn.recurrence import State, recur
from fluidjax.ops.sequence.segments import (
    column,
    dense_like,
    end_rows,
    entries,
    keep,
    laid_out,
    numbers,
    outermost,
    pad,
    paired,
    select_rows,
    sequences_in,
    shifted,
    spread,
)
from fluidjax.ops.surrogates import with_gradient_of
from fluidjax.ops.traits import Indices
from fluidjax.ops.versions import FLUID, FLUID_1_7
from fluidjax.values import Ragged
from fluidjax.values.ragged import values_of

# Finite, since the slope of logsumexp at minus infinity is NaN.
LOG_ZERO = -1e30


def _earlier(states: Array, by: int, fill: float) -> Array:
    """For each state of the alignment, the value of the one `by` places before it."""
    return jnp.pad(states, [(0, 0), (by, 0)], constant_values=fill)[:, :-by]


def _advance(state: State, _: Any, row: State, __: Any) -> State:
    (alpha,), (emitted, may_skip) = state, row
    skipping = jnp.where(may_skip, _earlier(alpha, 2, LOG_ZERO), LOG_ZERO)
    ways = jnp.stack([alpha, _earlier(alpha, 1, LOG_ZERO), skipping])
    return (jax.nn.logsumexp(ways, axis=0) + emitted,)


def _ctc_loss(x: Ragged, labels: Ragged, blank: int) -> Array:
    # An alignment goes through the labels in order, with a blank before and after each.
    tokens = pad(labels, min(labels.bounds[-1], x.bounds[-1]), blank)
    states = jnp.full((x.num_sequences, 2 * tokens.shape[1] + 1), blank).at[:, 1::2].set(tokens)
    emitted = jnp.take_along_axis(jax.nn.log_softmax(x.masked()), spread(x, states), axis=1)
    # warp-ctc raises each probability to the smallest normal number.
    floor = float(np.log(np.finfo(jnp.promote_types(emitted.dtype, np.float32)).tiny))
    emitted = with_gradient_of(jnp.maximum(emitted, floor), emitted)
    may_skip = spread(x, states != _earlier(states, 2, blank))
    initial = jnp.full(states.shape, LOG_ZERO, emitted.dtype).at[:, 0].set(0)
    (alpha,) = recur(_advance, x, (initial,), rows=(emitted, may_skip))

    to_go = 2 * labels.lengths[:, None] - jnp.arange(states.shape[1])
    final = end_rows(x, alpha, if_empty=initial)
    total = jax.nn.logsumexp(jnp.where((to_go == 0) | (to_go == 1), final, LOG_ZERO), axis=1)
    # Like warp-ctc, give no loss and no gradient where the labels cannot fit in the steps.
    return jnp.where(total < LOG_ZERO / 2, 0, -total)


@op(
    "warpctc",
    inputs="Logits Label LogitsLength? LabelLength?",
    outputs="Loss",
    contents={"Label": Indices("Logits", -1, reserved=1)},
)
def warpctc(
    logits: Ragged | Array,
    label: Ragged | Array,
    logits_length: Ragged | Array | None = None,
    label_length: Ragged | Array | None = None,
    *,
    blank: int = 0,
    norm_by_times: bool = False,
    paddle_version: int = FLUID,
) -> Ragged | Array:
    """Padded logits are time-major. `norm_by_times` scales the gradient, and not the loss."""
    if logits_length is not None:
        logits = jnp.swapaxes(values_of(logits), 0, 1)
    x = outermost(sequences_in(logits, logits_length, "Logits"))
    if label_length is not None and paddle_version < FLUID_1_7:  # they lay end to end
        flat, lengths = values_of(label).reshape(-1, 1), numbers(label_length, "LabelLength")
        check(lengths.masked().sum() <= len(flat), "LabelLength counts more labels than there are")
        label, label_length = laid_out(lengths, len(flat), len(flat)).with_values(flat), None
    labels = column(outermost(sequences_in(label, label_length, "Label")), "Label")
    _, classes = x.values.shape
    check_index(blank, classes, "the blank")
    check_index(labels.values, classes, "the label", unless=~labels.mask)
    loss = _ctc_loss(x, paired(labels, x, "Label"), blank)
    if norm_by_times:
        loss = with_gradient_of(loss, loss / jnp.maximum(x.lengths, 1))
    return dense_like(entries(x), keep(x.lengths > 0, loss)[:, None])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Decoded(Ragged):
    """Tokens. If there are none, Fluid shows one row of -1, which no sequence owns."""

    def trimmed(self) -> Ragged:
        exact = super().trimmed()
        if exact.capacity:
            return exact
        row: Any = np.full((1, *self.values.shape[1:]), -1).astype(self.values.dtype)
        return Decoded(row, exact.offsets, exact.bounds)


@op("ctc_align", inputs="Input InputLength?", outputs="Output OutputLength")
def ctc_align(
    path: Ragged | Array,
    length: Ragged | Array | None = None,
    *,
    blank: int = 0,
    merge_repeated: bool = True,
    padding_value: int = 0,
) -> tuple[Ragged | Array, Ragged | Array | None]:
    length = None if isinstance(path, Ragged) and path.offsets else length
    x = column(outermost(sequences_in(path, length, "Input")), "Input")
    chosen = jnp.asarray(x.values != blank)
    if merge_repeated:
        chosen &= x.values != shifted(x, -1, blank)
    out = select_rows(x, chosen)
    if length is None:
        return Decoded(out.values[:, None], out.offsets, out.bounds, out.count), None
    shape = values_of(path).shape
    lengths = out.lengths.astype(out.values.dtype)[:, None]
    padded = pad(out, shape[1], padding_value).reshape(shape)
    return dense_like(path, padded), dense_like(path, lengths)

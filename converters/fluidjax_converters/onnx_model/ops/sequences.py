"""Ops that pad to the longest sequence, whose length XLA would have to know."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from fluidjax.ops.checks import check_index
from fluidjax.ops.sequence import layout
from fluidjax.values import Ragged
from fluidjax_converters.onnx_model.graph import is_static
from fluidjax_converters.onnx_model.ops.table import stand_in
from fluidjax_converters.onnx_model.staging import as_size


def _length(wanted: Any, lengths: Array) -> Any:
    is_longest = is_static([wanted]) and wanted < 0
    return as_size(jnp.max(lengths, initial=0)) if is_longest else wanted


@stand_in("sequence_pad")
def sequence_pad(x: Ragged, pad_value: Array, *, padded_length: int) -> Any:
    return layout.sequence_pad(x, pad_value, padded_length=_length(padded_length, x.lengths))


@stand_in("sequence_mask")
def sequence_mask(lengths: Array, *, maxlen: Any, out_dtype: int) -> Any:
    return layout.sequence_mask(lengths, maxlen=_length(maxlen, lengths), out_dtype=out_dtype)


@stand_in("viterbi_decode")
def viterbi_decode(
    emission: Array, transition: Array, length: Array, *, include_bos_eos_tag: bool
) -> Any:
    check_index(length, emission.shape[1] + 1, "the length")
    steps, tags = jnp.arange(emission.shape[1])[:, None], jnp.arange(len(transition))

    def forward(best: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        (scores, goes_on), moves = step, best[:, :, None] + transition
        best = jnp.where(goes_on, moves.max(1) + scores, best)
        return best, jnp.where(goes_on, moves.argmax(1), tags)

    def backward(tag: Array, sources: Array) -> tuple[Array, Array]:
        return jnp.take_along_axis(sources, tag[:, None], 1, mode="clip")[:, 0], tag

    best = emission[:, 0] + (transition[-1] if include_bos_eos_tag else 0)
    moving = (steps > 0) & (steps < length)
    best, sources = lax.scan(forward, best, (emission.swapaxes(0, 1), moving[..., None]))
    if include_bos_eos_tag:
        best = jnp.where(length[:, None] > 0, best + transition[-2], best)
    _, path = lax.scan(backward, best.argmax(1), sources, reverse=True)
    kept = jnp.arange(_length(-1, length))
    return best.max(1), jnp.take(jnp.where(steps < length, path, 0), kept, 0, mode="clip").T

"""Beam search, as `ops.control.beam_search` does it on the host."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.rows import align
from fluidjax.ops.sequence.segments import offsets_of, take
from fluidjax.values import Ragged
from fluidjax.values.arrays import resize_rows
from fluidjax.values.ragged import values_of
from fluidjax_converters.onnx_model.ops.table import stand_in
from fluidjax_converters.onnx_model.staging import padded_nonzero


@stand_in("beam_search")
def beam_search(
    last_ids: Ragged | Array,
    last_scores: Ragged | Array,
    ids: Ragged | Array | None,
    scores: Ragged,
    *,
    level: int,
    beam_size: int,
    end_id: int,
    is_accumulated: bool,
) -> tuple[Ragged, Ragged, Ragged]:
    starts = scores.offsets[level]
    for inner in scores.offsets[level + 1 :]:
        starts = jnp.asarray(inner)[starts]
    prefixes, totals = scores.capacity, lax.collapse(scores.values, 1)
    sources, width = Ragged(totals, (starts,), (prefixes,)), totals.shape[1]
    rows, columns = (lax.broadcasted_iota(np.int64, totals.shape, axis) for axis in (0, 1))
    words = columns if ids is None else align(ids, scores).reshape(totals.shape).astype(np.int64)
    before = align(last_scores, scores).reshape(prefixes, 1)
    totals = totals if is_accumulated else before + jnp.log(totals)
    # A finished prefix has one continuation: itself, at the score that it had.
    finished = align(last_ids, scores).reshape(prefixes, 1) == end_id
    words, totals = jnp.where(finished, end_id, words), jnp.where(finished, before, totals)
    possible = (~finished | (columns == 0)) & scores.mask[:, None]

    # Each source's candidates, best first. Of two equal scores, the later prefix wins.
    owners = jnp.broadcast_to(sources.sequence_ids[:, None], totals.shape)
    keys = [x.ravel() for x in (owners, ~possible, -totals, -rows, rows * width + columns)]
    owners, impossible, _, _, order = lax.sort(keys, num_keys=4)
    chosen = ~impossible & (jnp.arange(order.size) - take(starts, owners) * width < beam_size)
    goes_on = (chosen & ~take(finished.ravel(), order // width)).astype(np.int32)
    chosen &= take(jax.ops.segment_sum(goes_on, owners, sources.num_sequences), owners) > 0

    picks = take(jnp.append(order, order.size), padded_nonzero(chosen))
    parents, picks = lax.sort((picks // width, picks), num_keys=1)
    children = jax.ops.segment_sum(jnp.ones(picks.shape, np.int32), parents, prefixes)
    count = scores.offsets[level - 1][-1] if level else scores.count
    lod = (starts, offsets_of(children))
    selected = Ragged(take(words.ravel(), picks)[:, None], lod, (prefixes, beam_size), count)
    origins = selected.without_lod().with_values(parents.astype(np.int32))
    return selected, selected.with_values(take(totals.ravel(), picks)[:, None]), origins


@stand_in("beam_search_decode")
def beam_search_decode(
    step_ids: Any, step_scores: Any, *, beam_size: int, end_id: int
) -> tuple[Ragged, Ragged]:
    steps = step_ids.stacked(step_ids.capacity).stack
    words, (sources, prefixes) = lax.collapse(steps.values, 1), steps.offsets
    scores = lax.collapse(values_of(step_scores.stacked(step_ids.capacity).stack), 1)
    scores = resize_rows(scores.T, words.shape[1]).T
    times = jnp.arange(words.shape[0])

    # Each source ends at the last step that has rows for it.
    edges = jnp.take_along_axis(prefixes, sources, 1, mode="clip")
    has_rows = (jnp.diff(edges) > 0) & (times < step_ids.length)[:, None]
    last = jnp.where(has_rows, times[:, None], 0).max(0, keepdims=True)
    first, end = (jnp.take_along_axis(x, last, 0).T for x in (edges[:, :-1], edges[:, 1:]))
    rows, last = first + jnp.arange(beam_size, dtype=np.int32), last.T
    keys = rows >= end, -scores.at[last, rows].get(mode="clip"), rows
    absent, _, rows = lax.sort(keys, num_keys=2)

    def walk_back(rows: Array, step: tuple[Array, ...]) -> tuple[Array, tuple[Array, ...]]:
        time, words, scores, prefixes = step
        word = take(words, rows)
        shown = ~absent & ((time == last) | ((time < last) & (word != end_id)))
        parents = (prefixes <= rows[..., None]).sum(-1, np.int32) - 1
        return jnp.where(time <= last, parents, rows), (shown, word, take(scores, rows))

    _, walked = lax.scan(walk_back, rows, (times, words, scores, prefixes), reverse=True)
    shown, words, scores = (jnp.moveaxis(x, 0, 2) for x in walked)
    places, count = padded_nonzero(shown), steps.count[0]
    sentences = jnp.minimum(jnp.arange(sources.shape[1], dtype=np.int32), count) * beam_size
    lod = sentences, offsets_of(shown.sum(2).ravel())
    result = Ragged(take(words.ravel(), places), lod, (beam_size, times.shape[0]), count)
    return result, result.with_values(take(scores.ravel(), places))

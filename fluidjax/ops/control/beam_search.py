"""Beam search: one step, and the walk back from the last step to whole sentences."""

import itertools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.checks import check_index
from fluidjax.ops.registry import op
from fluidjax.ops.specs import OpSignature, OutputSpecs, Spec, as_declared
from fluidjax.values import Ragged
from fluidjax.values.ragged import values_of

_PRUNED = "finished beams are dropped, so the number of rows depends on values"


def _continuations_shape(op: OpSignature) -> OutputSpecs:
    column = Spec((-1, 1), None)
    return {"selected_ids": column, "selected_scores": column, "parent_idx": Spec((-1,), None)}


@op(
    "beam_search",
    inputs="pre_ids pre_scores ids? scores",
    outputs="selected_ids selected_scores parent_idx",
    host=_PRUNED,
    contents={"pre_ids": "beams"},
    shape=_continuations_shape,
)
def beam_search(
    last_ids: Array,
    last_scores: Array,
    ids: Array | None,
    scores: Ragged,
    *,
    level: int,
    beam_size: int,
    end_id: int,
    is_accumulated: bool = True,
) -> tuple[Ragged, Ragged, Any]:
    """Keep the best `beam_size` continuations for each source, grouped by their prefix."""
    sources = np.asarray(scores.offsets[level])
    for inner in scores.offsets[level + 1 :]:
        sources = np.asarray(inner)[sources]
    prefixes = scores.capacity
    totals: Any = np.array(scores.values).reshape(prefixes, -1 if prefixes else 1)
    words = np.broadcast_to(np.arange(totals.shape[1]), totals.shape) if ids is None else ids
    words, before = np.array(words, np.int64).reshape(totals.shape), np.ravel(last_scores)
    if not is_accumulated:
        with np.errstate(divide="ignore"):
            totals = before[:, None] + np.log(totals)
    # A finished prefix has one continuation: itself, at the score that it had.
    finished = np.ravel(last_ids) == end_id
    words[finished, 0], totals[finished, 0] = end_id, before[finished]
    possible = ~finished[:, None] | (np.arange(totals.shape[1]) == 0)

    kept = [np.zeros((2, 0), int)]
    for start, end in itertools.pairwise(sources):
        rows, columns = np.nonzero(possible[start:end])
        rows = rows + start
        # Of two equal scores, the later prefix wins.
        best = np.lexsort((-rows, -totals[rows, columns]))[:beam_size]
        best = best[np.argsort(rows[best], kind="stable")]
        if not finished[rows[best]].all():
            kept.append(np.stack([rows[best], columns[best]]))
    rows, columns = np.concatenate(kept, axis=1)
    lod = [sources, np.searchsorted(rows, np.arange(prefixes + 1))]
    selected = Ragged.from_offsets(words[rows, columns, None], lod)
    return selected, selected.with_values(totals[rows, columns, None]), rows.astype(np.int32)


@op(
    "beam_search_decode",
    inputs="Ids Scores",
    outputs="SentenceIds SentenceScores",
    host="the sentences' lengths depend on values",
    shape=as_declared,
)
def beam_search_decode(
    step_ids: Any, step_scores: Any, *, beam_size: int, end_id: int
) -> tuple[Ragged, Ragged]:
    """For each source, `beam_size` sentences, best first, each with one end token at most."""
    steps = [step.trimmed() for step in step_ids.unstacked()]
    words = [np.ravel(step.values) for step in steps]
    scores = [np.ravel(values_of(step)) for step in step_scores.unstacked()]

    def walk_back(last: int, row: int) -> list[tuple[int, int]]:
        path: list[tuple[int, int]] = []
        for step in range(last, -1, -1):
            if words[step][row] != end_id or not path:
                path.append((step, row))
            row = int(np.searchsorted(steps[step].offsets[1], row, side="right")) - 1
        return path[::-1]

    def sentences(source: int) -> list[list[tuple[int, int]]]:
        for last in reversed(range(len(steps))):
            sources, prefixes = steps[last].offsets
            if rows := range(prefixes[sources[source]], prefixes[sources[source + 1]]):
                ranked = sorted(rows, key=(-scores[last]).__getitem__)
                return [walk_back(last, row) for row in ranked] + [[]] * (beam_size - len(rows))
        return [[]] * beam_size

    found = [sentences(source) for source in range(len(steps[0].offsets[0]) - 1)]
    paths = list(itertools.chain.from_iterable(found))
    places = list(itertools.chain.from_iterable(paths))
    ids = np.array([words[step][row] for step, row in places], np.int64)
    totals: Any = np.array([scores[step][row] for step, row in places], scores[0].dtype)
    result = Ragged.from_lengths(ids, [list(map(len, found)), list(map(len, paths))])
    return result, result.with_values(totals)


@op("gather_tree", inputs="Ids Parents")
def gather_tree(ids: Array, parents: Array) -> Array:
    """Follow each beam's parents back through time. Both inputs are [time, batch, beam]."""
    check_index(parents[1:], ids.shape[2], "the parent")

    def step(beams: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        word, parent = (jnp.take_along_axis(x, beams, axis=1, mode="clip") for x in now)
        return parent, word

    last = jnp.broadcast_to(jnp.arange(ids.shape[2], dtype=parents.dtype), ids.shape[1:])
    return lax.scan(step, last, (ids, parents), reverse=True)[1]

"""Matching priors with ground truth, as SSD does, and the focal loss that spares the mining."""

import math
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.checks import check, check_index
from fluidjax.ops.detection.images import check_images, locate
from fluidjax.ops.registry import op
from fluidjax.ops.rows import RowWise, as_ragged
from fluidjax.ops.sequence.segments import pad, take
from fluidjax.values import Ragged


def _match_greedily(similarity: Array) -> Array:
    """For each column, its row or -1. The most similar free pair is matched, until none is left."""

    def match(state: tuple[Array, Array]) -> tuple[Array, Array]:
        free, matches = state
        column = free.max(axis=0).argmax()
        row = free[:, column].argmax()
        return free.at[row].set(0).at[:, column].set(0), matches.at[column].set(
            row.astype(np.int32)
        )

    unmatched = jnp.full(similarity.shape[1], -1, np.int32)
    return lax.while_loop(lambda state: state[0].max() > 0, match, (similarity, unmatched))[1]


@op("bipartite_match", inputs="DistMat", outputs="ColToRowMatchIndices ColToRowMatchDist")
def bipartite_match(
    similarity: Ragged | Array,
    *,
    match_type: Literal["bipartite", "per_prediction"] = "bipartite",
    dist_threshold: float = 0.5,
) -> tuple[Ragged | Array, Ragged | Array]:
    rows = as_ragged(similarity)
    if not rows.offsets:
        rows = Ragged(rows.values, (jnp.stack([np.int32(0), rows.num_rows]),), (rows.capacity,))
    dense = pad(rows, max(rows.bounds[-1], 1))
    dense = lax.stop_gradient(jnp.where(dense >= 1e-6, dense, 0))

    matches = jax.vmap(_match_greedily)(dense)
    if match_type == "per_prediction":
        best = dense.max(axis=1)
        adopted = (matches < 0) & (best > 0) & (best >= dist_threshold)
        matches = jnp.where(adopted, dense.argmax(axis=1).astype(np.int32), matches)
    matched = jnp.take_along_axis(dense, jnp.maximum(matches, 0)[:, None], axis=1)[:, 0]
    return rows.per_sequence(matches), rows.per_sequence(jnp.where(matches < 0, 0, matched))


@op("target_assign", inputs="X MatchIndices NegIndices?", outputs="Out OutWeight")
def target_assign(
    x: Ragged, matches: Array, negatives: Ragged | None = None, *, mismatch_value: int = 0
) -> tuple[Array, Array]:
    """For each image and prior, the row of `x` that it matches, and whether it counts."""
    images, priors = matches.shape
    if x.values.ndim != 3:
        raise ValueError(f"the targets must have 3 axes, not {x.values.ndim}")
    check_images(x, images)
    message = "the match {} is not among the image's {} targets"
    check(matches < x.lengths[:images, None], message, matches, x.lengths[:images, None])
    matched = counted = matches >= 0
    if negatives is not None:
        index, image, real = locate(negatives, images)
        check_index(index.ravel(), priors, "the negative index", unless=~real)
        index = jnp.where(real, index.ravel(), priors)
        negative = jnp.zeros(matches.shape, bool).at[image, index].set(True, mode="drop")
        matched, counted = matched & ~negative, matched | negative

    columns = x.values.shape[1]
    flat = (x.starts[:images, None] + matches) * columns + jnp.arange(priors) % columns
    targets = take(lax.collapse(x.values, 0, 2), flat, matched)
    weights = jnp.asarray(counted, np.float32)[..., None]
    return jnp.where(matched[..., None], targets, mismatch_value), weights


@op(
    "mine_hard_examples",
    inputs="ClsLoss LocLoss? MatchIndices MatchDist",
    outputs="NegIndices UpdatedMatchIndices",
)
def mine_hard_examples(
    losses: Array,
    location_losses: Array | None,
    matches: Array,
    similarity: Array,
    *,
    neg_pos_ratio: float = 1.0,
    neg_dist_threshold: float = 0.5,
    sample_size: int = 0,
    mining_type: Literal["max_negative", "hard_example"] = "max_negative",
) -> tuple[Ragged, Array]:
    """Each image's negative priors of highest loss, and the matches that remain."""
    if mining_type == "max_negative":
        eligible = (matches == -1) & (similarity < neg_dist_threshold)
        positives = jnp.sum(matches != -1, axis=1, keepdims=True, dtype=np.float32)
        quota = (positives * neg_pos_ratio).astype(np.int32)
    else:
        eligible, quota = jnp.ones(matches.shape, bool), jnp.asarray(sample_size)
        losses = losses if location_losses is None else losses + location_losses
    order = jnp.argsort(jnp.where(eligible, -lax.stop_gradient(losses), jnp.inf), axis=1)
    hard = eligible & (jnp.argsort(order, axis=1) < quota)

    negative = hard & (matches < 0)
    offsets = jnp.cumulative_sum(negative.sum(axis=1), dtype=np.int32, include_initial=True)
    _, priors = jnp.nonzero(negative, size=negative.size)
    negatives = Ragged(priors.astype(np.int32)[:, None], (offsets,), (matches.shape[1],))
    return negatives, matches if mining_type == "max_negative" else jnp.where(hard, matches, -1)


@op("sigmoid_focal_loss", inputs="X Label FgNum", rows=RowWise("X Label"))
def sigmoid_focal_loss(
    x: Array, labels: Array, foreground: Array, *, gamma: float = 2.0, alpha: float = 0.25
) -> Array:
    """Labels count from 1; 0 is the background, and -1 is ignored."""
    log_p, log_q = jax.nn.log_sigmoid(x), jax.nn.log_sigmoid(-x)
    # Fluid floors the probability in the loss, and not in its slope.
    floored = log_p + lax.stop_gradient(jnp.maximum(math.log(2**-126) - log_p, 0))
    positive = -alpha * jnp.exp(gamma * log_q) * floored
    negative = (alpha - 1) * jnp.exp(gamma * log_p) * log_q
    labels = labels.reshape(len(x), 1)
    loss = jnp.where(labels == jnp.arange(1, x.shape[1] + 1), positive, negative)
    return jnp.where(labels == -1, 0, loss) / jnp.maximum(foreground.ravel()[0], 1).astype(x.dtype)

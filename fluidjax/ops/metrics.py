"""Metrics of classification and ranking. Those that accumulate take their state as inputs."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.ops.checks import check, check_index
from fluidjax.ops.cross_entropy import as_scalar
from fluidjax.ops.registry import op
from fluidjax.ops.rows import align
from fluidjax.ops.specs import OpSignature, OutputSpecs, Spec, needs_shapes
from fluidjax.ops.versions import FLUID
from fluidjax.values import Ragged
from fluidjax.values.ragged import values_of


def _with_labels(x: Ragged | Array, label: Ragged | Array) -> tuple[Array, Array, Array]:
    """A matrix of predictions, a vector of their labels, and which of the rows are real."""
    lead = x if isinstance(x, Ragged) else label
    if isinstance(lead, Ragged):
        x, label, real = align(x, lead), align(label, lead), lead.mask
    else:
        real = jnp.ones(lead.shape[:1], bool)
    x, label = values_of(x), values_of(label)
    if x.ndim != 2 or label.size != x.shape[0]:
        raise ValueError("the predictions must be a matrix, with one label for each row")
    return x, label.ravel(), real


@needs_shapes
def _accuracy_shape(op: OpSignature) -> OutputSpecs:
    """Fluid gives the result a LoD at run time, but declares none."""
    return {slot: x.with_lod(0) for slot, x in op.traced().items() if isinstance(x, Spec)}


@op(
    "accuracy",
    inputs="Indices Label",
    outputs="Accuracy Correct Total",
    lod="Accuracy",
    ignores="Out",
    shape=_accuracy_shape,
)
def accuracy(
    indices: Ragged | Array, label: Ragged | Array, *, paddle_version: int = FLUID
) -> tuple[Array, ...]:
    """The share of rows whose label is among their `indices`."""
    guesses, truth, real = _with_labels(indices, label)
    check((truth >= 0) | ~real, "label {} is negative", truth)
    correct = ((guesses == truth[:, None]).any(1) & real).sum(dtype=np.int32)
    total = real.sum(dtype=np.int32)
    share = correct.astype(np.float32) / jnp.maximum(total, 1).astype(np.float32)
    return tuple(as_scalar(value, paddle_version) for value in (share, correct, total))


def _slide(state: Array, batch: Array, steps: int) -> tuple[Array, Array]:
    """Add a batch's histogram to `state`, and return that with the last `steps` batches' sum."""
    size, flat = batch.size, jnp.asarray(state).ravel()
    if steps == 0 and flat.size >= size:
        flat = flat.at[:size].add(batch)
        return flat.reshape(state.shape), flat[:size]
    if flat.size == steps * size:
        # Early versions kept the histograms alone, oldest first.
        flat = jnp.concatenate([flat[size:], batch])
        return flat.reshape(state.shape), flat.reshape(steps, size).sum(0)
    if flat.size != (steps + 1) * size + 1:
        raise ValueError(f"StatPos and StatNeg must have {(steps + 1) * size + 1} entries")
    ring, total, seen = flat[: steps * size].reshape(steps, size), flat[-1 - size : -1], flat[-1:]
    oldest = seen[0] % steps
    total += batch - ring[oldest]
    flat = jnp.concatenate([ring.at[oldest].set(batch).ravel(), total, seen + 1])
    return flat.reshape(state.shape), total


@op(
    "auc",
    inputs="Predict Label StatPos StatNeg InsTagWeight?",
    outputs="AUC StatPosOut StatNegOut",
    assumes={"curve": "ROC"},
)
def auc(
    predict: Ragged | Array,
    label: Ragged | Array,
    positives: Array,
    negatives: Array,
    tag_weight: Array | None = None,
    *,
    num_thresholds: int = 8191,
    slide_steps: int = 1,
    paddle_version: int = FLUID,
) -> tuple[Array, Array, Array]:
    """The area under the curve of the last `slide_steps` batches, or of all if that is zero."""
    scores, truth, real = _with_labels(predict, label)
    score = jnp.where(real, scores[:, -1], 0)
    check((score >= 0) & (score <= 1), "Predict must hold probabilities, between 0 and 1")
    buckets = (score * num_thresholds).astype(np.int32)
    if tag_weight is not None:
        real &= tag_weight.ravel()[0] != 0

    def count(state: Array, chosen: Array) -> tuple[Array, Array]:
        batch = jnp.zeros(num_thresholds + 1, int).at[buckets].add((chosen & real).astype(int))
        state, total = _slide(state, batch, slide_steps)
        return state, total.astype(float)

    (positives, good), (negatives, bad) = count(positives, truth > 0), count(negatives, truth == 0)
    ranked_above = good.sum() - jnp.cumsum(good) + good / 2
    area = (bad * ranked_above).sum() / jnp.maximum(good.sum() * bad.sum(), 1)
    return as_scalar(area, paddle_version), positives, negatives


def _ratio(part: Array, rest: Array, if_empty: float) -> Array:
    return jnp.where(part + rest > 0, part / (part + rest), if_empty)


def _precision_recall_f1(states: Array) -> Array:
    """The three scores averaged over the classes, then those of all classes pooled."""
    scores = []
    for hits, false_alarms, _, misses in (states.T, states.sum(0)):
        precision, recall = _ratio(hits, false_alarms, 1).mean(), _ratio(hits, misses, 1).mean()
        scores += [precision, recall, 2 * recall * _ratio(precision, recall, 0)]
    return jnp.stack(scores).astype(float)


@op(
    "precision_recall",
    inputs="MaxProbs Indices Labels Weights? StatesInfo?",
    outputs="BatchMetrics AccumMetrics AccumStatesInfo",
)
def precision_recall(
    probabilities: Array,
    guess: Array,
    label: Array,
    weights: Array | None = None,
    states: Array | None = None,
    *,
    class_number: int,
) -> tuple[Array, Array, Array]:
    """A class's state is its true positives, false positives, true and false negatives."""
    guess, label = guess.ravel(), label.ravel()
    check_index(guess, class_number, "predicted class")
    check_index(label, class_number, "label")
    weight = jnp.ones(label.shape, probabilities.dtype) if weights is None else weights.ravel()

    def tally(classes: Array, chosen: Array) -> Array:
        return jnp.zeros(class_number, weight.dtype).at[classes].add(jnp.where(chosen, weight, 0))

    hits = tally(label, guess == label)
    false_alarms, misses = tally(guess, guess != label), tally(label, guess != label)
    batch = jnp.stack([hits, false_alarms, weight.sum() - hits - false_alarms - misses, misses], 1)
    total = batch if states is None else batch + states
    return _precision_recall_f1(batch), _precision_recall_f1(total), total


@op(
    "mean_iou",
    inputs="Predictions Labels InWrongs*? InCorrects*? InMeanIou*?",
    outputs="OutMeanIou OutWrong OutCorrect",
)
def mean_iou(
    guess: Array,
    label: Array,
    wrongs: Sequence[Array] = (),
    corrects: Sequence[Array] = (),
    means: Sequence[Array] = (),
    *,
    num_classes: int,
    paddle_version: int = FLUID,
) -> tuple[Array, Array, Array]:
    """Intersection over union, averaged over the classes that occur."""
    guess, label = guess.ravel(), label.ravel()
    check_index(guess, num_classes, "predicted class")
    check_index(label, num_classes, "label")
    none, right = jnp.zeros(num_classes, np.int32), (guess == label).astype(np.int32)
    correct = sum(corrects, none.at[label].add(right))
    wrong = sum(wrongs, none.at[label].add(1 - right).at[guess].add(1 - right))
    overlaps = _ratio(correct.astype(np.float32), wrong.astype(np.float32), 0)
    mean = overlaps.sum() / (correct + wrong > 0).sum(dtype=np.float32)
    return as_scalar(sum(means, mean), paddle_version), wrong, correct


@op(
    "positive_negative_pair",
    inputs="Score Label QueryID Weight? "
    "AccumulatePositivePair? AccumulateNegativePair? AccumulateNeutralPair?",
    outputs="PositivePair NegativePair NeutralPair",
)
def positive_negative_pair(
    score: Array,
    label: Array,
    query: Array,
    weight: Array | None = None,
    positive: Array | None = None,
    negative: Array | None = None,
    neutral: Array | None = None,
    *,
    column: int = 0,
) -> tuple[Array, ...]:
    """Weigh the pairs within a query that are ranked rightly, wrongly (ties too), and tied."""
    if not -score.shape[1] <= column < score.shape[1]:
        raise ValueError(f"Score has no column {column}")
    score, label, query = score[:, column, None], label.reshape(-1, 1), query.reshape(-1, 1)
    weight = jnp.ones_like(score) if weight is None else weight.reshape(-1, 1)
    pairs = jnp.where((query == query.T) & (label > label.T), (weight + weight.T) / 2, 0)
    kinds = (score > score.T, ~(score > score.T), score == score.T)
    return tuple(
        jnp.where(kind, pairs, 0).sum().reshape(1) + (0 if earlier is None else earlier)
        for kind, earlier in zip(kinds, (positive, negative, neutral), strict=True)
    )

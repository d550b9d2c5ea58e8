"""Losses over many classes that score only a few of them for each row."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.checks import check_index
from fluidjax.ops.cross_entropy import HUGE, finite_log
from fluidjax.ops.embedding import SERVER_SETTINGS
from fluidjax.ops.registry import op
from fluidjax.ops.rows import RowWise, align, harmless
from fluidjax.ops.surrogates import with_gradient_of
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.ragged import rows_like, values_of

Sampler: TypeAlias = Literal[0, 1, 2]
Gradients: TypeAlias = tuple[Ragged | Array, SparseRows | Array, Array | None]
UNIFORM, LOG_UNIFORM = 0, 1
NO_CLASS = -1


def _logits(x: Array, table: Array, bias: Array | None, classes: Array) -> Array:
    """Score each row of `x` against its own few rows of `table`."""
    logits = jnp.einsum("nd,nkd->nk", x, jnp.take(table, classes, 0, mode="clip"))
    return logits if bias is None else logits + jnp.take(bias, classes, mode="clip")


def _rows_of(value: Ragged | Array, x: Ragged | Array) -> Array:
    """The rows of `value` that go with those of `x`, with nothing harmful in the padding."""
    return harmless(align(value, x), x) if isinstance(x, Ragged) else values_of(value)


def _gradients(
    loss: Callable[[Array], Array],
    cotangent: Ragged | Array,
    x: Ragged | Array,
    table: Array,
    bias: Array | None,
    classes: Array,
    is_sparse: bool,
) -> Gradients:
    """Pull back through a `loss` of `_logits`, touching only the rows of `table` that it read."""
    inputs, used = _rows_of(x, x), classes != NO_CLASS
    if isinstance(x, Ragged):
        used &= x.mask[:, None]
    (slopes,) = jax.vjp(loss, _logits(inputs, table, bias, classes))[1](_rows_of(cotangent, x))
    slopes = jnp.where(used, slopes, 0)
    dx = jnp.einsum("nk,nkd->nd", slopes, jnp.take(table, classes, 0, mode="clip"))
    rows = jnp.where(used, classes, table.shape[0]).ravel()
    products = (slopes[..., None] * inputs[:, None]).reshape(rows.size, table.shape[1])
    dtable, dbias = SparseRows(rows, products, table.shape[0]), None
    if bias is not None:
        dbias = SparseRows(rows, slopes.ravel(), bias.size).to_dense().reshape(bias.shape)
    return rows_like(x, dx), dtable if is_sparse else dtable.to_dense(), dbias


def _log_uniform(classes: Array, count: int) -> Array:
    """The probability of each class under Zipf's law, for `count` classes."""
    return jnp.log1p(1 / (classes.astype(float) + 1)) / math.log(count + 1)


def _draw_noise(
    rng: Array,
    shape: tuple[int, int],
    sampler: Sampler,
    count: int,
    alias: Array | None,
    keep: Array | None,
) -> Array:
    class_rng, coin_rng = jax.random.split(rng)
    if sampler == LOG_UNIFORM:
        ranks = jnp.exp(jax.random.uniform(class_rng, shape) * math.log(count))
        return (ranks.astype(int) - 1) % (count - 1)
    classes = jax.random.randint(class_rng, shape, 0, count)
    if sampler == UNIFORM:
        return classes
    if alias is None or keep is None or not alias.size == keep.size == count:
        raise ValueError(f"CustomDistAlias and CustomDistAliasProbs must have {count} entries")
    other = jnp.take(alias, classes)
    swap = (jax.random.uniform(coin_rng, shape) > jnp.take(keep, classes)) & (other != NO_CLASS)
    return jnp.where(swap, other, classes)


def _noise_probability(classes: Array, sampler: Sampler, count: int, custom: Array | None) -> Array:
    if sampler == UNIFORM:
        return jnp.full(classes.shape, 1 / count, np.float32)
    if sampler == LOG_UNIFORM:
        return _log_uniform(classes, count - 1).astype(np.float32)
    if custom is None or custom.size != count:
        raise ValueError(f"CustomDistProbs must have {count} entries")
    return jnp.take(custom, classes, mode="clip")


def _contrast(logits: Array, noise: Array, true_classes: int, weight: Array | None) -> Array:
    """The cost of telling the first `true_classes` columns from the noise."""
    # The logarithm of a sigmoid that has underflowed would have no finite slope.
    is_true = jnp.arange(logits.shape[1]) < true_classes
    log_odds = jnp.where(is_true, jax.nn.log_sigmoid(logits), jnp.log(noise))
    cost = (jnp.log(jax.nn.sigmoid(logits) + noise) - log_odds).sum(1, keepdims=True)
    return cost if weight is None else cost * weight.reshape(cost.shape)


@op(
    "nce",
    inputs="Input Label Weight Bias? SampleWeight? "
    "CustomDistProbs? CustomDistAlias? CustomDistAliasProbs?",
    outputs="Cost SampleLogits SampleLabels",
    rows=RowWise("Input Label SampleWeight"),
    lod="",
    ignores=f"is_sparse {SERVER_SETTINGS}",
)
def nce(
    x: Array,
    label: Array,
    table: Array,
    bias: Array | None = None,
    weight: Array | None = None,
    probabilities: Array | None = None,
    alias: Array | None = None,
    keep: Array | None = None,
    *,
    rng: Array,
    num_total_classes: int,
    num_neg_samples: int = 10,
    sampler: Sampler = 0,
    custom_neg_classes: Sequence[int] = (),
) -> tuple[Array, Array, Array]:
    """Noise-contrastive estimation. The sampler is uniform, log-uniform or an alias table."""
    label, shape = label[:, None] if label.ndim == 1 else label, (x.shape[0], num_neg_samples)
    if custom_neg_classes:
        negatives = jnp.broadcast_to(jnp.array(custom_neg_classes), shape)
    else:
        negatives = _draw_noise(rng, shape, sampler, num_total_classes, alias, keep)
    classes = jnp.concatenate([label, negatives], 1).astype(int)
    check_index(classes, min(num_total_classes, table.shape[0]), "class")
    logits = _logits(x, table, bias, classes)
    noise = num_neg_samples * _noise_probability(classes, sampler, num_total_classes, probabilities)
    return _contrast(logits, noise, label.shape[1], weight), jax.nn.sigmoid(logits), classes


@op(
    "nce_grad",
    inputs="Input SampleLabels Cost@GRAD Weight Bias? SampleWeight? CustomDistProbs?",
    outputs="Input@GRAD Weight@GRAD Bias@GRAD",
    ignores="Label Cost SampleLogits CustomDistAlias CustomDistAliasProbs custom_neg_classes "
    f"SampleLogits@GRAD SampleLabels@GRAD {SERVER_SETTINGS}",
    sparse_grad="Weight@GRAD",
)
def nce_grad(
    x: Ragged | Array,
    classes: Ragged | Array,
    cotangent: Ragged | Array,
    table: Array,
    bias: Array | None = None,
    weight: Ragged | Array | None = None,
    probabilities: Array | None = None,
    *,
    num_total_classes: int,
    num_neg_samples: int = 10,
    sampler: Sampler = 0,
    is_sparse: bool = False,
) -> Gradients:
    classes = _rows_of(classes, x)
    noise = num_neg_samples * _noise_probability(classes, sampler, num_total_classes, probabilities)
    loss = functools.partial(
        _contrast,
        noise=noise,
        true_classes=classes.shape[1] - num_neg_samples,
        weight=None if weight is None else _rows_of(weight, x),
    )
    return _gradients(loss, cotangent, x, table, bias, classes, is_sparse)


def _paths(
    label: Array, nodes: Array | None, codes: Array | None, num_classes: int
) -> tuple[Array, Array]:
    """The inner nodes on each label's path, then NO_CLASS; and where the path turns right."""
    if nodes is not None and codes is not None:
        return jnp.where(jnp.cumsum(nodes < 0, 1) > 0, NO_CLASS, nodes), codes != 0
    if nodes is not None or codes is not None:
        raise ValueError("PathTable and PathCode must be given together")
    # The default tree is a binary heap whose leaves are the classes.
    ancestors = (label.reshape(-1, 1) + num_classes) >> jnp.arange((num_classes - 1).bit_length())
    return jnp.maximum((ancestors >> 1) - 1, NO_CLASS), ancestors % 2 == 1


def _path_loss(logits: Array, nodes: Array, codes: Array) -> tuple[Array, Array]:
    """As in Fluid, each step by which a path falls short of the longest adds log 2."""
    logits = jnp.where(nodes == NO_CLASS, 0, with_gradient_of(jnp.clip(logits, -40, 40), logits))
    softplus = jax.nn.softplus(logits)
    return (softplus - jnp.where(codes, logits, 0)).sum(1, keepdims=True), softplus


@op(
    "hierarchical_sigmoid",
    inputs="X Label W Bias? PathTable? PathCode?",
    outputs="Out PreOut",
    rows=RowWise("X Label PathTable PathCode"),
    ignores=f"is_sparse {SERVER_SETTINGS}",
    unchanged="W_Out",
)
def hierarchical_sigmoid(
    x: Array,
    label: Array,
    table: Array,
    bias: Array | None = None,
    nodes: Array | None = None,
    codes: Array | None = None,
    *,
    num_classes: int = 2,
) -> tuple[Array, Array]:
    if nodes is None:
        check_index(label, num_classes, "label")
    nodes, codes = _paths(label, nodes, codes, num_classes)
    check_index(nodes, table.shape[0], "node", unless=nodes == NO_CLASS)
    return _path_loss(_logits(x, table, bias, nodes), nodes, codes)


@op(
    "hierarchical_sigmoid_grad",
    inputs="X Label Out@GRAD W Bias? PathTable? PathCode?",
    outputs="X@GRAD W@GRAD Bias@GRAD",
    ignores=f"Out PreOut PreOut@GRAD {SERVER_SETTINGS}",
    sparse_grad="W@GRAD",
)
def hierarchical_sigmoid_grad(
    x: Ragged | Array,
    label: Ragged | Array,
    cotangent: Ragged | Array,
    table: Array,
    bias: Array | None = None,
    nodes: Ragged | Array | None = None,
    codes: Ragged | Array | None = None,
    *,
    num_classes: int = 2,
    is_sparse: bool = False,
) -> Gradients:
    nodes, codes = (None if value is None else _rows_of(value, x) for value in (nodes, codes))
    path, rights = _paths(_rows_of(label, x), nodes, codes, num_classes)

    def loss(logits: Array) -> Array:
        return _path_loss(logits, path, rights)[0]

    return _gradients(loss, cotangent, x, table, bias, path, is_sparse)


def _draw_distinct(rng: Array, count: int, samples: int) -> tuple[Array, Array]:
    """Draw log-uniform classes until `samples` of them differ; also, how many draws that took."""
    if samples > count:
        raise ValueError(f"{samples} different samples cannot be drawn from {count} classes")
    order_rng, repeat_rng = jax.random.split(rng)
    probabilities = _log_uniform(jnp.arange(count), count)
    # Gumbel's trick gives the order of first appearances. The wait for each is geometric.
    _, classes = lax.top_k(jnp.log(probabilities) + jax.random.gumbel(order_rng, (count,)), samples)
    unseen = 1 - (jnp.cumsum(probabilities[classes]) - probabilities[classes])
    return classes, 1 + jax.random.geometric(repeat_rng, unseen[1:]).sum()


@op(
    "sample_logits",
    inputs="Logits Labels CustomizedSamples? CustomizedProbabilities?",
    outputs="SampledLogits SampledLabels Samples Probabilities",
    rows=RowWise("Logits Labels CustomizedSamples CustomizedProbabilities"),
    lod="",
    ignores="uniq",
    limits="The samples are always distinct, as on Fluid's CPU.",
)
def sample_logits(
    logits: Array,
    labels: Array,
    samples: Array | None = None,
    probabilities: Array | None = None,
    *,
    rng: Array,
    num_samples: int,
    use_customized_samples: bool = False,
    remove_accidental_hits: bool = True,
) -> tuple[Array, Array, Array, Array]:
    """The logits of the labels and of some other classes, corrected for a sampled softmax."""
    (rows, count), true_classes = logits.shape, labels.shape[1]
    if not use_customized_samples:
        drawn, draws = _draw_distinct(rng, count, num_samples)
        samples = jnp.concatenate([labels, jnp.broadcast_to(drawn, (rows, num_samples))], 1)
        each = _log_uniform(samples, count)
        ever = -jnp.expm1(draws * jnp.log1p(-each))
        probabilities = jnp.where(draws == num_samples, each * draws, ever).astype(logits.dtype)
    if samples is None or probabilities is None:
        raise ValueError("CustomizedSamples and CustomizedProbabilities are needed")
    check_index(samples, count, "class")
    sampled = jnp.take_along_axis(logits, samples, 1, mode="clip")
    if remove_accidental_hits:
        hits = (samples[:, :, None] == samples[:, None, :true_classes]).any(2)
        sampled -= jnp.where(hits.at[:, :true_classes].set(False), HUGE, 0.0)
    positions = jnp.broadcast_to(jnp.arange(true_classes), labels.shape)
    return sampled - finite_log(probabilities), positions, samples, probabilities

"""Losses of classification. A label out of range is an error, unless it is `ignore_index`."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array, lax

from fluidjax.ops.checks import check, check_index
from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE, RowWise
from fluidjax.ops.surrogates import with_gradient_of, with_slope
from fluidjax.ops.versions import FLUID, FLUID_1_7, PADDLE_3, ZERO_DIM
from fluidjax.values.arrays import differ

LABELLED_ROWS = RowWise("X Label")
# What Fluid puts in place of an infinite logarithm, and how far below the top a logit may lie.
HUGE, LOGIT_RANGE = 1e20, 64


def require_same_shape(**arrays: Array) -> None:
    if differ(array.shape for array in arrays.values()):
        raise ValueError(f"{' and '.join(arrays)} must have the same shape")


def as_scalar(value: Array, paddle_version: int) -> Array:
    """A single value, in the shape that this version of Paddle gives it."""
    return value.reshape(() if paddle_version >= ZERO_DIM else (1,))


def finite_log(x: Array) -> Array:
    log = jnp.log(x)
    return with_gradient_of(jnp.clip(log, -HUGE, HUGE), log)


def pick(
    x: Array, label: Array, axis: int = -1, ignore_index: int | None = None, ignored: float = 0
) -> Array:
    """The entry of each label along `axis`, in the shape of `label`, which may omit that axis."""
    index = label if label.ndim == x.ndim else jnp.expand_dims(label, axis)
    expected = list(x.shape)
    expected[axis] = 1
    if list(index.shape) != expected or not jnp.issubdtype(label.dtype, jnp.integer):
        raise ValueError(f"Label must be integers of shape {expected}")
    skipped = False if ignore_index is None else index == ignore_index
    check_index(index, x.shape[axis], "label", unless=skipped)
    picked = jnp.take_along_axis(x, jnp.where(skipped, 0, index), axis, mode="clip")
    return jnp.where(skipped, ignored, picked).reshape(label.shape)


def _cross_entropy(x: Array, label: Array, axis: int, soft_label: bool, ignore_index: int) -> Array:
    if not soft_label:
        return -finite_log(pick(x, label, axis, ignore_index, ignored=1))
    require_same_shape(X=x, Label=label)
    return -(label * finite_log(x)).sum(axis, keepdims=True)


@op("cross_entropy", inputs="X Label", outputs="Y", rows=LABELLED_ROWS)
def cross_entropy(
    x: Array, label: Array, *, soft_label: bool = False, ignore_index: int = -100
) -> Array:
    return _cross_entropy(x, label, -1, soft_label, ignore_index)


@op("cross_entropy2", inputs="X Label", outputs="Y MatchX", rows=LABELLED_ROWS)
def cross_entropy2(x: Array, label: Array, *, ignore_index: int = -100) -> tuple[Array, Array]:
    match = pick(x, label, -1, ignore_index, ignored=1)
    return -finite_log(match), jnp.where(label == ignore_index, 0, match).reshape(*x.shape[:-1], 1)


def _has_classes_within_rows(logits: Array, *_: Any, axis: int, **__: Any) -> bool:
    return axis % logits.ndim != 0


@op(
    "softmax_with_cross_entropy",
    inputs="Logits Label",
    outputs="Softmax Loss",
    rows=RowWise("Logits Label", when=_has_classes_within_rows),
    lod="Softmax Loss",
    ignores="numeric_stable_mode",
)
def softmax_with_cross_entropy(
    logits: Array,
    label: Array,
    *,
    soft_label: bool = False,
    ignore_index: int = -100,
    axis: int = -1,
    use_softmax: bool = True,
) -> tuple[Array, Array]:
    """The gradient is `softmax - label`, even if soft labels do not add up to one."""
    if not use_softmax:
        return logits, _cross_entropy(logits, label, axis, soft_label, ignore_index)
    shifted = logits - lax.stop_gradient(logits.max(axis, keepdims=True))
    shifted = with_gradient_of(jnp.maximum(shifted, -LOGIT_RANGE), shifted)
    exponentials = jnp.exp(shifted)
    total = exponentials.sum(axis, keepdims=True)
    softmax, log_total = exponentials / total, jnp.log(total)
    if soft_label:
        require_same_shape(Logits=logits, Label=label)
        mass = label.sum(axis, keepdims=True)
        expected = (label * shifted).sum(axis, keepdims=True)
        return softmax, with_gradient_of(mass * log_total, log_total) - expected
    loss = log_total.reshape(label.shape) - pick(shifted, label, axis, ignore_index)
    return softmax, jnp.where(label == ignore_index, 0, loss)


def _is_not_normalized(*_: Any, normalize: bool, **__: Any) -> bool:
    return not normalize


@op(
    "sigmoid_cross_entropy_with_logits",
    inputs="X Label pos_weight?",
    rows=RowWise("X Label pos_weight", when=_is_not_normalized),
)
def sigmoid_cross_entropy_with_logits(
    x: Array,
    label: Array,
    weight: Array | None = None,
    *,
    normalize: bool = False,
    ignore_index: int = -100,
    paddle_version: int = FLUID,
) -> Array:
    require_same_shape(X=x, Label=label)
    counted = jnp.trunc(label) != ignore_index
    loss = jax.nn.softplus(x) - x * label
    if weight is not None and paddle_version >= PADDLE_3:
        loss += (weight - 1) * jax.nn.softplus(-x)
    elif weight is not None:
        # Paddle 2 weighs only one term of the value, and another of the gradient.
        extra = with_gradient_of(jax.nn.softplus(-jnp.abs(x)), jax.nn.softplus(x))
        loss += (weight - 1) * extra
    loss = jnp.where(counted, loss, 0)
    return loss / jnp.maximum(counted.sum(), 1).astype(x.dtype) if normalize else loss


@op("bce_loss", inputs="X Label", rows=RowWise("X Label", checks_floats=True))
def bce_loss(x: Array, label: Array) -> Array:
    require_same_shape(X=x, Label=label)
    check((x >= 0) & (x <= 1), "X must hold probabilities, between 0 and 1")
    log_yes, log_no = jnp.maximum(jnp.log(x), -100), jnp.maximum(jnp.log(1 - x), -100)
    slope = (x - label) / jnp.maximum((1 - x) * x, 1e-12)
    return with_slope((label - 1) * log_no - label * log_yes, x, slope)


@op("nll_loss", inputs="X Label Weight?", outputs="Out Total_weight")
def nll_loss(
    x: Array,
    label: Array,
    weight: Array | None = None,
    *,
    ignore_index: int = -100,
    reduction: Literal["none", "mean", "sum"] = "mean",
    paddle_version: int = FLUID,
) -> tuple[Array, Array]:
    if weight is not None and weight.shape != x.shape[1:2]:
        raise ValueError("Weight must have one entry per class")
    label = label.reshape(x.shape[:1] + x.shape[2:])
    per_class = jnp.ones((), x.dtype) if weight is None else jnp.take(weight, label, mode="clip")
    weights = jnp.where(label == ignore_index, 0, per_class)
    loss, total = -pick(x, label, 1, ignore_index) * weights, weights.sum()
    if reduction == "none":
        return loss, as_scalar(jnp.zeros_like(total), paddle_version)
    loss = loss.sum() / (jnp.where(total == 0, 1, total) if reduction == "mean" else 1)
    return as_scalar(loss, paddle_version), as_scalar(total, paddle_version)


def _is_not_reduced(*_: Any, reduction: str, **__: Any) -> bool:
    return reduction == "none"


@op(
    "kldiv_loss",
    inputs="X Target",
    outputs="Loss",
    rows=RowWise("X Target", when=_is_not_reduced),
    assumes={"log_target": False},
    lod="",
)
def kldiv_loss(
    x: Array,
    target: Array,
    *,
    reduction: Literal["none", "mean", "sum", "batchmean"] = "mean",
    paddle_version: int = FLUID,
) -> Array:
    require_same_shape(X=x, Target=target)
    empty = target <= 0
    loss = jnp.where(empty, 0, target * (jnp.log(jnp.where(empty, 1, target)) - x))
    if reduction == "none":
        return loss
    count = {"sum": 1, "mean": x.size, "batchmean": x.shape[0] if x.ndim else 1}[reduction]
    return as_scalar(loss.sum() / jnp.asarray(count, x.dtype), paddle_version)


@op("log_loss", inputs="Predicted Labels", outputs="Loss", rows=RowWise("Predicted Labels"))
def log_loss(x: Array, label: Array, *, epsilon: float) -> Array:
    require_same_shape(Predicted=x, Labels=label)
    return -label * jnp.log(x + epsilon) - (1 - label) * jnp.log(1 - x + epsilon)


@op("bpr_loss", inputs="X Label", outputs="Y", rows=LABELLED_ROWS)
def bpr_loss(x: Array, label: Array) -> Array:
    """Bayesian personalised ranking: the mean logistic loss of the label against each rival."""
    label, classes = label.reshape(*x.shape[:-1], 1), x.shape[-1]
    losses = jnp.where(jnp.arange(classes) == label, 0, jax.nn.softplus(x - pick(x, label)))
    return losses.sum(-1, keepdims=True) / (classes - 1)


@op("teacher_student_sigmoid_loss", inputs="X Label", outputs="Y", rows=LABELLED_ROWS)
def teacher_student_sigmoid_loss(
    x: Array, label: Array, *, soft_max_up_bound: float = 15.0, soft_max_lower_bound: float = -15.0
) -> Array:
    """A label is -2 or -1 for no click or a click, or else the click plus a teacher's score."""
    require_same_shape(X=x, Label=label)
    within = (x > soft_max_lower_bound) & (x < soft_max_up_bound)
    x = jnp.where(within, x, lax.stop_gradient(x))
    softplus = jax.nn.softplus(x)
    return jnp.where(label < 0, softplus - jnp.where(label < -1, 0, x), 2 * softplus - x * label)


@op("label_smooth", inputs="X PriorDist?", rows=ROW_WISE)
def label_smooth(
    x: Array, prior: Array | None = None, *, epsilon: float = 0.0, paddle_version: int = FLUID
) -> Array:
    classes = x.shape[1 if paddle_version < FLUID_1_7 else -1]
    return (1 - epsilon) * x + epsilon * (1 / classes if prior is None else prior.ravel())

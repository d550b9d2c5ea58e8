"""Losses of regression, margins and ranking."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array, lax

from fluidjax.ops.axes import as_matrix
from fluidjax.ops.checks import check, check_index
from fluidjax.ops.cross_entropy import as_scalar, require_same_shape
from fluidjax.ops.registry import op
from fluidjax.ops.rows import RowWise
from fluidjax.ops.versions import FLUID


def _huber(residual: Array, delta: float) -> Array:
    size = jnp.abs(residual)
    return jnp.where(size <= delta, 0.5 * jnp.square(residual), delta * (size - 0.5 * delta))


@op("identity_loss")
def identity_loss(
    x: Array, *, reduction: Literal[0, 1, 2] = 1, paddle_version: int = FLUID
) -> Array:
    """The sum, the mean, or `x` itself."""
    if reduction == 2:
        return x
    return as_scalar(x.mean() if reduction else x.sum(), paddle_version)


@op("huber_loss", inputs="X Y", outputs="Out Residual", rows=RowWise("X Y"))
def huber_loss(x: Array, y: Array, *, delta: float) -> tuple[Array, Array]:
    require_same_shape(X=x, Y=y)
    return _huber(y - x, delta), y - x


@op(
    "smooth_l1_loss",
    inputs="X Y InsideWeight? OutsideWeight?",
    outputs="Out Diff",
    rows=RowWise("X Y InsideWeight OutsideWeight"),
    lod="",
)
def smooth_l1_loss(
    x: Array,
    y: Array,
    inside: Array | None = None,
    outside: Array | None = None,
    *,
    sigma: float = 1.0,
) -> tuple[Array, Array]:
    require_same_shape(X=x, Y=y)
    if inside is not None and outside is None:
        raise ValueError("InsideWeight needs OutsideWeight")
    difference = x - y if inside is None else (x - y) * inside
    errors = sigma**2 * _huber(difference, sigma**-2)
    if inside is not None and outside is not None:
        errors *= outside
    return as_matrix(errors, 1).sum(1, keepdims=True), difference


@op(
    "squared_l2_distance",
    inputs="X Y",
    outputs="Out sub_result",
    rows=RowWise("X Y", broadcast=True),
)
def squared_l2_distance(x: Array, y: Array) -> tuple[Array, Array]:
    x, y = as_matrix(x, 1), as_matrix(y, 1)
    if y.shape not in (x.shape, (1, x.shape[1])):
        raise ValueError("Y must have the shape of X, or of one of its rows")
    return jnp.square(x - y).sum(1, keepdims=True), x - y


@op("hinge_loss", inputs="Logits Labels", outputs="Loss", rows=RowWise("Logits Labels"))
def hinge_loss(x: Array, label: Array) -> Array:
    require_same_shape(Logits=x, Labels=label)
    return jax.nn.relu(1 - x * (2 * label - 1))


@op(
    "modified_huber_loss",
    inputs="X Y",
    outputs="Out IntermediateVal",
    rows=RowWise("X Y", checks_floats=True),
    lod="",
)
def modified_huber_loss(x: Array, label: Array) -> tuple[Array, Array]:
    require_same_shape(X=x, Y=label)
    check((label == 0) | (label == 1), "each label in Y must be 0 or 1")
    margin = x * (2 * label - 1)
    return jnp.where(margin < -1, -4 * margin, jnp.square(jax.nn.relu(1 - margin))), margin


@op(
    "margin_rank_loss",
    inputs="X1 X2 Label",
    outputs="Out Activated",
    rows=RowWise("X1 X2 Label"),
    lod="",
)
def margin_rank_loss(
    left: Array, right: Array, label: Array, *, margin: float = 0.0
) -> tuple[Array, Array]:
    require_same_shape(X1=left, X2=right, Label=label)
    loss = jax.nn.relu(margin - label * (left - right))
    return loss, (loss > 0).astype(loss.dtype)


@op("rank_loss", inputs="Left Right Label", rows=RowWise("Left Right Label"), lod="")
def rank_loss(left: Array, right: Array, label: Array) -> Array:
    difference = left.reshape(label.shape) - right.reshape(label.shape)
    return jax.nn.softplus(difference) - label * difference


@op(
    "center_loss",
    inputs="X Label Centers CenterUpdateRate",
    outputs="Loss SampleCenterDiff CentersOut",
    lod="Loss",
    ignores="cluster_num",
    statistics="Centers",
)
def center_loss(
    x: Array, label: Array, centers: Array, rate: Array, *, need_update: bool
) -> tuple[Array, Array, Array]:
    """Half the squared distance to the label's centre, which moves towards its samples."""
    label, centers = label.reshape(x.shape[0]), jnp.asarray(lax.stop_gradient(centers))
    check_index(label, centers.shape[0], "label")
    difference = as_matrix(x, 1) - centers[label]
    if need_update:
        counts = jnp.ones(centers.shape[0], x.dtype).at[label].add(1)
        steps = rate.reshape(()) * lax.stop_gradient(difference) / counts[label, None]
        centers = centers.at[label].add(steps.astype(centers.dtype))
    return jnp.square(difference).sum(1, keepdims=True) / 2, difference, centers

"""The losses and measures that Fluid keeps in `layers.nn`."""

from typing import Any

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.layers.builder import Layer, apply, frozen
from fluidjax.fluid.layers.nn.arithmetic import reduce_mean, reduce_sum
from fluidjax.fluid.layers.nn.dense import one_hot

__all__ = ["dice_loss", "label_smooth", "log_loss", "mean_iou", "smooth_l1"]


def log_loss(
    input: Variable, label: Variable, epsilon: float = 0.0001, name: str | None = None
) -> Variable:
    """The cross-entropy of probabilities against binary labels."""
    return apply("log_loss", name, "Loss", Predicted=input, Labels=label, epsilon=epsilon)


def smooth_l1(
    x: Variable,
    y: Variable,
    inside_weight: Variable | None = None,
    outside_weight: Variable | None = None,
    sigma: float | None = None,
) -> Variable:
    """For each row, the sum of a loss that is quadratic near x == y and linear further off."""
    weights = {"InsideWeight": inside_weight, "OutsideWeight": outside_weight}
    type = "smooth_l1_loss"
    return Layer(type).ops(type, "Diff Out", X=x, Y=y, sigma=sigma, **weights)[-1]


def dice_loss(
    input: Variable, label: Variable, epsilon: float = 1e-05, name: str | None = None
) -> Variable:
    """One less the Dice coefficient of probabilities and labels, averaged over the batch."""
    truth, axes = one_hot(label, input.shape[-1]), range(1, len(input.shape))
    overlap = reduce_sum(input * truth, axes)
    sizes = reduce_sum(input, axes) + reduce_sum(truth, axes)
    return reduce_mean(1 - overlap * 2 / (sizes + epsilon))


def label_smooth(
    label: Variable,
    prior_dist: Variable | None = None,
    epsilon: float = 0.1,
    dtype: Any = "float32",
    name: str | None = None,
) -> Variable:
    """One-hot labels, with a share `epsilon` given to a prior that is uniform by default."""
    if not 0 <= epsilon <= 1:
        raise BuildError(f"epsilon must be in [0, 1], but is {epsilon}")
    return apply("label_smooth", name, X=frozen(label), PriorDist=prior_dist, epsilon=epsilon)


def mean_iou(input: Variable, label: Variable, num_classes: int) -> tuple[Variable, ...]:
    """Intersection over union, averaged over classes; then each class's wrong and right counts."""
    outputs, inputs = "OutMeanIou OutWrong OutCorrect", {"Predictions": input, "Labels": label}
    return Layer("mean_iou").ops("mean_iou", outputs, num_classes=num_classes, **inputs)

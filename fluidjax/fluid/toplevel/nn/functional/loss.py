"""Losses. Unlike Fluid's, most reduce to their mean by default."""

from typing import Any

from fluidjax.fluid import layers
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layers import (
    log_loss,
    npair_loss,
    softmax_with_cross_entropy,
    square_error_cost,
)
from fluidjax.fluid.layers.builder import apply, one_of
from fluidjax.fluid.toplevel import tensor

__all__ = [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "cross_entropy", "ctc_loss",
    "kl_div", "l1_loss", "log_loss", "margin_ranking_loss", "mse_loss", "nll_loss", "npair_loss",
    "sigmoid_focal_loss", "smooth_l1_loss", "softmax_with_cross_entropy", "square_error_cost",
]  # fmt: skip

Name = str | None
Weight = Variable | None


def _reduced(losses: Variable, reduction: str, weight: Weight = None) -> Variable:
    one_of("reduction", reduction, "mean", "sum", "none")
    losses = losses if weight is None else tensor.multiply(losses, weight)
    if reduction == "none":
        return losses
    return layers.mean(losses) if reduction == "mean" else layers.reduce_sum(losses)


def mse_loss(input: Variable, label: Variable, reduction: str = "mean", name: Name = None) -> Any:
    return _reduced(square_error_cost(input, label), reduction)


def l1_loss(input: Variable, label: Variable, reduction: str = "mean", name: Name = None) -> Any:
    return _reduced(layers.abs(tensor.subtract(input, label)), reduction)


def smooth_l1_loss(
    input: Variable, label: Variable, reduction: str = "mean", delta: float = 1.0, name: Name = None
) -> Variable:
    return _reduced(layers.huber_loss(input, label, delta), reduction)


def kl_div(input: Variable, label: Variable, reduction: str = "mean", name: Name = None) -> Any:
    return layers.kldiv_loss(input, label, reduction, name)


def binary_cross_entropy(
    input: Variable,
    label: Variable,
    weight: Weight = None,
    reduction: str = "mean",
    name: Name = None,
) -> Variable:
    return _reduced(apply("bce_loss", name, X=input, Label=label), reduction, weight)


def binary_cross_entropy_with_logits(
    logit: Variable,
    label: Variable,
    weight: Weight = None,
    reduction: str = "mean",
    pos_weight: Weight = None,
    name: Name = None,
) -> Variable:
    losses = layers.sigmoid_cross_entropy_with_logits(logit, label, name=name)
    if pos_weight is not None:
        losses = losses * (tensor.multiply(label, pos_weight - 1) + 1)
    return _reduced(losses, reduction, weight)


def sigmoid_focal_loss(
    logit: Variable,
    label: Variable,
    normalizer: Weight = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "sum",
    name: Name = None,
) -> Variable:
    chance = layers.sigmoid(logit)
    missed = chance * (1 - label) + (1 - chance) * label
    weight = (alpha * label + (1 - alpha) * (1 - label)) * tensor.pow(missed, gamma)
    weight = weight if normalizer is None else tensor.divide(weight, normalizer)
    return binary_cross_entropy_with_logits(logit, label, weight, reduction)


def margin_ranking_loss(
    input: Variable,
    other: Variable,
    label: Variable,
    margin: float = 0.0,
    reduction: str = "mean",
    name: Name = None,
) -> Variable:
    shortfall = tensor.multiply(tensor.subtract(other, input), label) + margin
    return _reduced(layers.relu(shortfall), reduction)


def ctc_loss(
    log_probs: Variable,
    labels: Variable,
    input_lengths: Variable,
    label_lengths: Variable,
    blank: int = 0,
    reduction: str = "mean",
    norm_by_times: bool = False,
) -> Variable:
    """`log_probs` are logits. The mean is of each loss over the length of its label."""
    losses = layers.warpctc(log_probs, labels, blank, norm_by_times, input_lengths, label_lengths)
    losses = layers.squeeze(losses, [1])
    return _reduced(losses / label_lengths if reduction == "mean" else losses, reduction)


def nll_loss(
    input: Variable,
    label: Variable,
    weight: Weight = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    name: Name = None,
) -> Variable:
    inputs = {"X": input, "Label": label, "Weight": weight}
    attrs = {"ignore_index": ignore_index, "reduction": reduction}
    return apply("nll_loss", name, "Out Total_weight", **inputs, **attrs)


def cross_entropy(
    input: Variable,
    label: Variable,
    weight: Weight = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    name: Name = None,
) -> Variable:
    """The mean is weighted, and leaves out the labels that are ignored."""
    lacks_axis = len(label.shape) < len(input.shape)
    label = layers.unsqueeze(label, [axis % len(input.shape)]) if lacks_axis else label
    logits = input if use_softmax else layers.log(input)
    losses = softmax_with_cross_entropy(logits, label, soft_label, ignore_index, axis=axis)
    shares = _shares(label, weight, ignore_index, soft_label, losses)
    if reduction == "mean" and shares is not None:
        total = layers.reduce_sum(shares)
        mean: Variable = layers.reduce_sum(losses * shares) / (total + (total == 0))
        return mean
    losses = _reduced(losses, reduction, shares)
    return layers.squeeze(losses, [axis]) if lacks_axis and reduction == "none" else losses


def _shares(
    label: Variable, weight: Weight, ignore_index: int, soft_label: bool, like: Variable
) -> Weight:
    """How much each sample counts, unless all count alike."""
    if soft_label:
        return (
            None if weight is None else tensor.sum(tensor.multiply(label, weight), -1, None, True)
        )
    counted = label != ignore_index
    shares: Variable = counted.astype(like.dtype)
    if weight is not None:
        chosen = layers.gather(weight, layers.reshape(label * counted, [-1]))
        shares = shares * layers.reshape(chosen, layers.shape(label))
    shares.stop_gradient = True
    return shares

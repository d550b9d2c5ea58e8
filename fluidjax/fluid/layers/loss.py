"""Losses."""

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layers.builder import Layer, apply

__all__ = ["cross_entropy", "square_error_cost"]


def cross_entropy(
    input: Variable, label: Variable, soft_label: bool = False, ignore_index: int = -100
) -> Variable:
    """-log of the probability that `input` gives each label."""
    if soft_label:
        attrs = {"soft_label": True, "ignore_index": ignore_index}
        return apply("cross_entropy", None, "Y", X=input, Label=label, **attrs)
    outputs = "Y XShape MatchX"
    return apply("cross_entropy2", None, outputs, X=input, Label=label, ignore_index=ignore_index)


def square_error_cost(input: Variable, label: Variable) -> Variable:
    """(input - label) squared."""
    layer = Layer("square_error_cost")
    return layer.op("square", X=layer.op("elementwise_sub", X=input, Y=label))

"""`paddle.metric`."""

from fluidjax.fluid import layers, missing
from fluidjax.fluid.framework import Variable

__getattr__ = missing.explainer(__name__, "paddle.metric")


def accuracy(
    input: Variable,
    label: Variable,
    k: int = 1,
    correct: Variable | None = None,
    total: Variable | None = None,
    name: str | None = None,
) -> Variable:
    return layers.accuracy(input, label, k, correct, total)

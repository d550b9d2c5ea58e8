"""Layers that measure a classifier."""

from fluidjax.errors import UnsupportedError
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.initializer import Constant
from fluidjax.fluid.layers import nn
from fluidjax.fluid.layers.builder import Layer

__all__ = ["accuracy", "auc"]


def accuracy(
    input: Variable,
    label: Variable,
    k: int | Variable = 1,
    correct: Variable | None = None,
    total: Variable | None = None,
) -> Variable:
    """The share of rows whose label is among their `k` greatest scores."""
    layer, (scores, classes) = Layer("accuracy"), nn.topk(input, k)
    inputs, counts = {"Out": scores, "Indices": classes}, {"Correct": correct, "Total": total}
    return layer.op("accuracy", "Accuracy Correct Total", Label=label, **inputs, **counts)


def require_roc(curve: str) -> None:
    if curve != "ROC":
        raise UnsupportedError(
            f"the AUC is of the ROC curve only, not {curve!r}. Fluid measured that curve whatever "
            "it was asked for, so curve='ROC' gives its numbers"
        )


def auc(
    input: Variable,
    label: Variable,
    curve: str = "ROC",
    num_thresholds: int = 2**12 - 1,
    topk: int = 1,
    slide_steps: int = 1,
) -> tuple[Variable, Variable, list[Variable]]:
    """The area under the curve so far, that of the last `slide_steps` batches, and their state."""
    require_roc(curve)
    layer, bins = Layer("auc"), num_thresholds + 1
    overall, recent = layer.temporary("float64"), layer.temporary("float64")
    state = []
    for area, steps, shape in (
        (recent, slide_steps, [(slide_steps + 1) * bins + 1]),
        (overall, 0, [1, bins]),
    ):
        arguments = {"AUC": area, "curve": curve, "slide_steps": steps}
        for slot in "StatPos", "StatNeg":
            histogram = layer.create_global_variable(True, shape=shape, dtype="int64")
            layer.set_variable_initializer(histogram, Constant())
            arguments |= {slot: histogram, f"{slot}Out": histogram}
            state.append(histogram)
        layer.op("auc", "AUC", Predict=input, Label=label, num_thresholds=bins - 1, **arguments)
    return overall, recent, state

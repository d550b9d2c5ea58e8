"""Running sums for click-through metrics."""

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.initializer import Constant
from fluidjax.fluid.layers import nn, tensor
from fluidjax.fluid.layers.builder import Layer

__all__ = ["ctr_metric_bundle"]


def ctr_metric_bundle(input: Variable, label: Variable) -> tuple[Variable, ...]:
    """Totals of squared and absolute error, `input`, its sigmoid, the labels, and the rows."""
    layer = Layer("ctr_metric_bundle")
    totals = [layer.create_global_variable(True, dtype="float32", shape=[1]) for _ in range(6)]
    error, ones = input - label, tensor.fill_constant_batch_size_like(label, [-1, 1], "float32", 1)
    terms = nn.abs(error), nn.square(error), input, nn.sigmoid(input), label, ones
    for total, term in zip(totals, terms, strict=True):
        layer.set_variable_initializer(total, Constant(0.0))
        layer.op("elementwise_add", X=nn.reduce_sum(term), Y=total, Out=total)
    return totals[1], totals[0], *totals[2:]

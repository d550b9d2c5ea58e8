"""Activations. Several have other defaults than in Fluid."""

from typing import Any

from fluidjax.fluid import layers, nets
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layers import elu, relu, selu, sigmoid, softsign, tanh
from fluidjax.fluid.layers import logsigmoid as log_sigmoid
from fluidjax.fluid.layers import tanh_shrink as tanhshrink
from fluidjax.fluid.toplevel.paddle2 import new_op

__all__ = [
    "celu", "elu", "gelu", "glu", "hardshrink", "hardsigmoid", "hardswish", "hardtanh",
    "leaky_relu", "log_sigmoid", "log_softmax", "maxout", "mish", "prelu", "relu", "relu6", "selu",
    "sigmoid", "silu", "softmax", "softplus", "softshrink", "softsign", "swish", "tanh",
    "tanhshrink", "thresholded_relu",
]  # fmt: skip

Name = str | None


def gelu(x: Variable, approximate: bool = False, name: Name = None) -> Variable:
    return layers.gelu(x, approximate)


def relu6(x: Variable, name: Name = None) -> Variable:
    return layers.relu6(x, name=name)


def leaky_relu(x: Variable, negative_slope: float = 0.01, name: Name = None) -> Variable:
    return layers.leaky_relu(x, negative_slope, name)


def prelu(x: Variable, weight: Variable, data_format: str = "NCHW", name: Name = None) -> Any:
    mode = "all" if weight.shape == (1,) else "channel"
    layout = "NCHW" if data_format.startswith("NC") else "NHWC"
    return new_op("prelu", {"X": x, "Alpha": weight}, mode=mode, data_format=layout)


def hardtanh(x: Variable, min: float = -1.0, max: float = 1.0, name: Name = None) -> Variable:
    return layers.brelu(x, min, max, name)


def hardsigmoid(
    x: Variable, slope: float = 0.1666667, offset: float = 0.5, name: Name = None
) -> Variable:
    return layers.hard_sigmoid(x, slope, offset, name)


def hardswish(x: Variable, name: Name = None) -> Variable:
    return layers.hard_swish(x, name=name)


def swish(x: Variable, name: Name = None) -> Variable:
    return layers.swish(x, name=name)


silu = swish


def mish(x: Variable, name: Name = None) -> Variable:
    return layers.mish(x, name=name)


def softplus(x: Variable, beta: float = 1, threshold: float = 20, name: Name = None) -> Any:
    return new_op("softplus", {"X": x}, beta=float(beta), threshold=float(threshold))


def celu(x: Variable, alpha: float = 1.0, name: Name = None) -> Any:
    return new_op("celu", {"X": x}, alpha=float(alpha))


def hardshrink(x: Variable, threshold: float = 0.5, name: Name = None) -> Variable:
    return layers.hard_shrink(x, threshold)


def softshrink(x: Variable, threshold: float = 0.5, name: Name = None) -> Variable:
    return layers.softshrink(x, threshold)


def thresholded_relu(x: Variable, threshold: float = 1.0, name: Name = None) -> Variable:
    return layers.thresholded_relu(x, threshold)


def maxout(x: Variable, groups: int, axis: int = 1, name: Name = None) -> Variable:
    return layers.maxout(x, groups, name, axis)


def glu(x: Variable, axis: int = -1, name: Name = None) -> Variable:
    return nets.glu(x, axis)


def softmax(x: Variable, axis: int = -1, dtype: Any = None, name: Name = None) -> Variable:
    return layers.softmax(x if dtype is None else x.astype(dtype), name=name, axis=axis)


def log_softmax(x: Variable, axis: int = -1, dtype: Any = None, name: Name = None) -> Any:
    return new_op("log_softmax", {"X": x if dtype is None else x.astype(dtype)}, axis=axis)

"""Norms whose weights and statistics the caller brings."""

from typing import Any

import numpy as np

from fluidjax.fluid import layers
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layers.builder import apply, one_of
from fluidjax.fluid.toplevel import tensor

__all__ = ["batch_norm", "instance_norm", "layer_norm", "local_response_norm", "normalize"]

Name = str | None


def batch_norm(
    x: Variable,
    running_mean: Variable,
    running_var: Variable,
    weight: Variable,
    bias: Variable,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
    name: Name = None,
) -> Variable:
    arguments: dict[str, Any] = {
        "Mean": running_mean,
        "MeanOut": running_mean,
        "Variance": running_var,
        "VarianceOut": running_var,
        "momentum": momentum,
        "epsilon": epsilon,
        "data_layout": "NCHW" if data_format.startswith("NC") else "NHWC",
        "is_test": not training,
        "use_global_stats": not training if use_global_stats is None else use_global_stats,
        "trainable_statistics": use_global_stats is False,
    }
    outputs = "Y SavedMean! SavedVariance!"
    return apply("batch_norm", name, outputs, X=x, Scale=weight, Bias=bias, **arguments)


def instance_norm(
    x: Variable,
    running_mean: Variable | None = None,
    running_var: Variable | None = None,
    weight: Variable | None = None,
    bias: Variable | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.9,
    eps: float = 1e-5,
    data_format: str = "NCHW",
    name: Name = None,
) -> Variable:
    """As in Paddle, the statistics are those of `x`, and a weight counts only with a bias."""
    one_of("data_format", data_format, "NC", "NCL", "NCHW", "NCDHW")
    if weight is None or bias is None:
        weight, bias = (tensor.full(x.shape[1:2], value, x.dtype) for value in (1, 0))
    outputs = "Y SavedMean! SavedVariance!"
    return apply("instance_norm", name, outputs, X=x, Scale=weight, Bias=bias, epsilon=eps)


def layer_norm(
    x: Variable,
    normalized_shape: Any,
    weight: Variable | None = None,
    bias: Variable | None = None,
    epsilon: float = 1e-5,
    name: Name = None,
) -> Variable:
    first = len(x.shape) - np.size(normalized_shape)
    attrs = {"Scale": weight, "Bias": bias, "epsilon": epsilon, "begin_norm_axis": first}
    return apply("layer_norm", name, "Y Mean! Variance!", X=x, **attrs)


def local_response_norm(
    x: Variable,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    data_format: str = "NCHW",
    name: Name = None,
) -> Variable:
    """`alpha` weighs the mean of the squares, where Fluid's weighs their sum."""
    return layers.lrn(x, size, k, alpha / size, beta, name, data_format)


def normalize(
    x: Variable, p: float = 2, axis: int = 1, epsilon: float = 1e-12, name: Name = None
) -> Variable:
    return tensor.divide(x, tensor.clip(tensor.norm(x, p, axis, keepdim=True), epsilon))

"""Layers with no parameters: each keeps the other arguments of one function."""

import inspect
from collections.abc import Callable
from typing import Any

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.toplevel import tensor
from fluidjax.fluid.toplevel.nn import functional as F
from fluidjax.fluid.toplevel.nn.layer.containers import Layer


def _flatten(input: Variable, start_axis: int = 1, stop_axis: int = -1) -> Any:
    return tensor.flatten(input, start_axis, stop_axis)


def _identity(input: Variable) -> Variable:
    return input


_OF_ONE_INPUT: dict[str, Callable[..., Any]] = {
    "AdaptiveAvgPool2D": F.adaptive_avg_pool2d, "AdaptiveMaxPool2D": F.adaptive_max_pool2d,
    "AvgPool2D": F.avg_pool2d, "ELU": F.elu, "Flatten": _flatten, "GELU": F.gelu,
    "Hardsigmoid": F.hardsigmoid, "Hardswish": F.hardswish, "Hardtanh": F.hardtanh,
    "Identity": _identity, "LeakyReLU": F.leaky_relu, "LogSigmoid": F.log_sigmoid,
    "LogSoftmax": F.log_softmax, "MaxPool2D": F.max_pool2d, "Mish": F.mish, "ReLU": F.relu,
    "ReLU6": F.relu6, "SELU": F.selu, "Sigmoid": F.sigmoid, "Silu": F.silu, "Softmax": F.softmax,
    "Softplus": F.softplus, "Softsign": F.softsign, "Swish": F.swish, "Tanh": F.tanh,
    "Tanhshrink": F.tanhshrink, "Upsample": F.interpolate,
}  # fmt: skip
_OF_TWO_INPUTS: dict[str, Callable[..., Any]] = {
    "BCELoss": F.binary_cross_entropy, "BCEWithLogitsLoss": F.binary_cross_entropy_with_logits,
    "CosineSimilarity": F.cosine_similarity, "CrossEntropyLoss": F.cross_entropy,
    "KLDivLoss": F.kl_div, "L1Loss": F.l1_loss, "MSELoss": F.mse_loss, "NLLLoss": F.nll_loss,
    "SmoothL1Loss": F.smooth_l1_loss,
}  # fmt: skip


def _layer_class(name: str, function: Callable[..., Any], inputs: int) -> type:
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        Layer.__init__(self)
        given = inspect.signature(function).bind(*[None] * inputs, *args, **kwargs).arguments
        self._options = dict(list(given.items())[inputs:])

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs, **self._options)

    return type(name, (Layer,), {"__init__": __init__, "forward": forward, "__module__": __name__})


globals().update({name: _layer_class(name, each, 1) for name, each in _OF_ONE_INPUT.items()})
globals().update({name: _layer_class(name, each, 2) for name, each in _OF_TWO_INPUTS.items()})
__all__ = [*_OF_ONE_INPUT, *_OF_TWO_INPUTS]

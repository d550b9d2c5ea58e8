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


def _pad(
    x: Variable,
    padding: Any,
    mode: str = "constant",
    value: float = 0.0,
    data_format: str = "NCHW",
    name: Any = None,
) -> Variable:
    sides = [padding] * (2 * len(x.shape) - 4) if isinstance(padding, int) else padding
    return F.pad(x, sides, mode, value, data_format)


def _upsampling(mode: str, align_corners: bool) -> Callable[..., Any]:
    return lambda x, size=None, scale_factor=None, data_format="NCHW", name=None: F.interpolate(
        x, size, scale_factor, mode, align_corners, 0, data_format
    )


# By how many inputs they take.
_FUNCTIONS: dict[int, dict[str, Callable[..., Any]]] = {
    1: {
        "AdaptiveAvgPool1D": F.adaptive_avg_pool1d, "AdaptiveAvgPool2D": F.adaptive_avg_pool2d,
        "AdaptiveMaxPool1D": F.adaptive_max_pool1d, "AdaptiveMaxPool2D": F.adaptive_max_pool2d,
        "AvgPool1D": F.avg_pool1d, "AvgPool2D": F.avg_pool2d, "CELU": F.celu, "ELU": F.elu,
        "Flatten": _flatten, "GELU": F.gelu, "Hardshrink": F.hardshrink,
        "Hardsigmoid": F.hardsigmoid, "Hardswish": F.hardswish, "Hardtanh": F.hardtanh,
        "Identity": _identity, "LeakyReLU": F.leaky_relu, "LogSigmoid": F.log_sigmoid,
        "LogSoftmax": F.log_softmax, "Maxout": F.maxout, "MaxPool1D": F.max_pool1d,
        "MaxPool2D": F.max_pool2d, "Mish": F.mish, "Pad1D": _pad, "Pad2D": _pad, "Pad3D": _pad,
        "PixelShuffle": F.pixel_shuffle, "ReLU": F.relu, "ReLU6": F.relu6, "SELU": F.selu,
        "Sigmoid": F.sigmoid, "Silu": F.silu, "Softmax": F.softmax, "Softplus": F.softplus,
        "Softshrink": F.softshrink, "Softsign": F.softsign, "Swish": F.swish, "Tanh": F.tanh,
        "Tanhshrink": F.tanhshrink, "ThresholdedReLU": F.thresholded_relu,
        "Upsample": F.interpolate, "UpsamplingBilinear2D": _upsampling("bilinear", True),
        "UpsamplingNearest2D": _upsampling("nearest", False),
        "LocalResponseNorm": F.local_response_norm, "AdaptiveAvgPool3D": F.adaptive_avg_pool3d,
        "AdaptiveMaxPool3D": F.adaptive_max_pool3d, "AvgPool3D": F.avg_pool3d,
        "MaxPool3D": F.max_pool3d,
    },
    2: {
        "BCELoss": F.binary_cross_entropy, "BCEWithLogitsLoss": F.binary_cross_entropy_with_logits,
        "CosineSimilarity": F.cosine_similarity, "CrossEntropyLoss": F.cross_entropy,
        "KLDivLoss": F.kl_div, "L1Loss": F.l1_loss, "MSELoss": F.mse_loss, "NLLLoss": F.nll_loss,
        "SmoothL1Loss": F.smooth_l1_loss,
    },
    3: {"MarginRankingLoss": F.margin_ranking_loss},
    4: {"CTCLoss": F.ctc_loss},
}  # fmt: skip


def _layer_class(name: str, function: Callable[..., Any], inputs: int) -> type:
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        Layer.__init__(self)
        given = inspect.signature(function).bind(*[None] * inputs, *args, **kwargs).arguments
        self._options = dict(list(given.items())[inputs:])

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs, **self._options)

    return type(name, (Layer,), {"__init__": __init__, "forward": forward, "__module__": __name__})


_CLASSES = {
    name: _layer_class(name, function, inputs)
    for inputs, functions in _FUNCTIONS.items()
    for name, function in functions.items()
}
globals().update(_CLASSES)
__all__ = list(_CLASSES)

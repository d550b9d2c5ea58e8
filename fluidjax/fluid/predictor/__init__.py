"""Paddle's inference API, on `fluidjax.Model`."""

from fluidjax.fluid.predictor.config import AnalysisConfig, NativeConfig
from fluidjax.fluid.predictor.predictor import PaddlePredictor, create_paddle_predictor
from fluidjax.fluid.predictor.tensors import PaddleBuf, PaddleDType, PaddleTensor, ZeroCopyTensor

__all__ = [
    "AnalysisConfig",
    "NativeConfig",
    "PaddleBuf",
    "PaddleDType",
    "PaddlePredictor",
    "PaddleTensor",
    "ZeroCopyTensor",
    "create_paddle_predictor",
]

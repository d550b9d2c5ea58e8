"""PaddlePaddle Fluid, rebuilt on JAX."""

import importlib
import typing

from fluidjax.alias import install_as_paddle
from fluidjax.bridge.support import is_registered, is_supported
from fluidjax.cache import cache_hit_count, compilation_count
from fluidjax.errors import FluidError
from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE, RowWise
from fluidjax.ops.traits import POINTWISE, ChannelsLast, Indices, Product
from fluidjax.parallel.train_step import DataParallelStep
from fluidjax.runtime.model import Model, load
from fluidjax.runtime.net import NetOp
from fluidjax.runtime.state import TrainState
from fluidjax.runtime.train_step import TrainStep
from fluidjax.values import Ragged

if typing.TYPE_CHECKING:
    from fluidjax.workflows.evaluate import evaluate
    from fluidjax.workflows.predict import predict, preprocess
    from fluidjax.workflows.report import inspect
    from fluidjax.workflows.training.run import train
else:
    _WORKFLOWS = {
        "evaluate": "evaluate",
        "inspect": "report",
        "predict": "predict",
        "preprocess": "predict",
        "train": "training.run",
    }

    def __getattr__(name):
        """Import a workflow at its first use, which keeps `import fluidjax` quick."""
        if module := _WORKFLOWS.get(name):
            return getattr(importlib.import_module(f"fluidjax.workflows.{module}"), name)
        raise AttributeError(f"module 'fluidjax' has no attribute {name!r}")


__version__ = "0.1.0"

__all__ = [
    "POINTWISE",
    "ROW_WISE",
    "ChannelsLast",
    "DataParallelStep",
    "FluidError",
    "Indices",
    "Model",
    "NetOp",
    "Product",
    "Ragged",
    "RowWise",
    "TrainState",
    "TrainStep",
    "cache_hit_count",
    "compilation_count",
    "evaluate",
    "inspect",
    "install_as_paddle",
    "is_registered",
    "is_supported",
    "load",
    "op",
    "predict",
    "preprocess",
    "train",
]

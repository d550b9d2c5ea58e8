"""PaddlePaddle Fluid, rebuilt on JAX."""

from fluidjax.alias import install_as_paddle
from fluidjax.bridge.support import is_registered, is_supported
from fluidjax.errors import FluidError
from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE, RowWise
from fluidjax.parallel.train_step import DataParallelStep
from fluidjax.runtime.cache import compilation_count
from fluidjax.runtime.model import Model, load
from fluidjax.runtime.net import NetOp
from fluidjax.runtime.state import TrainState
from fluidjax.runtime.train_step import TrainStep
from fluidjax.values import Ragged

__version__ = "0.1.0"

__all__ = [
    "ROW_WISE",
    "DataParallelStep",
    "FluidError",
    "Model",
    "NetOp",
    "Ragged",
    "RowWise",
    "TrainState",
    "TrainStep",
    "compilation_count",
    "install_as_paddle",
    "is_registered",
    "is_supported",
    "load",
    "op",
]

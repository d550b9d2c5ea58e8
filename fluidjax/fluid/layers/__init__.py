"""The layers: functions that append ops to the default program, and return their outputs."""

# ruff: noqa: F403
from fluidjax.fluid import core as core
from fluidjax.fluid import missing
from fluidjax.fluid import unique_name as unique_name
from fluidjax.fluid.framework import Variable as Variable
from fluidjax.fluid.layer_helper import LayerHelper as LayerHelper
from fluidjax.fluid.layers import math_op_patch as math_op_patch
from fluidjax.fluid.layers.control_flow import *
from fluidjax.fluid.layers.detection import *
from fluidjax.fluid.layers.distributions import *
from fluidjax.fluid.layers.io import *
from fluidjax.fluid.layers.learning_rate_scheduler import *
from fluidjax.fluid.layers.loss import *
from fluidjax.fluid.layers.metric_op import *
from fluidjax.fluid.layers.nn import *
from fluidjax.fluid.layers.python_function import *
from fluidjax.fluid.layers.rnn import *
from fluidjax.fluid.layers.sequence_lod import *
from fluidjax.fluid.layers.tensor import *

__all__ = [name for name, value in list(vars().items()) if callable(value) and name[0] != "_"]
__getattr__ = missing.explainer(__name__, "fluid.layers")

"""`paddle.nn.functional`, as spellings of Fluid's layers."""

# ruff: noqa: F403
from fluidjax.fluid import missing
from fluidjax.fluid.toplevel.nn.functional.activation import *
from fluidjax.fluid.toplevel.nn.functional.common import *
from fluidjax.fluid.toplevel.nn.functional.conv import *
from fluidjax.fluid.toplevel.nn.functional.loss import *
from fluidjax.fluid.toplevel.nn.functional.norm import *
from fluidjax.fluid.toplevel.nn.functional.pooling import *

__getattr__ = missing.explainer(__name__, "paddle.nn.functional")

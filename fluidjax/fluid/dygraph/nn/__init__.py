"""The layers of `fluid.dygraph.nn`."""

# ruff: noqa: F403
from fluidjax.fluid.dygraph.nn import convolution, dense, losses, normalization
from fluidjax.fluid.dygraph.nn.convolution import *
from fluidjax.fluid.dygraph.nn.dense import *
from fluidjax.fluid.dygraph.nn.losses import *
from fluidjax.fluid.dygraph.nn.normalization import *

__all__ = [*convolution.__all__, *dense.__all__, *losses.__all__, *normalization.__all__]

"""The layers that Fluid keeps in `layers.nn`, a file for each family."""

# ruff: noqa: F403
from fluidjax.fluid.layers.nn.arithmetic import *
from fluidjax.fluid.layers.nn.convolution import *
from fluidjax.fluid.layers.nn.dense import *
from fluidjax.fluid.layers.nn.normalization import *
from fluidjax.fluid.layers.ops import *

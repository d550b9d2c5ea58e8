"""The layers that Fluid keeps in `layers.nn`, a file for each family."""

# ruff: noqa: F403
from fluidjax.fluid.layers.nn.arithmetic import *
from fluidjax.fluid.layers.nn.convolution import *
from fluidjax.fluid.layers.nn.dense import *
from fluidjax.fluid.layers.nn.images import *
from fluidjax.fluid.layers.nn.indexing import *
from fluidjax.fluid.layers.nn.normalization import *
from fluidjax.fluid.layers.nn.random import *
from fluidjax.fluid.layers.nn.regions import *
from fluidjax.fluid.layers.nn.scores import *
from fluidjax.fluid.layers.nn.shaping import *
from fluidjax.fluid.layers.nn.tagging import *
from fluidjax.fluid.layers.ops import *
from fluidjax.fluid.layers.python_function import *
from fluidjax.fluid.layers.tensor import assign, concat, fill_constant, zeros  # noqa: F401

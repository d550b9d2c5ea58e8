"""Layers that Fluid keeps outside `fluid.layers`."""

# ruff: noqa: F403
from fluidjax.fluid import missing
from fluidjax.fluid.contrib.layers.metric_op import *
from fluidjax.fluid.contrib.layers.nn import *
from fluidjax.fluid.contrib.layers.rnn_impl import *
from fluidjax.fluid.layers.nn import index_sample as index_sample

__getattr__ = missing.explainer(__name__, "fluid.contrib.layers")

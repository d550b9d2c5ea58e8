"""`paddle.metric`."""

from fluidjax.fluid import missing
from fluidjax.fluid.layers import accuracy as accuracy

__getattr__ = missing.explainer(__name__, "paddle.metric")

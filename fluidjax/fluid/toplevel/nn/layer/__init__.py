"""The layer classes of `paddle.nn`, which append ops to a static graph."""

# ruff: noqa: F403
from fluidjax.fluid import missing
from fluidjax.fluid.toplevel.nn.layer import common, containers, conv, norm, stateless
from fluidjax.fluid.toplevel.nn.layer.common import *
from fluidjax.fluid.toplevel.nn.layer.containers import *
from fluidjax.fluid.toplevel.nn.layer.conv import *
from fluidjax.fluid.toplevel.nn.layer.norm import *
from fluidjax.fluid.toplevel.nn.layer.stateless import *

__all__ = [*common.__all__, *containers.__all__, *conv.__all__, *norm.__all__, *stateless.__all__]
__getattr__ = missing.explainer(__name__, "paddle.nn.layer")

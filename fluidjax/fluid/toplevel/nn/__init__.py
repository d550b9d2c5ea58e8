"""`paddle.nn`: what a static graph needs of it."""

# ruff: noqa: F401, F403
from fluidjax.fluid import missing
from fluidjax.fluid.clip import GradientClipByGlobalNorm as ClipGradByGlobalNorm
from fluidjax.fluid.clip import GradientClipByNorm as ClipGradByNorm
from fluidjax.fluid.clip import GradientClipByValue as ClipGradByValue
from fluidjax.fluid.toplevel.nn import functional, initializer
from fluidjax.fluid.toplevel.nn.layer import *

__getattr__ = missing.explainer(__name__, "paddle.nn")

"""`paddle.linalg`."""

from fluidjax.fluid import missing
from fluidjax.fluid.toplevel.tensor.math import norm as norm

__getattr__ = missing.explainer(__name__, "paddle.linalg")

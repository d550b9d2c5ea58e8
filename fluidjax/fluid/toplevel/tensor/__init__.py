"""The common tensor functions of Paddle 2, as spellings of Fluid's layers."""

# ruff: noqa: F403
from fluidjax.fluid import missing
from fluidjax.fluid.layers import array_length, array_read, array_write, create_array  # noqa: F401
from fluidjax.fluid.toplevel.tensor import creation, linalg, manipulation, math, search
from fluidjax.fluid.toplevel.tensor.creation import *
from fluidjax.fluid.toplevel.tensor.linalg import *
from fluidjax.fluid.toplevel.tensor.manipulation import *
from fluidjax.fluid.toplevel.tensor.math import *
from fluidjax.fluid.toplevel.tensor.search import *

# The functions that Paddle 2 also makes methods of a variable.
METHODS = [*linalg.__all__, *manipulation.__all__, *math.__all__, *search.__all__]
__all__ = [*creation.__all__, *METHODS]
__getattr__ = missing.explainer(__name__, "paddle.tensor")

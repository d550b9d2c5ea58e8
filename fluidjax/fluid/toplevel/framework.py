"""`paddle.framework`."""

# ruff: noqa: F401
from fluidjax.fluid import CPUPlace, CUDAPinnedPlace, CUDAPlace, ParamAttr, core, missing
from fluidjax.fluid.toplevel.paddle2 import get_default_dtype, set_default_dtype

__getattr__ = missing.explainer(__name__, "paddle.framework")

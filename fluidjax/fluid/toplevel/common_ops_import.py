"""What code that defines layer functions of its own imports with a `*`."""

import warnings
from functools import reduce

import numpy

from fluidjax import fluid
from fluidjax.fluid import core, dygraph_utils, missing
from fluidjax.fluid.core import VarDesc
from fluidjax.fluid.framework import _dygraph_tracer, _varbase_creator, device_guard, dygraph_only
from fluidjax.fluid.layers import fill_constant, scale

__getattr__ = missing.explainer(__name__, "paddle.fluid.common_ops_import")
__all__ = ["VarDesc", "_dygraph_tracer", "_varbase_creator", "core", "device_guard", "dygraph_only"]
__all__ += ["dygraph_utils", "fill_constant", "fluid", "numpy", "reduce", "scale", "warnings"]
__all__ += """
    Constant LayerHelper OpProtoHolder ParamAttr Variable check_dtype check_type
    check_variable_and_dtype convert_dtype convert_np_dtype_to_dtype_ default_main_program
    in_dygraph_mode templatedoc utils
""".split()

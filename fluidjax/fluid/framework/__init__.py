"""Programs, blocks, variables and ops with Fluid's methods, and the defaults that layers use."""

from fluidjax.fluid import unique_name
from fluidjax.fluid.framework.block import Block
from fluidjax.fluid.framework.enums import VarType, convert_np_dtype_to_dtype_, dtype_is_floating
from fluidjax.fluid.framework.environment import (
    in_dygraph_mode,
    is_compiled_with_cuda,
    require_version,
)
from fluidjax.fluid.framework.ir_graph import IrGraph, IrNode, IrOpNode, IrVarNode
from fluidjax.fluid.framework.labels import device_guard, name_scope
from fluidjax.fluid.framework.modes import (
    _dygraph_guard,
    _dygraph_tracer,
    _varbase_creator,
    dygraph_not_support,
    dygraph_only,
)
from fluidjax.fluid.framework.op_protos import OpProtoHolder, get_all_op_protos
from fluidjax.fluid.framework.operator import Operator
from fluidjax.fluid.framework.program import (
    Program,
    _get_var,
    default_main_program,
    default_startup_program,
    program_guard,
    switch_main_program,
    switch_startup_program,
)
from fluidjax.fluid.framework.varbase import ParamBase
from fluidjax.fluid.framework.variable import Parameter, Variable
from fluidjax.fluid.places import _current_expected_place, cpu_places, cuda_places
from fluidjax.ir.program import EMPTY as EMPTY_VAR_NAME
from fluidjax.ir.program import GRAD as GRAD_VAR_SUFFIX
from fluidjax.ir.roles import OpRole
from fluidjax.parallel.devices import cpu_num as _cpu_num


def grad_var_name(var_name: str) -> str:
    """The name of a variable's gradient."""
    return var_name + GRAD_VAR_SUFFIX


__all__ = [
    "EMPTY_VAR_NAME",
    "GRAD_VAR_SUFFIX",
    "Block",
    "IrGraph",
    "IrNode",
    "IrOpNode",
    "IrVarNode",
    "OpProtoHolder",
    "OpRole",
    "Operator",
    "ParamBase",
    "Parameter",
    "Program",
    "VarType",
    "Variable",
    "_cpu_num",
    "_current_expected_place",
    "_dygraph_guard",
    "_dygraph_tracer",
    "_get_var",
    "_varbase_creator",
    "convert_np_dtype_to_dtype_",
    "cpu_places",
    "cuda_places",
    "default_main_program",
    "default_startup_program",
    "device_guard",
    "dtype_is_floating",
    "dygraph_not_support",
    "dygraph_only",
    "get_all_op_protos",
    "grad_var_name",
    "in_dygraph_mode",
    "is_compiled_with_cuda",
    "name_scope",
    "program_guard",
    "require_version",
    "switch_main_program",
    "switch_startup_program",
    "unique_name",
]

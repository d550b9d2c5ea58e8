"""The names that scripts take from Fluid's C++ extension."""

import types
from typing import Any

from fluidjax.bridge.support import is_registered
from fluidjax.errors import FluidError
from fluidjax.fluid import flags, missing, predictor
from fluidjax.fluid import op_functions as ops
from fluidjax.fluid.dygraph.parallel import ParallelStrategy
from fluidjax.fluid.framework.descs import BlockDesc, OpDesc, ProgramDesc, VarDesc
from fluidjax.fluid.framework.enums import numpy_dtype
from fluidjax.fluid.framework.environment import is_compiled_with_cuda
from fluidjax.fluid.framework.ir_graph import Graph
from fluidjax.fluid.framework.op_protos import get_all_op_protos
from fluidjax.fluid.framework.varbase import VarBase
from fluidjax.fluid.predictor import *  # noqa: F403
from fluidjax.formats.attributes import AttrType
from fluidjax.ir.program import EMPTY, GRAD
from fluidjax.ir.roles import OpRole
from fluidjax.ops.readers import EOFException
from fluidjax.runtime.places import CPUPlace, CUDAPinnedPlace, CUDAPlace, cuda_place_count
from fluidjax.runtime.scope import Scope, ScopeVariable
from fluidjax.runtime.tensor import LoDTensor, SelectedRows

__all__ = [
    "AttrType",
    "BlockDesc",
    "CPUPlace",
    "CUDAPinnedPlace",
    "CUDAPlace",
    "EOFException",
    "EnforceNotMet",
    "Graph",
    "LoDTensor",
    "LoDTensorArray",
    "OpDesc",
    "ParallelStrategy",
    "Place",
    "ProgramDesc",
    "Scope",
    "SelectedRows",
    "Tensor",
    "VarBase",
    "VarDesc",
    "empty_var_name",
    "get_all_op_protos",
    "get_cuda_device_count",
    "grad_var_suffix",
    "is_compiled_with_cuda",
    "op_proto_and_checker_maker",
    "ops",
]
__all__ += predictor.__all__
__getattr__ = missing.explainer(__name__, "fluid.core")

EnforceNotMet = FluidError
Tensor = LoDTensor
_Scope, Variable = Scope, ScopeVariable
AnalysisPredictor = NativePaddlePredictor = predictor.PaddlePredictor

op_proto_and_checker_maker = types.SimpleNamespace(
    OpRole=OpRole,
    kOpRoleAttrName=lambda: "op_role",
    kOpRoleVarAttrName=lambda: "op_role_var",
    kOpNameScopeAttrName=lambda: "op_namescope",
    kOpCreationCallstackAttrName=lambda: "op_callstack",
    kOpDeviceAttrName=lambda: "op_device",
)


class LoDTensorArray(list[LoDTensor]):
    """A list of tensors."""


class Place:
    """A box for any one place."""

    def __init__(self) -> None:
        self._place: Any = CPUPlace()

    def set_place(self, place: Any) -> None:
        self._place = place._place if isinstance(place, Place) else place

    def is_cpu_place(self) -> bool:
        return type(self._place) is CPUPlace

    def is_cuda_pinned_place(self) -> bool:
        return isinstance(self._place, CUDAPinnedPlace)

    def is_gpu_place(self) -> bool:
        return isinstance(self._place, CUDAPlace)

    def gpu_device_id(self) -> int:
        return int(self._place.index)


def get_cuda_device_count() -> int:
    """How many GPUs JAX sees; one under `--cuda-on-cpu`."""
    return cuda_place_count()


def grad_var_suffix() -> str:
    return GRAD


def empty_var_name() -> str:
    return EMPTY


kGradVarSuffix, kEmptyVarName = grad_var_suffix, empty_var_name


def globals() -> flags.Flags:
    """The flags, as a mapping that can be written to."""
    return flags.FLAGS


def size_of_dtype(dtype: Any) -> int:
    return numpy_dtype(dtype).itemsize


def op_support_gpu(op_type: str) -> bool:
    return is_registered(op_type)


def is_compiled_with_mkldnn() -> bool:
    return False


is_compiled_with_brpc = is_compiled_with_xpu = is_compiled_with_npu = is_compiled_with_mkldnn
is_compiled_with_rocm = is_compiled_with_mlu = is_compiled_with_ipu = is_compiled_with_mkldnn


def is_compiled_with_dist() -> bool:
    return True


def _is_program_version_supported(version: int) -> bool:
    return True


def save_op_compatible_info(program: ProgramDesc) -> None:
    """Nothing to do: Fluid loads a program that lacks this table."""


def set_num_threads(count: int) -> None:
    """Nothing to do: XLA and NumPy size their own pools of threads."""

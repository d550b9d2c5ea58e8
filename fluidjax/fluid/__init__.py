"""Fluid 1.8's Python API."""

from fluidjax.ir import Program
from fluidjax.runtime.executor import Executor
from fluidjax.runtime.places import CPUPlace, CUDAPinnedPlace, CUDAPlace
from fluidjax.runtime.scope import Scope, global_scope, scope_guard
from fluidjax.runtime.tensor import LoDTensor, SelectedRows

__all__ = [
    "CPUPlace",
    "CUDAPinnedPlace",
    "CUDAPlace",
    "Executor",
    "LoDTensor",
    "Program",
    "Scope",
    "SelectedRows",
    "global_scope",
    "scope_guard",
]

"""What `import paddle` gives after `fluidjax.install_as_paddle()`."""

# ruff: noqa: F401, F403
from typing import Any

from fluidjax import fluid
from fluidjax.fluid import (
    CPUPlace,
    CUDAPinnedPlace,
    CUDAPlace,
    ParamAttr,
    get_flags,
    missing,
    mode,
    set_flags,
)
from fluidjax.fluid import reader_decorators as reader
from fluidjax.fluid.core import (
    is_compiled_with_cuda,
    is_compiled_with_npu,
    is_compiled_with_rocm,
    is_compiled_with_xpu,
)
from fluidjax.fluid.dygraph.base import no_grad
from fluidjax.fluid.framework import Variable as Tensor
from fluidjax.fluid.framework import VarType as dtype
from fluidjax.fluid.reader_decorators import batch
from fluidjax.fluid.toplevel import (
    compat,
    dataset,
    inference,
    linalg,
    regularizer,
    serialization,
    tensor,
    version,
)
from fluidjax.fluid.toplevel.device import get_device, set_device
from fluidjax.fluid.toplevel.paddle2 import get_default_dtype, set_default_dtype
from fluidjax.fluid.toplevel.serialization import load, save
from fluidjax.fluid.toplevel.tensor import *
from fluidjax.fluid.toplevel.tensor import members
from fluidjax.fluid.toplevel.version import full_version as __version__

__git_commit__ = version.commit
__getattr__ = missing.explainer(__name__, "paddle")

bool, uint8, int8, int16 = dtype.BOOL, dtype.UINT8, dtype.INT8, dtype.INT16
int32, int64 = dtype.INT32, dtype.INT64
float16, float32, float64 = dtype.FP16, dtype.FP32, dtype.FP64
in_dynamic_mode = fluid.in_dygraph_mode


def enable_static() -> None:
    """Scripts for Paddle 2 begin with this. It gives variables and programs its methods."""
    mode.is_paddle_2 = True
    methods: dict[str, Any] = {name: getattr(tensor, name) for name in tensor.METHODS}
    methods = {name: method for name, method in methods.items() if not hasattr(Tensor, name)}
    methods |= members.MEMBERS
    methods |= {"get_value": serialization.get_value, "set_value": serialization.set_value}
    for name, method in methods.items():
        setattr(Tensor, name, method)
    for name in "state_dict", "set_state_dict":
        setattr(fluid.Program, name, getattr(serialization, name))


def is_tensor(x: Any) -> Any:
    return isinstance(x, Tensor)


def seed(seed: int) -> None:
    """Seed the default programs, and all that are made from now on."""
    for program in fluid.default_main_program(), fluid.default_startup_program():
        program.global_seed(seed or 2**31 - 1)  # A program takes 0 for no seed.

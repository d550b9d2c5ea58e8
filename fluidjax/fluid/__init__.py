"""Fluid 1.8's Python API."""

# ruff: noqa: F401, F403
from fluidjax.fluid import (
    average,
    backward,
    clip,
    compiler,
    contrib,
    core,
    dygraph,
    evaluator,
    executor,
    framework,
    initializer,
    io,
    layers,
    metrics,
    missing,
    nets,
    optimizer,
    parallel_executor,
    profiler,
    regularizer,
    transpiler,
    unique_name,
    wrapped_decorator,
)
from fluidjax.fluid.backward import append_backward, gradients
from fluidjax.fluid.compiler import BuildStrategy, CompiledProgram, ExecutionStrategy
from fluidjax.fluid.core import LoDTensorArray, Tensor, _Scope, is_compiled_with_xpu
from fluidjax.fluid.data import data
from fluidjax.fluid.data_feed_desc import DataFeedDesc
from fluidjax.fluid.data_feeder import DataFeeder
from fluidjax.fluid.dataset import DatasetFactory, InMemoryDataset, QueueDataset
from fluidjax.fluid.dygraph import (
    Layer,
    disable_dygraph,
    disable_imperative,
    enable_dygraph,
    enable_imperative,
    load_dygraph,
    save_dygraph,
)
from fluidjax.fluid.dygraph.nn import *
from fluidjax.fluid.executor import Executor
from fluidjax.fluid.flags import get_flags, memory_optimize, release_memory, set_flags
from fluidjax.fluid.framework import (
    Program,
    Variable,
    default_main_program,
    default_startup_program,
    device_guard,
    in_dygraph_mode,
    is_compiled_with_cuda,
    name_scope,
    program_guard,
    require_version,
)
from fluidjax.fluid.incubate import data_generator, fleet
from fluidjax.fluid.input import embedding, one_hot
from fluidjax.fluid.io import load, load_program_state, save, set_program_state
from fluidjax.fluid.layers import learning_rate_scheduler as learning_rate_decay
from fluidjax.fluid.lod_tensor import create_lod_tensor, create_random_int_lodtensor
from fluidjax.fluid.parallel_executor import ParallelExecutor
from fluidjax.fluid.param_attr import ParamAttr, WeightNormParamAttr
from fluidjax.fluid.places import cpu_places, cuda_pinned_places, cuda_places
from fluidjax.fluid.transpiler import DistributeTranspiler, DistributeTranspilerConfig
from fluidjax.runtime.places import CPUPlace, CUDAPinnedPlace, CUDAPlace
from fluidjax.runtime.scope import Scope, global_scope, scope_guard
from fluidjax.runtime.tensor import LoDTensor, SelectedRows

core_avx = core
__getattr__ = missing.explainer(__name__, "fluid")

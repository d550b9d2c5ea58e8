"""Rewriting a program for several trainers."""

from fluidjax.fluid import missing
from fluidjax.fluid.flags import memory_optimize, release_memory
from fluidjax.fluid.transpiler.distribute_transpiler import (
    DistributeTranspiler,
    DistributeTranspilerConfig,
)
from fluidjax.fluid.transpiler.ps_dispatcher import HashName, RoundRobin

__all__ = [
    "DistributeTranspiler",
    "DistributeTranspilerConfig",
    "HashName",
    "RoundRobin",
    "memory_optimize",
    "release_memory",
]

__getattr__ = missing.explainer(__name__, "fluid.transpiler")

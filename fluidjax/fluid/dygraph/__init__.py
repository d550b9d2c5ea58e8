"""Dygraph mode, in which ops run as they are called."""

# ruff: noqa: F403
from fluidjax.fluid.dygraph import (
    backward_strategy,
    base,
    checkpoint,
    container,
    dygraph_to_static,
    functional,
    jit,
    layers,
    learning_rate_scheduler,
    nn,
    parallel,
    static_runner,
    tracer,
)
from fluidjax.fluid.dygraph.backward_strategy import *
from fluidjax.fluid.dygraph.base import *
from fluidjax.fluid.dygraph.checkpoint import *
from fluidjax.fluid.dygraph.container import *
from fluidjax.fluid.dygraph.dygraph_to_static import *
from fluidjax.fluid.dygraph.functional import *
from fluidjax.fluid.dygraph.jit import *
from fluidjax.fluid.dygraph.layers import *
from fluidjax.fluid.dygraph.learning_rate_scheduler import *
from fluidjax.fluid.dygraph.nn import *
from fluidjax.fluid.dygraph.parallel import *
from fluidjax.fluid.dygraph.static_runner import *
from fluidjax.fluid.dygraph.tracer import *

__all__ = [
    *backward_strategy.__all__,
    *base.__all__,
    *checkpoint.__all__,
    *container.__all__,
    *functional.__all__,
    *dygraph_to_static.__all__,
    *jit.__all__,
    *layers.__all__,
    *static_runner.__all__,
    *learning_rate_scheduler.__all__,
    *nn.__all__,
    *parallel.__all__,
    *tracer.__all__,
]

"""Loops, branches, recurrent networks written step by step, and the tensor arrays they use."""

# ruff: noqa: F401, F403
from fluidjax.fluid.layers.control_flow.arrays import *
from fluidjax.fluid.layers.control_flow.arrays import (
    array_to_lod_tensor,
    lod_rank_table,
    lod_tensor_to_array,
    max_sequence_len,
    shrink_memory,
)
from fluidjax.fluid.layers.control_flow.branches import *
from fluidjax.fluid.layers.control_flow.branches import (
    ConditionalBlock,
    select_input,
    select_output,
)
from fluidjax.fluid.layers.control_flow.conditions import *
from fluidjax.fluid.layers.control_flow.dynamic_rnn import *
from fluidjax.fluid.layers.control_flow.if_else import *
from fluidjax.fluid.layers.control_flow.if_else import merge_lod_tensor, split_lod_tensor
from fluidjax.fluid.layers.control_flow.loops import *
from fluidjax.fluid.layers.control_flow.static_rnn import *

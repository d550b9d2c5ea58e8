"""Recurrent layers: fused ones over LoD sequences, cells over padded ones, and decoders."""

# ruff: noqa: F403
from fluidjax.fluid.layers.rnn.beams import *
from fluidjax.fluid.layers.rnn.cells import *
from fluidjax.fluid.layers.rnn.decoding import *
from fluidjax.fluid.layers.rnn.fused import *
from fluidjax.fluid.layers.rnn.sampling import *

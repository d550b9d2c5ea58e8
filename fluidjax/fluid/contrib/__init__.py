"""The parts of Fluid's `contrib` that scripts use."""

# ruff: noqa: F401, F403
from fluidjax.fluid import missing
from fluidjax.fluid.contrib import layers, mixed_precision, reader
from fluidjax.fluid.contrib.extend_optimizer import extend_with_decoupled_weight_decay
from fluidjax.fluid.contrib.layers import *
from fluidjax.fluid.contrib.memory_usage_calc import memory_usage
from fluidjax.fluid.contrib.mixed_precision import AutoMixedPrecisionLists, decorate
from fluidjax.fluid.contrib.model_stat import summary
from fluidjax.fluid.contrib.op_frequence import op_freq_statistic
from fluidjax.fluid.contrib.reader import distributed_batch_reader

__getattr__ = missing.explainer(__name__, "fluid.contrib")

"""Saving and loading, and the readers that Fluid also offers here."""

from fluidjax.fluid import reader_decorators
from fluidjax.fluid.dataloader import BatchSampler, Dataset
from fluidjax.fluid.dataloader.dataset import default_collate_fn
from fluidjax.fluid.io.inference import (
    append_fetch_ops,
    load_inference_model,
    prepend_feed_ops,
    save_inference_model,
)
from fluidjax.fluid.io.states import load, load_program_state, save, set_program_state
from fluidjax.fluid.io.variables import (
    _clone_var_in_block_,
    get_parameter_value,
    get_parameter_value_by_name,
    get_program_parameter,
    get_program_persistable_vars,
    is_belong_to_optimizer,
    is_parameter,
    is_persistable,
    load_params,
    load_persistables,
    load_vars,
    save_params,
    save_persistables,
    save_vars,
)
from fluidjax.fluid.reader import DataLoader, PyReader
from fluidjax.fluid.reader_decorators import *  # noqa: F403

__all__ = [
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "PyReader",
    "_clone_var_in_block_",
    "append_fetch_ops",
    "default_collate_fn",
    "get_parameter_value",
    "get_parameter_value_by_name",
    "get_program_parameter",
    "get_program_persistable_vars",
    "is_belong_to_optimizer",
    "is_parameter",
    "is_persistable",
    "load",
    "load_inference_model",
    "load_params",
    "load_persistables",
    "load_program_state",
    "load_vars",
    "prepend_feed_ops",
    "save",
    "save_inference_model",
    "save_params",
    "save_persistables",
    "save_vars",
    "set_program_state",
]
__all__ += reader_decorators.__all__

"""`fluid.save` and `fluid.load`, and a program's state as a dict of arrays."""

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fluidjax.errors import FormatError
from fluidjax.fluid.framework import Program, Variable
from fluidjax.fluid.io.variables import (
    get_program_parameter,
    get_program_persistable_vars,
    is_belong_to_optimizer,
    is_parameter,
    load_vars,
    program_of,
    set_values,
    values_of,
)
from fluidjax.formats.atomic import finish_saves
from fluidjax.formats.checkpoints import load_variables, read_checkpoint, save_state
from fluidjax.formats.files import PathLike, listing
from fluidjax.values import Ragged


def _arrays(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: x.values if isinstance(x, Ragged) else x for name, x in values.items()}


def _pickled_prefix(path: PathLike) -> str | None:
    """The prefix that `path` stands for, if `fluid.save` wrote it."""
    prefix = re.sub(r"\.(pdparams|pdopt|pdmodel)$", "", os.fspath(path))
    finish_saves(Path(prefix).parent)
    return prefix if os.path.isfile(f"{prefix}.pdparams") else None


def save(program: Program, model_path: PathLike) -> None:
    """Write `model_path` with the suffixes .pdparams, .pdopt and .pdmodel: all three or none."""
    program = program_of(program)
    params = values_of(get_program_parameter(program))
    others = values_of(filter(is_belong_to_optimizer, program.list_vars()))
    save_state(model_path, _arrays(params), _arrays(others), program.to_proto())


def load(
    program: Program,
    model_path: PathLike,
    executor: Any = None,
    var_list: Sequence[Variable] | None = None,
) -> None:
    """Load what `save`, `save_params` or `save_persistables` wrote, whole or not at all.

    From a folder, the variables that have no file stay as they are. `var_list` says which
    variables a combined file holds.
    """
    program = program_of(program)
    variables, prefix = get_program_persistable_vars(program), _pickled_prefix(model_path)
    if prefix is None and var_list is not None and os.path.isfile(model_path):
        folder, filename = os.path.split(model_path)
        load_vars(executor, folder, vars=var_list, filename=filename)
        return
    values = read_checkpoint(prefix or model_path, program.to_proto()).values
    if prefix is None:
        variables = [variable for variable in variables if variable.name in values]
    else:
        variables = [v for v in variables if is_parameter(v) or is_belong_to_optimizer(v)]
    set_values(variables, values, model_path)


def load_program_state(
    model_path: PathLike, var_list: Sequence[Variable] | None = None
) -> dict[str, Any]:
    """The arrays that `load` would load, by name."""
    if prefix := _pickled_prefix(model_path):
        return _arrays(read_checkpoint(prefix).values)
    if var_list is None:
        return _arrays(read_checkpoint(model_path).values)
    folder, filename = (
        os.path.split(model_path) if os.path.isfile(model_path) else (model_path, None)
    )
    return _arrays(load_variables(folder, [variable.name for variable in var_list], filename))


def set_program_state(program: Program, state_dict: Mapping[str, Any]) -> None:
    """Set the program's variables that `state_dict` names. If any does not fit, none changes."""
    if not isinstance(state_dict, Mapping):
        raise FormatError(f"a state maps names to arrays; got a {type(state_dict).__name__}")
    persistables = get_program_persistable_vars(program_of(program))
    variables = [variable for variable in persistables if variable.name in state_dict]
    set_values(variables, state_dict, "the state")
    if unused := sorted(state_dict.keys() - {variable.name for variable in variables}):
        warnings.warn(f"the program has no {listing(map(repr, unused))} to set", stacklevel=2)

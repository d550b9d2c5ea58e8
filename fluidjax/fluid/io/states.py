"""`fluid.save` and `fluid.load`, and a program's state as a dict of arrays."""

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fluidjax.errors import FormatError
from fluidjax.fluid.framework import Program, Variable
from fluidjax.fluid.io.leftovers import report_left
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

    From a folder, the variables that have no file stay as they are. What is left on either side
    is named in a warning. `var_list` says which variables a combined file holds.
    """
    program = program_of(program)
    variables, prefix = get_program_persistable_vars(program), _pickled_prefix(model_path)
    if prefix is None and var_list is not None and os.path.isfile(model_path):
        declared = {variable.name for variable in program.list_vars()}
        if strangers := [v.name for v in var_list if v.name not in declared]:
            raise FormatError(f"var_list has {listing(map(repr, strangers))}; the program does not")
        folder, filename = os.path.split(model_path)
        load_vars(executor, folder, vars=var_list, filename=filename)
        return
    checkpoint = read_checkpoint(prefix or model_path, program.to_proto())
    values = checkpoint.values
    if prefix is None:
        variables = [variable for variable in variables if variable.name in values]
    else:
        variables = [v for v in variables if is_parameter(v) or is_belong_to_optimizer(v)]
    left = _left(program, variables, [*values, *checkpoint.unread], model_path)
    set_values(variables, values, model_path)
    report_left(program, model_path, *left)


def _left(
    program: Program, matched: Sequence[Variable], offered: Iterable[str], source: object
) -> tuple[set[str], set[str]]:
    """The offered names and the parameters that are not `matched`. Raises if no weight is."""
    names, kept = {variable.name for variable in matched}, get_program_persistable_vars(program)
    unused = set(offered) - names
    # Any two programs share the names of their learning rate and step counter.
    has_weights = any(is_parameter(v) or math.prod(v.shape) != 1 for v in matched)
    if (unused and not has_weights) or (kept and not matched):
        raise FormatError(
            f"{source} matches no weight of the program, so nothing was loaded. It has "
            f"{listing(map(repr, sorted(unused, key=str))) or 'nothing'}, and the program "
            f"{listing(sorted(repr(v.name) for v in kept)) or 'no persistable variable'}"
        )
    return unused, {variable.name for variable in get_program_parameter(program)} - names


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
    """Set the program's variables that `state_dict` names. If any does not fit, none changes.

    What is left on either side is named in a warning.
    """
    if not isinstance(state_dict, Mapping):
        raise FormatError(f"a state maps names to arrays; got a {type(state_dict).__name__}")
    program = program_of(program)
    persistables = get_program_persistable_vars(program)
    variables = [variable for variable in persistables if variable.name in state_dict]
    left = _left(program, variables, state_dict, "the state")
    set_values(variables, state_dict, "the state")
    report_left(program, "the state", *left)

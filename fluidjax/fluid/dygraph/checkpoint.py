"""State dicts in Fluid's files: `.pdparams` for a layer's, `.pdopt` for an optimizer's."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fluidjax.errors import FormatError
from fluidjax.fluid.framework.varbase import ParamBase, VarBase
from fluidjax.formats.atomic import atomic_file, finish_saves
from fluidjax.formats.files import PathLike
from fluidjax.formats.states import NAMES_KEY, read_state_file, write_state

__all__ = ["load_dygraph", "save_dygraph"]

SCHEDULER_KEY = "LR_Scheduler"


class MissingCheckpoint(FormatError, RuntimeError):
    """Also the error that scripts catch to start afresh."""


def save_dygraph(state_dict: Mapping[str, Any], model_path: PathLike) -> None:
    """Write `model_path` with .pdparams if the first value is a parameter, and else with .pdopt."""
    if os.path.basename(model_path) in ("", ".", ".."):
        raise FormatError(
            f"{model_path} names a folder. Give a prefix, such as {Path(model_path, 'model')}"
        )
    if not state_dict:
        raise FormatError(f"the state dict for {model_path} is empty, so there is nothing to save")
    variables = {key: x for key, x in state_dict.items() if isinstance(x, VarBase)}
    values = {**state_dict, **{key: x.current.read() for key, x in variables.items()}}
    suffix = ".pdparams" if isinstance(next(iter(state_dict.values())), ParamBase) else ".pdopt"
    with atomic_file(os.fspath(model_path) + suffix) as file:
        write_state(file, values, {key: variable.name for key, variable in variables.items()})


def load_dygraph(
    model_path: PathLike, keep_name_table: bool = False
) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """The state dicts of the layer and, if there is such a file, of its optimizer."""
    prefix = re.sub(r"\.(pdparams|pdopt)$", "", os.fspath(model_path))
    finish_saves(Path(prefix).parent)
    parameters, optimizer = Path(f"{prefix}.pdparams"), Path(f"{prefix}.pdopt")
    if not parameters.exists():
        raise MissingCheckpoint(f"{parameters} does not exist")
    return _read(parameters, keep_name_table), _read(optimizer) if optimizer.exists() else None


def _read(path: Path, keep_name_table: bool = True) -> dict[str, Any]:
    saved = read_state_file(path)
    state: dict[str, Any] = {}
    for key, value in {**saved.values, **saved.extras}.items():
        if key.startswith(f"{SCHEDULER_KEY}."):
            number = value[()] if isinstance(value, np.ndarray) else value
            state.setdefault(SCHEDULER_KEY, {})[key.partition(".")[2]] = number
        else:
            state[key] = np.require(value, requirements="W") if key in saved.values else value
    if keep_name_table and saved.parameter_names:
        state[NAMES_KEY] = saved.parameter_names
    return state

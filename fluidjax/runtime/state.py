"""The state of a training run, and the checkpoints that hold it."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.errors import FormatError
from fluidjax.formats.atomic import atomic_folder
from fluidjax.formats.variables import check_variables, write_variables
from fluidjax.ir import Program

# Fluid reads variables by name, so it never sees this file beside them.
_PROGRESS = "fluidjax-progress.json"
_PROGRESS_VERSION = 1


class TrainState(NamedTuple):
    """All that one training step hands to the next, as a pytree.

    Attributes:
        variables: Parameters, optimizer state, statistics and counters, by Fluid's names.
        seed: The seed of the random ops (uint32).
        step: The number of steps taken (uint32), which makes each step's random numbers fresh.
    """

    variables: dict[str, Any]
    seed: Array
    step: Array


def as_declared(program: Program, values: Mapping[str, Any]) -> dict[str, Any]:
    """The values on the host, as wide as the program declares: JAX may have narrowed them."""
    dtypes = {variable.name: variable.numpy_dtype for variable in program.list_vars()}

    def restore(value: Any, dtype: Any) -> Any:
        if not isinstance(value, Array | np.ndarray | np.generic | list):
            return jax.device_get(value)
        array = np.asarray(value)
        alike = dtype is not None and any(
            jnp.issubdtype(array.dtype, kind) and jnp.issubdtype(dtype, kind)
            for kind in (np.floating, np.integer)
        )
        return array.astype(dtype, copy=False) if alike else array

    return {name: restore(value, dtypes.get(name)) for name, value in values.items()}


def write_state(
    path: str | os.PathLike[str],
    program: Program,
    state: TrainState,
    notes: Mapping[str, str] | None = None,
) -> None:
    """Save `state`, and beside it the text files `notes`, whole or not at all."""
    values = as_declared(program, state.variables)
    check_variables(program.to_proto(), values, f"the state to be saved as {path}")
    progress = {"version": _PROGRESS_VERSION, "seed": int(state.seed), "step": int(state.step)}
    with atomic_folder(os.path.expanduser(path)) as draft:
        (draft / _PROGRESS).write_text(json.dumps(progress) + "\n")
        for name, text in (notes or {}).items():
            (draft / name).write_text(text)
        write_variables(draft, values)


def read_progress(path: str | os.PathLike[str]) -> tuple[int, int] | None:
    """The seed and the step of a checkpoint, or None if it is one of Paddle's."""
    file = Path(os.path.expanduser(path), _PROGRESS)
    if not file.is_file():
        return None
    try:
        progress = json.loads(file.read_bytes())
        if progress["version"] != _PROGRESS_VERSION:
            raise FormatError(f"{file} has version {progress['version']}; upgrade fluidjax")
        return int(np.uint32(progress["seed"])), int(np.uint32(progress["step"]))
    except (OSError, ValueError, KeyError, TypeError, OverflowError) as error:
        raise FormatError(f"{file} is damaged: {error!r}") from None

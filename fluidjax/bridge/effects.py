"""The ops that reach outside the program: to files, or to Python functions.

A model file is data, so they run only if this process made them, or was told to trust them.
"""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fluidjax.errors import FormatError, OpError
from fluidjax.formats.atomic import atomic_file
from fluidjax.formats.tensors import (
    read_combined_file,
    read_variable_file,
    write_combined,
    write_tensor,
)
from fluidjax.ops.registry import op
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.arrays import is_inexact

# `py_func` ops name these by position.
python_functions: list[Callable[..., Sequence[Any]]] = []

_file_op = functools.partial(op, host="it works on a file", effects=True, trust="reads a file")
_saving_op = functools.partial(_file_op, outputs="", trust="writes a file")


def _in_memory(*, save_to_memory: bool = False, model_from_memory: bool = False) -> str | None:
    if save_to_memory or model_from_memory:
        return "it has no file. Call io.save_vars or io.load_vars without a dirname instead"
    return None


def _halved(value: Any, wanted: bool) -> Any:
    return jax.tree.map(lambda x: x.astype(np.float16) if wanted and is_inexact(x) else x, value)


def _check_overwrite(file_path: str, overwrite: bool) -> None:
    if not overwrite and Path(file_path).exists():
        raise FormatError(f"{file_path} exists, and the op's overwrite is false")


@_saving_op("save")
def save(
    x: Ragged | SparseRows | np.ndarray,
    *,
    file_path: str,
    overwrite: bool = True,
    save_as_fp16: bool = False,
) -> None:
    _check_overwrite(file_path, overwrite)
    with atomic_file(file_path) as file:
        write_tensor(file, _halved(x, save_as_fp16))


@_saving_op("save_combine", inputs="X*", ignores="save_to_memory", supports=_in_memory)
def save_combine(
    xs: list[Ragged | np.ndarray],
    *,
    file_path: str,
    overwrite: bool = True,
    save_as_fp16: bool = False,
) -> None:
    _check_overwrite(file_path, overwrite)
    # The writer sorts by name, and the op's own order has to survive that.
    named = [(f"input {index:09}", _halved(x, save_as_fp16)) for index, x in enumerate(xs)]
    with atomic_file(file_path) as file:
        write_combined(file, named)


@_file_op("load", inputs="")
def load(
    *, file_path: str, load_as_fp16: bool = False, seek: int = -1, shape: Sequence[int] = ()
) -> Any:
    """With `seek`, only the elements from there on that fill `shape`."""
    value: Any = read_variable_file(Path(file_path))
    if seek != -1:
        part = np.ravel(value)[seek : seek + int(np.prod(shape))]
        if seek < 0 or part.size != np.prod(shape):
            raise FormatError(f"{file_path} has no {list(shape)} elements at position {seek}")
        value = part.reshape(shape)
    return _halved(value, load_as_fp16)


@_file_op(
    "load_combine", inputs="", outputs="Out*", ignores="model_from_memory", supports=_in_memory
)
def load_combine(*, file_path: str, num_outputs: int, load_as_fp16: bool = False) -> list[Any]:
    tensors = read_combined_file(Path(file_path))
    if len(tensors) != num_outputs:
        raise FormatError(f"{file_path} holds {len(tensors)} tensors, not {num_outputs}")
    return [_halved(tensor, load_as_fp16) for tensor in tensors]


@op(
    "py_func",
    inputs="X*?",
    outputs="Out*",
    host="it calls a Python function",
    effects=True,
    trust="calls a Python function",
    ignores="backward_callable_id backward_skip_vars",
)
def py_func(
    xs: list[Ragged | np.ndarray | None], *, num_outputs: int, forward_callable_id: int = 0
) -> list[Any]:
    if not 0 <= forward_callable_id < len(python_functions):
        raise OpError("its Python function is not in this process; build the program here")
    results = list(python_functions[forward_callable_id](*xs))
    if num_outputs and len(results) != num_outputs:
        raise OpError(f"its function returned {len(results)} values, not {num_outputs}")
    return results[:num_outputs]

"""`paddle.save` and `paddle.load`, and the state dicts of a program."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fluidjax import fluid
from fluidjax.fluid.framework import Program, Variable
from fluidjax.fluid.io.variables import is_belong_to_optimizer, is_parameter, set_values, values_of
from fluidjax.fluid.layers.builder import one_of
from fluidjax.formats.atomic import atomic_file
from fluidjax.formats.files import Content, PathLike, content_of, opened
from fluidjax.formats.programs import serialize_program
from fluidjax.formats.states import read_nested, write_nested


def get_value(variable: Variable, scope: Any = None) -> Any:
    """The tensor that holds the variable, which goes on changing with it."""
    with fluid.scope_guard(scope or fluid.global_scope()):
        values_of([variable])
        return fluid.global_scope().var(variable.name).get_tensor()


def set_value(variable: Variable, value: Any, scope: Any = None) -> None:
    with fluid.scope_guard(scope or fluid.global_scope()):
        set_values([variable], {variable.name: value}, "the value")


def state_dict(program: Program, mode: str = "all", scope: Any = None) -> dict[str, Any]:
    one_of("mode", mode, "all", "param", "opt")
    return {
        variable.name: get_value(variable, scope)
        for variable in program.list_vars()
        if (mode != "opt" and is_parameter(variable))
        or (mode != "param" and is_belong_to_optimizer(variable))
    }


def set_state_dict(program: Program, state_dict: Mapping[str, Any], scope: Any = None) -> None:
    given = [v for v in program.list_vars() if is_belong_to_optimizer(v) and v.name in state_dict]
    with fluid.scope_guard(scope or fluid.global_scope()):
        if 0 < len(given) == len(state_dict):  # The optimizer's comes apart from the weights.
            set_values(given, state_dict, "the state")
        else:
            fluid.set_program_state(program, state_dict)


def save(obj: Any, path: PathLike, protocol: int = 4) -> None:
    """Write a program, or tensors and numbers in any nesting, whole or not at all.

    Every `protocol` gives the same file, which any Paddle reads.
    """

    def stored(x: Any) -> Any:
        if isinstance(x, Mapping):
            return {key: stored(item) for key, item in x.items()}
        if isinstance(x, list | tuple):
            return (list if isinstance(x, list) else tuple)(map(stored, x))
        return np.array(get_value(x)) if isinstance(x, Variable) else x

    with atomic_file(path) as file:
        if isinstance(obj, Program):
            file.write(serialize_program(obj.to_proto()))
        else:
            write_nested(file, stored(obj))


def load(path: PathLike, return_numpy: bool = False) -> Any:
    """What `save` was given. Tensors come as NumPy arrays either way."""
    if content_of(Path(path)) is Content.PROGRAM:
        with opened(Path(path)) as file:
            return Program.parse_from_string(file.read())
    return read_nested(Path(path))

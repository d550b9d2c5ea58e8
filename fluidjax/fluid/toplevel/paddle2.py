"""What the spellings of Paddle 2 share."""

from typing import Any

from fluidjax.errors import UnsupportedError
from fluidjax.fluid import mode
from fluidjax.fluid.argument_checks import convert_dtype
from fluidjax.fluid.framework import Program, Variable
from fluidjax.fluid.framework.operator import LaterAttributes
from fluidjax.fluid.layer_helper import LayerHelper

# The last release in which a reduction to one number has the shape [1], as in Fluid.
_VERSION = 2_004_002
_default_dtype = ["float32"]


def require_static(what: str) -> None:
    if not mode.is_paddle_2:
        raise UnsupportedError(
            f"{what} is made in Paddle 2's dynamic mode, which fluidjax lacks. Call "
            "paddle.enable_static() first and run a program, or use fluid.dygraph. A model that "
            "Paddle 2 saved runs with paddle.inference or fluidjax.load."
        )


def stamp(program: Program) -> None:
    """Have the program's ops behave as in Paddle 2, wherever that differs from Fluid."""
    program.desc._set_version(max(program.desc._version(), _VERSION))


def get_default_dtype() -> str:
    return _default_dtype[0]


def set_default_dtype(d: Any) -> None:
    _default_dtype[0] = convert_dtype(d)


def new_op(type: str, inputs: dict[str, Any], outputs: str = "Out", **attrs: Any) -> Any:
    """Append an op as Paddle 2 has it, and return its result, or a tuple of them."""
    helper = LayerHelper(type)
    results = {slot: helper.create_variable_for_type_inference(None) for slot in outputs.split()}
    helper.append_op(type, inputs, results, LaterAttributes(attrs))
    made: tuple[Variable, ...] = tuple(results.values())
    return made if len(made) > 1 else made[0]

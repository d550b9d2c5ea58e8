"""A Python function as a layer."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from fluidjax.bridge.effects import python_functions
from fluidjax.fluid import mode
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.framework.operator import listed
from fluidjax.fluid.layer_helper import LayerHelper
from fluidjax.runtime.tensor import LoDTensor

__all__ = ["py_func"]

# In dygraph mode a function comes again at every step, and is registered only at the first.
_numbers: dict[Any, int] = {}


def py_func(
    func: Callable[..., Any],
    x: Any,
    out: Any,
    backward_func: Callable[..., Any] | None = None,
    skip_vars_in_backward_input: Any = None,
) -> Any:
    """Call `func` on the `LoDTensor`s of `x` at each run, and put its results into `out`.

    `backward_func` takes those of `x`, of `out` and of the gradients of `out`, less any that are
    to be skipped. It returns the gradients of `x`.
    """
    xs, outs, skipped = (
        [] if given is None else listed(given) for given in (x, out, skip_vars_in_backward_input)
    )
    if not all(isinstance(each, Variable) for each in (*xs, *outs, *skipped)):
        raise TypeError("py_func takes variables for x, out and skip_vars_in_backward_input")
    if strangers := {each.name for each in skipped} - {each.name for each in (*xs, *outs)}:
        raise ValueError(f"{min(strangers)!r} cannot be skipped: it is in neither x nor out")
    omit: tuple[int, ...] = ()
    if mode.tracer:  # No op there knows a variable's name.
        omitted = (each.name in {other.name for other in skipped} for each in (*xs, *outs))
        omit, skipped = tuple(itertools.compress(itertools.count(), omitted)), []
    attrs = {
        "forward_callable_id": _register(func),
        "backward_callable_id": -1 if backward_func is None else _register(backward_func, omit),
        "backward_skip_vars": [each.name for each in skipped],
    }
    LayerHelper("py_func").append_op("py_func", {"X": xs}, {"Out": outs}, attrs)
    return out


def _register(function: Callable[..., Any], omit: tuple[int, ...] = ()) -> int:
    """The number of a function, which is not to be given the arguments at the places `omit`."""
    if not callable(function):
        raise TypeError(f"py_func needs a function, not {function!r}")

    if mode.tracer and (function, omit) in _numbers:
        return _numbers[function, omit]

    def call(*values: Any) -> list[Any]:
        given = (x for place, x in enumerate(values) if place not in omit)
        results = function(*(None if x is None else LoDTensor.holding(x) for x in given))
        return [_as_value(result) for result in listed(results)]

    python_functions.append(call)
    if mode.tracer:
        _numbers[function, omit] = len(python_functions) - 1
    return len(python_functions) - 1


def _as_value(result: Any) -> Any:
    if isinstance(result, LoDTensor):
        return result.load("the result of py_func")
    return None if result is None else np.array(result)

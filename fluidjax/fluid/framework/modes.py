"""The helpers for the two modes that users' own layers borrow from `fluid.framework`."""

import functools
from collections.abc import Callable
from typing import Any

from fluidjax.fluid import mode
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.framework.varbase import active_tracer

_dygraph_guard = mode.switched_to


def _dygraph_tracer() -> Any:
    return mode.tracer


def _varbase_creator(*args: Any, **kwargs: Any) -> Any:
    """A variable with no value yet, from the arguments of `Block.create_var`."""
    return active_tracer("_varbase_creator").create_var(None, *args, **kwargs)


def dygraph_only(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        active_tracer(function.__name__)
        return function(*args, **kwargs)

    return checked


def dygraph_not_support(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if mode.tracer:
            name = function.__qualname__.removesuffix(".__init__")
            raise BuildError(f"{name} works on programs, and so not in dygraph mode")
        return function(*args, **kwargs)

    return checked

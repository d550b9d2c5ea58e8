"""`paddle.jit`: the decorators that a library applies as it is imported."""

from collections.abc import Callable
from typing import Any

from fluidjax.fluid import missing

__getattr__ = missing.explainer(__name__, "paddle.jit")


def not_to_static(func: Callable[..., Any] | None = None) -> Any:
    return not_to_static if func is None else func


def to_static(function: Any = None, *args: Any, **kwargs: Any) -> Any:
    """As in Paddle, what this decorates cannot be called while a static graph is built."""
    return to_static if function is None else missing.Refusal("paddle.jit.to_static")

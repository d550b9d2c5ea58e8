"""From dygraph code to programs: by tracing one call, or by converting a function's source."""

import functools
from collections.abc import Callable
from typing import Any

from fluidjax.fluid import mode
from fluidjax.fluid.dygraph.dygraph_to_static import ProgramTranslator
from fluidjax.fluid.dygraph.traced_layer import TracedLayer

__all__ = ["TracedLayer", "declarative", "dygraph_to_static_func"]


def declarative(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a function for `ProgramTranslator.save_inference_model`. It takes arrays too."""

    @functools.wraps(function)
    def translated(*args: Any, **kwargs: Any) -> Any:
        return ProgramTranslator().get_output(function, *args, **kwargs)

    return translated


def dygraph_to_static_func(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function of dygraph mode, with its conditions and loops, add to a program too."""

    @functools.wraps(function)
    def translated(*args: Any, **kwargs: Any) -> Any:
        return (function if mode.tracer else ProgramTranslator().get_func(function))(
            *args, **kwargs
        )

    return translated

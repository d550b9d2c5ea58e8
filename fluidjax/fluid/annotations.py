"""Marking a script's own functions as outdated."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

__all__ = ["deprecated"]


def deprecated(since: str, instead: str, extra_message: str = "") -> Callable[[Any], Any]:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def warning(*args: Any, **kwargs: Any) -> Any:
            message = f"{function.__name__} gave way to {instead} in {since}. {extra_message}"
            warnings.warn(message.strip(), FutureWarning, stacklevel=2)
            return function(*args, **kwargs)

        return warning

    return decorate

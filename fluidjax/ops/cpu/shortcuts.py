"""Kernels that take the place of an op's own function, for the calls that suit them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fluidjax.native import machine
from fluidjax.ops.registry import OpDef

# Each takes what the op takes, and gives its results or else None.
_SHORTCUTS: dict[str, tuple[Callable[..., Any], bool]] = {}


def shortcut(types: str, *, gradient: bool = False) -> Callable[[Callable[..., Any]], None]:
    """Register one. Unless it has a `gradient`, it serves only ops that are not differentiated."""
    return lambda function: _SHORTCUTS.update(dict.fromkeys(types.split(), (function, gradient)))


def with_shortcut(definition: OpDef, differentiated: bool) -> OpDef:
    function, gradient = _SHORTCUTS.get(definition.type, (None, False))
    serves = function and (gradient or not differentiated) and machine.vectors()
    return _joined(definition, function) if serves else definition


@functools.cache
def _joined(definition: OpDef, first: Callable[..., Any]) -> OpDef:
    @functools.wraps(definition.function)
    def function(*arguments: Any, **attributes: Any) -> Any:
        floats = {x.dtype for x in jax.tree.leaves(arguments) if x.dtype.kind not in "iub"}
        suits = floats == {np.dtype(np.float32)}
        results = first(*arguments, **definition.defaults | attributes) if suits else None
        return definition.function(*arguments, **attributes) if results is None else results

    return dataclasses.replace(definition, function=function)

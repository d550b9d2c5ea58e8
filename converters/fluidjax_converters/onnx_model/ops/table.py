"""The table of functions that stand in for ops in a trace for ONNX."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from fluidjax.ops.registry import OpDef, definitions
from fluidjax.values import Ragged
from fluidjax.values.ragged import rows_like, values_of
from fluidjax_converters.onnx_model.lowering import Function

STAND_INS: dict[str, OpDef] = {}


def stand_in(types: str) -> Callable[[Function], Function]:
    """Register a function that takes an op's inputs and all its attributes, and replaces it.

    It may return NotImplemented, and so leave a call to the op's own function.
    """

    def register(function: Function) -> Function:
        for type in types.split():
            STAND_INS[type] = _replaced(definitions()[type], function)
        return function

    return register


def _replaced(definition: OpDef, function: Callable[..., Any]) -> OpDef:
    @functools.wraps(function)
    def either(*arguments: Any, **attributes: Any) -> Any:
        results = function(*arguments, **attributes)
        return (
            definition.function(*arguments, **attributes) if results is NotImplemented else results
        )

    return dataclasses.replace(definition, function=either, host="")


def native(types: str) -> Callable[[Function], Function]:
    """Register `(y, *inputs, **attributes) -> y`: a better way to an op's first result, or None.

    The op's own function still checks the arguments, and gives the shape and the other results.
    """

    def register(function: Function) -> Function:
        for type in types.split():
            stand_in(type)(_improved(definitions()[type], function))
        return function

    return register


def _improved(definition: OpDef, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(definition.function)
    def improved(*arguments: Any, **attributes: Any) -> Any:
        results = definition.function(*arguments, **attributes)
        y, *rest = results if len(definition.outputs) > 1 else [results]
        arrays = [values_of(x) if isinstance(x, Ragged) else x for x in (y, *arguments)]
        # Engines have these operators for floats of 32 bits or fewer.
        suits = all(x.dtype in ("float32", "float16") for x in arrays[:2])
        if not suits or (better := function(*arrays, **attributes)) is None:
            return results
        return (rows_like(y, better), *rest) if rest else rows_like(y, better)

    return improved

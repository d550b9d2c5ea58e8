"""Ops on ragged, sparse and known values: `lifted.relu` is `relu` for any of them."""

import dataclasses
import functools
import types
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from fluidjax.bridge.attributes import override_value
from fluidjax.bridge.known import call_keeping_known
from fluidjax.ops.blocks import NeedsKnownValues
from fluidjax.ops.calling import call
from fluidjax.ops.registry import OpDef, parameter_name
from fluidjax_converters.jax_source.support.stages import OP_BY_OP

lifted = types.SimpleNamespace()


@dataclasses.dataclass(init=False)
class Tensors:
    """Stands for an attribute whose value is the contents of some tensors."""

    def __init__(self, *tensors: Any) -> None:
        self.tensors = tensors


def lift(definition: OpDef) -> None:
    """Add an op to `lifted`, with the rules by which rows and LoD pass through it."""
    setattr(lifted, parameter_name(definition.type), functools.partial(_run, definition))


def evaluate_now(function: Callable[[], Any]) -> Any:
    """The result of a function of known values, even in the middle of a trace."""
    with jax.ensure_compile_time_eval():
        return jax.tree.map(np.asarray, function())


def _run(definition: OpDef, /, *inputs: Any, **attributes: Any) -> Any:
    # NumPy arithmetic on arrays without dimensions gives scalars.
    arguments = [np.asarray(x) if isinstance(x, np.generic) else x for x in inputs]
    arguments += [[] if slot.many else None for slot in definition.inputs[len(inputs) :]]
    run = call if OP_BY_OP.get() else call_keeping_known
    results = run(definition, arguments, _resolved(definition, attributes))
    return results[0] if len(results) == 1 else tuple(results)


def _resolved(definition: OpDef, attributes: Mapping[str, Any]) -> dict[str, Any]:
    def resolve(name: str, given: Tensors) -> Any:
        unknown = functools.partial(NeedsKnownValues, [], f"{name} is only known at run time")
        return override_value(definition, name, given.tensors, unknown)

    return {n: resolve(n, x) if isinstance(x, Tensors) else x for n, x in attributes.items()}

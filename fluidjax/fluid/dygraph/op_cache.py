"""From the arguments of `append_op` to an op that has been set up before, if there is one."""

import collections
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from jax import Array

from fluidjax.fluid.framework import Operator, Program, Variable
from fluidjax.fluid.framework.errors import BuildTypeError
from fluidjax.fluid.framework.operator import listed
from fluidjax.fluid.framework.varbase import VarBase
from fluidjax.ir.graph import ATTRIBUTE
from fluidjax.ops.registry import definitions, parameter_name
from fluidjax.runtime.eager.ops import EagerOp
from fluidjax.runtime.eager.values import NOTHING

Slots = Mapping[str, Any]

_OPS_KEPT = 4096
# An attribute that has had more values, as a weight on a loss may, is passed as an input.
_VALUES_BUILT_IN = 8

_ops: dict[Hashable, EagerOp] = {}
_values: dict[tuple[str, str], set[float]] = collections.defaultdict(set)


def find_op(
    type: str, inputs: Slots, outputs: Slots, attrs: Slots
) -> tuple[EagerOp, list[VarBase]]:
    """The op, and the variables of its slots in one list."""
    arguments: list[VarBase] = []
    parts: list[Any] = [type]
    _gather(type, inputs, arguments, parts)
    count = len(arguments)
    parts.append(None)
    _gather(type, outputs, arguments, parts)
    aliases = {}
    for place in range(count, len(arguments)):
        if (output := arguments[place]).current is not NOTHING or output.persistable:
            aliases[place] = next(i for i, x in enumerate(arguments) if x is output)
    parts += aliases.items()
    for name, value in attrs.items():
        parts += name, tuple(value) if value.__class__ is list else value
    try:
        op = _ops.get(key := tuple(parts))
    except TypeError:
        return find_op(type, inputs, outputs, {k: _plain(type, k, x) for k, x in attrs.items()})
    if op is not None:
        return op, arguments
    if varying := _varying(type, inputs, attrs):
        given = {ATTRIBUTE + name: VarBase(np.array([attrs[name]], np.float32)) for name in varying}
        return find_op(type, {**inputs, **given}, outputs, {**attrs, **dict.fromkeys(varying, 0.0)})
    names = [f"<{aliases.get(place, place)}>" for place in range(len(arguments))]
    if len(_ops) >= _OPS_KEPT:
        _ops.clear()
    op = _ops[key] = EagerOp.of(_operator(type, inputs, outputs, attrs, names), names)
    return op, arguments


def _gather(type: str, slots: Slots, arguments: list[VarBase], parts: list[Any]) -> None:
    for slot, given in slots.items():
        if isinstance(given, VarBase):
            arguments.append(given)
            parts.append(slot)
        elif given is not None:
            items = listed(given)
            for item in items:
                if not isinstance(item, VarBase):
                    raise BuildTypeError(f"the {slot} of {type} {_complaint(item)}")
            arguments += items
            parts.append((slot, len(items)))


def _complaint(item: Any) -> str:
    if isinstance(item, Variable):
        return f"is {item.name!r}, which belongs to a program and has no value in dygraph mode"
    return f"must be a Variable, not {type(item).__name__}. to_variable makes one from an array"


def _plain(type: str, name: str, value: Any) -> Any:
    """An attribute without arrays in it."""
    if isinstance(value, np.ndarray):
        return value.ravel().tolist() if value.size != 1 else value.item()
    if isinstance(value, list | tuple):
        value = tuple(_plain(type, name, item) for item in value)
    try:
        hash(value)
    except TypeError:
        raise BuildTypeError(f"the {name} of {type} cannot be {value!r}") from None
    return value


def _varying(type: str, inputs: Slots, attrs: Slots) -> list[str]:
    types = definitions()[type].attribute_types if type in definitions() else {}
    varying = []
    for name, value in attrs.items():
        may_be_input = {float, Array} <= set(types.get(parameter_name(name), ()))
        if (
            may_be_input
            and isinstance(value, float | np.floating)
            and ATTRIBUTE + name not in inputs
        ):
            if len(seen := _values[type, name]) < _VALUES_BUILT_IN:
                seen.add(float(value))
            elif value not in seen:
                varying.append(name)
    return varying


def _operator(type: str, inputs: Slots, outputs: Slots, attrs: Slots, names: list[str]) -> Operator:
    """The op as a program would hold it, checked and with Fluid's defaults."""
    unused = iter(names)
    read, written = (
        {slot: [next(unused) for _ in listed(xs)] for slot, xs in side.items() if xs is not None}
        for side in (inputs, outputs)
    )
    op = Operator.build(Program().global_block(), type, read, written, attrs)
    op.set_slots({**op.inputs, **{s: xs for s, xs in read.items() if s.startswith(ATTRIBUTE)}})
    if type == "group_norm" and not read.get("Scale"):
        # `GroupNorm` has no scale by default, so scripts were tuned with Fluid's gradient for that.
        op._set_attr("constant_mean", True)
    return op

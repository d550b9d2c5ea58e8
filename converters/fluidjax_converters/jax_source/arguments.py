"""What an op's line has to mention: its inputs, and the attributes that are not defaults."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fluidjax.bridge.attributes import override_value, static_attributes
from fluidjax.bridge.interpreter import Context, Environment, definition_of, evaluate, is_random
from fluidjax.ir import OpNode, VarNode
from fluidjax.ir.graph import overriding_inputs
from fluidjax.ir.program import GRAD
from fluidjax.ops.registry import OpDef
from fluidjax.ops.versions import FLUID


def constant_of(node: VarNode) -> Any:
    """The value of a node that an op writes down from its attributes alone; otherwise None."""
    op = node.producer
    if op is None or op.forward or any(op.reads()) or is_random(op) or not definition_of(op).folds:
        return None
    env: Environment = {}
    version = op.source.block.program.paddle_version if op.source else 0
    evaluate([op], env, Context(version))
    value = env.get(node)
    return value if isinstance(value, np.ndarray) and value.dtype.kind in "iu" else None


def tensor_attributes(op: OpNode) -> dict[str, list[VarNode]]:
    """The attributes that inputs replace, other than by constants."""
    return {
        name: nodes
        for name, nodes in overriding_inputs(definition_of(op), op)
        if any(constant_of(node) is None for node in nodes)
    }


def takes_integers(definition: OpDef, name: str) -> bool:
    container, *items = definition.attribute_types[name]
    return container is Sequence and items == [int]


def literal_attributes(op: OpNode, paddle_version: int) -> dict[str, Any]:
    """The attributes whose values are known now, and differ from the function's defaults."""
    definition, given = definition_of(op), tensor_attributes(op)
    values = static_attributes(definition, op.attrs)
    for name, nodes in overriding_inputs(definition, op):
        if name not in given:
            values[name] = override_value(
                definition, name, list(map(constant_of, nodes)), TypeError
            )
    written = {node.name for node in op.writes()}
    overwritten = [
        s for s, nodes in op.inputs.items() if any(n and n.name in written for n in nodes)
    ]
    values |= {"paddle_version": paddle_version, "in_place": tuple(overwritten)}
    if definition.outputs:
        values["num_outputs"] = len(op.outputs.get(definition.outputs[0].name, ()))
    defaults = definition.defaults
    return {
        name: values[name]
        for name in definition.attributes
        if name in values and name not in given
        if name not in defaults or not _same(values[name], defaults[name])
    }


def _same(value: Any, default: Any) -> bool:
    if isinstance(value, tuple) and isinstance(default, tuple | list):
        return len(value) == len(default) and all(map(_same, value, default))
    if isinstance(value, float) and isinstance(default, float) and abs(default) < 3e38:
        return value in (default, float(np.float32(default)))
    return bool(value == default)


def mentioned(op: OpNode, linearized: bool = False) -> Iterator[VarNode]:
    """The values that the op's line reads. A gradient op needs no primal once `linearized`."""
    if op.forward:
        slots = [
            slot for slot in op.inputs if slot.endswith(GRAD) and slot not in op.forward.inputs
        ]
        yield from (node for slot in slots for node in op.inputs[slot] if node)
        yield from () if linearized else mentioned(op.forward)
        return
    for slot in definition_of(op).inputs:
        yield from filter(None, op.inputs.get(slot.name, ()))
    for name, nodes in tensor_attributes(op).items():
        inlined = takes_integers(definition_of(op), name)
        yield from (node for node in nodes if not inlined or constant_of(node) is None)


def only_copies(op: OpNode) -> bool:
    """Saving adds a `scale` by 1 to each fetch, and control flow is full of `assign`."""
    inputs, outputs = list(mentioned(op)), list(op.writes())
    if op.forward or not (definition_of(op).traits.copies and len(inputs) == len(outputs) == 1):
        return False
    return not outputs[0].gradient_range and not literal_attributes(op, FLUID)

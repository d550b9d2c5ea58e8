"""What the layout and precision passes share: making ops work on another representation.

Each value is converted by one op, and pruning later removes the conversions that nothing needs.
So feeds, fetches and state only ever show Fluid's own representation.
A linked gradient op follows its forward op.
"""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any

from fluidjax.ir.graph import Graph, NodeSlots, OpNode, VarNode
from fluidjax.ir.program import GRAD


@dataclasses.dataclass(frozen=True, eq=False)
class Representation:
    """A layout or a dtype, with the type and attributes of the ops that convert to it and back."""

    name: str
    encode: tuple[str, dict[str, Any]]
    decode: tuple[str, dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Rewrite:
    """The representation that each slot of an op is to have, and how the op itself changes."""

    forms: Mapping[str, Representation]
    attrs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    type: str = ""


def rewrite_with_conversions(
    graph: Graph,
    choose: Callable[[OpNode, Collection[tuple[VarNode, Representation]]], Rewrite | None],
) -> None:
    """Rewrite ops in place. `choose` also sees what earlier ops now write already converted."""
    encoded: dict[tuple[VarNode, Representation], VarNode] = {}
    written: set[tuple[VarNode, Representation]] = set()
    rewrites: dict[OpNode, Rewrite] = {}
    ops: list[OpNode] = []

    def join(step: tuple[str, dict[str, Any]], source: VarNode, target: VarNode) -> None:
        ops.append(OpNode(step[0], {"X": [source]}, {"Out": [target]}, dict(step[1])))

    def read(node: VarNode, form: Representation) -> VarNode:
        if (node, form) not in encoded:
            encoded[node, form] = VarNode(f"{node.name}@{form.name}", node.version)
            join(form.encode, node, encoded[node, form])
        return encoded[node, form]

    def write(node: VarNode, form: Representation) -> VarNode:
        encoded[node, form] = VarNode(f"{node.name}@{form.name}", node.version, None, node.producer)
        written.add((node, form))
        join(form.decode, encoded[node, form], node)
        return encoded[node, form]

    for op in graph.ops:
        rewrite = rewrites.get(op.forward) if op.forward else choose(op, written)
        if rewrite is None:
            ops.append(op)
            continue
        rewrites[op] = rewrite
        op.attrs = op.attrs | dict(rewrite.attrs)
        op.type = op.type if op.forward else rewrite.type or op.type
        op.inputs = _through(op.inputs, rewrite.forms, read)
        ops.append(op)
        op.outputs = _through(op.outputs, rewrite.forms, write)
    graph.ops = ops


def _through(
    slots: NodeSlots,
    forms: Mapping[str, Representation],
    convert: Callable[[VarNode, Representation], VarNode],
) -> NodeSlots:
    changed = dict(slots)
    for slot, nodes in slots.items():
        if form := forms.get(slot.removesuffix(GRAD)):
            changed[slot] = [node and convert(node, form) for node in nodes]
    return changed

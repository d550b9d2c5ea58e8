"""What the layout and precision passes share: making ops read and write twins of their values.

A twin is the same value in another form. One op joins a value to its twin, and pruning later
removes those that nothing needs, so feeds, fetches and state only ever show Fluid's own form.
A linked gradient op follows its forward op.
"""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any

from fluidjax.ir.graph import Graph, NodeSlots, OpNode, VarNode
from fluidjax.ir.program import GRAD


@dataclasses.dataclass(frozen=True, eq=False)
class Form:
    """Another form of a value, with the type and attributes of the ops that lead to it and back."""

    name: str
    there: tuple[str, dict[str, Any]]
    back: tuple[str, dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Rewrite:
    """The form that each slot of an op is to have, and how the op itself changes."""

    forms: Mapping[str, Form]
    attrs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    type: str = ""


def rewrite_with_twins(
    graph: Graph, choose: Callable[[OpNode, Collection[tuple[VarNode, Form]]], Rewrite | None]
) -> None:
    """Rewrite ops in place. `choose` also sees which twins earlier ops now write directly."""
    twins: dict[tuple[VarNode, Form], VarNode] = {}
    written: set[tuple[VarNode, Form]] = set()
    rewrites: dict[OpNode, Rewrite] = {}
    ops: list[OpNode] = []

    def join(step: tuple[str, dict[str, Any]], source: VarNode, target: VarNode) -> None:
        ops.append(OpNode(step[0], {"X": [source]}, {"Out": [target]}, dict(step[1])))

    def read(node: VarNode, form: Form) -> VarNode:
        if (node, form) not in twins:
            twins[node, form] = VarNode(f"{node.name}@{form.name}", node.version)
            join(form.there, node, twins[node, form])
        return twins[node, form]

    def write(node: VarNode, form: Form) -> VarNode:
        twins[node, form] = VarNode(f"{node.name}@{form.name}", node.version, None, node.producer)
        written.add((node, form))
        join(form.back, twins[node, form], node)
        return twins[node, form]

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
    slots: NodeSlots, forms: Mapping[str, Form], twin: Callable[[VarNode, Form], VarNode]
) -> NodeSlots:
    changed = dict(slots)
    for slot, nodes in slots.items():
        if form := forms.get(slot.removesuffix(GRAD)):
            changed[slot] = [node and twin(node, form) for node in nodes]
    return changed

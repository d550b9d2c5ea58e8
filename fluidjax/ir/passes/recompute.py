"""Recomputation: between two checkpoints, the forward ops run again for their gradients.

This is what `jax.checkpoint` does, on a graph whose backward pass is already written out. The first
run then keeps no pullback, so both tiers free its values as soon as the next op has read them.
"""

import copy
from collections.abc import Callable, Sequence

from fluidjax.ir.graph import Graph, NodeSlots, OpNode, free_variables
from fluidjax.ir.program import GRAD
from fluidjax.ir.roles import OpRole, has_role

# The attribute of an op whose result is a checkpoint.
CHECKPOINT = "op_checkpoint"


def recompute(graph: Graph, can_repeat: Callable[[OpNode], bool]) -> None:
    """Rewrite `graph` in place. Pruning should then remove the copies that nothing needs."""
    stretches = _stretches(graph.ops, can_repeat)
    copies: dict[OpNode, OpNode] = {}
    ops: list[OpNode] = []
    for op in graph.ops:
        if op.forward in stretches:
            if op.forward not in copies:
                ops += _again(stretches[op.forward], op, copies)
            op.forward = copies[op.forward]
            op.inputs = op.inputs | op.forward.inputs
        ops.append(op)
    graph.ops = ops


def _stretches(
    ops: Sequence[OpNode], can_repeat: Callable[[OpNode], bool]
) -> dict[OpNode, list[OpNode]]:
    """For each forward op, those from the checkpoint before it to the one after it, if any."""
    stretches: dict[OpNode, list[OpNode]] = {}
    current: list[OpNode] = []
    for op in ops:
        if op.forward or has_role(op, OpRole.Backward | OpRole.Optimize):
            current = []
            continue
        current += [op] * can_repeat(op)
        if op.attrs.get(CHECKPOINT):
            stretches |= dict.fromkeys(current, current)
            current = []
    return stretches


def _again(ops: Sequence[OpNode], gradient: OpNode, copies: dict[OpNode, OpNode]) -> list[OpNode]:
    """Copies of `ops`, which cannot start before the cotangents of `gradient` are there."""
    kept = [node for node in free_variables(ops) if not node.persistable and not node.is_array]
    new = {node: copy.copy(node) for node in kept}
    cotangents = [n for slot, ns in gradient.inputs.items() if slot.endswith(GRAD) for n in ns if n]
    inputs: NodeSlots = {"X": [*kept], "After": [*cotangents]}
    waiting = OpNode("wait_for", inputs, {"Out": [*new.values()]})
    for op in ops:
        slots = {slot: [n and new.get(n, n) for n in nodes] for slot, nodes in op.inputs.items()}
        copies[op] = op.on(slots)
        new |= zip(op.writes(), copies[op].writes(), strict=True)
    return [waiting, *(copies[op] for op in ops)]

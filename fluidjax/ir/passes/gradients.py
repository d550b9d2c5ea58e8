"""Pairing each saved gradient op with the op that it differentiates.

A linked op no longer has Fluid's slots, which differ from one gradient to the next. It reads all
its forward op's inputs, and a cotangent `S@GRAD` for each output slot S. It writes `S@GRAD` for
each input slot S. Positions match the forward op's, with None where there is nothing. A linked op
may be differentiated in turn, by an op that is linked to it in the same way.
"""

import collections
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from fluidjax.ir.graph import READS, WRITES, Graph, NodeSlots, OpNode, VarNode, names
from fluidjax.ir.passes.branches import (
    rematerialize_in_block,
    starts_backward_pass,
    with_branches_joined,
)
from fluidjax.ir.program import EMPTY, GRAD
from fluidjax.ir.roles import is_optimizer
from fluidjax.ops.registry import SECOND, definitions, forward_type

# For a type of op and the name of a variable, the ops so far that read or write it. A linked op is
# under the type that would differentiate it.
_Mentions: TypeAlias = dict[tuple[str, str], list[OpNode]]
_Rematerialize: TypeAlias = Callable[[OpNode, list[OpNode]], OpNode]

# Slots in which control-flow ops list what their sub-block touches.
_CAPTURED = {"X": READS, "Input": READS, "parameters": READS, "Out": WRITES}
# Outputs that the gradient of a normalisation reads, and that do not depend on its weights.
_STATISTICS = {"Mean", "Variance", "SavedMean", "SavedVariance", "ReserveSpace"}


def link_gradients(graph: Graph, has_own_rule: Callable[[str], bool]) -> None:
    """Link, in place, each gradient op that has no rule of its own and whose forward is there."""
    _link_block(graph, has_own_rule, collections.defaultdict(list), lambda op, ops: op)


def _link_block(
    graph: Graph,
    has_own_rule: Callable[[str], bool],
    mentions: _Mentions,
    rematerialize: _Rematerialize,
) -> None:
    """`mentions` starts with the ops of enclosing blocks, which `rematerialize` copies here."""
    linked: set[OpNode] = set()
    own: set[OpNode] = set()
    trained: set[VarNode] = set()
    ops: list[OpNode] = []

    def here(op: OpNode) -> OpNode:
        return op if op in own else rematerialize(op, ops)

    def into(host: OpNode) -> _Rematerialize:
        return lambda op, inside: rematerialize_in_block(here(op), host, ops, inside)

    for op in with_branches_joined(graph.ops):
        type = None if has_own_rule(op.type) else forward_type(op.type)
        if type and (found := _find_forward(op, type, mentions, linked)):
            linked.add(found)
            forward = _at_present_weights(here(found), op, trained, ops)
            ops += _rewound_counters(op, forward)
            if op.block and op.block.ops and forward.block:
                _limit_gradients(forward.block, op.block)
            _link(op, forward)
            for node in op.writes():
                mentions[op.type + SECOND, node.name].append(op)
        else:
            trains = op.block is not None and starts_backward_pass(op.block)
            if linked or trains:
                trained.update(node for node in op.writes() if node.persistable)
            if op.block is not None:
                visible: _Mentions = collections.defaultdict(list)
                if trains:
                    visible |= {key: list(earlier) for key, earlier in mentions.items()}
                _link_block(op.block, has_own_rule, visible, into(op))
            for name in {node.name for node in (*op.reads(), *op.writes())}:
                mentions[op.type, name].append(op)
        own.add(op)
        ops.append(op)
    graph.ops = ops


def _primal_names(name: str) -> tuple[str, str]:
    """What a gradient may be the gradient of. Double gradients put folders before the name."""
    primal = name.rpartition(GRAD)[0]
    return primal, re.sub("^(grad/)+", "", primal)


def _find_forward(op: OpNode, type: str, mentions: _Mentions, linked: set[OpNode]) -> OpNode | None:
    inputs, outputs = names(op.inputs), names(op.outputs)
    shared = {slot: given for slot, given in inputs.items() if given}
    gradients = [
        (slot.removesuffix(GRAD), _primal_names(name))
        for slot, given in (*inputs.items(), *outputs.items())
        for name in given
        if slot.endswith(GRAD)
    ]
    clues = [name for given in shared.values() for name in given]
    clues += [primal for _, primals in gradients for primal in primals]
    types = (type, op.type) if op.type.endswith(SECOND) else (type,)
    keys = [(each, name) for each in types for name in clues]
    lists = [mentions[key] for key in keys if key in mentions]

    def agrees(forward: OpNode) -> bool:
        sides = names(forward.inputs), names(forward.outputs)
        return all(
            any(set(given) <= {EMPTY, *side[slot]} for side in sides if side.get(slot))
            for slot, given in shared.items()
            if any(side.get(slot) for side in sides)
        )

    def likeness(forward: OpNode) -> tuple[int, bool, bool]:
        slots = names(forward.inputs) | names(forward.outputs)
        matches = sum(any(p in slots.get(slot, ()) for p in primals) for slot, primals in gradients)
        same_attrs = all(
            op.attrs.get(name, value) == value
            for name, value in forward.attrs.items()
            if not name.startswith("op_")
        )
        return matches, same_attrs, forward not in linked

    # A shared weight is mentioned by many ops, so try the rarest name first.
    for candidates in sorted(lists, key=len):
        if agreeing := list(filter(agrees, candidates)):
            # Ops that overwrite their input look alike: the backward pass meets the last one first.
            return max(reversed(agreeing), key=likeness)
    return None


def _at_present_weights(
    forward: OpNode, op: OpNode, trained: set[VarNode], ops: list[OpNode]
) -> OpNode:
    """A backward pass that follows an optimizer reads the new weights, as in Fluid.

    Where Fluid would mix those with results of the old ones, ops that refuse are added to `ops`.
    Only the run can tell, since the optimizer may be in a branch that is not taken.
    """
    then = {node.name: node for node in forward.reads()}
    now = {
        node.name: node
        for node in op.reads()
        if then.get(node.name, node) is not node
        and (node in trained or (forward.outer_depth and node.persistable))
    }
    if now and (forward.block or any(map(op.inputs.get, forward.outputs.keys() - _STATISTICS))):
        weights, now = [now[name] for name in sorted(now.keys() & _optimized(op))], {}
        for weight in weights:
            now[weight.name] = checked = VarNode(weight.name, weight.version, weight.variable)
            compared: NodeSlots = {"Then": [then[weight.name]], "Now": [weight]}
            ops.append(
                OpNode("unchanged_weight", compared, {"Out": [checked]}, {"reader": op.type})
            )
    if not now:
        return forward
    inputs = {s: [n and now.get(n.name, n) for n in nodes] for s, nodes in forward.inputs.items()}
    return forward.on(inputs)


def _optimized(op: OpNode) -> set[str]:
    """What the optimizers of the op's program update, as against counters and statistics."""
    blocks = op.source.block.program.blocks if op.source else ()
    optimizers = (each for block in blocks for each in block.ops if is_optimizer(each))
    return {name for each in optimizers for name in each.inputs["Param"]}


def _link(op: OpNode, forward: OpNode) -> None:
    captured = _CAPTURED if forward.block else {}
    given = {
        slot: nodes for slot, nodes in op.inputs.items() if not _is_filler(slot, nodes, forward)
    }
    op.inputs = forward.inputs | _by_position(given, forward.outputs, captured)
    op.outputs = _by_position(op.outputs, forward.inputs, captured)
    op.forward, op.block = forward, None
    if first := forward.forward:
        depth = first.outer_depth + forward.outer_depth
        op.forward = first.on(forward.inputs, outer_depth=depth)


def _is_filler(slot: str, nodes: Sequence[VarNode | None], forward: OpNode) -> bool:
    """Before 1.7, many gradient ops were given zeros for their forward op's scratch space."""
    definition = definitions().get(forward.type)
    if forward.block or forward.forward or not definition:
        return False
    return all(slot != output.name + GRAD for output in definition.outputs) and all(
        node and node.producer and node.producer.type == "fill_zeros_like" for node in nodes
    )


def given_cotangents(op: OpNode) -> set[str]:
    """The slots that make a copy of a forward op stand for its gradient op, if it has any."""
    return op.inputs.keys() & {slot + GRAD for slot in op.outputs}


def _by_position(gradients: NodeSlots, primals: NodeSlots, captured: dict[str, str]) -> NodeSlots:
    placed: NodeSlots = {}
    for slot, nodes in gradients.items():
        primal_slot = slot.removesuffix(GRAD)
        if primal_slot == slot or not primals.get(primal_slot):
            continue
        listed = [node.name if node else EMPTY for node in primals[primal_slot]]
        if len(nodes) == len(listed) and primal_slot not in captured:
            placed[slot] = nodes
            continue
        if len(nodes) == len(listed):
            by_name = dict(zip(listed, nodes, strict=True))
        else:
            by_name = {primal: n for n in nodes if n for primal in _primal_names(n.name)}
        target = captured.get(primal_slot, primal_slot)
        placed[target + GRAD] = [by_name.pop(n.name, None) if n else None for n in primals[target]]
    return placed


def _limit_gradients(forward: Graph, backward: Graph) -> None:
    """Keep what a gradient block alone says: where `stop_gradient` and `error_clip` were set."""
    ranges: dict[str, tuple[float, float] | None] = {}
    for op in backward.walk():
        for node in (*op.reads(), *op.writes()):
            if GRAD in node.name:
                ranges |= {primal: ranges.get(primal) for primal in _primal_names(node.name)}
        if op.type == "clip":
            for node in op.writes():
                ranges |= dict.fromkeys(
                    _primal_names(node.name), (op.attrs["min"], op.attrs["max"])
                )
    for op in forward.walk():
        for node in op.writes():
            if not node.is_array:
                node.gradient_range = ranges.get(node.name, (0, 0))


def _rewound_counters(op: OpNode, forward: OpNode) -> Iterator[OpNode]:
    """Fluid's backward loop counts back down to the start, and later ops rely on that."""
    before: dict[str, VarNode] = {n.name: n for n in forward.inputs.get(READS, ()) if n}
    for node in op.outputs.get(WRITES, ()):
        if node and node.name in before:
            yield OpNode("assign", {"X": [before[node.name]]}, {"Out": [node]}, index=op.index)

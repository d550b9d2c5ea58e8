"""Branches that train: what Fluid writes when `minimize` is called inside `cond` or `case`.

The branch is followed by a gradient block that seeds its own loss and holds the optimizer. That
block differentiates the ops of the branch, and those of the blocks around it.
"""

import copy

from fluidjax.ir.graph import READS, WRITES, Graph, NodeSlots, OpNode, VarNode
from fluidjax.ir.roles import seeds_loss


def starts_backward_pass(graph: Graph) -> bool:
    """Whether a loss is seeded here, or in a block below."""
    return any(map(seeds_loss, graph.walk()))


def with_branches_joined(ops: list[OpNode]) -> list[OpNode]:
    """The ops, with each branch that trains and its gradient block as one conditional block."""
    joined: list[OpNode] = []
    for op in ops:
        joined.append(_joined(joined.pop(), op) if joined and _trains(joined[-1], op) else op)
    return joined


def _trains(branch: OpNode, gradient: OpNode) -> bool:
    if gradient.type != "conditional_block_grad" or not (branch.block and gradient.block):
        return False
    is_its_own = gradient.block.block.forward_block_idx == branch.block.block.idx
    return is_its_own and starts_backward_pass(gradient.block)


def _joined(branch: OpNode, gradient: OpNode) -> OpNode:
    assert branch.block and gradient.block
    first, both = branch.block.block, copy.copy(gradient.block.block)
    both.ops, both.vars = first.ops + both.ops, first.vars | both.vars
    body = Graph(both)
    reads, writes = body.captures()
    before = {n.name: n for op in (gradient, branch) for n in op.inputs[READS] if n}
    after = {n.name: n for op in (branch, gradient) for n in op.outputs[WRITES] if n}
    inputs: NodeSlots = {**branch.inputs, READS: [before[name] for name in reads]}
    outputs: NodeSlots = {WRITES: [after[name] for name in writes]}
    return OpNode(branch.type, inputs, outputs, branch.attrs, branch.index, branch.source, body)


def rematerialize_in_block(
    op: OpNode, host: OpNode, outside: list[OpNode], inside: list[OpNode]
) -> OpNode:
    """A copy of `op`, which ran before `host`, to be differentiated in the block of `host`.

    A block sees only the latest value of each name, so the inputs enter it under other names. The
    ops that rename them are appended to `outside` and `inside`.
    """

    def rename(node: VarNode, name: str, ops: list[OpNode]) -> VarNode:
        renamed = VarNode(name, node.version, node.variable)
        ops.append(OpNode("rename", {"@Value": [node]}, {"Out": [renamed]}))
        return renamed

    def enter(node: VarNode) -> VarNode:
        assert host.block
        name = f"{node.name}@OUTER@{len(host.inputs[READS])}"
        host.inputs[READS].append(rename(node, name, outside))
        entered = VarNode(name, 0, node.variable)
        host.block.initial[name] = host.block.latest[name] = entered
        return rename(entered, node.name, inside)

    inputs = {slot: [n and enter(n) for n in nodes] for slot, nodes in op.inputs.items()}
    # Each gradient block has its own say in where the gradients of a loop's body stop.
    return op.on(inputs, block=op.block and Graph(op.block.block), outer_depth=op.outer_depth + 1)

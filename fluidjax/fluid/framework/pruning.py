"""Which ops of a block some variables and ops need, where the block may train."""

from collections.abc import Collection, Sequence

from fluidjax import ir
from fluidjax.fluid.framework.block import Block
from fluidjax.fluid.framework.operator import Operator
from fluidjax.ir.graph import OpNode
from fluidjax.ir.passes.gradients import link_gradients
from fluidjax.ir.passes.prune import feed_node, fetch_node, needed_ops
from fluidjax.ir.roles import OpRole, has_role


def prune_block(
    block: Block, feeds: Sequence[str], names: Sequence[str], wanted: Collection[Operator]
) -> None:
    """Remove the ops that neither the variables `names` nor the ops `wanted` depend on."""
    # Reading a parameter does not ask for its update, even in a layer added after `minimize`.
    block.ops = [op for op in block.ops if op in wanted or not _is_update(op)]
    graph, forward_of = ir.Graph(block), _forward_positions(block)
    for name in names:
        fetch_node(graph, name)  # Raises if there is none.
    # Nor does asking for a gradient ask for its clipping or decay.
    last = {
        node.name: node
        for op in graph.ops
        if not has_role(op, OpRole.Optimize)
        for node in op.writes()
    }
    targets = [last[name] for name in names if name in last]
    given = {feed_node(graph, name) for name in feeds if name in graph.latest}
    kept = {index for index, op in enumerate(block.ops) if op in wanted}

    def is_kept(op: OpNode) -> bool:
        return op.index in kept

    while True:
        kept.update(op.index for op in needed_ops(graph.ops, targets, given, is_kept))
        # A gradient is taken from its forward op, whose result it may not read.
        if not (lacking := {forward_of.get(index, index) for index in kept} - kept):
            break
        kept |= lacking
    block.ops = [block.ops[index] for index in sorted(kept)]


def _is_update(op: Operator) -> bool:
    written = map(op.block.find_var, op.output_arg_names)
    return op._is_optimize_op() and any(x is not None and x.persistable for x in written)


def _forward_positions(block: Block) -> dict[int, int]:
    """For the position of each gradient op, that of the op which it differentiates."""
    graph = ir.Graph(block)
    link_gradients(graph, has_own_rule=lambda type: False)
    return {op.index: op.forward.index for op in graph.ops if op.forward}

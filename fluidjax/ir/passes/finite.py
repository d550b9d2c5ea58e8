"""`FLAGS_check_nan_inf`: each op is followed by a check of its results."""

import os
from collections.abc import Collection

from fluidjax.ir.graph import Graph, OpNode, VarNode, consumers

_CHECK = "check_finite"


def check_results(graph: Graph, targets: Collection[VarNode]) -> None:
    """Rewrite `graph` and its sub-blocks in place. Only results that are used are checked."""
    skipped = os.environ.get("PADDLE_INF_NAN_SKIP_OP", "").split(",")
    used, ops = {*targets, *consumers(graph.ops)}, []
    for op in graph.ops:
        ops.append(op)
        # Copies of a computation share their sub-blocks.
        if op.block is not None and all(inner.type != _CHECK for inner in op.block.ops):
            check_results(op.block, op.block.latest.values())
        for node in () if op.type in skipped else op.writes():
            if node in used and not node.is_array:
                ops.append(
                    OpNode(_CHECK, {"X": [node]}, {}, {"culprit": op.type, "result": node.name})
                )
    graph.ops = ops

"""Which ops a value needs, and which of a loop's ops only count its iterations."""

import math
from collections.abc import Iterable, Sequence

from fluidjax.bridge.interpreter import definition_of, has_effects
from fluidjax.bridge.partition import host_reason
from fluidjax.ir import OpNode, VarNode
from fluidjax.ir.graph import names
from fluidjax_converters.jax_source.arguments import mentioned


def live_ops(
    ops: Sequence[OpNode], targets: Iterable[VarNode], effects: bool = True
) -> tuple[list[OpNode], list[VarNode]]:
    """The ops whose lines `targets` need, and the values that those lines read from outside."""
    live, kept = dict.fromkeys(targets), list[OpNode]()
    present, differentiated = set(ops), set[OpNode | None]()
    for op in reversed(ops):
        wanted = op in differentiated or (effects and has_effects(op))
        if wanted or any(node in live for node in op.writes()):
            kept.append(op)
            differentiated.add(op.forward)
            live |= dict.fromkeys(reversed(list(mentioned(op, op.forward in present))))
    written = {node for op in kept for node in op.writes()}
    return kept[::-1], [node for node in reversed(live) if node not in written]


def loop_counters(op: OpNode, writes: Sequence[str]) -> list[str] | None:
    """A loop's condition, the writes that it depends on, and the others that only count.

    None if the condition depends on the network's results.
    """
    graph, conditions = op.block, names(op.inputs).get("Condition", ())
    if graph is None or not conditions or conditions[0] not in writes:
        return []

    def closure(name: str) -> tuple[list[str], list[OpNode]]:
        group = [name]
        while True:
            ops, free = live_ops(graph.ops, [graph.latest[n] for n in group], effects=False)
            if not (more := [n.name for n in free if n.name in writes and n.name not in group]):
                return group, ops
            group += more

    def only_counts(inner: OpNode) -> bool:
        shapes = (n.variable.shape for n in (*inner.reads(), *inner.writes()) if n.variable)
        return definition_of(inner).folds and all(shape in ((), (1,)) for shape in shapes)

    counters, deciding = closure(conditions[0])
    weights = (n.variable for inner in deciding for n in inner.reads() if n.persistable)
    if any(map(host_reason, graph.ops)) or any(v and math.prod(v.shape) != 1 for v in weights):
        return None
    if len(deciding) == len(graph.ops):
        return []
    for name in writes:
        group, ops = closure(name)
        counters += group if all(map(only_counts, ops)) else []
    return list(dict.fromkeys(counters))

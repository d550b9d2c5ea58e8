"""The Reduce strategy: each device keeps the optimizer's state for some rows, and updates those."""

from collections.abc import Container, Mapping, Sequence

from fluidjax.ir import Graph, OpNode, VarNode
from fluidjax.ir.graph import consumers
from fluidjax.ops.registry import traits_of


def shard_optimizers(graph: Graph, shards: int, besides: Container[str]) -> dict[str, int]:
    """Rewrite `graph` in place, and return the length of each variable that is now sharded."""
    readers, sharded = consumers(graph.ops), dict[str, int]()
    ops: list[OpNode] = []
    for op in graph.ops:
        accumulators = private_accumulators(op, graph, readers)
        variable = accumulators[0].variable if accumulators else None
        rows = variable.shape[0] if variable and variable.shape else 0
        if 1 < shards <= rows and accumulators[0].name not in besides:
            ops += _on_shards(op, shards, rows)
            sharded |= {node.name: rows for node in accumulators}
        else:
            ops.append(op)
    graph.ops = ops
    return sharded


def private_accumulators(
    op: OpNode, graph: Graph, readers: Mapping[VarNode, Sequence[OpNode]]
) -> list[VarNode]:
    """The op's accumulators, provided that no other op touches them."""
    if not (declared := traits_of(op.type).accumulators):
        return []
    slots = [*declared.split(), "MasterParam"]
    nodes = [node for slot in slots for node in op.inputs.get(slot, ()) if node]

    def is_private(node: VarNode) -> bool:
        last = graph.latest[node.name]
        alone = list(readers[node]) == [op] and last not in readers
        return node.persistable and node.producer is None and last.producer is op and alone

    return nodes if all(map(is_private, nodes)) else []


def _on_shards(op: OpNode, shards: int, rows: int) -> list[OpNode]:
    attrs = {"shards": shards, "op_role": op.attrs.get("op_role", 0)}
    before = []
    for slot in ("Param", "Grad"):
        whole, op.inputs[slot] = op.inputs[slot], [_shard_of(op.inputs[slot])]
        before.append(OpNode("take_shard", {"X": whole}, {"Out": op.inputs[slot]}, dict(attrs)))
    whole, part = op.outputs["ParamOut"], _shard_of(op.outputs["ParamOut"])
    op.outputs["ParamOut"], part.producer = [part], op
    gather = OpNode("gather_shards", {"X": [part]}, {"Out": whole}, attrs | {"rows": rows})
    return [*before, op, gather]


def _shard_of(slot: Sequence[VarNode | None]) -> VarNode:
    (node,) = filter(None, slot)
    return VarNode(f"{node.name}@SHARD", node.version)

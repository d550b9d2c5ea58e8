"""ShuffleNet's reshape, transpose and reshape as one op, which can stay channels-last."""

from collections.abc import Iterator

from fluidjax.ir.graph import Graph, OpNode, VarNode


def name_channel_shuffles(graph: Graph) -> None:
    """Rewrite `graph` in place. What nothing reads any more is left for pruning."""
    differentiated = {op.forward for op in graph.ops}
    graph.ops = [op if op in differentiated else next(_shuffle(op), op) for op in graph.ops]


def _source(op: OpNode | None, type: str) -> VarNode | None:
    """The input of an op of this type that takes its settings from attributes."""
    reads = list(op.reads()) if op and op.type == type and not op.forward else []
    return reads[0] if len(reads) == 1 else None


def _shuffle(merge: OpNode) -> Iterator[OpNode]:
    swapped = _source(merge, "reshape2")
    grouped = swapped and _source(swapped.producer, "transpose2")
    x = grouped and _source(grouped.producer, "reshape2")
    if not (x and x.variable and grouped and grouped.producer and swapped and swapped.producer):
        return
    image, split = list(x.variable.shape[1:]), list(grouped.producer.attrs["shape"])
    if len(image) != 3 or min(image) < 1 or list(swapped.producer.attrs["axis"]) != [0, 2, 1, 3, 4]:
        return
    is_split = len(split) == 5 and [split[1] * split[2], *split[3:]] == image and split[1] > 0
    if is_split and list(merge.attrs["shape"][1:]) == image:
        outputs, attrs = {"Out": merge.outputs["Out"]}, {"groups": split[1]}
        yield OpNode("channel_shuffle", {"X": [x]}, outputs, attrs, merge.index)

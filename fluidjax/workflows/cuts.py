"""The variables at which a model can be cut, and where its last layer begins."""

from collections.abc import Iterator, Sequence

from fluidjax.ir import Graph, VarNode
from fluidjax.ops.registry import traits_of
from fluidjax.workflows.training.outputs import is_float


def _fed(graph: Graph, feeds: Sequence[str]) -> set[VarNode]:
    """The values that depend on the inputs."""
    fed = {graph.initial[name] for name in feeds if name in graph.initial}
    for op in graph.ops:
        if not fed.isdisjoint(op.reads()):
            fed.update(node for node in op.writes() if not node.persistable)
    return fed


def intermediates(graph: Graph, feeds: Sequence[str], fetches: Sequence[str]) -> Iterator[VarNode]:
    """In the order of their ops. A name stands for its last value, so earlier ones are left out."""
    fed, used = _fed(graph, feeds), {node for op in graph.ops for node in op.reads()}
    for node in (node for op in graph.ops for node in op.writes()):
        is_named = graph.latest.get(node.name) is node and node.variable is not None
        if is_named and node in fed and (node in used or node.name in fetches):
            yield node


def head_input(graph: Graph, feeds: Sequence[str], output: str) -> str | None:
    """What the last layer with weights is applied to, if one path leads from there to `output`."""
    fed, node = _fed(graph, feeds), graph.latest.get(output)
    while node is not None and (op := node.producer) is not None:
        floats = {each for each in op.reads() if is_float(each)}
        if len(sources := floats & fed) != 1:
            return None
        (node,) = sources
        if traits_of(op.type).product and floats - fed:
            is_named = graph.latest[node.name] is node
            return node.name if is_named else None
    return None

"""Pruning: keep only the ops between some feeds and some fetches."""

import difflib
from collections.abc import Callable, Collection, Iterable, Sequence

from fluidjax.errors import FluidError
from fluidjax.ir.graph import Graph, OpNode, VarNode
from fluidjax.ir.program import Program


def needed_ops(
    ops: Sequence[OpNode],
    targets: Iterable[VarNode],
    given: Collection[VarNode] = (),
    keep: Callable[[OpNode], bool] = lambda op: False,
) -> list[OpNode]:
    """The ops that `targets` depend on when `given` is supplied, and those to `keep` anyway."""
    live, needed = set(targets), []
    for op in reversed(ops):
        if any(node in live and node not in given for node in op.writes()) or keep(op):
            needed.append(op)
            live.update(op.reads())
    return needed[::-1]


def fetch_node(graph: Graph, name: str) -> VarNode:
    """The value that fetching `name` gives: its last."""
    if name not in graph.latest:
        close = difflib.get_close_matches(str(name), graph.latest, n=3)
        hint = f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
        raise FluidError(f"the program has no variable {name!r}.{hint}")
    return graph.latest[name]


def feed_node(graph: Graph, name: str) -> VarNode:
    """The value that feeding `name` replaces: the program's input, or else its last."""
    return graph.initial.get(name) or fetch_node(graph, name)


def prune(
    graph: Graph, feeds: Sequence[str], fetches: Sequence[str]
) -> tuple[list[VarNode], list[VarNode]]:
    """Cut `graph` down, in place, and return the nodes of its feeds and of its fetches."""
    given = [feed_node(graph, name) for name in feeds]
    targets = [fetch_node(graph, name) for name in fetches]
    graph.ops = needed_ops(graph.ops, targets, set(given))
    for node in given:
        if (op := node.producer) is not None:
            # The op may stay for the sake of its other outputs.
            spare = VarNode(f"{node.name}@UNUSED", producer=op)
            op.outputs = {
                s: [spare if n is node else n for n in ns] for s, ns in op.outputs.items()
            }
            node.producer = None
    return given, targets


def prune_program(program: Program, feeds: Sequence[str], fetches: Sequence[str]) -> Program:
    """A copy of `program` with these feeds and fetches, and only what they need."""
    graph = Graph(program.global_block())
    prune(graph, feeds, fetches)
    pruned = graph.to_program()
    used = {node.name for op in graph.ops for node in (*op.reads(), *op.writes())}
    for name in pruned.global_block().vars.keys() - used - {*feeds, *fetches}:
        pruned.global_block().remove_var(name)
    reachable = {0, *(op.block.block.idx for op in graph.walk() if op.block)}
    for block in pruned.blocks:
        if block.idx not in reachable:
            block.ops, block.vars = [], {}
    while pruned.blocks[-1].idx not in reachable:
        pruned.blocks.pop()
    pruned.set_interface(feeds, fetches)
    return pruned

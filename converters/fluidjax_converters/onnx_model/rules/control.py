"""Loops and branches."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fluidjax_converters.onnx_model.graph import Graph, Tensor
from fluidjax_converters.onnx_model.lowering import lower, rule
from fluidjax_converters.onnx_model.rules.shapes import rev
from fluidjax_converters.onnx_model.staging import spec

_COUNTER, _FLAG = spec((), np.dtype(np.int64)), spec((), np.dtype(bool))


def loop(
    graph: Graph,
    trips: Tensor | None,
    running: Tensor,
    carry: Sequence[Tensor],
    body: Callable[..., Sequence[Tensor]],
    stacked: int = 0,
) -> list[Tensor]:
    """A Loop whose `body` is `(graph, turn, running, *carry) -> (running, *carry, *items)`."""
    attributes = {"body": graph.subgraph([_COUNTER, _FLAG, *carry], body)}
    return graph.node("Loop", [trips, running, *carry], len(carry) + stacked, attributes)


def branch(
    graph: Graph,
    condition: Tensor,
    results: int,
    then: Callable[[Graph], Sequence[Tensor]],
    otherwise: Callable[[Graph], Sequence[Tensor]],
) -> list[Tensor]:
    bodies = {"then_branch": graph.subgraph([], then), "else_branch": graph.subgraph([], otherwise)}
    return graph.node("If", [condition], results, bodies)


@rule("cond")
def cond(
    graph: Graph, results: Any, index: Tensor, *operands: Tensor, branches: Sequence[Any], **_: Any
) -> list[Tensor]:
    def from_branch(first: int, graph: Graph) -> list[Tensor]:
        if first == len(branches) - 1:
            return lower(graph, branches[first], operands)
        chosen = graph.op("LessOrEqual", index, graph.constant(np.array(first, index.dtype)))
        outputs = branch(
            graph,
            chosen,
            len(results),
            lambda graph: lower(graph, branches[first], operands),
            lambda graph: from_branch(first + 1, graph),
        )
        return list(map(Tensor.like, outputs, results))

    return from_branch(0, graph)


@rule("while")
def while_(
    graph: Graph,
    results: Any,
    *operands: Tensor,
    cond_jaxpr: Any,
    cond_nconsts: int,
    body_jaxpr: Any,
    body_nconsts: int,
) -> list[Tensor]:
    if cond_jaxpr.out_avals[0].shape:
        raise NotImplementedError("ONNX's Loop has one condition for the whole batch")
    for_cond, for_body = operands[:cond_nconsts], operands[cond_nconsts:][:body_nconsts]
    first = operands[cond_nconsts + body_nconsts :]

    def body(graph: Graph, _: Tensor, __: Tensor, *carry: Tensor) -> list[Tensor]:
        new = lower(graph, body_jaxpr, [*for_body, *carry])
        return [*lower(graph, cond_jaxpr, [*for_cond, *new]), *new]

    return loop(graph, None, lower(graph, cond_jaxpr, [*for_cond, *first])[0], first, body)


@rule("scan")
def scan(
    graph: Graph,
    results: Any,
    *operands: Tensor,
    jaxpr: Any,
    length: Any,
    reverse: bool,
    **params: Any,
) -> list[Tensor]:
    """A Loop, since ONNX Runtime's Scan cannot make zero steps."""
    if "num_consts" in params:
        shared, carried = params["num_consts"], params["num_carry"]
    else:
        shared, carried, _ = map(len, params["ft_in"].unpack())
    constants, first, xs = (
        operands[:shared],
        operands[shared:][:carried],
        operands[shared + carried :],
    )

    def in_order(x: Tensor) -> Tensor:
        return rev(graph, x, x, dimensions=(0,)).like(x) if reverse else x

    xs = tuple(map(in_order, xs))

    def body(graph: Graph, turn: Tensor, running: Tensor, *carry: Tensor) -> list[Tensor]:
        items = [Tensor(graph.op("Gather", x, turn).name, x.shape[1:], x.dtype) for x in xs]
        return [running, *lower(graph, jaxpr, [*constants, *carry, *items])]

    trips, true = graph.op("Squeeze", (length,)), graph.constant(np.True_)
    outputs = loop(graph, trips, true, first, body, len(results) - carried)
    # Without a step, the Loop cannot tell the shape of an item.
    stacks = [
        in_order(graph.op("Reshape", y, result.shape, allowzero=1).like(result))
        for y, result in zip(outputs[carried:], results[carried:], strict=True)
    ]
    return [*outputs[:carried], *stacks]

"""A gradient as an op like any other, so that it has a gradient of its own."""

import functools
from typing import Any

from fluidjax.bridge.interpreter import Context, linearize_op
from fluidjax.ir import OpNode, VarNode
from fluidjax.ir.program import GRAD
from fluidjax.ops.registry import op
from fluidjax.runtime.eager.ops import EagerOp, Gradient


@op("pullback", inputs="X*", outputs="Out*", internal=True)
def pullback(xs: list[Any], *, gradient: Any, for_xla: bool = True) -> list[Any]:
    """`xs` are the inputs of a `Gradient`."""
    given, context = dict(zip(gradient.inputs, xs, strict=True)), Context(for_xla=for_xla)
    count = len(gradient.forward.inputs)
    _, pull = linearize_op(gradient.forward.node, [gradient.node], given, context)
    gradients = pull({(s.removesuffix(GRAD), i): given[s, i] for s, i in gradient.inputs[count:]})
    return [gradients[gradient.forward.inputs[index]] for index in gradient.wrt]


@functools.lru_cache(maxsize=1024)
def as_op(gradient: Gradient) -> EagerOp:
    """An op whose arguments are the inputs of `gradient`, then its outputs."""
    count = len(gradient.inputs)
    names = [f"<{index}>" for index in range(count + len(gradient.outputs))]
    nodes: list[VarNode | None] = [VarNode(name) for name in names]
    node = OpNode("pullback", {"X": nodes[:count]}, {"Out": nodes[count:]}, {"gradient": gradient})
    return EagerOp(node, names, None)

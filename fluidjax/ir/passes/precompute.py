"""Rewrites that move work from every run into ops on weights, which constant folding then lifts."""

import math
from collections.abc import Collection, Iterator

from fluidjax.ir.graph import Graph, OpNode, VarNode
from fluidjax.ops.batch_norm import is_frozen
from fluidjax.ops.registry import holds

# Below these, Winograd's transforms, or reading its larger filters, cost more than they save.
_FEWEST_CHANNELS = 64
_FEWEST_TILES = 32


def precompute(graph: Graph, constants: Collection[VarNode], targets: Collection[VarNode]) -> None:
    """Rewrite, in place, the ops of a channels-last graph that are not differentiated."""
    differentiated = {op.forward for op in graph.ops}
    used = {*targets, *(node for op in graph.ops for node in op.reads())}
    ops: list[OpNode] = []
    for op in graph.ops:
        if op not in differentiated and op.type == "batch_norm":
            ops += _frozen_batch_norm(op, constants, used)
        elif op not in differentiated and op.type == "conv2d_channels_last":
            ops += _winograd(op, constants)
        else:
            ops.append(op)
    graph.ops = ops


def _original(node: VarNode | None) -> VarNode | None:
    """The value that `node` is another layout of."""
    if node and node.producer and node.producer.type == "relayout":
        return next(node.producer.reads())
    return node


def _frozen_batch_norm(
    op: OpNode, constants: Collection[VarNode], used: set[VarNode]
) -> Iterator[OpNode]:
    attrs, (y,) = op.attrs, op.outputs["Y"]
    weights = {slot: op.inputs.get(slot, []) for slot in ("Scale", "Bias", "Mean", "Variance")}
    frozen = holds(is_frozen, op.type, attrs) and attrs.get("data_layout") == "NHWC"
    constant = all(
        xs and xs[0] and xs[0].is_float32 and xs[0] in constants for xs in weights.values()
    )
    plain = not attrs.get("fuse_with_relu") and used.isdisjoint(set(op.writes()) - {y})
    if not (y and frozen and constant and plain):
        yield op
        return
    gain, shift = VarNode(f"{y.name}@gain"), VarNode(f"{y.name}@shift")
    settings = {"epsilon": attrs.get("epsilon", 1e-5)}
    yield OpNode("batch_norm_terms", weights, {"Gain": [gain], "Shift": [shift]}, settings)
    inputs = {"X": op.inputs["X"], "Scale": [gain], "Bias": [shift]}
    yield OpNode("scale_and_shift", inputs, {"Out": [y]}, index=op.index)  # type: ignore[arg-type]


def _winograd(op: OpNode, constants: Collection[VarNode]) -> Iterator[OpNode]:
    attrs, kernel = op.attrs, _original(op.inputs["Filter"][0])
    steps = [*attrs.get("strides", ()), *attrs.get("dilations", ()), attrs.get("groups", 1)]
    shape = kernel.variable.shape if kernel and kernel.variable else ()
    suits = shape[2:] == (3, 3) and min(shape[:2]) >= _FEWEST_CHANNELS and set(steps) == {1}
    plain = not attrs.get("fuse_relu_before_depthwise_conv")
    if not (
        kernel
        and suits
        and plain
        and kernel.is_float32
        and kernel in constants
        and _has_enough_tiles(op)
    ):
        yield op
        return
    cells = VarNode(f"{kernel.name}@winograd")
    yield OpNode("winograd_filter", {"X": op.inputs["Filter"]}, {"Out": [cells]})
    kept = {name: attrs[name] for name in ("paddings", "padding_algorithm") if name in attrs}
    inputs = {"Input": op.inputs["Input"], "Filter": [cells]}
    yield OpNode("conv2d_winograd", inputs, op.outputs, kept, op.index)  # type: ignore[arg-type]


def _has_enough_tiles(op: OpNode) -> bool:
    """Whether the declared image has enough 4x4 tiles. A size left open counts as large."""
    names = op.source.outputs["Output"] if op.source else ()
    variable = op.source.block.find_var(names[0]) if op.source else None
    shape = variable.shape if variable else ()
    sizes = shape[1:3] if op.attrs.get("data_format") == "NHWC" else shape[2:]
    return min(sizes, default=-1) < 0 or math.prod(-(-n // 4) for n in sizes) >= _FEWEST_TILES

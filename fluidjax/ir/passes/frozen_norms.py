"""Batch norm on stored statistics, as work on weights that is done once, a product and a sum."""

from collections.abc import Collection, Iterator

from fluidjax.ir.graph import Graph, OpNode, VarNode
from fluidjax.ops.batch_norm import is_frozen
from fluidjax.ops.registry import holds


def split_frozen_norms(
    graph: Graph, constants: Collection[VarNode], targets: Collection[VarNode]
) -> None:
    """Rewrite, in place, those of a channels-last graph that are not differentiated."""
    differentiated = {op.forward for op in graph.ops}
    used = {*targets, *(node for op in graph.ops for node in op.reads())}
    ops: list[OpNode] = []
    for op in graph.ops:
        splits = op.type == "batch_norm" and op not in differentiated
        ops += _frozen_batch_norm(op, constants, used) if splits else [op]
    graph.ops = ops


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

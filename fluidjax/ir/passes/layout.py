"""Layout: keep images channels-last from one convolution to the next, and filters HWIO.

Each converted op reads and writes twins of its values. A `relayout` op joins a value to its twin,
and pruning later removes those that nothing needs. Fluid's own layouts are all that feeds, fetches
and state ever show. A linked gradient op follows its forward op.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

from fluidjax.ir.graph import ATTRIBUTE, Graph, NodeSlots, OpNode, VarNode
from fluidjax.ir.program import GRAD


@dataclasses.dataclass(frozen=True, eq=False)
class View:
    """Another arrangement of a value, with the ops that lead to it and back."""

    name: str
    there: tuple[str, dict[str, Any]]
    back: tuple[str, dict[str, Any]]


NHWC = View("nhwc", ("relayout", {"axis": [0, 2, 3, 1]}), ("relayout", {"axis": [0, 3, 1, 2]}))
HWIO = View("hwio", ("relayout", {"axis": [2, 3, 1, 0]}), ("relayout", {"axis": [3, 2, 0, 1]}))
N11C = View("n11c", ("unsqueeze2", {"axes": [1, 2]}), ("squeeze2", {"axes": [1, 2]}))

_POINTWISE = frozenset(
    """
    abs assign brelu cast clip elu exp gelu hard_sigmoid hard_swish leaky_relu log mish pow relu
    relu6 scale selu sigmoid silu softplus sqrt square sum swish tanh
    fake_quantize_dequantize_moving_average_abs_max moving_average_abs_max_scale
    """.split()
)
_BINARY = frozenset(f"elementwise_{name}" for name in ("add", "sub", "mul", "div", "max", "min"))
_INTERPOLATIONS = [f"{kind}_interp{v}" for kind in ("nearest", "bilinear") for v in ("", "_v2")]
# Ops that work in either layout: the attribute that says which, and their output.
_EITHER = {
    "pool2d": ("data_format", "Out"),
    "pad2d": ("data_format", "Out"),
    "batch_norm": ("data_layout", "Y"),
    "sync_batch_norm": ("data_layout", "Y"),
    **dict.fromkeys(_INTERPOLATIONS, ("data_layout", "Out")),
}
_LAST_AXIS = (0, 3, 1, 2)


@dataclasses.dataclass(frozen=True)
class _Rewrite:
    views: Mapping[str, View]
    attrs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    type: str = ""


def to_channels_last(graph: Graph) -> None:
    """Rewrite `graph` in place. It then holds `relayout` ops that pruning should remove."""
    twins: dict[tuple[VarNode, View], VarNode] = {}
    native: set[VarNode] = set()
    rewrites: dict[OpNode, _Rewrite] = {}
    ops: list[OpNode] = []

    def join(spec: tuple[str, dict[str, Any]], source: VarNode, target: VarNode) -> OpNode:
        return OpNode(spec[0], {"X": [source]}, {"Out": [target]}, dict(spec[1]))

    def read(node: VarNode, view: View) -> VarNode:
        if (node, view) not in twins:
            twins[node, view] = VarNode(f"{node.name}@{view.name}", node.version)
            ops.append(join(view.there, node, twins[node, view]))
        return twins[node, view]

    def write(node: VarNode, view: View) -> VarNode:
        twins[node, view] = VarNode(f"{node.name}@{view.name}", node.version, producer=op)
        after.append(join(view.back, twins[node, view], node))
        if view is NHWC:
            native.add(node)
        return twins[node, view]

    for op in graph.ops:
        after: list[OpNode] = []
        if rewrite := rewrites.get(op.forward) if op.forward else _rewrite(op, native):
            rewrites[op] = rewrite
            op.inputs = _through(op.inputs, rewrite.views, read)
            op.outputs = _through(op.outputs, rewrite.views, write)
            op.attrs = op.attrs | dict(rewrite.attrs)
            op.type = op.type if op.forward else rewrite.type or op.type
        ops += [op, *after]
    graph.ops = ops


def _through(slots: NodeSlots, views: Mapping[str, View], twin: Any) -> NodeSlots:
    return {
        slot: [node and twin(node, view) for node in nodes] if view else nodes
        for slot, nodes in slots.items()
        for view in [views.get(slot.removesuffix(GRAD))]
    }


def _declared(node: VarNode | None) -> tuple[int, ...]:
    return node.variable.shape if node and node.variable else ()


def _rewrite(op: OpNode, native: set[VarNode]) -> _Rewrite | None:
    """How `op` changes. Convolutions always do; other ops only if an input already has."""
    channels_first = all(op.attrs.get(name) != "NHWC" for name in ("data_format", "data_layout"))
    image = {"Input": NHWC, "Output": NHWC} if channels_first else {}
    if op.type in ("conv2d", "depthwise_conv2d"):
        return _Rewrite(image | {"Filter": HWIO}, type="conv2d_channels_last")
    if op.type in ("conv2d_transpose", "depthwise_conv2d_transpose"):
        return _Rewrite(image, {"data_format": "NHWC"})

    xs = op.inputs.get("X", [])
    if op.type in _BINARY and native.intersection(op.reads()):
        return _rewrite_binary(op, xs[0], op.inputs["Y"][0], native)
    if not native.intersection(xs) or not channels_first:
        return None
    plain = {"X": NHWC, "Out": NHWC}
    if op.type in _POINTWISE or (op.type == "dropout" and op.attrs.get("is_test")):
        return _Rewrite(plain)
    if op.type in _EITHER:
        attribute, output = _EITHER[op.type]
        return _Rewrite({"X": NHWC, output: NHWC}, {attribute: "NHWC"})
    if op.type == "affine_channel" and op.attrs.get("data_layout") == "NCHW":
        return _Rewrite(plain, {"data_layout": "NHWC"})
    if op.type == "prelu" and op.attrs.get("mode") != "element":
        return _Rewrite(plain, {"data_format": "NHWC"})
    fixed_axis = not any(op.inputs.get("AxisTensor", ())) and ATTRIBUTE + "axis" not in op.inputs
    if op.type in ("concat", "split") and fixed_axis and -4 <= op.attrs.get("axis", 0) < 4:
        return _Rewrite(plain, {"axis": _LAST_AXIS[op.attrs.get("axis", 0)]})
    return None


def _rewrite_binary(
    op: OpNode, x: VarNode | None, y: VarNode | None, native: set[VarNode]
) -> _Rewrite | None:
    axis, views = op.attrs.get("axis", -1), {"X": NHWC, "Out": NHWC}
    x_rank, y_rank = (4 if node in native else len(_declared(node)) for node in (x, y))
    if x_rank != 4:
        return None
    if y_rank == 4 and axis in (-1, 0):
        return _Rewrite(views | {"Y": NHWC})
    if y_rank == 1 and (axis == 1 or _declared(y) == (1,)):
        return _Rewrite(views, {"axis": 3})
    if y_rank == 2 and axis == 0:
        return _Rewrite(views | {"Y": N11C})
    return None

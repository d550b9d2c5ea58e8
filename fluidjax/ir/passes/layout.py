"""Layout: keep images channels-last from one convolution to the next, and filters HWIO."""

import functools
import math
from collections.abc import Collection

from fluidjax.ir.graph import ATTRIBUTE, Graph, OpNode, VarNode
from fluidjax.ir.passes.conversions import Representation, Rewrite, rewrite_with_conversions

NHWC = Representation(
    "nhwc", ("relayout", {"axis": [0, 2, 3, 1]}), ("relayout", {"axis": [0, 3, 1, 2]})
)
HWIO = Representation(
    "hwio", ("relayout", {"axis": [2, 3, 1, 0]}), ("relayout", {"axis": [3, 2, 0, 1]})
)
N11C = Representation("n11c", ("unsqueeze2", {"axes": [1, 2]}), ("squeeze2", {"axes": [1, 2]}))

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
# A product with a matrix of this many elements goes to a library that reads it either way round.
LARGE_MATRIX = 2**19


def to_channels_last(graph: Graph) -> None:
    """Rewrite `graph` in place. It then holds `relayout` ops that pruning should remove."""
    as_stored = any(map(_is_large_product, graph.ops))
    rewrite_with_conversions(graph, functools.partial(_rewrite, as_stored=as_stored))


def _declared(node: VarNode | None) -> tuple[int, ...]:
    return node.variable.shape if node and node.variable else ()


def _matrix_size(op: OpNode) -> int:
    """The elements of a 1x1 filter that makes a convolution one product, and otherwise 0."""
    is_dense = op.type == "conv2d" and op.attrs.get("groups", 1) == 1
    shape = _declared(op.inputs["Filter"][0]) if is_dense else ()
    return math.prod(shape) if shape[2:] == (1, 1) else 0


def _is_large_product(op: OpNode) -> bool:
    # An image of one pixel makes a matrix-vector product, which XLA computes by itself.
    return _matrix_size(op) >= LARGE_MATRIX and _declared(op.inputs["Input"][0]).count(1) < 2


def _rewrite(
    op: OpNode, written: Collection[tuple[VarNode, Representation]], as_stored: bool
) -> Rewrite | None:
    """How `op` changes. Convolutions always do; other ops only if an input already has.

    With `as_stored`, every 1x1 filter stays OIHW, which spares the memory of a second copy.
    """
    channels_first = all(op.attrs.get(name) != "NHWC" for name in ("data_format", "data_layout"))
    image = {"Input": NHWC, "Output": NHWC} if channels_first else {}
    if op.type in ("conv2d", "depthwise_conv2d"):
        if (size := _matrix_size(op)) and (as_stored or size >= LARGE_MATRIX):
            return Rewrite(image, {"filter_format": "OIHW"}, "conv2d_channels_last")
        return Rewrite(image | {"Filter": HWIO}, type="conv2d_channels_last")
    if op.type in ("conv2d_transpose", "depthwise_conv2d_transpose"):
        return Rewrite(image, {"data_format": "NHWC"})

    xs, native = op.inputs.get("X", []), {n for n in op.reads() if (n, NHWC) in written}
    if op.type in _BINARY and native:
        return _rewrite_binary(op, xs[0], op.inputs["Y"][0], native)
    if not native.intersection(xs) or not channels_first:
        return None
    plain = {"X": NHWC, "Out": NHWC}
    if op.type in _POINTWISE or (op.type == "dropout" and op.attrs.get("is_test")):
        return Rewrite(plain)
    if op.type in _EITHER:
        attribute, output = _EITHER[op.type]
        return Rewrite({"X": NHWC, output: NHWC}, {attribute: "NHWC"})
    if op.type == "affine_channel" and op.attrs.get("data_layout") == "NCHW":
        return Rewrite(plain, {"data_layout": "NHWC"})
    if op.type == "prelu" and op.attrs.get("mode") != "element":
        return Rewrite(plain, {"data_format": "NHWC"})
    fixed_axis = not any(op.inputs.get("AxisTensor", ())) and ATTRIBUTE + "axis" not in op.inputs
    if op.type in ("concat", "split") and fixed_axis and -4 <= op.attrs.get("axis", 0) < 4:
        return Rewrite(plain, {"axis": _LAST_AXIS[op.attrs.get("axis", 0)]})
    return None


def _rewrite_binary(
    op: OpNode, x: VarNode | None, y: VarNode | None, native: set[VarNode]
) -> Rewrite | None:
    axis, forms = op.attrs.get("axis", -1), {"X": NHWC, "Out": NHWC}
    x_rank, y_rank = (4 if node in native else len(_declared(node)) for node in (x, y))
    if x_rank != 4:
        return None
    if y_rank == 4 and axis in (-1, 0):
        return Rewrite(forms | {"Y": NHWC})
    if y_rank == 1 and (axis == 1 or _declared(y) == (1,)):
        return Rewrite(forms, {"axis": 3})
    if y_rank == 2 and axis == 0:
        return Rewrite(forms | {"Y": N11C})
    return None

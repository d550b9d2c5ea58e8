"""Mixed precision: products and convolutions in bfloat16, everything else as it was."""

import numpy as np

from fluidjax.ir.graph import Graph, OpNode
from fluidjax.ir.passes.conversions import Representation, Rewrite, rewrite_with_conversions
from fluidjax.values.dtypes import BFLOAT16, FLOAT32

_NARROW = Representation(
    "bfloat16", ("cast", {"out_dtype": BFLOAT16}), ("cast", {"out_dtype": FLOAT32})
)
_PRODUCTS = {
    **dict.fromkeys(["mul", "matmul", "matmul_v2", "bmm"], ("X", "Y", "Out")),
    **dict.fromkeys(["conv2d", "conv3d", "conv2d_transpose"], ("Input", "Filter", "Output")),
}


def to_bfloat16(graph: Graph) -> None:
    """Rewrite `graph` in place. Weights, gradients and optimizer state stay float32."""
    rewrite_with_conversions(graph, lambda op, _: _rewrite(op))


def _rewrite(op: OpNode) -> Rewrite | None:
    # A grouped convolution is bound by memory, and has no product worth narrowing.
    if op.type not in _PRODUCTS or op.attrs.get("groups", 1) > 1:
        return None
    if all(node.variable and node.variable.numpy_dtype == np.float32 for node in op.reads()):
        return Rewrite(dict.fromkeys(_PRODUCTS[op.type], _NARROW))
    return None

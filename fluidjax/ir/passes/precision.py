"""Mixed precision: products and convolutions in bfloat16, everything else as it was."""

from fluidjax.ir.graph import Graph, OpNode
from fluidjax.ir.passes.conversions import Representation, Rewrite, rewrite_with_conversions
from fluidjax.ops.registry import holds, traits_of
from fluidjax.values.dtypes import BFLOAT16, FLOAT32

_NARROW = Representation(
    "bfloat16", ("cast", {"out_dtype": BFLOAT16}), ("cast", {"out_dtype": FLOAT32})
)
# A result is bfloat16 or, if the op adds a bias or keeps a state, float32 already.
_RESULT = Representation("product", _NARROW.decode, _NARROW.decode)


def to_bfloat16(graph: Graph) -> None:
    """Rewrite `graph` in place. Weights, gradients and optimizer state stay float32."""
    rewrite_with_conversions(graph, lambda op, _: _rewrite(op))


def _rewrite(op: OpNode) -> Rewrite | None:
    product = traits_of(op.type).product
    if product is None or not holds(product.when, op.type, op.attrs):
        return None
    factors = product.factors.split()
    if not all(node and node.is_float32 for slot in factors for node in op.inputs.get(slot, ())):
        return None
    results = [slot for slot, nodes in op.outputs.items() if all(n and n.is_float32 for n in nodes)]
    return Rewrite(dict.fromkeys(results, _RESULT) | dict.fromkeys(factors, _NARROW))

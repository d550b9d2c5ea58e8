"""Mixed precision: products and convolutions in bfloat16, everything else as it was."""

from fluidjax.ir.graph import Graph, OpNode
from fluidjax.ir.passes.conversions import Representation, Rewrite, rewrite_with_conversions
from fluidjax.ops.registry import holds, traits_of
from fluidjax.values.dtypes import BFLOAT16, FLOAT32

# The attribute with which a program asks for one op to be narrowed.
PRECISION = "op_precision"

_NARROW = Representation(
    "bfloat16", ("cast", {"out_dtype": BFLOAT16}), ("cast", {"out_dtype": FLOAT32})
)
# A result is bfloat16 or, if the op adds a bias or keeps a state, float32 already.
_RESULT = Representation("product", _NARROW.decode, _NARROW.decode)


def to_bfloat16(graph: Graph, all_products: bool) -> None:
    """Rewrite `graph` in place. Weights, gradients and optimizer state stay float32."""
    rewrite_with_conversions(graph, lambda op, _: _rewrite(op, all_products))


def _factors(op: OpNode, all_products: bool) -> list[str]:
    """The slots to narrow."""
    product, is_marked = traits_of(op.type).product, op.attrs.get(PRECISION) == "bfloat16"
    if product is not None:
        wanted = (all_products or is_marked) and holds(product.when, op.type, op.attrs)
        return product.factors.split() if wanted else []
    if not is_marked or op.block is not None:
        return []
    # Of any other op, not the weights and statistics, which it may write back.
    flowing = (s for s, ns in op.inputs.items() if ns and not any(n and n.persistable for n in ns))
    return [slot for slot in flowing if all(n and n.is_float32 for n in op.inputs[slot])]


def _rewrite(op: OpNode, all_products: bool) -> Rewrite | None:
    if not (factors := _factors(op, all_products)):
        return None
    if not all(node and node.is_float32 for slot in factors for node in op.inputs.get(slot, ())):
        return None
    results = [slot for slot, nodes in op.outputs.items() if all(n and n.is_float32 for n in nodes)]
    return Rewrite(dict.fromkeys(results, _RESULT) | dict.fromkeys(factors, _NARROW))

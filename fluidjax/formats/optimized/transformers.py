"""The fused attention, embeddings and layer norms of transformers."""

import functools

from fluidjax.formats.optimized.fusions import activate, plus
from fluidjax.formats.optimized.rewrite import Rewrite


def _attend(op: Rewrite, packed: str, mask: str | None = None) -> str:
    """From [batch, time, (query, key, value), head, width] to [batch, time, head, width]."""
    packed = op.add("transpose2", X=packed, axis=[2, 0, 3, 1, 4])
    query, key, value = (
        op.add("slice", Input=packed, axes=[0], starts=[i], ends=[i + 1], decrease_axis=[0])
        for i in range(3)
    )
    scores = op.add("matmul", X=query, Y=key, transpose_Y=True, alpha=op.take("alpha", 1.0))
    weights = op.add("softmax", X=plus(op, scores, mask), axis=-1)
    return op.add("transpose2", X=op.add("matmul", X=weights, Y=value), axis=[0, 2, 1, 3])


def self_attention(op: Rewrite) -> str:
    return _attend(op, op.take("X"))


def multihead_attention(op: Rewrite) -> str:
    # The pass packs three weights into the variable of the first, and misstates their shape.
    weight, bias = op.take("W"), op.take("Bias")
    op.declare(weight, [-1, 3, -1])
    op.declare(bias, [3, -1])
    packed = plus(op, op.add("mul", X=op.take("Input"), Y=weight, x_num_col_dims=2), bias)
    packed = op.add("reshape2", X=packed, shape=[0, 0, 3, op.take("head_number", 1), -1])
    return op.add("reshape2", X=_attend(op, packed, op.take("BiasQK")), shape=[0, 0, -1])


def _normalize(op: Rewrite, x: str, bias: str, axis: int) -> str:
    weights = {"Scale": op.take("Scale"), "Bias": op.take(bias)}
    return op.pointwise(
        "layer_norm", x, begin_norm_axis=axis, epsilon=op.take("epsilon"), **weights
    )


def embeddings_and_norm(op: Rewrite) -> str:
    rows = [
        op.add("lookup_table_v2", W=table, Ids=op.add("reshape2", X=ids, shape=[0, -1]))
        for ids, table in zip(op.inputs["Ids"], op.inputs["Embs"], strict=True)
    ]
    return _normalize(op, functools.reduce(functools.partial(plus, op), rows), "Bias", 2)


def residual_and_norm(op: Rewrite) -> str:
    return _normalize(op, plus(op, op.take("X"), op.take("Y")), "Bias", op.attrs["begin_norm_axis"])


def fc_residual_and_norm(op: Rewrite) -> str:
    y = op.add("mul", X=op.take("X"), Y=op.take("W"), x_num_col_dims=op.take("x_num_col_dims"))
    y = activate(op, plus(op, y, op.take("Bias0")), op.take("activation_type", ""))
    return _normalize(op, plus(op, y, op.take("Y")), "Bias1", op.take("begin_norm_axis", 1))

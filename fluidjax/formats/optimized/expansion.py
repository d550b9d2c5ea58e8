"""Which ops of a saved program are expanded, and by which rule."""

from fluidjax.errors import FluidError, UnsupportedError
from fluidjax.formats.framework_pb2 import OpDesc, ProgramDesc
from fluidjax.formats.optimized import fusions, int8, transformers
from fluidjax.formats.optimized.int8 import Levels, Rule
from fluidjax.formats.optimized.rewrite import Rewrite
from fluidjax.values.dtypes import INT8


def _each(types: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(types.split(), rule)


_ELEMENTWISE = "elementwise_add elementwise_sub elementwise_mul elementwise_div".split()
# Ops that only a pass writes.
FUSED = {
    **_each("conv2d_fusion fused_conv2d fused_conv2d_add_act fused_conv3d", fusions.convolution),
    **{f"fused_{type}": fusions.with_post_ops for type in (*_ELEMENTWISE, "softplus")},
    "fused_matmul": fusions.matmul,
    "fused_transpose": fusions.transpose,
    "fusion_transpose_flatten_concat": fusions.transpose_flatten_concat,
    "multi_gru": fusions.multi_gru,
    "fused_embedding_eltwise_layernorm": transformers.embeddings_and_norm,
    "fused_fc_elementwise_layernorm": transformers.fc_residual_and_norm,
    "multihead_matmul": transformers.multihead_attention,
    "self_dp_attention": transformers.self_attention,
    "skip_layernorm": transformers.residual_and_norm,
}
# Ordinary ops, whose oneDNN kernels read further inputs and attributes.
_UNDER_ONEDNN = {
    **_each("conv2d conv2d_transpose conv3d depthwise_conv2d", fusions.convolution),
    **dict.fromkeys((*_ELEMENTWISE, "batch_norm", "softplus"), fusions.with_post_ops),
    **_each("matmul matmul_v2", fusions.matmul),
    "fc": fusions.fc,
    "layer_norm": fusions.layer_norm,
    "transpose2": fusions.transpose,
}
_SWITCHES = "use_mkldnn", "padding_weights", "fuse_with_relu"
_CONVERSIONS = "quantize", "dequantize", "requantize"
_MOBILE = {"quantize": int8.mobile_quantize, "dequantize": int8.mobile_dequantize}
_PRODUCTS = "conv2d conv2d_transpose depthwise_conv2d matmul matmul_v2 mul".split()


def expand(desc: ProgramDesc, source: str) -> None:
    """Replace, in place, the fused and integer ops of `desc`. Its saved variables stay."""
    variables = {var.name: var for block in reversed(desc.blocks) for var in block.vars}
    narrow = {
        name
        for name, var in variables.items()
        if var.persistable and var.type.lod_tensor.tensor.data_type == INT8
    }
    # oneDNN 3, which Paddle has from 2.6 on, keeps the bias in floating point.
    levels = Levels(rounds_bias=desc.version.version < 2_006_000)
    for block in desc.blocks:
        ops, changed = list[OpDesc](), False
        for op in block.ops:
            if not _is_affected(op, narrow if op.type in _PRODUCTS else set(), levels):
                ops.append(op)
                continue
            try:
                rewrite, changed = Rewrite(op, block, variables), True
                ops += rewrite.finish(_apply(rewrite, narrow, levels))
            except (ValueError, LookupError, TypeError, ArithmeticError, FluidError) as error:
                cause = error if type(error) is ValueError else f"it is malformed ({error!r})"
                written = [name for slot in op.outputs for name in slot.arguments]
                raise UnsupportedError(
                    f"{source}: the optimised {op.type} that writes {written} cannot run: {cause}"
                ) from None
        if changed:
            del block.ops[:]
            block.ops.extend(ops)


def _is_affected(op: OpDesc, narrow: set[str], levels: Levels) -> bool:
    if op.type in FUSED or op.type in _CONVERSIONS:
        return True
    reads = (name for slot in op.inputs for name in slot.arguments)
    if (narrow or levels.ranges) and any(name in narrow or name in levels.ranges for name in reads):
        return True
    switches = _SWITCHES if op.type in _UNDER_ONEDNN else ()
    return any(
        attr.b if attr.name in switches else attr.name == "mkldnn_data_type" and attr.s != "float32"
        for attr in op.attrs
    )


def _apply(op: Rewrite, narrow: set[str], levels: Levels) -> str:
    op.take("mkldnn_data_type")
    under_onednn = op.take("use_mkldnn") or op.type == "fc"
    if not under_onednn:
        op.take("fuse_with_relu")  # no other kernel reads it
    if op.type in _CONVERSIONS:
        rule: Rule = _MOBILE[op.type] if "X" in op.inputs else getattr(levels, op.type)
        return rule(op)
    if op.type in _PRODUCTS:
        int8.widen_weights(op, narrow)
    rules = FUSED | _UNDER_ONEDNN if under_onednn else FUSED
    return levels.around(op, rules.get(op.type, Rewrite.remainder))

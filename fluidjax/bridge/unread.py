"""Which attributes an op may hold although its function does not take them."""

import re
import reprlib
from collections.abc import Mapping
from typing import Any

from fluidjax.ops.registry import OpDef, is_built_in, parameter_name

INERT = frozenset(
    # They choose a kernel or a place.
    """exhaustive_search force_cpu is_test op_device place_type use_cudnn use_gpudnn use_mkldnn
    use_onednn workspace_size_MB ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE"""
    # They are notes for Paddle's own tools.
    """ grad_merge_cond_name name op_callstack op_namescope op_role op_role_var
    skip_eager_deletion_vars struct_name activation_bits bit_length quantization_type skip_quant
    quantize_weight_bits support_int8 use_quantizer weight_bits weight_quant_axis with_quant_attr"""
    # The graph, the random stream, passes and the parallel builder read these for the op.
    """ sub_block seed fix_seed use_sync_bn op_checkpoint op_precision""".split()
)
# Hints to Paddle's executor, and the ranges that calibration measured for slots and weights.
_INERT_FORMS = re.compile(r"@[A-Z_]+@|(out|[A-Z]\w*|\w+\d)_threshold|.+(_quant_scale|\.min|\.max)")


def _each(names: str, default: Any) -> dict[str, Any]:
    return dict.fromkeys(names.split(), default)


# What Paddle's passes set on ops of many types, and the defaults at which that changes nothing.
_PASS_DEFAULTS = {
    **_each("fuse_brelu fuse_eltwise fuse_relu fuse_residual_connection fuse_with_relu", False),
    **_each("enable_int8 force_fp32_output use_addto", False),
    **_each(
        "fuse_activation fuse_activation_type onednn_data_type x_data_format y_data_format", ""
    ),
    **_each("fuse_alpha fuse_beta fuse_activation_alpha fuse_activation_beta Shift_data", 0),
    **_each("fuse_activation_scale fused_output_scale scale_x scale_out", 1),
    **_each("Scale_data Scale_in Scale_in_eltwise Scale_out Scale_x Scale_y", 1),
    **_each("Scale_weights scale_y", [1]),
    **_each("fused_reshape_X fused_reshape_Y fused_reshape_Out fused_reshape2_shape", []),
    **_each("fused_transpose_X fused_transpose_Y fused_transpose_Out", []),
    "epmap": [],
    "fuse_brelu_threshold": 6,
    "mkldnn_data_type": "float32",
}


def unread_reason(definition: OpDef, attrs: Mapping[str, Any]) -> str | None:
    """Why the op cannot run, if an attribute that nothing reads could change its result."""
    built_in, assumed = is_built_in(definition), definition.traits.assumes
    defaults = {**_PASS_DEFAULTS, **assumed} if built_in else assumed
    for name, value in attrs.items():
        spelling = parameter_name(name)
        if spelling in definition.attributes or definition.ignores & {name, spelling}:
            continue
        if name not in assumed and (name in INERT or _INERT_FORMS.fullmatch(name)):
            continue
        if name in defaults and value == defaults[name]:
            continue
        found = f"its attribute {name} is {reprlib.repr(value)}"
        if name in assumed:
            return f"{found}, but only {assumed[name]!r} is supported"
        if not built_in:
            return f"{found}, which its function does not take. Add it there, or to `ignores`"
        if name in _PASS_DEFAULTS:
            return f"{found}, set by a pass such as oneDNN's. Use the model from before that pass"
        return f"{found}, which is not supported and might change the result"
    return None

"""Ops that have absorbed their neighbours: a bias, a residual, an activation, a change of shape."""

from collections.abc import Callable, Sequence
from typing import Any

from fluidjax.formats.optimized.rewrite import Rewrite

_WITHOUT_PARAMETERS = "abs gelu hard_swish mish sigmoid sqrt tanh".split()


def activate(op: Rewrite, x: str, name: str, alpha: float = 0.0, beta: float = 0.0) -> str:
    """Apply an activation that is given as oneDNN takes it."""
    if name in ("", "identity"):
        return x
    forms: dict[str, tuple[str, dict[str, Any]]] = {
        **{type: (type, {}) for type in _WITHOUT_PARAMETERS},
        "clip": ("clip", {"min": alpha, "max": beta}),
        "gelu_erf": ("gelu", {}),
        "gelu_tanh": ("gelu", {"approximate": True}),
        "hard_sigmoid": ("hard_sigmoid", {"slope": alpha, "offset": beta}),
        "leaky_relu": ("leaky_relu", {"alpha": alpha}),
        "relu": ("leaky_relu", {"alpha": alpha}) if alpha else ("relu", {}),
        "relu6": ("relu6", {"threshold": beta or alpha or 6.0}),  # it moved to beta with oneDNN 3
        "swish": ("swish", {"beta": alpha or 1.0}),
    }
    if name not in forms:
        raise ValueError(f"its activation {name!r} is unknown")
    type, attrs = forms[name]
    return op.pointwise(type, x, **attrs)


def scaled(op: Rewrite, x: str, scale: float, shift: float = 0.0) -> str:
    unchanged = scale == 1 and shift == 0
    return x if unchanged else op.pointwise("scale", x, scale=float(scale), bias=float(shift))


def plus(op: Rewrite, x: str, addend: str | None, axis: int = -1) -> str:
    return op.pointwise("elementwise_add", x, Y=addend, axis=axis) if addend else x


def _post_ops(op: Rewrite) -> Callable[[str], str]:
    """Take what oneDNN does to a result, in its order, under the names of every release."""
    residual = op.take("ResidualData") or op.outputs.pop("ResidualData", [None])[0]
    op.take("fuse_residual_connection")
    name, alpha, beta = op.take("fuse_activation"), op.take("fuse_alpha"), op.take("fuse_beta")
    scale = op.take("fused_output_scale", 1.0)
    for stem in "activation", "fuse_activation":
        name = op.take(f"{stem}_type") or name
        alpha, beta = op.take(f"{stem}_alpha") or alpha, op.take(f"{stem}_beta") or beta
        scale *= op.take(f"{stem}_scale", 1.0)
    if op.take("fuse_relu") or op.take("fuse_with_relu"):
        name = "relu"
    if (limit := op.take("fuse_brelu_threshold", 6.0)) and op.take("fuse_brelu"):
        name, alpha = "relu6", limit
    axes, shape = op.take("fused_unsqueeze2_axes"), op.take("fused_reshape2_shape")

    def apply(y: str) -> str:
        y = activate(op, plus(op, y, residual), name or "", alpha or 0.0, beta or 0.0)
        y = scaled(op, y, scale)
        y = op.add("unsqueeze2", X=y, axes=axes) if axes else y
        return op.add("reshape2", X=y, shape=shape) if shape else y

    return apply


def with_post_ops(op: Rewrite) -> str:
    finish = _post_ops(op)
    return finish(op.remainder(op.type.removeprefix("fused_")))


def convolution(op: Rewrite) -> str:
    type = op.type.removeprefix("fused_")
    if op.type in ("conv2d_fusion", "fused_conv2d_add_act"):  # cuDNN's
        type, op.attrs["fuse_activation"] = "conv2d", op.take("activation", "relu")
        if op.take("split_channels"):
            raise ValueError("it splits its channels")
    bias, finish = op.take("Bias"), _post_ops(op)
    is_last = op.attrs.get("data_format") in ("NHWC", "NDHWC")
    is_aligned = is_last or (bias and len(op.declared(bias).dims) > 1)
    return finish(plus(op, op.remainder(type), bias, -1 if is_aligned else 1))


def fc(op: Rewrite) -> str:
    if op.take("padding_weights"):
        # Four more rows and columns, for the cache. The pass leaves the new weight undeclared.
        weight = op.take("W")
        if not op.declared(weight).dims:
            op.declare(weight, [-1, -1])
        op.inputs["W"] = [op.add("slice", Input=weight, axes=[0, 1], starts=[0, 0], ends=[-4, -4])]
    return with_post_ops(op)


def matmul(op: Rewrite) -> str:
    for slot in "XY":
        shape, order = op.take(f"fused_reshape_{slot}"), op.take(f"fused_transpose_{slot}")
        if shape and order:
            reshaped = op.add("reshape2", X=op.take(slot), shape=shape)
            op.inputs[slot] = [op.add("transpose2", X=reshaped, axis=order)]
    shape, order = op.take("fused_reshape_Out"), op.take("fused_transpose_Out")
    type, alpha, finish = op.type, 1.0, _post_ops(op)
    if type == "fused_matmul":
        type, alpha = "matmul_v2", op.take("matmul_alpha", 1.0)
        for stale in "alpha", "transpose_X", "transpose_Y", "head_number":
            op.take(stale)
    y = scaled(op, op.remainder(type), alpha)
    if shape and order:
        y = op.add("reshape2", X=op.add("transpose2", X=y, axis=order), shape=shape)
    return finish(y)


def transpose(op: Rewrite) -> str:
    if axes := op.take("fused_squeeze2_axes"):
        op.inputs["X"] = [op.add("squeeze2", X=op.take("X"), axes=axes)]
    finish = _post_ops(op)
    return finish(op.remainder("transpose2"))


def layer_norm(op: Rewrite) -> str:
    op.take("ScaleShift")  # a copy of Scale and Bias, end to end
    return op.remainder()


def transpose_flatten_concat(op: Rewrite) -> str:
    transposed = [op.add("transpose2", X=x, axis=op.attrs["trans_axis"]) for x in op.inputs["X"]]
    flat = [op.add("flatten2", X=x, axis=op.attrs["flatten_axis"]) for x in transposed]
    return op.add("concat", X=flat, axis=op.attrs["concat_axis"])


def multi_gru(op: Rewrite) -> str:
    """Layers of two GRUs each, of which the second runs backwards."""
    x, weights = op.take("X"), op.inputs["WeightX"]
    biases: Sequence[str | None] = op.inputs.get("Bias") or [None] * len(weights)
    shared = {name: op.take(name) for name in ("activation", "gate_activation", "origin_mode")}
    pair: list[str] = []
    for weight_x, weight_h, bias in zip(weights, op.inputs["WeightH"], biases, strict=True):
        own = {"WeightX": weight_x, "WeightH": weight_h, "Bias": bias, "is_reverse": bool(pair)}
        pair.append(op.add("fusion_gru", X=x, **own, **shared))
        if len(pair) == 2:
            x, pair = op.add("concat", X=pair, axis=1), []
    return str(x)

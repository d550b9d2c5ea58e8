"""The layers of `paddle.incubate.nn`, each of which is one kernel on a GPU."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

from fluidjax.ops.attention import attention
from fluidjax.ops.dropout import Implementation, dropout
from fluidjax.ops.normalization import layer_norm
from fluidjax.ops.products import matmul_v2
from fluidjax.ops.registry import op
from fluidjax.ops.traits import Product

_DOWNGRADE: Implementation = "downgrade_in_infer"


def _plus(x: Array, bias: Array | None) -> Array:
    return x if bias is None else x + bias.ravel()


def _norm(x: Array, scale: Array | None, shift: Array | None, epsilon: float) -> Array:
    return layer_norm(x, scale, shift, epsilon=epsilon, begin_norm_axis=x.ndim - 1)[0]


def _drop(x: Array, rng: Array, rate: float, mode: Implementation, is_test: bool) -> Array:
    return dropout(x, rng=rng, dropout_prob=rate, is_test=is_test, dropout_implementation=mode)[0]


@op("fused_gemm_epilogue", inputs="X Y Bias", product=Product("X Y"))
def fused_linear(
    x: Array,
    y: Array,
    bias: Array,
    *,
    trans_x: bool = False,
    trans_y: bool = False,
    activation: Literal["none", "relu", "gelu"] = "none",
) -> Array:
    """The GELU is the one made of tanh, as cuBLAS has no other."""
    out = matmul_v2(x, y, trans_x=trans_x, trans_y=trans_y) + bias
    return out if activation == "none" else getattr(jax.nn, activation)(out)


@op("fused_dropout_add", inputs="x y", outputs="out", ignores="fix_seed")
def dropout_add(
    x: Array,
    y: Array,
    *,
    rng: Array,
    p: float = 0.5,
    is_test: bool = False,
    mode: Literal["upscale_in_train", "downscale_in_infer"] = "upscale_in_train",
) -> Array:
    return _drop(x, rng, p, _DOWNGRADE if mode == "downscale_in_infer" else mode, is_test) + y


@op(
    "fused_bias_dropout_residual_layer_norm",
    inputs="X Residual Bias? LnScale? LnBias?",
    outputs="Y",
    ignores="dropout_fix_seed dropout_seed",
)
def dropout_add_and_norm(
    x: Array,
    residual: Array,
    bias: Array | None = None,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    rng: Array,
    is_test: bool = False,
    dropout_rate: float = 0.5,
    dropout_implementation: Implementation = _DOWNGRADE,
    ln_epsilon: float = 1e-5,
) -> Array:
    dropped = _drop(_plus(x, bias), rng, dropout_rate, dropout_implementation, is_test)
    return _norm(residual + dropped, scale, shift, ln_epsilon)


@op(
    "fused_attention",
    inputs="X QKVW OutLinearW QKVBias? OutLinearBias? SrcMask? LnScale? LnBias? Ln2Scale? Ln2Bias?",
    outputs="Y",
    ignores="attn_dropout_fix_seed attn_dropout_seed dropout_fix_seed dropout_seed",
    assumes={"ring_id": -1},
    limits="no cache",
)
def self_attention_layer(
    x: Array,
    packed_weight: Array,
    weight: Array,
    packed_bias: Array | None = None,
    bias: Array | None = None,
    mask: Array | None = None,
    first_scale: Array | None = None,
    first_shift: Array | None = None,
    last_scale: Array | None = None,
    last_shift: Array | None = None,
    *,
    rng: Array,
    is_test: bool = False,
    num_heads: int = -1,
    transpose_qkv_wb: bool = False,
    pre_layer_norm: bool = False,
    add_residual: bool = True,
    epsilon: float = 1e-5,
    ln_epsilon: float = 1e-5,
    attn_dropout_rate: float = 0.5,
    attn_dropout_implementation: Implementation = "upscale_in_train",
    dropout_rate: float = 0.5,
    dropout_implementation: Implementation = _DOWNGRADE,
) -> Array:
    """`packed_weight` is [3, head, width, input], or [input, all those] with `transpose_qkv_wb`."""
    first, second = jax.random.split(rng)
    if not transpose_qkv_wb:
        num_heads, packed_weight = packed_weight.shape[1], packed_weight.reshape(-1, x.shape[-1]).T
    y = _norm(x, first_scale, first_shift, epsilon) if pre_layer_norm else x
    packed = _plus(y @ packed_weight, packed_bias)
    heads = packed.reshape(*x.shape[:2], 3, num_heads, packed.shape[-1] // (3 * num_heads))
    query, key, value = jnp.unstack(heads, axis=2)
    y = attention(query, key, value, mask, rng=first, dropout_p=attn_dropout_rate, is_test=is_test)
    if attn_dropout_implementation == _DOWNGRADE:
        y *= 1 - attn_dropout_rate
    y = _plus(y.reshape(*x.shape[:2], len(weight)) @ weight, bias)
    y = _drop(y, second, dropout_rate, dropout_implementation, is_test)
    y = x + y if add_residual else y
    return y if pre_layer_norm else _norm(y, last_scale, last_shift, ln_epsilon)


@op(
    "fused_feedforward",
    inputs="""X Linear1Weight Linear2Weight Linear1Bias? Linear2Bias?
        Ln1Scale? Ln1Bias? Ln2Scale? Ln2Bias?""",
    ignores="dropout1_fix_seed dropout1_seed dropout2_fix_seed dropout2_seed",
    assumes={"ring_id": -1},
)
def feedforward_layer(
    x: Array,
    first_weight: Array,
    last_weight: Array,
    first_bias: Array | None = None,
    last_bias: Array | None = None,
    first_scale: Array | None = None,
    first_shift: Array | None = None,
    last_scale: Array | None = None,
    last_shift: Array | None = None,
    *,
    rng: Array,
    is_test: bool = False,
    act_method: Literal["relu", "gelu"] = "gelu",
    pre_layer_norm: bool = False,
    add_residual: bool = True,
    ln1_epsilon: float = 1e-5,
    ln2_epsilon: float = 1e-5,
    dropout1_rate: float = 0.5,
    dropout2_rate: float = 0.5,
    dropout1_implementation: Implementation = _DOWNGRADE,
    dropout2_implementation: Implementation = _DOWNGRADE,
) -> Array:
    first, second = jax.random.split(rng)
    y = _norm(x, first_scale, first_shift, ln1_epsilon) if pre_layer_norm else x
    y = _plus(y @ first_weight, first_bias)
    y = jax.nn.relu(y) if act_method == "relu" else jax.nn.gelu(y, approximate=False)
    y = _drop(y, first, dropout1_rate, dropout1_implementation, is_test)
    y = _plus(y @ last_weight, last_bias)
    y = _drop(y, second, dropout2_rate, dropout2_implementation, is_test)
    y = x + y if add_residual else y
    return y if pre_layer_norm else _norm(y, last_scale, last_shift, ln2_epsilon)

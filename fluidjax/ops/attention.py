"""The attention that Paddle exports from a GPU, over arrays of [batch, time, head, width]."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.ops.checks import check_index
from fluidjax.ops.dropout import dropout as drop
from fluidjax.ops.registry import op
from fluidjax.ops.traits import Product


def _softmax(scores: Array, causal: bool) -> Array:
    seen = scores != -np.inf
    if causal:
        queries, keys = map(jnp.arange, scores.shape[-2:])
        seen &= keys <= queries[:, None]
    wide = scores.astype(jnp.promote_types(scores.dtype, np.float32))
    return jax.nn.softmax(wide, where=seen).astype(scores.dtype)


@op("fused_softmax_mask", inputs="X Mask")
def masked_softmax(x: Array, mask: Array) -> Array:
    return _softmax(x + mask, causal=False)


@op("fused_softmax_mask_upper_triangle")
def causal_softmax(x: Array) -> Array:
    return _softmax(x, causal=True)


@op(
    "memory_efficient_attention",
    inputs="query key value bias?",
    outputs="output",
    ignores="max_seqlen_q max_seqlen_k MaxSeqlenQTensor MaxSeqlenKTensor",
    product=Product("query key value"),
    limits="no packed sequences",
)
def attention(
    query: Array,
    key: Array,
    value: Array,
    bias: Array | None = None,
    *,
    rng: Array,
    causal: bool = False,
    scale: float = -1.0,
    dropout_p: float = 0.0,
    is_test: bool = False,
) -> Array:
    """Neighbouring heads of `query` share one of `key` and `value`, if those have fewer."""
    key, value = (jnp.repeat(x, query.shape[2] // x.shape[2], axis=2) for x in (key, value))
    scale = query.shape[-1] ** -0.5 if scale < 0 else scale
    scores = jnp.einsum("bqhw,bkhw->bhqk", query * scale, key)
    weights = _softmax(scores if bias is None else scores + bias.astype(scores.dtype), causal)
    if dropout_p and not is_test:
        weights, _ = drop(
            weights, rng=rng, dropout_prob=dropout_p, dropout_implementation="upscale_in_train"
        )
    return jnp.einsum("bhqk,bkhw->bqhw", weights, value)


@op(
    "flash_attn",
    inputs="q k v attn_mask?",
    outputs="out",
    ignores="return_softmax rng_name",
    product=Product("q k v"),
    limits="causal only with as many keys as queries",
)
def flash_attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None = None,
    *,
    rng: Array,
    causal: bool = False,
    dropout: float = 0.0,
    is_test: bool = False,
) -> Array:
    # FlashAttention 2.1 moved the mask to the other corner, and the file does not say which it met.
    if causal and query.shape[1] != key.shape[1]:
        raise ValueError(f"it is causal, with {query.shape[1]} queries for {key.shape[1]} keys")
    return attention(
        query, key, value, mask, rng=rng, causal=causal, dropout_p=dropout, is_test=is_test
    )


@op(
    "fused_rotary_position_embedding",
    inputs="q k? v? sin? cos? position_ids?",
    outputs="out_q out_k out_v",
    limits="needs `sin` and `cos` to rotate halves",
)
def rotary_embedding(
    query: Array,
    key: Array | None = None,
    value: Array | None = None,
    sin: Array | None = None,
    cos: Array | None = None,
    positions: Array | None = None,
    *,
    use_neox_rotary_style: bool = True,
    rotary_emb_base: float = 10000.0,
) -> tuple[Array | None, ...]:
    """Despite its name, `use_neox_rotary_style` pairs neighbours, and otherwise halves pair."""
    _, length, _, width = query.shape
    if sin is None or cos is None:
        if positions is not None or not use_neox_rotary_style:
            raise ValueError("it needs sin and cos to look positions up or to rotate halves")
        speeds = np.float32(rotary_emb_base ** (np.arange(width) // 2 * -2 / width))
        angles = jnp.arange(length, dtype=np.float32)[:, None] * speeds
        sin, cos = jnp.sin(angles), jnp.cos(angles)

    def by_position(table: Array) -> Array:
        if positions is None:
            return (table if table.ndim == 4 else table[None, :, None])[:, :length]
        check_index(positions, table.size // width, "the position")
        return table.reshape(-1, 1, width)[positions]

    sines, cosines = by_position(sin), by_position(cos)

    def rotate(x: Array) -> Array:
        if use_neox_rotary_style:
            turned = jnp.stack([-x[..., 1::2], x[..., ::2]], -1).reshape(x.shape)
        else:
            turned = jnp.concatenate([-x[..., width // 2 :], x[..., : width // 2]], -1)
        return (x * cosines + turned * sines).astype(x.dtype)

    return tuple(x if x is None else rotate(x) for x in (query, key, value))

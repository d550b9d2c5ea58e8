"""Dropout, with a mask that is cheap to make."""

import math
from collections.abc import Sequence
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.random import key_of
from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE


def _scramble(bits: Array) -> Array:
    """A bijection of uint32 in which each input bit flips every output bit half of the time."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def keep_mask(key: Array, drop: float | Array, shape: Sequence[int]) -> Array:
    """False with probability `drop`.

    Each element hashes its own position under two words of the key. XLA fuses that into whatever
    uses the mask, which it cannot do with `jax.random.bernoulli` on a CPU.
    """
    first, second = jax.random.bits(key, (2,), np.uint32)
    positions = lax.iota(np.uint32, math.prod(shape)).reshape(shape)
    bits = _scramble(_scramble(positions ^ first) + second)
    return (bits >> 8).astype(np.int32) >= jnp.asarray(drop * 2**24).astype(np.int32)


@op("dropout", inputs="X Seed?", outputs="Out Mask", rows=ROW_WISE)
def dropout(
    x: Array,
    seed: Array | None = None,
    *,
    rng: Array,
    dropout_prob: float | Array = 0.5,
    is_test: bool = False,
    dropout_implementation: Literal[
        "downgrade_in_infer", "upscale_in_train"
    ] = "downgrade_in_infer",
) -> tuple[Array, Array | None]:
    upscales = dropout_implementation == "upscale_in_train"
    kept = 1 - jnp.asarray(dropout_prob, jnp.promote_types(x.dtype, np.float32))
    if is_test:
        return x if upscales else x * kept.astype(x.dtype), None
    mask = keep_mask(rng if seed is None else key_of(seed), dropout_prob, x.shape)
    if upscales:
        x = x * jnp.where(kept > 0, 1 / kept, 0).astype(x.dtype)
    return jnp.where(mask, x, 0), mask.astype(np.uint8)

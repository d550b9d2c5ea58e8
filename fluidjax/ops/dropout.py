"""Dropout, with a mask that is cheap to make."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.axes import positive_axis
from fluidjax.ops.checks import check
from fluidjax.ops.random import key_of
from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE
from fluidjax.ops.traits import ChannelsLast

Implementation: TypeAlias = Literal["downgrade_in_infer", "upscale_in_train"]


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


def _drop(
    x: Array,
    mask_shape: Sequence[int],
    key: Array,
    drop: float | Array,
    is_test: bool,
    implementation: Implementation,
) -> tuple[Array, Array | None]:
    upscales = implementation == "upscale_in_train"
    check((drop >= 0) & (drop <= 1), "dropout_prob must be between 0 and 1")
    kept = 1 - jnp.asarray(drop, jnp.promote_types(x.dtype, np.float32))
    if is_test:
        return x if upscales else x * kept.astype(x.dtype), None
    mask = keep_mask(key, drop, mask_shape)
    if upscales:
        x = x * jnp.where(kept > 0, 1 / kept, 0).astype(x.dtype)
    return jnp.where(mask, x, 0), mask.astype(np.uint8)


@op(
    "dropout",
    inputs="X Seed?",
    outputs="Out Mask",
    rows=ROW_WISE,
    layout=ChannelsLast(when=lambda is_test, **_: is_test),
)
def dropout(
    x: Array,
    seed: Array | None = None,
    *,
    rng: Array,
    dropout_prob: float | Array = 0.5,
    is_test: bool = False,
    dropout_implementation: Implementation = "downgrade_in_infer",
) -> tuple[Array, Array | None]:
    key = rng if seed is None else key_of(seed)
    return _drop(x, x.shape, key, dropout_prob, is_test, dropout_implementation)


@op("dropout_nd", inputs="X Seed?", outputs="Out Mask", lod="Out")
def dropout_nd(
    x: Array,
    seed: Array | None = None,
    *,
    rng: Array,
    axis: Sequence[int] = (),
    dropout_prob: float | Array = 0.5,
    is_test: bool = False,
    dropout_implementation: Implementation = "downgrade_in_infer",
) -> tuple[Array, Array | None]:
    """The mask varies along `axis` alone, so whole slices are dropped."""
    varying = {positive_axis(each, x.ndim) for each in axis}
    shape = [size if each in varying else 1 for each, size in enumerate(x.shape)]
    key = rng if seed is None else key_of(seed)
    return _drop(x, shape, key, dropout_prob, is_test, dropout_implementation)

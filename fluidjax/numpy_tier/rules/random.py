"""JAX's random bits: Threefry-2x32 of 20 rounds (Salmon et al., 2011), on a counter."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluidjax.native import machine
from fluidjax.native.threefry import ROTATIONS, random_words
from fluidjax.numpy_tier.rules.special import PIECE
from fluidjax.numpy_tier.rules.table import Array, rule

_PARITY, _WORD = 0x1BD11BDA, 0xFFFFFFFF
# NumPy draws fewer words than this sooner than the kernel is compiled.
_WORTH_A_KERNEL = 1 << 19


def _schedule(key: int) -> tuple[int, int, int]:
    return key >> 32, key & _WORD, (key >> 32) ^ (key & _WORD) ^ _PARITY


def _threefry(key: int, high: Any, low: Any) -> tuple[Any, Any]:
    """The counter's words are uint32 arrays, which it overwrites, or ints, which need masking."""
    words, wraps = _schedule(key), not isinstance(low, int)
    for block in range(6):
        high += words[block % 3]
        low += (words[(block + 1) % 3] + block) & _WORD
        for rotation in ROTATIONS[block % 2] if block < 5 else ():
            low = low if wraps else low & _WORD
            high += low
            carried = low >> (32 - rotation)
            low <<= rotation
            low |= carried
            low ^= high
    return (high, low) if wraps else (high & _WORD, low & _WORD)


def _draw(keys: Array, shape: Sequence[int], dtype: Any) -> Array:
    size = math.prod(shape)
    if keys.size == 1 and dtype == "u4" and _WORTH_A_KERNEL <= size <= _WORD and machine.vectors():
        return random_words(_schedule(keys.item()), size).reshape((*keys.shape, *shape))
    drawn = np.empty((keys.size, size), dtype)
    for row, key in zip(drawn, keys.ravel().tolist(), strict=True):
        if size <= 4:
            pairs = [_threefry(key, 0, count) for count in range(size)]
            wide = [high << 32 | low if row.itemsize == 8 else high ^ low for high, low in pairs]
            row[:] = np.array(wide, np.uint64)
            continue
        for start in range(0, size, PIECE):
            counts = np.arange(
                start & _WORD, (start & _WORD) + min(PIECE, size - start), dtype=np.uint32
            )
            high, low = _threefry(key, np.full_like(counts, start >> 32), counts)
            row[start : start + PIECE] = _packed(high, low) if row.itemsize == 8 else high ^ low
    return drawn.reshape((*keys.shape, *shape))


def _packed(high: Array, low: Array) -> Array:
    return high.astype(np.uint64) << np.uint64(32) | low.astype(np.uint64)


@rule("random_seed")
def random_seed(seeds: Array) -> Array:
    return seeds.view(f"u{seeds.itemsize}").astype(np.uint64)


@rule("random_wrap")
def random_wrap(words: Array) -> Array:
    return _packed(words[..., 0], words[..., 1])


@rule("random_unwrap")
def random_unwrap(keys: Array) -> Array:
    return np.stack([keys >> np.uint64(32), keys], -1).astype(np.uint32)


@rule("random_fold_in")
def random_fold_in(keys: Array, data: Array) -> Array:
    pairs = np.broadcast(keys, data)
    words = (_threefry(int(key), 0, int(number) & _WORD) for key, number in pairs)
    return np.array([high << 32 | low for high, low in words], np.uint64).reshape(pairs.shape)


@rule("random_split")
def random_split(keys: Array, *, shape: Sequence[int]) -> Array:
    return _draw(keys, shape, np.uint64)


@rule("random_bits")
def random_bits(
    keys: Array, *, bit_width: int, shape: Sequence[int], num_streams: int | None = None
) -> Array:
    """From JAX 0.12 it has a result for each stream, and `jax.random` asks for one."""
    bits = _draw(keys, shape, f"u{bit_width // 8}")
    return bits if num_streams is None else [bits]

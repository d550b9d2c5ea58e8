"""The hash functions that Fluid uses, on messages of uint32 words along the last axis.

A message's length is static, so each function is straight-line arithmetic. Seeds broadcast against
the other axes.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

XXH32_PRIMES = (0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D, 0x27D4EB2F, 0x165667B1)
XXH64_PRIMES = (
    0x9E3779B185EBCA87,
    0xC2B2AE3D27D4EB4F,
    0x165667B19E3779F9,
    0x85EBCA77C2B2AE63,
    0x27D4EB2F165667C5,
)


def require_64_bits() -> None:
    if jax.dtypes.canonicalize_dtype(np.uint64) != np.uint64:
        raise ValueError("this hash needs 64-bit integers: call it under jax.enable_x64(True)")


def _rotate(x: Any, bits: int) -> Any:
    return (x << bits) | (x >> (8 * x.dtype.itemsize - bits))


def _wide(words: Array, at: int) -> Array:
    """The little-endian uint64 that starts at word `at`, with zeros past the message's end."""
    low = words[..., at].astype(np.uint64)
    return low if at + 1 == words.shape[-1] else low | (words[..., at + 1].astype(np.uint64) << 32)


def xxh32(words: Array, seed: Any) -> Array:
    p1, p2, p3, p4, p5 = map(np.uint32, XXH32_PRIMES)
    seed, size = jnp.asarray(seed, np.uint32), words.shape[-1]
    h, striped = seed + p5, size - size % 4
    if striped:
        lanes = [seed + p1 + p2, seed + p2, seed, seed - p1]
        for at in range(striped):
            lanes[at % 4] = _rotate(lanes[at % 4] + words[..., at] * p2, 13) * p1
        h = jnp.asarray(sum(map(_rotate, lanes, (1, 7, 12, 18))))
    h += 4 * size
    for at in range(striped, size):
        h = _rotate(h + words[..., at] * p3, 17) * p4
    h = (h ^ (h >> 15)) * p2
    h = (h ^ (h >> 13)) * p3
    return jnp.bitwise_xor(h, h >> 16)


def xxh64(words: Array, seed: Any) -> Array:
    p1, p2, p3, p4, p5 = map(np.uint64, XXH64_PRIMES)

    def absorb(lane: Any, value: Array) -> Any:
        return _rotate(lane + value * p2, 31) * p1

    seed, size = jnp.asarray(seed, np.uint64), words.shape[-1]
    h, striped = seed + p5, size - size % 8
    if striped:
        lanes = [seed + p1 + p2, seed + p2, seed, seed - p1]
        for at in range(0, striped, 2):
            lanes[at // 2 % 4] = absorb(lanes[at // 2 % 4], _wide(words, at))
        h = jnp.asarray(sum(map(_rotate, lanes, (1, 7, 12, 18))))
        for lane in lanes:
            h = (h ^ absorb(0, lane)) * p1 + p4
    h += 4 * size
    for at in range(striped, size - 1, 2):
        h = _rotate(h ^ absorb(0, _wide(words, at)), 27) * p1 + p4
    if size % 2:
        h = _rotate(h ^ (_wide(words, size - 1) * p1), 23) * p2 + p3
    h = (h ^ (h >> 33)) * p2
    h = (h ^ (h >> 29)) * p3
    return jnp.bitwise_xor(h, h >> 32)


def murmur3(words: Array, seed: Any) -> tuple[Array, Array]:
    """The two halves of MurmurHash3_x64_128."""
    c1, c2 = np.uint64(0x87C37B91114253D5), np.uint64(0x4CF5AD432745937F)

    def finish(h: Array) -> Array:
        h = (h ^ (h >> 33)) * np.uint64(0xFF51AFD7ED558CCD)
        h = (h ^ (h >> 33)) * np.uint64(0xC4CEB9FE1A85EC53)
        return h ^ (h >> 33)

    size = words.shape[-1]
    h1 = h2 = jnp.asarray(seed, np.uint64)
    for at in range(0, size, 4):
        whole = at + 4 <= size
        h1 ^= _rotate(_wide(words, at) * c1, 31) * c2
        if whole:
            h1 = (_rotate(h1, 27) + h2) * 5 + 0x52DCE729
        if at + 2 < size:
            h2 ^= _rotate(_wide(words, at + 2) * c2, 33) * c1
        if whole:
            h2 = (_rotate(h2, 31) + h1) * 5 + 0x38495AB5
    h1, h2 = h1 ^ (4 * size), h2 ^ (4 * size)
    h1, h2 = finish(h1 + h2), finish(h1 + 2 * h2)
    return h1 + h2, h1 + 2 * h2

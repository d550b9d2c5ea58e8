"""Ops that hash ids, or n-grams of ids, into a table."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.checks import check
from fluidjax.ops.ctr.digests import murmur3, require_64_bits, xxh32, xxh64
from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE
from fluidjax.ops.sequence.segments import (
    column,
    relaid,
    select_rows,
    shifted,
    spread,
    take,
)
from fluidjax.values import Ragged

BLOOM_FILTER_MAGIC = 17070416


@op("hash", rows=ROW_WISE)
def hash_rows(x: Array, *, num_hash: int = 1, mod_by: int = 100000) -> Array:
    """XXH64 of the bytes of each row, under the seeds 0, 1, ..."""
    require_64_bits()
    if mod_by < 1:
        raise ValueError(f"mod_by must be positive, not {mod_by}")
    words = lax.bitcast_convert_type(x, np.uint32)
    words = words.reshape(*x.shape[:-1], 1, x.shape[-1] * x.dtype.itemsize // 4)
    return (xxh64(words, np.arange(num_hash)) % np.uint64(mod_by)).astype(x.dtype)[..., None]


def _in_bloom_filter(stored: Array | None, words: Array, name: str) -> Array:
    """A filter is stored as floats: uint64 magic, bits, hashes and count, then the bits."""
    require_64_bits()
    if stored is None or stored.size <= 8:
        raise ValueError(f"{name} does not hold a Bloom filter")
    flat = jnp.ravel(stored)
    magic, size, hashes, _ = lax.bitcast_convert_type(flat[:8].reshape(4, 2), np.uint64)
    octets = lax.bitcast_convert_type(flat[8:], np.uint8).ravel()
    valid = (
        (magic == BLOOM_FILTER_MAGIC) & (size > 0) & (size <= 8 * octets.size) & (hashes <= size)
    )
    check(valid, f"{name} does not hold a Bloom filter")

    def probe(seed: Array, found: Array) -> Array:
        bits = jnp.stack(murmur3(words, seed)) % size
        return found & ((octets[bits >> 3] >> (7 - bits % 8)) % 2 == 1).all(axis=0)

    rounds = jnp.where(valid, hashes, 0).astype(int)
    found: Array = lax.fori_loop(0, rounds, probe, jnp.ones(words.shape[:-1], bool))
    return found


def _rand_r(seed: int, count: int) -> np.ndarray:
    """The first draws of glibc's `rand_r`, as fractions. Fluid restarts from `seed` at each run."""
    powers = np.cumprod(np.full(3 * count, 1103515245, np.uint32), dtype=np.uint32)
    sums = np.cumsum(powers, dtype=np.uint32) - powers + np.uint32(1)
    high, middle, low = ((powers * np.uint32(seed % 2**32) + sums * 12345) >> 16).reshape(-1, 3).T
    draws = ((high % 2048) << 20) | ((middle % 1024) << 10) | (low % 1024)
    return np.asarray(draws.astype(np.float32) / np.float32(2**31))


class Grams(NamedTuple):
    """The n-grams of each sequence: all those of two ids, then all those of three, and so on."""

    places: Ragged  # for each, its index in `words` once those are concatenated
    words: list[Array]  # for each n, the n-gram that starts at each row of the input


def _grams(x: Ragged, longest: int) -> Grams:
    # Fluid hashes the ids after converting them to float32.
    ids = x.with_values(lax.bitcast_convert_type(column(x, "X").values.astype("f"), np.uint32))
    windows = jnp.stack([shifted(ids, k) for k in range(longest)], axis=1)
    sizes = longest - 1
    slots = relaid(x, x.lengths * sizes, x.capacity * sizes, x.bounds[-1] * sizes)
    length = spread(slots, x.lengths)
    kind, position = jnp.divmod(slots.positions, jnp.maximum(length, 1))
    places = slots.with_values(kind * x.capacity + spread(slots, x.starts) + position)
    words = [windows[:, :n] for n in range(2, longest + 1)]
    return Grams(select_rows(places, position + kind + 2 <= length), words)


@op("pyramid_hash", inputs="X W WhiteList? BlackList?", ignores="lr distribute_update_vars")
def pyramid_hash(
    x: Ragged,
    table: Array,
    white_list: Array | None = None,
    black_list: Array | None = None,
    *,
    num_emb: int = 0,
    space_len: int = 0,
    pyramid_layer: int = 2,
    rand_len: int = 0,
    drop_out_percent: float = 0.0,
    is_training: int = 0,
    use_filter: bool = True,
    white_list_len: int = 0,
    black_list_len: int = 0,
    seed: int = 0,
) -> Ragged:
    """Embed each n-gram as `num_emb / rand_len` runs of the table, each placed by a hash."""
    if min(rand_len, space_len) < 1 or num_emb % rand_len or table.size != space_len + rand_len:
        raise ValueError("rand_len must divide num_emb, and W have space_len + rand_len elements")
    if pyramid_layer < 2:
        raise ValueError(f"pyramid_layer must be 2 or more, not {pyramid_layer}")
    grams, words = _grams(x, pyramid_layer)

    def listed(stored: Array | None, name: str) -> Array:
        found = jnp.concatenate([_in_bloom_filter(stored, w, name) for w in words])
        return take(found, grams.values)

    if use_filter and white_list_len:
        grams = select_rows(grams, listed(white_list, "WhiteList"))
    if use_filter and black_list_len:
        grams = select_rows(grams, ~listed(black_list, "BlackList"))
    if is_training:
        grams = select_rows(grams, jnp.asarray(_rand_r(seed, grams.capacity) >= drop_out_percent))

    seeds = np.arange(0, num_emb, rand_len)
    runs = jnp.concatenate([xxh32(w[:, None], seeds) % np.uint32(space_len) for w in words])
    # A sequence with no n-gram left gets one row of zeros.
    lengths = jnp.maximum(grams.lengths, 1)
    out = relaid(x, lengths, grams.capacity + x.num_sequences, max(grams.bounds[-1], 1))
    real = spread(out, grams.lengths > 0)
    starts = take(runs, take(grams.values, spread(out, grams.starts) + out.positions, real))
    places = (starts[:, :, None] + np.arange(rand_len)).reshape(out.capacity, num_emb)
    embedded = take(table.reshape(-1), places, real[:, None])
    scaled = not is_training and table.dtype != np.int8
    return out.with_values(embedded * drop_out_percent if scaled else embedded)

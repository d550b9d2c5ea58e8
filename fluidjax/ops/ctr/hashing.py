"""Ops that hash ids, or n-grams of ids, into a table."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.checks import check, update_rows
from fluidjax.ops.ctr.digests import murmur3, require_64_bits, xxh32, xxh64
from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE, align
from fluidjax.ops.sequence.segments import (
    column,
    dense_like,
    keep,
    offsets_of,
    relaid,
    select_rows,
    shifted,
    spread,
    take,
)
from fluidjax.ops.versions import FLUID, FLUID_1_6
from fluidjax.values import Ragged

BLOOM_FILTER_MAGIC = 17070416


@op("hash", rows=ROW_WISE, needs_x64=True)
def hash_rows(
    x: Array, *, num_hash: int = 1, mod_by: int = 100000, paddle_version: int = FLUID
) -> Array:
    """XXH64 of the bytes of each row, under the seeds 0, 1, ..."""
    require_64_bits()
    if mod_by < 1:
        raise ValueError(f"mod_by must be positive, not {mod_by}")
    words = lax.bitcast_convert_type(x, np.uint32)
    words = words.reshape(*x.shape[:-1], 1, x.shape[-1] * x.dtype.itemsize // 4)
    if paddle_version < FLUID_1_6:  # it read four bytes for each id, whatever their type
        words = words[..., : x.shape[-1]]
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
        return found & jnp.all((octets[bits >> 3] >> (7 - bits % 8)) % 2 == 1, axis=0)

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


def _places(grams: Grams, kept: Array, num_emb: int, rand_len: int, space_len: int) -> Ragged:
    """Where in the table each kept n-gram's embedding is. A sequence with none gets a row of -1."""
    chosen = select_rows(grams.places, kept)
    seeds = np.arange(0, num_emb, rand_len)
    runs = jnp.concatenate([xxh32(w[:, None], seeds) % np.uint32(space_len) for w in grams.words])
    capacity = chosen.capacity + chosen.num_sequences
    out = relaid(chosen, jnp.maximum(chosen.lengths, 1), capacity, max(chosen.bounds[-1], 1))
    starts = take(runs, take(chosen.values, spread(out, chosen.starts) + out.positions))
    places = (starts[:, :, None] + np.arange(rand_len)).reshape(out.capacity, num_emb)
    return out.with_values(keep(spread(out, chosen.lengths > 0), places.astype(int), -1))


@op(
    "pyramid_hash",
    inputs="X W WhiteList? BlackList?",
    outputs="Out DropPos X_Temp_Out",
    ignores="lr distribute_update_vars",
    limits="DropPos has just a row per n-gram, without Fluid's uninitialised rows after them.",
    needs_x64=True,
)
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
) -> tuple[Ragged, Ragged, Ragged | Array]:
    """Embed each n-gram as `num_emb / rand_len` runs of the table, each placed by a hash."""
    if min(rand_len, space_len) < 1 or num_emb % rand_len or table.size != space_len + rand_len:
        raise ValueError("rand_len must divide num_emb, and W have space_len + rand_len elements")
    if pyramid_layer < 2:
        raise ValueError(f"pyramid_layer must be 2 or more, not {pyramid_layer}")
    grams = _grams(x, pyramid_layer)

    def listed(stored: Array | None, name: str) -> Array:
        found = jnp.concatenate([_in_bloom_filter(stored, words, name) for words in grams.words])
        return take(found, grams.places.values)

    kept = grams.places.mask
    if use_filter and white_list_len:
        kept &= listed(white_list, "WhiteList")
    if use_filter and black_list_len:
        kept &= ~listed(black_list, "BlackList")
    if is_training:
        survives = jnp.asarray(_rand_r(seed, len(kept)) >= drop_out_percent)
        kept &= take(survives, offsets_of(kept)[:-1])

    places = _places(grams, kept, num_emb, rand_len, space_len)
    out = take(table.reshape(-1), places.values, places.values >= 0)
    if not is_training and table.dtype != np.int8:
        out *= drop_out_percent
    flags = grams.places.with_values(kept.astype(np.int32)[:, None])
    return places.with_values(out), flags, dense_like(x, x.values.astype(np.float32))


@op(
    "pyramid_hash_grad",
    inputs="X W DropPos Out@GRAD",
    outputs="@Overwritten X@GRAD",
    ignores="X_Temp_Out drop_out_percent is_training use_filter white_list_len black_list_len "
    "distribute_update_vars",
    overwrites="W",
)
def pyramid_hash_grad(
    x: Ragged,
    table: Array,
    flags: Ragged,
    grad: Ragged | Array,
    *,
    num_emb: int = 0,
    space_len: int = 0,
    pyramid_layer: int = 2,
    rand_len: int = 0,
    lr: float = 0.0,
) -> tuple[Array, Ragged]:
    """No optimizer sees the table: this op takes a step of descent on it, at a rate of its own."""
    grams = _grams(x, pyramid_layer)
    places = _places(grams, align(flags, grams.places)[:, 0] != 0, num_emb, rand_len, space_len)
    rows = jnp.where(places.values >= 0, places.values, len(table)).ravel()
    steps = -lr * align(grad, places).reshape(-1, 1)
    return update_rows(table, rows, steps, add=True), x.with_values(jnp.zeros_like(x.values))

"""Sparse rows: Fluid's SelectedRows, the gradient of an embedding table."""

from __future__ import annotations

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# Odd, and 2^32 divided by the golden ratio: its multiples spread neighbouring keys apart.
_GOLDEN = np.uint32(0x9E3779B1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class SparseRows:
    """Some rows of a table with `height` rows. Repeated rows add up.

    An entry whose row is `height` is padding: its values are finite, and scatters drop it.
    """

    rows: Array
    values: Array
    height: int = dataclasses.field(metadata={"static": True})

    @property
    def mask(self) -> Array:
        """For each entry, whether it is real."""
        return self.rows < self.height

    def with_values(self, values: Array) -> SparseRows:
        return dataclasses.replace(self, values=values)

    def to_dense(self) -> Array:
        table = jnp.zeros((self.height, *self.values.shape[1:]), self.values.dtype)
        return table.at[self.rows].add(self.values, mode="drop")

    def merged(self) -> SparseRows:
        """Sum repeated rows. The result is sorted by row, and padded with zeros at the end."""
        size = self.rows.shape[0]
        if size == 0:
            return self
        rows, slots = jnp.unique(self.rows, return_inverse=True, size=size, fill_value=self.height)
        slots = jnp.where(self.mask, slots, size)
        sums = jnp.zeros_like(self.values).at[slots].add(self.values, mode="drop")
        return SparseRows(rows, sums, self.height)

    def summed(self) -> SparseRows:
        """Sum repeated rows into their first entry, and turn the others into padding.

        Far cheaper than `merged` on a CPU, where XLA sorts slowly.
        """
        if self.rows.shape[0] == 0:
            return self
        first = first_occurrences(jnp.asarray(self.rows), self.mask)
        sums = jnp.zeros_like(self.values).at[first].add(self.values, mode="drop")
        is_first = first == jnp.arange(first.size, dtype=np.int32)
        return SparseRows(jnp.where(is_first, self.rows, self.height), sums, self.height)


def first_occurrences(keys: Array, real: Array) -> Array:
    """For each real key, the first position that holds it; for the others, the number of keys.

    Keys are hashed into buckets, and the first in each bucket wins it for all its equals. The
    losers try again with another hash, so every round settles some, and three or four settle all.
    """
    size = keys.shape[0]
    bits = size.bit_length() + 1
    positions = jnp.arange(size, dtype=np.int32)

    def settle(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        first, open_, multiplier = state
        buckets = (keys.astype(np.uint32) * multiplier >> (32 - bits)).astype(np.int32)
        claims = jnp.where(open_, positions, size)
        winners = jnp.full(1 << bits, size, np.int32).at[buckets].min(claims, mode="clip")[buckets]
        won = open_ & (jnp.take(keys, winners, mode="clip") == keys)
        return jnp.where(won, winners, first), open_ & ~won, multiplier * _GOLDEN

    start = jnp.full(size, size, np.int32), jnp.asarray(real), jnp.asarray(_GOLDEN)
    return lax.while_loop(lambda state: state[1].any(), settle, start)[0]

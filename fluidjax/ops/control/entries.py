"""Picking whole entries (rows, or sequences with all that they hold) out of ragged values."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.ops.rows import as_ragged
from fluidjax.values import Ragged
from fluidjax.values.arrays import per_row


@dataclasses.dataclass(frozen=True)
class Entries:
    """Like a `Ragged`, but each level has starts and lengths, so entries may have gaps between."""

    values: Array
    levels: Sequence[tuple[Array, Array]]
    bounds: tuple[int, ...]

    @classmethod
    def of(cls, x: Ragged | Array) -> "Entries":
        x = as_ragged(x)
        levels = [(jnp.asarray(level[:-1]), jnp.diff(level)) for level in x.offsets]
        return cls(jnp.asarray(x.values), levels, x.bounds)

    def followed_by(self, other: "Entries") -> "Entries":
        below = [*(starts.size for starts, _ in self.levels[1:]), self.values.shape[0]]
        levels = [
            (jnp.concatenate([mine[0], theirs[0] + size]), jnp.concatenate([mine[1], theirs[1]]))
            for mine, theirs, size in zip(self.levels, other.levels, below, strict=False)
        ]
        values = jnp.concatenate([self.values, other.values])
        return Entries(values, levels, tuple(map(jax.core.max_dim, self.bounds, other.bounds)))

    def take(self, index: Array, count: Array | None, sizes: Sequence[int] | None = None) -> Ragged:
        """The entries at `index`, of which the first `count` are real, packed into `sizes`."""
        if sizes is None:
            sizes = [*(starts.size for starts, _ in self.levels[1:]), self.values.shape[0]]
        real = jnp.arange(index.size) < (index.size if count is None else count)
        offsets = []
        for (starts, lengths), size in zip(self.levels, sizes, strict=False):
            ends = jnp.cumsum(jnp.where(real, lengths[index], 0), dtype=np.int32)
            level, below = jnp.pad(ends, (1, 0)), jnp.arange(size, dtype=np.int32)
            owner = jnp.cumsum(jnp.zeros(size, np.int32).at[ends].add(1, mode="drop"))
            index, real = starts[index][owner] + below - level[owner], below < level[-1]
            offsets.append(level)
        if self.values.shape[0] != 0:
            rows = jnp.take(self.values, index, axis=0, mode="clip")
        else:
            rows = jnp.zeros((index.size, *self.values.shape[1:]), self.values.dtype)
        values = jnp.where(per_row(real, rows), rows, jnp.zeros((), rows.dtype))
        return Ragged(values, tuple(offsets), self.bounds, count)


def num_entries(x: Ragged) -> Array:
    """The number of real outermost entries."""
    return jnp.int32(x.sizes[0]) if x.count is None else x.count


def below_level(x: Ragged, level: int) -> Ragged:
    """`x` without its `level` outermost levels."""
    count = x.offsets[level - 1][-1] if level else x.count
    return Ragged(x.values, x.offsets[level:], x.bounds[level:], count)


def simplest(x: Ragged) -> Ragged | Array:
    return x if x.offsets or x.count is not None else x.values

"""Sparse rows: Fluid's SelectedRows, the gradient of an embedding table."""

from __future__ import annotations

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array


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

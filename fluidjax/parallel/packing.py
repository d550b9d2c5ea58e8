"""Sending many small arrays to the devices as a few large ones, since each transfer has a price."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Packed:
    """A pytree of NumPy arrays for each device, as one stacked buffer for each dtype."""

    buffers: dict[str, Any]
    structure: Any = dataclasses.field(metadata={"static": True})
    leaves: tuple[tuple[str, tuple[int, ...]], ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, shares: Sequence[Any]) -> Packed:
        """The shares must have one structure, and the same shapes."""
        parts = collections.defaultdict(list)
        for share in shares:
            leaves, structure = jax.tree.flatten(share)
            for leaf in leaves:
                parts[leaf.dtype.char].append(leaf.ravel())
        buffers = {
            kind: np.concatenate(flat).reshape(len(shares), -1) for kind, flat in parts.items()
        }
        return cls(buffers, structure, tuple((leaf.dtype.char, leaf.shape) for leaf in leaves))

    def unpack(self) -> Any:
        """One device's pytree, from inside the mapped function."""
        ends, leaves = dict.fromkeys(self.buffers, 0), []
        for kind, shape in self.leaves:
            start, ends[kind] = ends[kind], ends[kind] + math.prod(shape)
            leaves.append(self.buffers[kind][start : ends[kind]].reshape(shape))
        return self.structure.unflatten(leaves)


def can_pack(shares: Sequence[Any]) -> bool:
    return all(isinstance(leaf, np.ndarray | np.generic) for leaf in jax.tree.leaves(shares))

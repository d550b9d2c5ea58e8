"""Keys for random ops: reproducible from the seeds, and fresh at each step."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class KeySource:
    """The source of every random key in one run of a program.

    Attributes:
        path: What sets this run apart: the step, then the position and iteration of each loop.
    """

    seed: Any
    path: tuple[Any, ...] = ()

    @classmethod
    def of(cls, seed: Any, step: Any = 0) -> KeySource:
        seed, step = (np.uint32(x % 2**32) if isinstance(x, int) else x for x in (seed, step))
        return cls(seed, (step,))

    def at(self, position: int) -> Array:
        """The key of the op at one position of its block."""
        return KeySource(self.seed, (*self.path, position)).seeded(self.seed)

    def seeded(self, seed: Any) -> Array:
        """The key of an op that has a seed of its own."""
        key = jax.random.key(jnp.asarray(seed, np.uint32))
        for number in self.path:
            key = jax.random.fold_in(key, number)
        return key

    def within(self, position: int, iteration: Any) -> KeySource:
        """The keys of the sub-block of the op at `position`."""
        return KeySource(self.seed, (*self.path, position, 0 if iteration is None else iteration))

    def outside(self, depth: int = 1) -> KeySource:
        """The keys of an enclosing block."""
        return KeySource(self.seed, self.path[: len(self.path) - 2 * depth])


def own_seed(attrs: Mapping[str, Any], program_seed: int) -> int | None:
    """The seed that an op asks for in place of the program's, if any.

    Layers copy `Program.random_seed` into their ops, where it does not count: two layers of one
    shape would draw the same numbers.
    """
    seed, fixed = attrs.get("seed", 0), attrs.get("fix_seed")
    if (seed if fixed is None else fixed) and not (seed and seed == program_seed):
        return int(seed % 2**32)
    return None

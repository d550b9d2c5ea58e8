"""Keys for random ops: reproducible from the seeds, and fresh at each step."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.ir import OpNode


@dataclasses.dataclass(frozen=True)
class KeySource:
    """The source of every key in one run of a program.

    Attributes:
        seed: The program's seed, perhaps traced.
        path: What sets this run apart: the step, then a device or a turn of a loop, if any.
        program_seed: `Program.random_seed`. Layers copy it into their ops, where it does not count
            as the op's own seed: two layers of one shape would draw the same numbers.
    """

    seed: Any
    path: tuple[Any, ...] = ()
    program_seed: int = 0

    def within(self, op: OpNode, step: Any) -> KeySource:
        """The stream of the sub-block of `op`, at one turn."""
        path = (*self._path_to(op), op.index, 0 if step is None else step)
        return dataclasses.replace(self, path=path)

    def _path_to(self, op: OpNode) -> tuple[Any, ...]:
        """An op that is rematerialized in a sub-block draws again what it drew outside."""
        return self.path[: len(self.path) - 2 * op.outer_depth]

    def own_seed(self, op: OpNode) -> int | None:
        """The seed that `op` asks for in place of the program's, if any."""
        seed, fixed = op.attrs.get("seed", 0), op.attrs.get("fix_seed")
        if (seed if fixed is None else fixed) and not (seed and seed == self.program_seed):
            return int(seed % 2**32)
        return None

    def key(self, op: OpNode) -> Array:
        own, path = self.own_seed(op), self._path_to(op)
        seed, path = (self.seed, (*path, op.index)) if own is None else (own, path)
        key = jax.random.key(jnp.asarray(seed, np.uint32))
        for number in path:
            key = jax.random.fold_in(key, number)
        return key

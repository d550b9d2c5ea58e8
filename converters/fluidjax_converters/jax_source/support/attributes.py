"""Attributes that a literal cannot spell."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.values import Ragged
from fluidjax.values.tagged import untag


def f32(number: float) -> float:
    """`number` as Fluid stores an attribute: rounded to float32."""
    return float(np.float32(number))


def integers(*values: Any) -> tuple[int, ...]:
    """The elements of some numbers and known tensors, end to end."""
    arrays = (x.trimmed().values if isinstance(x, Ragged) else untag(x) for x in values)
    return tuple(int(number) for array in arrays for number in np.asarray(array).ravel())


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Keys:
    """The source of every random key in one run. `path` is the step, then any turns of loops."""

    seed: Any
    path: tuple[Any, ...]

    @classmethod
    def of(cls, seed: Any, step: Any = 0) -> "Keys":
        seed, step = (np.uint32(x % 2**32) if isinstance(x, int) else x for x in (seed, step))
        return cls(seed, (step,))

    def at(self, position: int) -> Array:
        """The key of the op at one position of its block."""
        return Keys(self.seed, (*self.path, position)).seeded(self.seed)

    def seeded(self, seed: Any) -> Array:
        """The key of an op that has a seed of its own."""
        key = jax.random.key(jnp.asarray(seed, np.uint32))
        for number in self.path:
            key = jax.random.fold_in(key, number)
        return key

    def within(self, position: int, turn: Any) -> "Keys":
        return Keys(self.seed, (*self.path, position, 0 if turn is None else turn))

    def outside(self) -> "Keys":
        """The keys of the enclosing block."""
        return Keys(self.seed, self.path[:-2])

"""Arrays that carry a fact which all but a few ops ignore."""

import dataclasses

import jax
from jax import Array

from fluidjax.values.ragged import Ragged


@dataclasses.dataclass(frozen=True, eq=False)
class Tagged:
    value: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Bounded(Tagged):
    """An integer with a static upper bound, from which a loop learns how long it can run."""

    bound: int = dataclasses.field(metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class StrayLoD(Tagged):
    """An array with a LoD that describes other rows, as Fluid gives the result of `accuracy`."""

    owner: Ragged


def untag(value: Tagged | Array) -> Array:
    return value.value if isinstance(value, Tagged) else value

"""Counting a loop's iterations before it is traced, by running its counters alone in NumPy."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from fluidjax.ops import checks
from fluidjax.ops.blocks import SubBlock
from fluidjax.values.arrays import is_traced
from fluidjax.values.tagged import Bounded


@dataclasses.dataclass(frozen=True)
class TripCount:
    """How often a loop runs.

    Attributes:
        count: The number of iterations if `exact`, else an upper bound on it.
        last: The counters as the last iteration begins.
        final: The counters after it.
    """

    count: int
    exact: bool
    last: dict[str, Any]
    final: dict[str, Any]


def _is_counter(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.size == 1


def count_trips(
    condition: str, values: Mapping[str, Any], block: SubBlock, *, max_iterations: int
) -> TripCount | None:
    """None if the condition depends on data, or stays true for longer than `max_iterations`."""
    bounded = {
        name: np.full(value.value.shape, value.bound, value.value.dtype)
        for name, value in values.items()
        if isinstance(value, Bounded) and name in block.reads([condition])
    }
    exact = not bounded and not is_traced(values[condition])
    values = {**values, **bounded}
    counters = [name for name in block.writes if _is_counter(values[name]) or name == condition]
    # Only the counters advance here, so what is read from an array that grows would be stale.
    grown = set(block.arrays).intersection(block.writes)
    stale = [name for name in counters if grown.intersection(block.reads([name]))]
    values |= {name: jnp.add(values[name], False) for name in stale if name != condition}
    counters = [name for name in counters if name not in stale]
    if condition not in counters:
        return None
    for iteration in range(max_iterations):
        with checks.collect():
            new = block.run(values, counters, None)
        last = {name: values[name] for name in counters if _is_counter(values[name])}
        values |= new
        counters = [name for name in counters if _is_counter(new[name])]
        if condition not in counters:
            return None
        if not new[condition].item():
            last = {name: last[name] for name in counters if name in last}
            return TripCount(iteration + 1, exact, last, {name: new[name] for name in counters})
    return None

"""Letting a `scan` slide a small window along each tensor array, instead of carrying all of it.

A loop nearly always touches items at fixed distances from its counter. Differentiating a loop that
carries whole arrays would cost their size at every iteration, so quadratic time in all.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from fluidjax.ops import checks
from fluidjax.ops.blocks import SubBlock
from fluidjax.ops.control.trips import TripCount
from fluidjax.values.arrays import is_traced, resize_rows
from fluidjax.values.tensor_array import Accesses, StackedArray

_WIDEST = 4


@dataclasses.dataclass(frozen=True)
class Window:
    """At iteration t, the loop touches only the `width` items from `start + t` on."""

    start: int
    width: int

    def split(self, array: StackedArray, iterations: int) -> tuple[StackedArray, Any]:
        """What the loop carries at first, and the item that comes into view at each iteration."""
        edge = self.start + self.width - 1
        stack = array.stacked(max(array.capacity, edge + iterations)).stack
        held = jax.tree.map(lambda x: x[self.start : edge], stack)
        incoming = jax.tree.map(lambda x: x[edge : edge + iterations], stack)
        return StackedArray(held, array.length, self.width - 1), incoming

    def open(self, held: StackedArray, incoming: Any, iteration: Any) -> StackedArray:
        stack = jax.tree.map(lambda x, new: jnp.concatenate([x, new[None]]), held.stack, incoming)
        return StackedArray(stack, held.length, self.width, self.start + iteration.astype(int))

    def close(self, seen: StackedArray) -> tuple[StackedArray, Any]:
        """What the loop carries on, and the item that goes out of view."""
        held = jax.tree.map(lambda x: x[1:], seen.stack)
        return StackedArray(held, seen.length, self.width - 1), jax.tree.map(
            lambda x: x[0], seen.stack
        )

    def join(self, array: StackedArray, outgoing: Any, held: StackedArray) -> StackedArray:
        def whole(old: Any, passed: Any, last: Any) -> Any:
            rest = old[self.start + len(passed) + len(last) :]
            return resize_rows(jnp.concatenate([old[: self.start], passed, last, rest]), len(old))

        stack = jax.tree.map(whole, array.stack, outgoing, held.stack)
        return StackedArray(stack, held.length, array.capacity)


def find_windows(values: Mapping[str, Any], block: SubBlock, trips: TripCount) -> dict[str, Window]:
    """The window of each array that has one, from traces of the first iteration and the last."""

    def is_whole(array: StackedArray) -> bool:
        return array.stack is not None and array.origin is None and array.accesses is None

    def touched(counters: Mapping[str, Any]) -> dict[str, Accesses]:
        watched = {name: values[name].watched() for name in block.arrays if is_whole(values[name])}
        logs = {name: array.accesses for name, array in watched.items()}

        def trace() -> None:
            with checks.collect(shape_only=True):
                block.run({**values, **watched, **counters}, block.writes, 0)

        if logs:
            jax.eval_shape(trace)
        return logs

    first, last, windows = touched({}), touched(trips.last), {}
    for name, log in first.items():
        if log.positions and not is_traced([log.positions, last[name].positions]):
            early, late = ([int(p) for p in each.positions] for each in (log, last[name]))
            width = max(early) - min(early) + 1
            if (
                [p + trips.count - 1 for p in early] == late
                and min(early) >= 0
                and width <= _WIDEST
            ):
                windows[name] = Window(min(early), width)
    return windows

"""Tensor arrays: a list while positions are known, and one stacked buffer inside an XLA loop."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fluidjax.values.arrays import is_traced, namespace, resize_rows
from fluidjax.values.ragged import Ragged, values_of


class Irregular(Exception):
    """Values that should share one XLA buffer differ in shape or kind."""


@dataclasses.dataclass(eq=False)
class Accesses:
    positions: list[Any] = dataclasses.field(default_factory=list)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class ListArray:
    """Items of any shapes. None marks one that was never written."""

    items: tuple[Any, ...] = ()
    # How many of the first items `settled` has seen. It is no field, so JAX's copies start anew.
    _settled = 0

    def settled(self, convert: Callable[[Any], Any]) -> ListArray:
        """With its items converted, each only once however often a loop comes by."""
        done = self._settled
        if done == len(self.items):
            return self
        return _settled(self.items[:done] + convert(self.items[done:]), len(self.items))

    @property
    def length(self) -> Any:
        return np.asarray(len(self.items))

    @property
    def capacity(self) -> int:
        return len(self.items)

    def read(self, index: Any) -> Any:
        if is_traced(index):
            return self.stacked(self.capacity).read(index)
        return self.items[int(index)] if int(index) < len(self.items) else None

    def write(self, index: Any, item: Any) -> ListArray:
        items = [*self.items, *[None] * (int(index) + 1 - len(self.items))]
        items[int(index)] = item
        return _settled(tuple(items), min(self._settled, int(index)))

    def stacked(self, capacity: int) -> StackedArray:
        written = [item for item in self.items if item is not None]
        if not written:
            return StackedArray(None, self.length, capacity)
        template = written[0]
        for item in written[1:]:
            template = _widened(template, item)
        blank = jax.tree.map(jnp.zeros_like, template)
        items = [blank if item is None else _widened(item, template) for item in self.items]
        stack = jax.tree.map(lambda *leaves: resize_rows(jnp.stack(leaves), capacity), *items)
        return StackedArray(stack, self.length, capacity)

    def unstacked(self) -> list[Any]:
        return list(self.items)

    def fit_cotangent(self, cotangent: TensorArray, fit: Callable[[Any, Any], Any]) -> ListArray:
        given = (
            cotangent.read(i) if i < cotangent.capacity else None for i in range(self.capacity)
        )
        return ListArray(tuple(map(fit, given, self.items)))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class StackedArray:
    """Like items along a leading axis of `capacity`, zero where nothing was written.

    Attributes:
        stack: The items. None until the first write shows what an item is.
        origin: The position of the stack's first item, if it is a window on a longer array.
        accesses: Where to note each position that is read or written, if anywhere.
    """

    stack: Any
    length: Any
    capacity: int = dataclasses.field(metadata={"static": True})
    origin: Any = None
    accesses: Accesses | None = dataclasses.field(default=None, metadata={"static": True})

    def holds(self, index: Any) -> Any:
        """Whether the stack has a place for this position."""
        slot = index if self.origin is None else index - self.origin
        return (slot >= 0) & (slot < self.capacity)

    def watched(self) -> StackedArray:
        """For one turn of a loop that stands for all. Its origin is 0, but is not known to be."""
        return dataclasses.replace(self, origin=jnp.zeros((), int), accesses=Accesses())

    def _slot(self, index: Any) -> Any:
        if self.accesses is not None:
            self.accesses.positions.append(index)
        return index if self.origin is None else index - self.origin

    def read(self, index: Any) -> Any:
        slot = self._slot(index)
        return jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, slot, keepdims=False), self.stack)

    def write(self, index: Any, item: Any) -> StackedArray:
        array, slot = self.making_room_for(item), self._slot(index)
        stack = jax.tree.map(
            lambda x, new: lax.dynamic_update_index_in_dim(x, new, slot, 0),
            array.stack,
            _widened(item, jax.tree.map(lambda x: x[0], array.stack)),
        )
        length = namespace(index, self.length).maximum(self.length, index + 1)
        return dataclasses.replace(self, stack=stack, length=length.astype(self.length.dtype))

    def making_room_for(self, item: Any) -> StackedArray:
        """The same array, with items that are padded enough to hold `item` as well."""
        if self.stack is None:
            stack = jax.tree.map(lambda x: jnp.zeros((self.capacity, *x.shape), x.dtype), item)
        else:
            stack = jax.vmap(lambda old: _widened(old, item))(self.stack)
        return dataclasses.replace(self, stack=stack)

    def stacked(self, capacity: int) -> StackedArray:
        stack = jax.tree.map(lambda x: resize_rows(x, capacity), self.stack)
        return dataclasses.replace(self, stack=stack, capacity=capacity)

    def unstacked(self) -> list[Any]:
        return [jax.tree.map(lambda x, i=i: x[i], self.stack) for i in range(int(self.length))]

    def fit_cotangent(self, cotangent: TensorArray, fit: Callable[[Any, Any], Any]) -> StackedArray:
        given = cotangent.stacked(self.capacity).stack
        return dataclasses.replace(self, stack=jax.vmap(fit)(given, self.stack))


TensorArray = ListArray | StackedArray


def _settled(items: tuple[Any, ...], count: int) -> ListArray:
    array = ListArray(items)
    vars(array)["_settled"] = count
    return array


def _widened(item: Any, other: Any) -> Any:
    """`item`, with at least the padding of `other`. Rows that differ in number become padded."""
    rows, other_rows = values_of(item), values_of(other)
    if not isinstance(item, Ragged) and not isinstance(other, Ragged):
        if (rows.shape, rows.dtype) != (other_rows.shape, other_rows.dtype):
            raise Irregular(f"a tensor array holds both {rows.shape} and {other_rows.shape}")
        return item
    item, other = (x if isinstance(x, Ragged) else Ragged(x, (), ()) for x in (item, other))
    alike = (rows.shape[1:], rows.dtype) == (other_rows.shape[1:], other_rows.dtype)
    if not (alike and rows.ndim and other_rows.ndim and len(item.offsets) == len(other.offsets)):
        raise Irregular("a tensor array holds items with different kinds of row, or depths of LoD")
    sizes = map(jax.core.max_dim, item.sizes, other.sizes)
    bounds = map(jax.core.max_dim, item.bounds, other.bounds)
    return item.resized(list(sizes), list(bounds), counted=True)

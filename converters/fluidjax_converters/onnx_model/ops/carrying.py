"""Values as they cross into and out of a loop or a branch, where ONNX lets their sizes change."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fluidjax.values import Ragged
from fluidjax.values.tagged import untag
from fluidjax.values.tensor_array import Irregular, StackedArray, TensorArray
from fluidjax_converters.onnx_model.ops.shapes import OPEN_RANK, Squeezed
from fluidjax_converters.onnx_model.staging import age, new_size, spec


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rows:
    """A `Ragged`, with each bound as the size of an empty array, so that it may change too.

    Its offsets lack their leading 0, so that their size is the number of entries.
    """

    values: Any
    offsets: tuple[Any, ...]
    bounds: tuple[Any, ...]
    count: Any
    kind: type[Ragged] = dataclasses.field(default=Ragged, metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Stack:
    items: Any
    length: Any


def packed(value: Any) -> Any:
    """`value` as a pytree whose structure holds no size."""
    if isinstance(value, Squeezed):
        raise NotImplementedError(OPEN_RANK)
    if isinstance(value, TensorArray):
        array = value if isinstance(value, StackedArray) else value.stacked(max(value.capacity, 1))
        return Stack(packed(array.stack), jnp.asarray(array.length, np.int64))
    if isinstance(value, Ragged):
        bounds = tuple(jnp.zeros((bound, 0), bool) for bound in value.bounds)
        count = jnp.asarray(value.sizes[0] if value.count is None else value.count, np.int32)
        offsets = tuple(jnp.asarray(level, np.int32)[..., 1:] for level in value.offsets)
        return Rows(jnp.asarray(value.values), offsets, bounds, count, type(value))
    return jax.tree.map(jnp.asarray, untag(value))


def unpacked(value: Any) -> Any:
    if isinstance(value, Stack):
        capacity = 1 if value.items is None else jax.tree.leaves(value.items)[0].shape[0]
        return StackedArray(unpacked(value.items), value.length, capacity)
    if isinstance(value, Rows):
        bounds = tuple(bound.shape[0] for bound in value.bounds)
        margins = [(0, 0)] * value.count.ndim + [(1, 0)]
        offsets = tuple(jnp.pad(level, margins) for level in value.offsets)
        return value.kind(value.values, offsets, bounds, value.count)
    return value


def blank(like: Any, made: int) -> Any:
    """Zeros for a value not yet written. Sizes made after the first `made` are not known here."""

    def zeros(x: Any) -> Any:
        return jnp.zeros([size if age(size) <= made else 1 for size in x.shape], x.dtype)

    return jax.tree.map(zeros, like)


def fitted(value: Any, like: Any, made: int) -> Any:
    """A packed value, with whatever structure `like` has and it lacks."""
    if value is None:
        return blank(like, made)
    if isinstance(value, Stack) and isinstance(like, Stack):
        return Stack(fitted(value.items, like.items, made), value.length)
    if isinstance(like, Rows) and not like.offsets and isinstance(value, jax.Array):
        depth = like.count.ndim
        return Rows(value, (), (), jnp.full(value.shape[:depth], value.shape[depth], np.int32))
    is_array = isinstance(value, jax.Array) and hasattr(like, "shape")
    if is_array and value.size == like.size == 1 and value.ndim < like.ndim:
        return value.reshape(like.shape)
    return value


def kind_of(value: Any) -> Any:
    """What ONNX does need to stay the same: the structure, the ranks and the dtypes."""
    leaves, structure = jax.tree.flatten(value)
    return structure, [(x.ndim, x.dtype) for x in leaves]


def require_alike(first: dict[str, Any], second: dict[str, Any], when: str) -> None:
    for name in first:
        if kind_of(first[name]) != kind_of(second[name]):
            raise Irregular(f"the rank, the type or the LoD of {name!r} changes {when}")


def joined(first: Any, second: Any) -> Any:
    """Shapes that suit both, with one new symbol for each pair of sizes that differ."""
    symbols: dict[tuple[Any, Any], Any] = {}

    def size(*pair: Any) -> Any:
        if pair[0] != pair[1] and pair not in symbols:
            symbols[pair] = new_size()
        return symbols.get(pair, pair[0])

    return jax.tree.map(lambda x, y: spec(map(size, x.shape, y.shape), x.dtype), first, second)

"""Moving elements about. Most of these are views."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluidjax.numpy_tier.rules.table import Aliasing, Array, owned, physical, rule

view = functools.partial(rule, aliasing=Aliasing.VIEW)


@rule("size")
def size_as_value(*, size: Any, out_dtype: Any) -> Array:
    return out_dtype.type(size)


@view("reshape")
def reshape(
    x: Array, *, new_sizes: Sequence[int], dimensions: Sequence[int] | None = None
) -> Array:
    return (x if dimensions is None else x.transpose(dimensions)).reshape(new_sizes)


@view("squeeze")
def squeeze(x: Array, *, dimensions: tuple[int, ...]) -> Array:
    return x.squeeze(dimensions)


@view("transpose")
def transpose(x: Array, *, permutation: Sequence[int]) -> Array:
    return x.transpose(permutation)


@view("rev")
def rev(x: Array, *, dimensions: tuple[int, ...]) -> Array:
    return np.flip(x, dimensions)


def with_new_axes(sizes: Sequence[Any], rank: int, axes: Sequence[int]) -> tuple[Any, ...]:
    placed = dict(zip(axes, sizes, strict=True))
    return tuple(placed.get(axis, 1) for axis in range(rank))


@view("broadcast_in_dim")
def broadcast_in_dim(
    x: Array, *, shape: Sequence[int], broadcast_dimensions: Sequence[int]
) -> Array:
    axes = sorted(broadcast_dimensions)
    x = x.transpose([broadcast_dimensions.index(axis) for axis in axes])
    return broadcast_to(x.reshape(with_new_axes(x.shape, len(shape), axes)), shape=shape)


@view("broadcast_to")
def broadcast_to(x: Array, *, shape: Sequence[int]) -> Array:
    return np.broadcast_to(x, shape)


@view("slice")
def slice_(
    x: Array, *, start_indices: Sequence[int], limit_indices: Sequence[int], strides: Any
) -> Array:
    return x[tuple(map(slice, start_indices, limit_indices, strides or itertools.repeat(1)))]


def _clamped(shape: Sequence[int], starts: Sequence[Array], sizes: Sequence[int]) -> Any:
    window = []
    for extent, start, size in zip(shape, starts, sizes, strict=True):
        first = max(min(int(start), extent - size), 0)
        window.append(slice(first, first + size))
    return (*window, ...)


@view("dynamic_slice")
def dynamic_slice(x: Array, *starts: Array, slice_sizes: Sequence[int]) -> Array:
    return x[_clamped(x.shape, starts, slice_sizes)]


@rule("dynamic_update_slice", Aliasing.UPDATE)
def dynamic_update_slice(x: Array, update: Array, *starts: Array) -> Array:
    x = owned(x)
    x[_clamped(x.shape, starts, update.shape)] = update
    return x


@view("split")
def split(x: Array, *, sizes: Sequence[int], axis: int) -> list[Array]:
    ends = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [x[(slice(None),) * axis + (slice(*pair),)] for pair in ends]


@view("unstack")
def unstack(x: Array, *, axis: int) -> list[Array]:
    return list(np.moveaxis(x, axis, 0))


@rule("concatenate")
def concatenate(*xs: Array, dimension: int) -> Array:
    return np.concatenate(xs, dimension)


@rule("stack")
def stack(*xs: Array, axis: int) -> Array:
    return np.array(xs) if axis == 0 else np.stack(xs, axis)


@rule("tile")
def tile(x: Array, *, reps: Sequence[int]) -> Array:
    return np.tile(x, reps)


@rule("pad")
def pad(x: Array, value: Array, *, padding_config: Sequence[Sequence[int]]) -> Array:
    """Each axis has an amount before, after and between its elements. A negative one crops."""
    shape, inside, kept = [], [], []
    for size, (before, after, between) in zip(x.shape, padding_config, strict=True):
        span, start = max((size - 1) * (between + 1) + 1, 0), max(before, 0)
        shape.append(start + span + max(after, 0))
        inside.append(slice(start, start + span, between + 1))
        kept.append(slice(max(-before, 0), start + span + after))
    padded = np.empty(shape, x.dtype)
    if any(place.step > 1 for place in inside):
        padded[...] = value
    else:
        for axis, place in enumerate(inside):
            for margin in slice(place.start), slice(place.stop, None):
                padded[(slice(None),) * axis + (margin,)] = value
    padded[tuple(inside)] = x
    return padded[tuple(kept)]


@rule("iota")
def iota(*, dtype: Any, shape: Sequence[int], dimension: int) -> Array:
    direct = dtype.kind in "iu" and dtype.itemsize >= 4
    numbers = np.arange(shape[dimension], dtype=dtype if direct else None).astype(dtype, copy=False)
    if len(shape) == 1:
        return numbers
    return np.array(broadcast_in_dim(numbers, shape=shape, broadcast_dimensions=[dimension]))


@rule("empty empty2")
def empty(*, dtype: Any, shape: Sequence[int] = ()) -> Array:
    return np.zeros(shape, physical(dtype))

"""Feeds as collections of instances: counting them, picking some, and joining results."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fluidjax.errors import FeedError
from fluidjax.values import Ragged


def count(feed: Mapping[str, Any]) -> int:
    """How many instances the values hold: rows, or the outermost sequences of a ragged one."""
    counts = {name: size_of(value) for name, value in feed.items()}
    if scalars := [name for name, size in counts.items() if size is None]:
        raise FeedError(f"{scalars[0]!r} is a single number, so it cannot be cut into batches")
    if len(set(counts.values())) > 1:
        sizes = ", ".join(f"{name!r} has {size}" for name, size in counts.items())
        ragged = any(isinstance(value, Ragged) for value in feed.values())
        hint = ". A value with a row for each step of a sequence needs NAME.lengths" * ragged
        raise FeedError(f"the inputs differ in their number of instances: {sizes}{hint}")
    return next(iter(counts.values()), 0) or 0


def size_of(value: Any) -> int | None:
    if isinstance(value, Ragged):
        return value.sizes[0]
    return len(value) if np.ndim(value) else None


def take(value: Any, indices: np.ndarray) -> Any:
    """Those instances of `value`, in that order."""
    if not isinstance(value, Ragged):
        return value[indices]
    offsets = []
    for level in map(np.asarray, value.offsets):
        starts, lengths = level[indices], level[indices + 1] - level[indices]
        offsets.append(np.cumsum(np.append(0, lengths)))
        indices = np.repeat(starts - offsets[-1][:-1], lengths) + np.arange(offsets[-1][-1])
    return Ragged.from_offsets(value.values[indices], offsets)


def join(name: str, parts: Sequence[Any]) -> Any:
    """The results of several batches, end to end. Single numbers make a vector."""
    if len(parts) == 1:
        return parts[0]
    rows = [np.atleast_1d(part.values if isinstance(part, Ragged) else part) for part in parts]
    forms = {
        (x.shape[1:], len(getattr(p, "offsets", ()))) for x, p in zip(rows, parts, strict=True)
    }
    if len(forms) > 1:
        shapes = sorted({x.shape for x in rows})[:3]
        raise FeedError(f"{name!r} cannot be joined, as batches give it different forms: {shapes}")
    if not isinstance(parts[0], Ragged):
        return np.concatenate(rows)
    levels = zip(*(part.offsets for part in parts), strict=True)
    lengths = [np.concatenate([np.diff(offsets) for offsets in level]) for level in levels]
    return Ragged.from_offsets(np.concatenate(rows), [np.cumsum(np.append(0, n)) for n in lengths])


def as_declared_shape(value: Any, declared: Sequence[int]) -> Any:
    """Add the axes of size 1 that data sets leave out, and unflatten rows, as DataFeeder does."""
    if isinstance(value, Ragged):
        return value.with_values(as_declared_shape(value.values, declared))
    units = [axis for axis, size in enumerate(declared) if axis and size == 1]
    if value.ndim and units and value.ndim + len(units) == len(declared):
        return np.expand_dims(value, units)
    fixed = len(declared) > 1 and min(declared[1:]) > 0
    if value.ndim == 2 and fixed and value.shape[1] == math.prod(declared[1:]):
        return value.reshape(-1, *declared[1:])
    return value

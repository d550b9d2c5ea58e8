"""Feeds as collections of instances: counting them, picking some, and joining results."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fluidjax.errors import FeedError
from fluidjax.values import Ragged
from fluidjax.values.ragged import values_of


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


def take(value: Any, indices: np.ndarray | slice) -> Any:
    """Those instances of `value`, in that order."""
    return value.take(indices) if isinstance(value, Ragged) else value[indices]


def join(name: str, parts: Sequence[Any], advice: str = "") -> Any:
    """The results of several batches, end to end. Single numbers make a vector."""
    rows = [np.atleast_1d(values_of(part)) for part in parts]
    depths = {len(getattr(part, "offsets", ())) for part in parts}
    if len({x.shape[1:] for x in rows}) > 1 or len(depths) > 1:
        shapes = sorted({x.shape for x in rows})[:3]
        raise FeedError(f"{name!r} cannot be joined, as it comes in the shapes {shapes}{advice}")
    return Ragged.concatenate(parts) if isinstance(parts[0], Ragged) else np.concatenate(rows)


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

"""Giving all devices' shares one shape, since one compiled step has to serve them all."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from fluidjax.parallel.device_batches import exact, num_entries
from fluidjax.runtime.cache import Cache
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.arrays import namespace, resize_rows
from fluidjax.values.buckets import Bucket, choose_bucket
from fluidjax.values.tagged import untag

_SHAPES_KEPT = 32
_BUCKETS_KEPT = 16


class ShapeMismatch(Exception):
    """The shares of one input differ in more than their number of rows."""

    def __init__(self, position: int) -> None:
        self.position = position


class _Extent(NamedTuple):
    """The shares of one input: what they must have in common, and the range of their lengths."""

    forms: list[str]
    fewest: int
    most: int


class Padder:
    """Pads a stream of inputs so that few shapes come of it.

    Args:
        gather: Returns its argument as each process has it.
    """

    def __init__(self, gather: Callable[[Any], list[Any]]) -> None:
        self._gather = gather
        self._known: Cache[list[Bucket]] = Cache(_SHAPES_KEPT)

    def pad(self, inputs: Sequence[Sequence[Any]]) -> list[list[Any]]:
        """For each input, the local devices' shares of it, all alike."""
        inputs = [[exact(untag(share)) for share in shares] for shares in inputs]
        extents = list(map(_extent, inputs))
        ragged = [i for i, xs in enumerate(inputs) if all(isinstance(x, Ragged) for x in xs)]
        key: Hashable = tuple((*extent.forms, extent.most) for extent in extents)
        known = self._known.get(key, list)
        batches = zip(*(inputs[i] for i in ragged), strict=True)
        alike = all(len(extent.forms) == 1 for extent in extents)
        wishes = [choose_bucket(batch, known) for batch in batches] if alike else []

        everyone = self._gather((extents, [(wish.sizes, wish.bounds) for wish in wishes]))
        extents = list(map(_widest, zip(*(theirs for theirs, _ in everyone), strict=True)))
        for position, extent in enumerate(extents):
            if len(extent.forms) > 1:
                raise ShapeMismatch(position)
        rooms: dict[int, Any] = {}
        if ragged:
            bucket = _covering([wish for _, wishes in everyone for wish in wishes])
            if bucket not in known:
                known[:] = [*known[1 - _BUCKETS_KEPT :], bucket]
            rooms = dict(zip(ragged, zip(bucket.sizes, bucket.bounds, strict=True), strict=True))
        return [
            [_padded(share, extent, rooms.get(position)) for share in shares]
            for position, (shares, extent) in enumerate(zip(inputs, extents, strict=True))
        ]


def _extent(shares: Sequence[Any]) -> _Extent:
    forms, lengths = zip(*map(_form_and_length, shares), strict=True)
    return _Extent(sorted(set(forms)), min(lengths), max(lengths))


def _form_and_length(x: Any) -> tuple[str, int]:
    def row(array: Any) -> str:
        return f"{array.dtype.char}{array.shape[1:]}"

    if isinstance(x, Ragged):
        return f"{len(x.offsets)} levels of {row(x.values)}", num_entries(x)
    if isinstance(x, SparseRows):
        return f"sparse {row(x.values)}", len(x.rows)
    if getattr(x, "ndim", 0):
        return row(x), len(x)
    leaves, structure = jax.tree.flatten(x)
    return f"{structure} {[(np.result_type(leaf).char, np.shape(leaf)) for leaf in leaves]}", 0


def _widest(extents: Sequence[Any]) -> _Extent:
    forms, fewest, most = zip(*extents, strict=True)
    return _Extent(sorted(set().union(*forms)), min(fewest), max(most))


def _covering(wishes: Sequence[Any]) -> Bucket:
    def largest(tables: Sequence[Any]) -> tuple[tuple[int, ...], ...]:
        rows = zip(*tables, strict=True)
        return tuple(tuple(map(max, zip(*row, strict=True))) for row in rows)

    return Bucket(*map(largest, zip(*wishes, strict=True)))


def _padded(x: Any, extent: _Extent, room: Any) -> Any:
    uneven = extent.fewest < extent.most
    if isinstance(x, Ragged):
        sizes, bounds = room
        return x.resized((extent.most, *sizes[1:]), bounds, counted=uneven)
    if isinstance(x, SparseRows):
        size = 1 << max(extent.most - 1, 0).bit_length()
        filler = np.full(size - len(x.rows), x.height, x.rows.dtype)
        rows = namespace(x.rows).concatenate([x.rows, filler])
        return dataclasses.replace(x, rows=rows, values=resize_rows(x.values, size))
    return Ragged(x, (), ()).resized([extent.most], (), counted=True) if uneven else x

"""Giving all devices' shares one shape, since one compiled step has to serve them all."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from fluidjax.parallel.device_batches import exact, num_entries
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.arrays import namespace, resize_rows
from fluidjax.values.buckets import Bucket, Buckets
from fluidjax.values.tagged import untag


class ShapeMismatch(Exception):
    """The shares of one input differ in more than their number of rows."""

    def __init__(self, key: Any) -> None:
        self.key = key


class _Extent(NamedTuple):
    """The shares of one input: what they must have in common, and the range of their lengths."""

    forms: list[str]
    fewest: int
    most: int


def pad_alike(
    inputs: Mapping[Any, Sequence[Any]], buckets: Buckets, gather: Callable[[Any], list[Any]]
) -> dict[Any, list[Any]]:
    """For each input, the local devices' shares of it, all of one shape.

    Args:
        gather: Returns its argument as each process has it.
    """
    inputs = {key: [exact(untag(share)) for share in shares] for key, shares in inputs.items()}
    extents = list(map(_extent, inputs.values()))
    ragged = [key for key, xs in inputs.items() if all(isinstance(x, Ragged) for x in xs)]
    wish = Bucket((), ())
    if ragged and all(len(extent.forms) == 1 for extent in extents):
        wish = buckets.choose(*zip(*(inputs[key] for key in ragged), strict=True))
    all_extents, wishes = zip(*gather((extents, (wish.sizes, wish.bounds))), strict=True)
    widest = dict(zip(inputs, map(_widest, zip(*all_extents, strict=True)), strict=True))
    for key, extent in widest.items():
        if len(extent.forms) > 1:
            raise ShapeMismatch(key)
    bucket = Bucket.covering([Bucket(*wish) for wish in wishes])
    if ragged:
        buckets.add(bucket)
    rooms = dict(zip(ragged, zip(bucket.sizes, bucket.bounds, strict=True), strict=True))
    return {
        key: [_padded(x, widest[key], rooms.get(key)) for x in xs] for key, xs in inputs.items()
    }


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

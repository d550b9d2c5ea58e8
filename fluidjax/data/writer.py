"""Writing binary slot files. `binary` describes the form."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluidjax.data.desc import Slot, slots_of
from fluidjax.errors import FeedError
from fluidjax.formats.atomic import atomic_file
from fluidjax.formats.data_feed_pb2 import DataFeedDesc
from fluidjax.formats.files import PathLike

_MAX_COUNT = 2**16 - 1


def write_binary(
    path: PathLike, desc: DataFeedDesc, instances: Iterable[Mapping[str, Any]]
) -> None:
    """Write a file for `MultiSlotFileInstantDataFeed`, replacing `path` only if all goes well.

    Each instance maps every slot's name to its values. Dense slots record the shapes of their
    batches, so read the file with the batch size that `desc` has now.
    """
    slots, remaining, written = slots_of(desc), iter(instances), 0
    if desc.batch_size < 1:
        raise FeedError(f"the desc's batch_size must be at least 1, not {desc.batch_size}")
    with atomic_file(path) as file:
        while batch := list(itertools.islice(remaining, desc.batch_size)):
            labels = [f"{path}, instance {written + at + 1}" for at in range(len(batch))]
            records = [_records(slot, batch, labels, desc.batch_size) for slot in slots]
            file.writelines(itertools.chain.from_iterable(zip(*records, strict=True)))
            written += len(batch)
        if not written:
            raise FeedError(f"{path}: a binary slot file needs at least one instance")


def _records(
    slot: Slot, batch: list[Mapping[str, Any]], labels: list[str], batch_size: int
) -> list[bytes]:
    """What each instance of a batch stores for one slot."""
    arrays: list[NDArray[Any]] = []
    extents: list[int] = []
    most = _MAX_COUNT - slot.shape.count(-1)
    for instance, label in zip(batch, labels, strict=True):
        try:
            if slot.name not in instance:
                raise ValueError("expected values, found none")
            arrays.append(_as_array(instance[slot.name], slot))
            size, width = arrays[-1].size, slot.width(batch_size) or arrays[0].size
            if not 1 <= size <= most:
                raise ValueError(f"expected from 1 to {most} values, found {size}")
            if slot.is_dense and size != width:
                raise ValueError(f"expected {width} values, found {size}")
            extents = _extents(slot, arrays[-1], len(batch)) if len(arrays) == 1 else extents
        except (ValueError, TypeError, ArithmeticError) as error:
            raise FeedError(f"{label}, slot {slot.name!r}: {error}") from None
    header = np.array(extents, "<u8").tobytes()
    return [(len(extents) + a.size).to_bytes(2, "little") + header + a.tobytes() for a in arrays]


def _as_array(values: Any, slot: Slot) -> NDArray[Any]:
    if slot.is_float:
        if (array := np.asarray(values)).dtype.kind not in "biuf":
            raise ValueError(f"expected numbers, found {array.dtype} values")
        with np.errstate(over="raise"):
            return array.astype("<f4")
    if isinstance(values, np.ndarray) and values.dtype.kind in "biu":
        return values.astype("<u8")
    # As objects, since NumPy would make floats of a list with both large and negative ids.
    ids = np.asarray(values, object)
    for value in ids.flat:
        if not isinstance(value, numbers.Integral) or not -(2**63) <= int(value) < 2**64:
            raise ValueError(f"expected an id from -2^63 to 2^64-1, found {value!r}")
    return np.array([int(value) % 2**64 for value in ids.flat], "<u8").reshape(ids.shape)


def _extents(slot: Slot, first: NDArray[Any], instances: int) -> list[int]:
    """What the -1s of the slot's shape are, for a batch of instances like `first`."""
    if (unknown := slot.shape.count(-1)) == 0:
        return []
    if unknown == 1:
        extent, left_over = divmod(instances * first.size, -math.prod(slot.shape))
        if not left_over:
            return [extent]
    elif first.ndim == len(slot.shape) - 1:
        sizes = list(zip(slot.shape, (instances, *first.shape), strict=True))
        if all(declared in (-1, actual) for declared, actual in sizes):
            return [actual for declared, actual in sizes if declared == -1]
    raise ValueError(f"instances of shape {list(first.shape)} do not fill {list(slot.shape)}")

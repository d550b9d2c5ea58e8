"""The feed that maps binary slot files into memory.

A file has no header. Each slot of each instance is a uint16 count and then its values, float32 or
uint64, little-endian. A used dense slot starts with one uint64 for each -1 in its shape; the count
includes these extents, and those of a batch's first instance give the shape of the whole batch.
"""

from __future__ import annotations

import math
import mmap
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluidjax.data.batching import Batch, make_batch
from fluidjax.data.desc import Slot, pipe_command_of, slots_of
from fluidjax.data.feed import DataFeed, Source
from fluidjax.data.instances import Instances
from fluidjax.data.registry import register_feed
from fluidjax.data.sources import BLOCK_BYTES
from fluidjax.errors import FormatError, UnsupportedError
from fluidjax.formats.data_feed_pb2 import DataFeedDesc
from fluidjax.formats.files import PathLike


@register_feed("MultiSlotFileInstantDataFeed")
class MultiSlotFileInstantDataFeed(DataFeed):
    """Reads the files of `write_binary`. Zeros are kept, and no batch spans two files."""

    def __init__(
        self,
        desc: DataFeedDesc,
        files: PathLike | Iterable[PathLike],
        *,
        allow_trailing_slots: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(desc, files, **options)
        if command := pipe_command_of(desc):
            raise UnsupportedError(
                f"binary files are mapped, so they cannot go through {command!r}"
            )
        if allow_trailing_slots:
            raise UnsupportedError("a binary file has no line ends, so its desc needs every slot")
        self._slots = {slot.name: slot for slot in slots_of(desc)}

    def read_file(self, path: str) -> Iterator[Batch]:
        return (batch for batch, _ in self._read_with_sources(path))

    def _read_with_sources(self, path: str) -> Iterator[tuple[Batch, Source]]:
        size = self.desc.batch_size
        for before, instances, extents in _scan(path, list(self._slots.values()), size):
            for start in range(0, len(instances), size):
                stop = min(start + size, len(instances))
                where = f"{path}, instance {before + start + 1}"
                shapes = self._shapes(instances, start, stop, extents[start].tolist(), where)
                if stop - start == size or not self.drop_last:
                    source = instances, start, stop
                    yield make_batch(*source, self._slots, shapes), source

    def _shapes(
        self, instances: Instances, start: int, stop: int, extents: list[int], where: str
    ) -> dict[str, list[int]]:
        shapes, given = {}, iter(extents)
        for slot in self._slots.values():
            if not slot.shape:
                continue
            shape = [next(given) if size == -1 else size for size in slot.shape]
            if slot.shape[0] == self.desc.batch_size:
                shape[0] = stop - start
            offsets = instances.offsets_of(slot.name)
            if math.prod(shape) != (found := offsets[stop] - offsets[start]):
                raise FormatError(
                    f"{where}, slot {slot.name!r}: expected {math.prod(shape)} values for the "
                    f"shape {shape}, found {found} in the batch; was the file written with "
                    "another batch size?"
                )
            shapes[slot.name] = shape
        return shapes


def _scan(
    path: str, slots: Sequence[Slot], batch_size: int
) -> Iterator[tuple[int, Instances, NDArray[np.uint64]]]:
    """Yield (instances before, instances, their extents), in whole batches but for the last."""
    from fluidjax.data import kernels

    mapping = _map(path)
    data = np.frombuffer(mapping, np.uint8)
    sizes = np.array([slot.dtype.itemsize for slot in slots], np.int64)
    extents = np.array([slot.shape.count(-1) for slot in slots], np.int64)
    columns = [(slot.name, slot.dtype) if slot.is_used else None for slot in slots]
    at, before, wanted = 0, 0, batch_size
    while at < len(data):
        # A slot takes six bytes at least.
        most = min(wanted, (len(data) - at) // (6 * len(slots)) + 1)
        counts = np.empty((most, len(slots)), np.int64)
        rows, fault, end = kernels.measure_binary(data, at, sizes, extents, counts)
        if fault != kernels.NO_FAULT:
            where = f"{path}, instance {before + rows + 1} (byte {end}), slot {slots[fault].name!r}"
            raise FormatError(f"{where}: {_describe_fault(data[end:], slots[fault])}")
        counts = counts[:rows]
        words, shapes = (
            np.empty(counts.sum(), np.uint64),
            np.empty((rows, extents.sum()), np.uint64),
        )
        kernels.scan_binary(data, at, sizes, extents, counts, words, shapes)
        if hasattr(mmap, "MADV_DONTNEED"):  # Pages already read would count as the process's.
            page = at - at % mmap.PAGESIZE
            mapping.madvise(mmap.MADV_DONTNEED, page, end - page)
        yield before, Instances.from_words(words, counts, columns), shapes
        wanted = batch_size * max(BLOCK_BYTES * rows // (end - at) // batch_size, 1)
        at, before = end, before + rows


def _map(path: str) -> mmap.mmap:
    if path.endswith(".gz"):
        raise UnsupportedError(f"{path}: binary files are mapped, so unpack this one first")
    try:
        with open(path, "rb") as file:
            if not os.fstat(file.fileno()).st_size:
                raise FormatError(f"{path}: expected at least one instance, found an empty file")
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise FormatError(f"{path}: cannot read the file: {error.strerror}") from None


def _describe_fault(rest: NDArray[np.uint8], slot: Slot) -> str:
    if len(rest) < 2:
        return "expected a count, found the end of the file"
    count, extents = int.from_bytes(rest[:2].tobytes(), "little"), slot.shape.count(-1)
    if count <= extents:
        return f"expected a count of at least {extents + 1}, found {count}"
    size = 8 * extents + slot.dtype.itemsize * (count - extents)
    return f"expected {size} bytes of values, found {len(rest) - 2} before the end of the file"

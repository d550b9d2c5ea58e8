"""Training data: batches whose order depends on the seed and the epoch alone."""

import contextlib
import copy
import hashlib
import io
import os
from collections.abc import Generator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, cast

import numpy as np

from fluidjax.errors import FeedError
from fluidjax.formats import arrays
from fluidjax.formats.files import PathLike, listing, opened
from fluidjax.parallel import processes
from fluidjax.runtime.tensor import LoDTensor
from fluidjax.values import Ragged, instances

if TYPE_CHECKING:
    from fluidjax.data import DataFeed

Batch: TypeAlias = dict[str, Any]
Pass: TypeAlias = Generator[tuple[Batch, Any], None, None]

BATCH_SIZE = 32


class Data(Protocol):
    """A source of batches.

    Attributes:
        batches_per_epoch: None if only reading them all would tell.
        settings: What a position depends on, fit for JSON.
    """

    batches_per_epoch: int | None
    settings: dict[str, Any]

    def epoch(self, number: int, start: Any = None) -> Pass:
        """Each batch after the position `start`, with the position that follows it."""


def open_data(
    data: "Mapping[str, Any] | PathLike | DataFeed",
    names: Sequence[str],
    batch_size: int | None,
    seed: int | None,
) -> Data:
    """This process's part of the data. Of arrays, only `names` are kept."""
    job = processes.job()
    if isinstance(data, str | os.PathLike):
        data = arrays.read_arrays(data, names)
    if isinstance(data, Mapping):
        keys = [key for key in data if key in names or arrays.owner(key) in names]
        if not (values := arrays.assemble({key: _on_host(key, data[key]) for key in keys}, names)):
            raise FeedError(f"the data has none of {names}, only {listing(map(repr, data))}")
        own = slice(job.index, instances.count(values), job.size)
        values = {name: instances.take(value, own) for name, value in values.items()}
        return Arrays(values, batch_size or BATCH_SIZE, seed)
    if not hasattr(data, "batches"):
        raise FeedError(f"data is arrays by name, a .npz or a feed, not a {type(data).__name__}")
    if batch_size not in (None, data.desc.batch_size):
        raise FeedError(f"the feed has batches of {data.desc.batch_size}. Set that in open_feed")
    if job.size > max(len(data.files), 1):
        raise FeedError(f"{len(data.files)} file(s) cannot be shared among {job.size} processes")
    feed = copy.copy(data)  # shuffling would change the caller's, and so the order of a resumed run
    feed.files = data.files[job.index :: job.size]
    return Slots(feed, seed)


def _on_host(name: str, value: Any) -> Any:
    value = value.load(name) if isinstance(value, LoDTensor) else value
    if isinstance(value, Ragged):
        return value
    with contextlib.suppress(ValueError):
        if (array := np.asarray(value)).dtype.kind not in "OSU":
            return array
    raise FeedError(f"{name!r} is not an array of numbers. Give sequences as a Ragged")


def first_batch(data: Data) -> Batch:
    with contextlib.closing(data.epoch(0)) as batches:
        for batch, _ in batches:
            return batch
    raise FeedError("the data holds no instances")


class Arrays:
    """Values in memory, with the instances along their first axis."""

    def __init__(self, values: Mapping[str, Any], batch_size: int, seed: int | None) -> None:
        self._values, self._size, self._seed = values, batch_size, seed
        self._count = instances.count(values)
        leaves = sorted(arrays.disassemble(values).items())
        self.batches_per_epoch: int | None = -(-self._count // batch_size)
        self.settings: dict[str, Any] = {
            "data": f"{self._count} instances",
            "batch_size": batch_size,
            "data_checksum": _checksum(map(_digest_of_array, leaves)),
        }

    def epoch(self, number: int, start: Any = None) -> Pass:
        order = _order(self._count, self._seed, number)
        for first in range(start or 0, self._count, self._size):
            chosen = order[first : first + self._size]
            batch = {name: instances.take(value, chosen) for name, value in self._values.items()}
            yield batch, first + len(chosen)


class Slots:
    """Slot files. A feed that holds them in memory shuffles instances, and any other files."""

    def __init__(self, feed: "DataFeed", seed: int | None) -> None:
        self._feed, self._seed, self._shuffles = feed, seed, 0
        self.batches_per_epoch: int | None = None
        files = [os.path.basename(path) for path in feed.files]
        desc = copy.deepcopy(feed.desc)
        desc.ClearField("thread_num")  # the batches are the same with any number
        self.settings: dict[str, Any] = {
            "data": files,
            "batch_size": desc.batch_size,
            "data_checksum": _checksum(map(_digest_of_file, feed.files)),
            "desc_checksum": _checksum([desc.SerializeToString(), bytes([feed.drop_last])]),
        }

    def epoch(self, number: int, start: Any = None) -> Pass:
        with self._feed_for(number).batches(start, prefetch=2) as batches:
            for batch in batches:
                yield batch, batches.position

    def _feed_for(self, epoch: int) -> "DataFeed":
        feed = self._feed
        if not hasattr(feed, "shuffle"):
            feed = copy.copy(feed)
            feed.files = [feed.files[i] for i in _order(len(feed.files), self._seed, epoch)]
        elif self._seed is not None:
            # Each shuffle starts from the one before, so a resumed run repeats them all.
            for earlier in range(self._shuffles, epoch + 1):
                feed.shuffle(self._seed << 32 | earlier)
            self._shuffles = max(self._shuffles, epoch + 1)
        return feed


def _checksum(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def _digest_of_array(item: tuple[str, np.ndarray]) -> bytes:
    name, array = item
    digest = hashlib.sha256(f"{name!a} {array.dtype} {array.shape}".encode())
    digest.update(np.ravel(array).view(np.uint8).data)
    return digest.digest()


def _digest_of_file(path: str) -> bytes:
    with opened(Path(path)) as file:
        return hashlib.file_digest(cast(io.BufferedReader, file), "sha256").digest()


def _order(count: int, seed: int | None, epoch: int) -> np.ndarray:
    if seed is None:
        return np.arange(count)
    # NumPy has frozen this generator, so an upgrade between two runs keeps the order.
    return np.random.RandomState([seed, epoch]).permutation(count)

"""Training data: batches whose order depends on the seed and the epoch alone."""

import contextlib
import copy
import functools
import hashlib
import os
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from fluidjax.data.background import Background
from fluidjax.errors import FeedError
from fluidjax.formats import arrays
from fluidjax.formats.files import PathLike, listing
from fluidjax.ir import Program
from fluidjax.parallel import processes
from fluidjax.runtime.tensor import LoDTensor
from fluidjax.spelling import option
from fluidjax.values import Ragged, instances
from fluidjax.values.ragged import rows_like, values_of
from fluidjax.workflows.inputs.columns import Column, digest_of, digest_of_file, pick

if TYPE_CHECKING:
    from fluidjax.data import DataFeed

Batch: TypeAlias = dict[str, Any]
Pass: TypeAlias = Generator[tuple[Batch, Any], None, None]

BATCH_SIZE = 32
_ROWS, _IMAGES = 1024, 16  # in a batch that is not trained on


class Data(Protocol):
    """A source of batches.

    Attributes:
        count: How many instances there are. None if only reading them all would tell.
        batches_per_epoch: Likewise.
    """

    count: int | None
    batches_per_epoch: int | None

    @property
    def settings(self) -> dict[str, Any]:
        """What a position depends on, fit for JSON."""

    def epoch(self, number: int, start: Any = None) -> Pass:
        """Each batch after the position `start`, with the position that follows it."""


def open_data(
    data: "Mapping[str, Any] | PathLike | DataFeed",
    names: Sequence[str],
    batch_size: int | None,
    seed: int | None,
    *,
    whole: bool = False,
) -> Data:
    """This process's part of the data, or the `whole`. Of arrays, only `names` are kept."""
    index, size = (0, 1) if whole else (processes.job().index, processes.job().size)
    if isinstance(data := arrays_in(data, names), Mapping):
        if size > 1:
            own = np.arange(index, instances.count(data), size)
            data = {name: pick(value, own) for name, value in data.items()}
        return Arrays(data, batch_size or BATCH_SIZE, seed)
    if not hasattr(data, "batches"):
        raise FeedError(f"data is arrays by name, a .npz or a feed, not a {type(data).__name__}")
    if batch_size not in (None, data.desc.batch_size):
        raise FeedError(f"the feed has batches of {data.desc.batch_size}. Set that in open_feed")
    if size > max(len(data.files), 1):
        raise FeedError(f"{len(data.files)} file(s) cannot be shared among {size} processes")
    feed = copy.copy(data)  # shuffling would change the caller's, and so the order of a resumed run
    feed.files = data.files[index::size]
    return Slots(feed, seed)


def arrays_in(data: Any, names: Sequence[str]) -> Any:
    """Those of `names` that a mapping or a file holds. Other data is left as it is."""
    if isinstance(data, str | os.PathLike):
        data = arrays.read_arrays(data, names)
    if not isinstance(data, Mapping):
        return data
    keys = [key for key in data if key in names or arrays.owner(key) in names]
    if not (values := arrays.assemble({key: _on_host(key, data[key]) for key in keys}, names)):
        raise FeedError(f"the data has none of {names}, only {listing(map(repr, data))}")
    return values


def in_order(
    data: Any, program: Program, feeds: Sequence[str], label: str, batch_size: int | None = None
) -> Data:
    """All the data, for a model that only runs forwards."""
    if batch_size is None and not hasattr(data, "batches"):
        variables = [program.global_block().vars[name] for name in feeds]
        is_rows = all(len(x.shape) <= 2 and min(x.shape[1:], default=1) > 0 for x in variables)
        batch_size = _ROWS if is_rows and not any(x.lod_level for x in variables) else _IMAGES
    return open_data(data, [*feeds, label], batch_size, None, whole=True)


def labels_in(batch: Mapping[str, Any], label: str) -> Any:
    if label not in batch:
        raise FeedError(f"the data has no {label!r}. Name labels with {option('label')}")
    return batch[label]


def as_fed(
    program: Program, feeds: Sequence[str], batch: Mapping[str, Any], label: str | None = None
) -> Batch:
    """The part of a batch that a program takes, in the shapes that it declares."""
    if lacking := [name for name in feeds if name not in batch]:
        raise FeedError(f"the data lacks {listing(map(repr, lacking))}, which the program needs")
    feed = {}
    for name in feeds:
        variable = program.global_block().vars[name]
        value = feed[name] = instances.as_declared_shape(batch[name], variable.shape)
        if name == label and (dtype := variable.numpy_dtype) is not None and dtype.kind == "f":
            feed[name] = rows_like(value, values_of(value).astype(dtype))  # as 0 and 1
    return feed


def _on_host(name: str, value: Any) -> Any:
    value = value.load(name) if isinstance(value, LoDTensor) else value
    if isinstance(value, Ragged | Column):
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
    """Values in memory or columns on disk, with the instances along their first axis."""

    def __init__(self, values: Mapping[str, Any], batch_size: int, seed: int | None) -> None:
        self._values, self._size, self._seed = values, batch_size, seed
        self._count = instances.count(values)
        self.count: int | None = self._count
        self.batches_per_epoch: int | None = -(-self._count // batch_size)

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        return {
            "data": f"{self._count} instances",
            "batch_size": self._size,
            "data_checksum": checksum_of_arrays(self._values),
        }

    def epoch(self, number: int, start: Any = None) -> Pass:
        batches = self._batches(number, start or 0)
        if not any(isinstance(x, Column) and x.is_slow for x in self._values.values()):
            yield from batches
            return
        with contextlib.closing(Background(batches, 2)) as ahead:
            yield from ahead

    def _batches(self, epoch: int, start: int) -> Pass:
        order = _order(self._count, self._seed, epoch)
        for first in range(start, self._count, self._size):
            chosen = order[first : first + self._size]
            batch = {name: instances.take(value, chosen) for name, value in self._values.items()}
            yield batch, first + len(chosen)


class Slots:
    """Slot files. A feed that holds them in memory shuffles instances, and any other files."""

    def __init__(self, feed: "DataFeed", seed: int | None) -> None:
        self._feed, self._seed, self._shuffles = feed, seed, 0
        self.count: int | None = None
        self.batches_per_epoch: int | None = None
        files = [os.path.basename(path) for path in feed.files]
        desc = copy.deepcopy(feed.desc)
        desc.ClearField("thread_num")  # the batches are the same with any number
        self.settings: dict[str, Any] = {
            "data": files,
            "batch_size": desc.batch_size,
            "data_checksum": _checksum(map(digest_of_file, feed.files)),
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


def checksum_of_arrays(values: Mapping[str, Any]) -> str:
    columns = {name: x for name, x in sorted(values.items()) if isinstance(x, Column)}
    leaves = arrays.disassemble({name: x for name, x in values.items() if name not in columns})
    digests = map(_digest_of_array, sorted(leaves.items()))
    return _checksum([*digests, *(column.digest() for column in columns.values())])


def _checksum(parts: Iterable[bytes]) -> str:
    return digest_of(parts).hex()[:16]


def _digest_of_array(item: tuple[str, np.ndarray]) -> bytes:
    name, array = item
    digest = hashlib.sha256(f"{name!a} {array.dtype} {array.shape}".encode())
    digest.update(np.ravel(array).view(np.uint8).data)
    return digest.digest()


def _order(count: int, seed: int | None, epoch: int) -> np.ndarray:
    if seed is None:
        return np.arange(count)
    # NumPy has frozen this generator, so an upgrade between two runs keeps the order.
    return np.random.RandomState([seed, epoch]).permutation(count)

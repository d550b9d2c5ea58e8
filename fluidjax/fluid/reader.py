"""DataLoader and PyReader: batches from a Python generator or a dataset, read ahead on a thread."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from fluidjax.data.background import Background, closing
from fluidjax.data.feed import Batches
from fluidjax.errors import FluidError
from fluidjax.fluid import mode
from fluidjax.fluid.data_feeder import FeedValueError, Reader, in_groups, snapshots
from fluidjax.fluid.dataloader import BatchSampler, Dataset
from fluidjax.fluid.dataloader.dataset import IterableDataset, default_collate_fn
from fluidjax.fluid.dataset import DatasetBase
from fluidjax.fluid.dygraph.loader import DygraphGeneratorLoader
from fluidjax.fluid.framework import default_main_program
from fluidjax.fluid.layers.io import add_read_op, add_reader
from fluidjax.fluid.places import _current_expected_place
from fluidjax.fluid.reader_decorators import multiprocess_reader
from fluidjax.fluid.reader_queue import ReaderQueue, as_tensors
from fluidjax.ir import Variable
from fluidjax.runtime.tensor import LoDTensor

__all__ = ["DataLoader", "PyReader"]


class DataLoader:
    """Batches of a dataset. The static methods make loaders of other sources.

    Each step of a loader is a list, with a feed for each of its places.

    Args:
        collate_fn: Makes a list of samples into an array for each variable.
        num_workers: How many forked processes take turns at making the batches.
    """

    def __init__(
        self,
        dataset: Dataset,
        feed_list: Sequence[Variable] | None = None,
        places: Any = None,
        return_list: bool = False,
        batch_sampler: BatchSampler | None = None,
        batch_size: int = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None,
    ) -> None:
        if isinstance(dataset, IterableDataset):
            if batch_sampler is not None or shuffle:
                raise FeedValueError("an IterableDataset has no indices to sample or to shuffle")
        elif batch_sampler is None:
            batch_sampler = BatchSampler(dataset, None, shuffle, batch_size, drop_last)
        elif batch_size != 1 or shuffle or drop_last:
            raise FeedValueError("a batch_sampler decides batch_size, shuffle and drop_last itself")
        self.dataset, self.batch_sampler = dataset, batch_sampler
        self.collate_fn, self.worker_init_fn = collate_fn or default_collate_fn, worker_init_fn
        self.batch_size, self.drop_last, self.num_workers = batch_size, drop_last, num_workers
        self._capacity, places = 2 * max(num_workers, 1), places or _current_expected_place()
        self._num_places, self._loader = _count_places(places), None
        if feed_list or mode.tracer or not return_list:
            self._loader = self.from_generator(feed_list, self._capacity, return_list=return_list)
            self._loader.set_batch_generator(self._batches, places)

    def __len__(self) -> int:
        if self.batch_sampler is None:
            raise TypeError("the loader of an IterableDataset has no length")
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[list[Any]]:
        if self._loader is not None:
            return iter(self._loader)
        ahead = Background(as_tensors(self._batches, None), self._capacity)
        return in_groups(ahead, self._num_places, True)

    def __call__(self) -> Iterator[list[Any]]:
        return iter(self)

    def _batches(self) -> Iterable[Any]:
        batches = None if self.batch_sampler is None else list(self.batch_sampler)
        count, dataset = max(self.num_workers, 1), self.dataset

        def samples(worker: int) -> Iterator[list[Any]]:
            if batches is None:
                return in_groups(snapshots(iter(dataset)), self.batch_size, self.drop_last)
            return (list(snapshots(dataset[i] for i in some)) for some in batches[worker::count])

        def share(worker: int) -> Iterator[Any]:
            if self.num_workers and self.worker_init_fn:
                self.worker_init_fn(worker)
            yield from map(self.collate_fn, samples(worker))

        if not self.num_workers:
            return share(0)
        workers = [functools.partial(share, worker) for worker in range(count)]
        return multiprocess_reader(workers, queue_size=2 * count)()

    @staticmethod
    def from_generator(
        feed_list: Sequence[Variable] | None = None,
        capacity: int | None = None,
        use_double_buffer: bool = True,
        iterable: bool = True,
        return_list: bool = False,
        use_multiprocess: bool = False,
        drop_last: bool = True,
    ) -> GeneratorLoader | DygraphGeneratorLoader:
        """A loader that runs a generator `capacity` batches ahead.

        In dygraph mode each step is a list of variables, and only `capacity` matters.

        Args:
            iterable: If false, the program reads for itself, between `start` and `reset`.
            return_list: Whether a feed is a list in the order of `feed_list`, rather than a dict.
            drop_last: Whether to leave out a last step that has no batch for some place.
        """
        if mode.tracer:
            return DygraphGeneratorLoader(capacity)
        return GeneratorLoader(
            feed_list, capacity, use_double_buffer, iterable, return_list, drop_last
        )

    @staticmethod
    def from_dataset(dataset: DatasetBase, places: Any, drop_last: bool = True) -> DatasetLoader:
        """A loader of a dataset's batches. `drop_last` leaves out short batches and steps."""
        return DatasetLoader(dataset, places, drop_last)


class _Loader:
    def __call__(self) -> Self:
        return self

    def __iter__(self) -> Iterator[list[Any]]:
        raise NotImplementedError


class GeneratorLoader(_Loader):
    def __init__(
        self,
        feed_list: Sequence[Variable] | None = None,
        capacity: int | None = None,
        use_double_buffer: bool = True,
        iterable: bool = True,
        return_list: bool = False,
        drop_last: bool = True,
    ) -> None:
        if not feed_list:
            raise FeedValueError("a loader needs a feed_list")
        self.queue, self.iterable = ReaderQueue(feed_list, capacity), iterable
        self._return_list, self._drop_last, self._num_places = return_list, drop_last, 1
        if not iterable:
            block = default_main_program().current_block()
            add_read_op(add_reader(self.queue, block, None, use_double_buffer), feed_list)

    def set_sample_generator(
        self, reader: Reader, batch_size: int, drop_last: bool = True, places: Any = None
    ) -> Self:
        """Take single samples, and batch them."""
        return self.set_sample_list_generator(
            lambda: in_groups(snapshots(reader()), batch_size, drop_last), places
        )

    def set_sample_list_generator(self, reader: Reader, places: Any = None) -> Self:
        """Take lists of samples."""
        self._set_places(places)
        self.queue.set_sample_lists(reader)
        return self

    def set_batch_generator(self, reader: Reader, places: Any = None) -> Self:
        """Take batches: an array or a LoDTensor for each variable."""
        self._set_places(places)
        self.queue.set_batches(reader)
        return self

    def start(self) -> None:
        self._require_iterable(False)
        self.queue.start()

    def reset(self) -> None:
        self._require_iterable(False)
        self.queue.reset()

    def __iter__(self) -> Iterator[list[Any]]:
        self._require_iterable(True)
        return in_groups(self._feeds(self.queue.read_ahead()), self._num_places, self._drop_last)

    def _feeds(self, batches: Background[list[LoDTensor]]) -> Iterator[Any]:
        names = [variable.name for variable in self.queue.variables]
        with closing(batches):
            for batch in batches:
                yield batch if self._return_list else dict(zip(names, batch, strict=True))

    def _set_places(self, places: Any) -> None:
        if self.iterable:
            self._num_places = _count_places(places)

    def _require_iterable(self, iterable: bool) -> None:
        if self.iterable != iterable:
            use = "iterate over it" if self.iterable else "use start() and reset()"
            raise FluidError(f"the loader was made with iterable={self.iterable}, so {use}")


class PyReader(GeneratorLoader):
    """The older name of `DataLoader.from_generator`."""

    def __new__(
        cls, feed_list: Any = None, capacity: int | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        return DygraphGeneratorLoader(capacity) if mode.tracer else super().__new__(cls)

    def decorate_sample_generator(
        self, sample_generator: Reader, batch_size: int, drop_last: bool = True, places: Any = None
    ) -> Self:
        return self.set_sample_generator(sample_generator, batch_size, drop_last, places)

    decorate_sample_list_generator = GeneratorLoader.set_sample_list_generator
    decorate_batch_generator = GeneratorLoader.set_batch_generator


class DatasetLoader(_Loader):
    def __init__(self, dataset: DatasetBase, places: Any, drop_last: bool) -> None:
        if not isinstance(dataset, DatasetBase):
            raise FeedValueError(f"expected a dataset from DatasetFactory, not {dataset!r}")
        self._dataset, self._num_places, self._drop_last = dataset, _count_places(places), drop_last

    def __iter__(self) -> Iterator[list[Any]]:
        feed = self._dataset._feed_for_pass(drop_last=self._drop_last)
        return in_groups(_as_feeds(feed.batches()), self._num_places, self._drop_last)


class _DenseSlot(LoDTensor):
    """Shows the LoD that Fluid leaves on a dense slot. It counts values, so ops never get it."""

    __slots__ = ()

    def load(self, name: str) -> Any:
        return self.data


def _as_feeds(batches: Batches) -> Iterator[dict[str, LoDTensor]]:
    with batches:
        for batch in batches:
            yield {name: _as_tensor(x, batches.offsets_of(name)) for name, x in batch.items()}


def _as_tensor(value: Any, offsets: np.ndarray | None) -> LoDTensor:
    if offsets is None or not isinstance(value, np.ndarray):
        return LoDTensor.holding(value)
    tensor = _DenseSlot.holding(value)
    tensor.set_lod([offsets])
    return tensor


def _count_places(places: Any) -> int:
    if places is None:
        raise FeedValueError("an iterable loader needs places, such as fluid.cpu_places(1)")
    return len(places) if isinstance(places, list | tuple) else 1

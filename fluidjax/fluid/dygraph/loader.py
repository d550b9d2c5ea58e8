"""What `DataLoader.from_generator` makes in dygraph mode."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np

from fluidjax.data.background import Background, closing
from fluidjax.errors import FluidError
from fluidjax.fluid.data_feeder import FeedValueError, Reader, in_groups, snapshots
from fluidjax.fluid.framework.varbase import VarBase
from fluidjax.runtime.tensor import LoDTensor


class DygraphGeneratorLoader:
    """Runs a generator `capacity` batches ahead on a thread, and yields lists of variables."""

    iterable = True

    def __init__(self, capacity: int | None) -> None:
        if not capacity or capacity < 1:
            raise FeedValueError(f"a loader needs a capacity of 1 or more, not {capacity}")
        self._capacity = capacity
        self._source: Reader | None = None

    def set_sample_generator(
        self, reader: Reader, batch_size: int, drop_last: bool = True, places: Any = None
    ) -> Self:
        """Take single samples, and batch them."""
        return self.set_sample_list_generator(
            lambda: in_groups(snapshots(reader()), batch_size, drop_last)
        )

    def set_sample_list_generator(self, reader: Reader, places: Any = None) -> Self:
        """Take lists of samples."""
        return self.set_batch_generator(lambda: _by_field(reader()))

    def set_batch_generator(self, reader: Reader, places: Any = None) -> Self:
        """Take batches: an array or a LoDTensor for each field."""
        if not callable(reader):
            raise FeedValueError(f"expected a function that returns a generator, not {reader!r}")
        self._source = reader
        return self

    # PyReader's names
    def decorate_sample_generator(
        self, sample_generator: Reader, batch_size: int, drop_last: bool = True, places: Any = None
    ) -> Self:
        return self.set_sample_generator(sample_generator, batch_size, drop_last, places)

    decorate_sample_list_generator = set_sample_list_generator
    decorate_batch_generator = set_batch_generator

    def __call__(self) -> Self:
        return self

    def __iter__(self) -> Self:
        if self._source is None:
            raise FluidError("the loader has no source: give it a generator first")
        self._batches = _ahead(self._source, self._capacity)
        return self

    def __next__(self) -> list[VarBase]:
        return next(self._batches)

    next = __next__


def _by_field(lists: Iterable[Any]) -> Iterator[Any]:
    with closing(lists) as lists:
        for samples in lists:
            if len(counts := set(map(len, samples))) > 1:
                raise FeedValueError(f"the samples of a batch have {sorted(counts)} fields")
            yield zip(*samples, strict=True)


def _ahead(source: Reader, capacity: int) -> Iterator[list[VarBase]]:
    def converted() -> Iterator[list[VarBase]]:
        with closing(source()) as batches:
            for batch in batches:
                yield [as_variable(field, number) for number, field in enumerate(batch)]

    with closing(Background(converted(), capacity)) as batches:
        yield from batches


def as_variable(field: Any, number: int) -> VarBase:
    try:
        return VarBase(field if isinstance(field, LoDTensor | VarBase) else np.asarray(field))
    except ValueError as error:
        raise FeedValueError(
            f"field {number} of a batch is not an array of numbers ({error}). Pad sequences of "
            "different lengths"
        ) from None

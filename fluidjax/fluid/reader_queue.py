"""What stands behind a loader or a reader variable: a generator, and the thread that runs it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from fluidjax.data.background import Background, closing
from fluidjax.errors import FluidError
from fluidjax.fluid.data_feeder import DataFeeder, FeedValueError, Reader
from fluidjax.ir import Variable
from fluidjax.ops.readers import EOFException
from fluidjax.runtime.feeds import FeedSpec
from fluidjax.runtime.tensor import LoDTensor
from fluidjax.values import Ragged


class ReaderQueue:
    """Batches for `variables`, made at most `capacity` ahead."""

    def __init__(self, variables: Sequence[Variable], capacity: int | None) -> None:
        if not capacity or capacity < 1:
            raise FeedValueError(f"a reader needs a capacity of 1 or more, not {capacity}")
        self.variables, self._capacity = list(variables), capacity
        self._expected = [
            FeedSpec(v.name, v, strict=v.proto.need_check_feed, check_dims=v.proto.need_check_feed)
            for v in variables
        ]
        self._source: Reader | None = None
        self._running: Background[list[LoDTensor]] | None = None

    def set_batches(self, reader: Reader) -> None:
        if not callable(reader):
            raise FeedValueError(f"expected a function that returns a generator, not {reader!r}")
        self._source = reader

    def set_sample_lists(self, reader: Reader) -> None:
        feeder = DataFeeder(self.variables, None)
        self.set_batches(reader)
        self._source = feeder.decorate_reader(reader, multi_devices=False)

    def read_ahead(self) -> Background[list[LoDTensor]]:
        if self._source is None:
            raise FluidError("the reader has no source: give it a generator first")
        names = [variable.name for variable in self.variables]
        return Background(as_tensors(self._source, names), self._capacity)

    def start(self) -> None:
        self.reset()
        self._running = self.read_ahead()

    def reset(self) -> None:
        if self._running is not None:
            self._running.close()
        self._running = None

    def next_batch(self) -> list[Any]:
        """The values for a `read` op."""
        names = [variable.name for variable in self.variables]
        if self._running is None:
            raise FluidError(f"the reader of {names} is not running: call its start() first")
        if (batch := next(self._running, None)) is None:
            raise EOFException(f"the reader of {names} has no more batches")
        return [one.convert(value) for one, value in zip(self._expected, batch, strict=True)]

    def capacity(self) -> int:
        return self._capacity

    def size(self) -> int:
        """Roughly how many batches are ready."""
        return 0 if self._running is None else min(self._running.ready, self._capacity)


def as_tensors(source: Reader, names: Sequence[str] | None) -> Iterator[list[LoDTensor]]:
    """Without `names`, the first batch says how many fields there are."""
    with closing(source()) as batches:
        for batch in batches:
            names = names or [f"field {number}" for number in range(len(batch))]
            values: Iterable[Any] = map(batch.get, names) if isinstance(batch, dict) else batch
            values = [value for value in values if value is not None]
            if len(values) != len(names):
                raise FeedValueError(
                    f"a batch should have a value for each of {names}, but has {len(values)}"
                )
            yield list(map(_as_tensor, names, values))


def _as_tensor(name: str, value: Any) -> LoDTensor:
    """A copy, since the generator runs ahead and may refill its arrays and tensors."""
    value = LoDTensor.holding(value) if isinstance(value, Ragged) else value
    tensor = LoDTensor()
    if isinstance(value, LoDTensor):
        tensor = type(value)()  # Its class says whether ops get the LoD.
        tensor.set_lod(value.offsets)
    try:
        tensor.set(value)
    except ValueError as error:
        raise FeedValueError(
            f"the batch for {name!r} is not an array ({error}); "
            "for sequences of different lengths, use fluid.create_lod_tensor"
        ) from None
    return tensor

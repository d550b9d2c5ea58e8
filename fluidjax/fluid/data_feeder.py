"""DataFeeder: from lists of samples to the tensors that a program is fed."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fluidjax.data.background import closing
from fluidjax.errors import FeedError
from fluidjax.fluid.argument_checks import *  # noqa: F403
from fluidjax.fluid.framework import default_main_program
from fluidjax.fluid.places import cpu_places, cuda_places
from fluidjax.ir import Program, Variable
from fluidjax.runtime.places import CUDAPlace
from fluidjax.runtime.tensor import LoDTensor

__all__ = ["DataFeeder"]

Reader = Callable[[], Iterable[Any]]
Feed = dict[str, LoDTensor]


class FeedValueError(FeedError, ValueError):
    """A `FeedError` where Fluid raises, and old scripts catch, a `ValueError`."""


class DataFeeder:
    """Turns samples, each with one field for each variable of `feed_list`, into a feed."""

    def __init__(
        self, feed_list: Iterable[Variable | str], place: Any, program: Program | None = None
    ) -> None:
        self._variables = [_resolve(item, program) for item in feed_list]
        self.feed_names = [variable.name for variable in self._variables]
        self.place = place

    def feed(self, iterable: Iterable[Sequence[Any]]) -> Feed:
        samples = list(iterable if isinstance(iterable, list | tuple) else snapshots(iterable))
        for number, sample in enumerate(samples):
            found = len(sample) if hasattr(sample, "__len__") else f"a lone {type(sample).__name__}"
            if found != len(self.feed_names):
                raise FeedValueError(
                    f"sample {number} should have a field for each of {self.feed_names}, "
                    f"but has {found}"
                )
        return {
            variable.name: _stack(variable, [sample[field] for sample in samples])
            for field, variable in enumerate(self._variables)
        }

    def feed_parallel(
        self, iterable: Sequence[Iterable[Sequence[Any]]], num_places: int | None = None
    ) -> Iterator[Feed]:
        """One feed for each place, from as many lists of samples."""
        if len(iterable) != (count := self._count_places(num_places)):
            raise FeedValueError(f"{count} places need as many batches, not {len(iterable)}")
        return map(self.feed, iterable)

    def decorate_reader(
        self,
        reader: Reader,
        multi_devices: bool,
        num_places: int | None = None,
        drop_last: bool = True,
    ) -> Reader:
        """A reader of feeds or, with `multi_devices`, of lists of one feed for each place."""

        def feeds() -> Iterator[Feed]:
            for samples in reader():
                yield self.feed(samples)

        def feed_lists() -> Iterator[list[Feed]]:
            count = self._count_places(num_places)
            for group in in_groups(feeds(), count, drop_last):
                if len(group) < count:
                    raise FeedValueError(f"{len(group)} batches are left over for {count} places")
                yield group

        return feed_lists if multi_devices else feeds

    def _count_places(self, given: int | None) -> int:
        if given is not None:
            return int(given)
        return len(cuda_places() if isinstance(self.place, CUDAPlace) else cpu_places())


def snapshots(samples: Iterable[Any]) -> Iterator[Any]:
    """The samples with their arrays copied, since a generator may refill one for the next."""
    with closing(samples) as samples:
        for sample in samples:
            if isinstance(sample, list | tuple):
                yield [copy.copy(field) for field in sample]
            else:
                yield copy.copy(sample)


def in_groups(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    if size < 1:
        raise FeedValueError(f"a batch or a list of places must have a size of 1 or more: {size}")
    with closing(items) as items:
        while (group := list(itertools.islice(items, size))) and not (
            drop_last and len(group) < size
        ):
            yield group


def _resolve(item: Variable | str, program: Program | None) -> Variable:
    if isinstance(item, Variable):
        return item
    if not isinstance(item, str):
        raise TypeError(f"feed_list takes variables or their names, not {item!r}")
    if (variable := (program or default_main_program()).global_block().find_var(item)) is None:
        raise FeedValueError(f"the program has no variable {item!r}")
    return variable


def _stack(variable: Variable, fields: Any) -> LoDTensor:
    lengths, shape = [], variable.shape
    try:
        for level in range(variable.lod_level, 0, -1):
            lengths.append([len(sequence) for sequence in fields])
            filled = [sequence for sequence in fields if len(sequence)]
            if level == 1 and filled and all(isinstance(rows, np.ndarray) for rows in filled):
                fields = np.concatenate(filled, dtype=variable.numpy_dtype, casting="unsafe")
            else:
                fields = list(itertools.chain.from_iterable(filled))
        array = np.array(fields, variable.numpy_dtype)
        if shape and array.ndim != len(shape) and shape.count(-1) <= 1:
            array = array.reshape(shape)
    except (ValueError, TypeError, OverflowError) as error:
        raise FeedValueError(
            f"the samples do not fit {variable.name!r} ({variable.numpy_dtype}, shape "
            f"{list(shape)}, lod_level {variable.lod_level}): {error}"
        ) from None
    tensor = LoDTensor.holding(array)
    tensor.set_recursive_sequence_lengths(lengths)
    return tensor

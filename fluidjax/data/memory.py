"""The feed that holds its instances in memory, and so can shuffle and merge them."""

from __future__ import annotations

import itertools
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fluidjax.data.background import Background, chain_in_parallel
from fluidjax.data.batching import make_batch
from fluidjax.data.desc import pipe_command_of, slots_of
from fluidjax.data.feed import DataFeed, Step
from fluidjax.data.instances import CONTENT, INSTANCE_ID, LOGKEY, Indices, Instances
from fluidjax.data.merging import merge_by_id
from fluidjax.data.positions import Checksum
from fluidjax.data.registry import register_feed
from fluidjax.data.sources import read_blocks
from fluidjax.data.text import IdOverflow, TextParser
from fluidjax.errors import FeedError
from fluidjax.formats.data_feed_pb2 import DataFeedDesc
from fluidjax.formats.files import PathLike


@register_feed("MultiSlotInMemoryDataFeed")
class MultiSlotInMemoryDataFeed(DataFeed):
    """Reads text files into memory when first needed. Sparse slots lose their zeros.

    Args:
        parse_ins_id, parse_content, parse_logkey: Which of these start each line, in this order,
            each written as `1 <token>`.
        seed: Decides the shuffles that are given no seed of their own.
        id_overflow, allow_trailing_slots: As for `MultiSlotDataFeed`.
    """

    _instances: Instances | None
    # A checksum of the shuffles and merges so far.
    _history: int
    # For each shuffled slot, the instance whose values each instance now has.
    _donors: dict[str, Indices]

    def __init__(
        self,
        desc: DataFeedDesc,
        files: PathLike | Iterable[PathLike],
        *,
        parse_ins_id: bool = False,
        parse_content: bool = False,
        parse_logkey: bool = False,
        seed: int | np.random.Generator = 0,
        id_overflow: IdOverflow = "raise",
        allow_trailing_slots: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(desc, files, **options)
        slots = slots_of(desc)
        wanted = {INSTANCE_ID: parse_ins_id, CONTENT: parse_content, LOGKEY: parse_logkey}
        prefixes = [name for name, is_parsed in wanted.items() if is_parsed]
        self._slots = {slot.name: slot for slot in slots if slot.is_used}
        self._parser = TextParser(
            slots,
            desc.batch_size,
            prefixes,
            drop_zeros=True,
            id_overflow=id_overflow,
            allow_trailing_slots=allow_trailing_slots,
        )
        self._random = np.random.default_rng(seed)
        self._loading: Background[Instances] | None = None
        self._replace(None)

    @property
    def instances(self) -> Instances:
        """The instances in their present order, loaded if need be. They can be replaced."""
        if self._instances is None:
            loading, self._loading = self._loading or self._read_all(), None
            (self._instances,) = loading
        return self._instances

    @instances.setter
    def instances(self, instances: Instances) -> None:
        self.release()
        self._replace(instances)

    def load(self) -> None:
        """Read the files, or wait for `preload`. Does nothing if they are in memory."""
        _ = self.instances

    def preload(self) -> None:
        """Start reading the files in the background."""
        if self._instances is None and self._loading is None:
            self._loading = Background(self._read_all(), 1)

    def release(self) -> None:
        """Free the instances, and stop any `preload`."""
        if self._loading is not None:
            self._loading.close()
        self._loading = None
        self._replace(None)

    def shuffle(self, seed: int | None = None) -> None:
        """Permute the instances, from their present order."""
        self._reorder(self._generator(seed).permutation(len(self.instances)))

    def shuffle_slots(self, names: Iterable[str], seed: int | None = None) -> None:
        """Give each instance another's values in these slots, to see how much they matter.

        Each call first undoes the one before, so an empty list restores the data.
        """
        names = list(names)
        if unknown := [name for name in names if name not in self._slots]:
            raise FeedError(f"cannot shuffle {unknown}: the slots are {list(self._slots)}")
        instances, rows = self.instances, np.arange(len(self.instances))
        donors = self._generator(seed).permutation(rows)
        undoing = {name: np.argsort(given) for name, given in self._donors.items()}
        sources = undoing | {name: undoing.get(name, rows)[donors] for name in names}
        self._instances = instances.take(rows, sources)
        self._donors = dict.fromkeys(names, donors)

    def merge_by_id(self, size: int = 2) -> int:
        """Merge the lines that share an id, and return how many lines were dropped.

        An id must have exactly `size` lines (any number, if 0), and each sparse slot may be filled
        in only one of them. A dense slot takes the last line where it is not all zero.
        """
        if INSTANCE_ID not in self.instances.columns:
            raise FeedError("merging by id needs the ids: set parse_ins_id before loading")
        merged, dropped = merge_by_id(self.instances, self._slots.values(), size)
        self._replace(merged, zlib.crc32(b"merged", self._history))
        return dropped

    def _replace(self, instances: Instances | None, history: int = 0) -> None:
        self._instances, self._history, self._donors = instances, history, {}

    def _reorder(self, order: Indices) -> None:
        donors = {name: np.argsort(order)[given[order]] for name, given in self._donors.items()}
        self._replace(self.instances.take(order), zlib.crc32(order.tobytes(), self._history))
        self._donors = donors

    def _generator(self, seed: int | None) -> np.random.Generator:
        return self._random if seed is None else np.random.default_rng(seed)

    def _read_all(self) -> Iterator[Instances]:
        command = pipe_command_of(self.desc)
        sources = [self._parser.parse(read_blocks(path, command), path) for path in self.files]
        # Not a method: a thread that held the feed would keep it from ever being dropped.
        return _joined(self._parser.empty(), chain_in_parallel(sources, self.threads, sys.maxsize))

    def _fingerprint(self) -> int:
        return super()._fingerprint() ^ self._history

    def _checksum(self) -> Checksum:
        instances = self.instances
        return lambda file: instances.checksum

    def _steps(self, file: int, offset: int) -> Iterator[Step]:
        total, size = len(self.instances), self.desc.batch_size
        if offset > total:
            raise FeedError(f"the feed has {total} instances, but the position is after {offset}")
        edges = [*range(offset, total, size), total]
        return self._cut(self.instances, edges[:-1] if self.drop_last and total % size else edges)

    def _cut(self, instances: Instances, edges: Sequence[int]) -> Iterator[Step]:
        for start, stop in itertools.pairwise(edges):
            batch = make_batch(instances, start, stop, self._slots)
            yield Step(batch, 0, stop, (instances, start, stop))


def _joined(empty: Instances, parts: Iterable[Instances]) -> Iterator[Instances]:
    yield Instances.concatenate([empty, *parts])

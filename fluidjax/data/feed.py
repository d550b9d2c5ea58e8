"""What every data feed shares: files, shards, positions and prefetching."""

from __future__ import annotations

import copy
import itertools
import os
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from fluidjax.data.background import Background, chain_in_parallel, closing
from fluidjax.data.batching import Batch
from fluidjax.data.desc import pipe_command_of
from fluidjax.data.device import sender
from fluidjax.data.instances import CONTENT, INSTANCE_ID, Indices, Instances
from fluidjax.data.positions import Checksum, FileChecksum, Position, starting_position
from fluidjax.data.sources import check_exists
from fluidjax.errors import FeedError, FormatError
from fluidjax.formats.data_feed_pb2 import DataFeedDesc
from fluidjax.formats.files import PathLike

_BATCHES_AHEAD = 16

# The instances that a batch was cut from, and where it starts and stops in them.
Source = tuple[Instances, int, int]


class Step(NamedTuple):
    """A batch, and where the next one starts. What `offset` counts is up to the feed."""

    batch: Batch
    file: int
    offset: int
    source: Source | None = None


class DataFeed:
    """An iterable of batches: dicts from slot names to NumPy arrays and `Ragged` values.

    A feed of your own needs only `read_file`, and `register_feed` to be found by name.

    Args:
        desc: The slots, the batch size and the pipe command.
        files: The files, which are read in this order whatever the number of threads.
        threads: How many files are read at once. By default the desc's `thread_num`, or 1.
        shard: `(index, count)` keeps every `count`-th file, starting with file `index`.
        drop_last: Whether to leave out batches that are short.
    """

    def __init__(
        self,
        desc: DataFeedDesc,
        files: PathLike | Iterable[PathLike],
        *,
        threads: int | None = None,
        shard: tuple[int, int] = (0, 1),
        drop_last: bool = False,
    ) -> None:
        self.desc = copy.deepcopy(desc)
        self.threads = max(desc.thread_num, 1) if threads is None else threads
        self.drop_last = drop_last
        if desc.batch_size < 1:
            raise FormatError(f"the desc's batch_size must be at least 1, not {desc.batch_size}")
        if self.threads < 1:
            raise FeedError(f"a feed needs at least 1 thread, not {threads}")
        paths = [files] if isinstance(files, str | os.PathLike) else list(files)
        index, count = shard
        if not 0 <= index < count:
            raise FeedError(f"a shard is (index, count) with 0 <= index < count, not {shard}")
        if count > max(len(paths), 1):
            raise FeedError(f"{len(paths)} file(s) cannot be shared among {count} processes")
        self.files = [os.fspath(path) for path in paths[index::count]]
        for path in self.files:
            check_exists(path)

    def read_file(self, path: str) -> Iterable[Batch]:
        """The batches of one file. This runs on a reader thread."""
        raise NotImplementedError(f"{type(self).__name__} does not read a file on its own")

    def __iter__(self) -> Iterator[Batch]:
        return self.batches()

    def batches(
        self,
        start: Mapping[str, int] | None = None,
        *,
        transform: Callable[[Batch], Batch] | None = None,
        device: Any = None,
        prefetch: int | None = None,
    ) -> Batches:
        """Make one pass.

        Args:
            start: The `position` of an earlier pass over the same data, to carry on from.
            transform: Applied to each batch on the host, such as `pad`.
            device: A JAX device or sharding to put each batch on.
            prefetch: How many batches a thread gets ready ahead: 2 with a device, otherwise 0.
        """
        checksum = self._checksum()
        position = starting_position(start, self._fingerprint(), checksum)
        stages = [stage for stage in (transform, device is not None and sender(device)) if stage]
        steps: Iterator[Step] = _staged(self._steps(position["file"], position["offset"]), stages)
        if depth := 2 * (device is not None) if prefetch is None else prefetch:
            steps = Background(steps, depth)
        return Batches(steps, position, checksum)

    def _read_with_sources(self, path: str) -> Iterator[tuple[Batch, Source | None]]:
        with closing(self.read_file(path)) as batches:
            # Copies, since `read_file` runs ahead and may reuse its buffers.
            yield from ((copy.deepcopy(batch), None) for batch in batches)

    def _steps(self, file: int, offset: int) -> Iterator[Step]:
        def steps_of(index: int) -> Iterator[Step]:
            with closing(self._read_with_sources(self.files[index])) as batches:
                steps = (Step(b, index, done, at) for done, (b, at) in enumerate(batches, 1))
                yield from itertools.islice(steps, offset if index == file else 0, None)

        sources = map(steps_of, range(file, len(self.files)))
        return chain_in_parallel(sources, self.threads, _BATCHES_AHEAD)

    def _fingerprint(self) -> int:
        """Tells apart data on which one position would mean different things."""
        names = [self.desc.name, str(self.desc.batch_size), *map(os.path.basename, self.files)]
        return zlib.crc32(os.fsencode("/".join(names)))

    def _checksum(self) -> Checksum:
        return FileChecksum(self.files, pipe_command_of(self.desc))


class Batches:
    """One pass over a feed. Closing or dropping it stops its threads and child processes."""

    def __init__(self, steps: Iterator[Step], start: Position, checksum: Checksum) -> None:
        self._steps, self._start, self._checksum = steps, start, checksum
        self._last = Step({}, start["file"], start["offset"])

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        self._last = next(self._steps)
        return self._last.batch

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with closing(self._steps):
            pass

    @property
    def position(self) -> Position:
        """Where the next batch starts, fit for JSON. Batches read ahead do not count."""
        _, file, offset, _ = self._last
        content = self._checksum(file)
        content = -1 if content is None else content  # No data has that sum.
        return {**self._start, "file": file, "offset": offset, "content": content}

    @property
    def ids(self) -> list[str]:
        """The instance ids of the last batch, if the feed parses them."""
        return self._texts(INSTANCE_ID)

    @property
    def contents(self) -> list[str]:
        """The contents of the last batch, if the feed parses them."""
        return self._texts(CONTENT)

    def offsets_of(self, slot: str) -> Indices | None:
        """Where each instance's values start in a slot of the last batch, dense or sparse."""
        if self._last.source is None or slot not in self._last.source[0].columns:
            return None
        instances, start, stop = self._last.source
        offsets = instances.offsets_of(slot)[start : stop + 1]
        return offsets - offsets[:1]

    def _texts(self, column: str) -> list[str]:
        if self._last.source is None or column not in self._last.source[0].columns:
            return []
        instances, start, stop = self._last.source
        return instances.slice(start, stop).texts(column)


def _staged(
    steps: Iterable[Step], stages: list[Callable[[Batch], Batch]]
) -> Generator[Step, None, None]:
    with closing(steps) as steps:
        for step in steps:
            for stage in stages:
                step = step._replace(batch=stage(step.batch))
            yield step

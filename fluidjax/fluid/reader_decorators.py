"""`paddle.reader`. A reader is a function that returns an iterable of samples."""

import collections
import contextlib
import itertools
import multiprocessing
import multiprocessing.connection
import os
import pickle
import random
import signal
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from fluidjax.data.background import Background, closing
from fluidjax.fluid.data_feeder import Reader, in_groups

__all__ = [
    "ComposeNotAligned", "batch", "buffered", "cache", "chain", "compose", "firstn", "map_readers",
    "multiprocess_reader", "shuffle", "xmap_readers",
]  # fmt: skip

_SECONDS_TO_END = 1


class ComposeNotAligned(ValueError):
    """Readers that are read side by side have different lengths."""


def batch(reader: Reader, batch_size: int, drop_last: bool = False) -> Reader:
    """Lists of `batch_size` samples. The last may be shorter, unless it is dropped."""
    if (size := int(batch_size)) <= 0:
        raise ValueError(f"batch_size must be positive, not {batch_size}")
    return lambda: in_groups(reader(), size, drop_last)


def shuffle(reader: Reader, buf_size: int) -> Reader:
    """The samples, shuffled `buf_size` at a time by Python's `random`."""

    def shuffled() -> Iterator[Any]:
        for chunk in in_groups(reader(), max(int(buf_size), 1), drop_last=False):
            random.shuffle(chunk)
            yield from chunk

    return shuffled


def cache(reader: Reader) -> Reader:
    """The samples, read now and kept in memory."""
    samples = list(reader())
    return lambda: iter(samples)


def map_readers(func: Callable[..., Any], *readers: Reader) -> Reader:
    """`func` of one sample from each reader."""
    return lambda: map(func, *(reader() for reader in readers))


def chain(*readers: Reader) -> Reader:
    """One reader after another."""
    return lambda: itertools.chain.from_iterable(reader() for reader in readers)


def firstn(reader: Reader, n: int) -> Reader:
    """The first `n` samples."""
    return lambda: itertools.islice(reader(), n if n >= 0 else None)


def compose(*readers: Reader, check_alignment: bool = True) -> Reader:
    """The readers side by side, with the fields of their samples in one tuple."""

    def composed() -> Iterator[tuple[Any, ...]]:
        ended = object()
        for row in itertools.zip_longest(*(reader() for reader in readers), fillvalue=ended):
            if short := [index for index, sample in enumerate(row) if sample is ended]:
                if check_alignment:
                    raise ComposeNotAligned(f"reader {short[0]} ended before the others")
                return
            yield tuple(field for x in row for field in (x if isinstance(x, tuple) else [x]))

    return composed


def buffered(reader: Reader, size: int) -> Reader:
    """The samples, read up to `size` ahead on a thread."""
    return lambda: Background(reader(), max(size, 1))


def xmap_readers(
    mapper: Callable[[Any], Any],
    reader: Reader,
    process_num: int,
    buffer_size: int,
    order: bool = False,
) -> Reader:
    """`mapper` of each sample, computed ahead on `process_num` threads, and always in order."""

    def mapped() -> Iterator[Any]:
        pool = ThreadPoolExecutor(process_num)
        tasks: Iterable[Future[Any]] = (pool.submit(mapper, sample) for sample in reader())
        try:
            with closing(Background(tasks, max(buffer_size, process_num))) as ahead:
                yield from (task.result() for task in ahead)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    return mapped


def _end_with_children(*_: Any) -> None:
    for child in multiprocessing.active_children():
        child.kill()
    os._exit(0)


def _send_all(reader: Reader, pipe: Any, ahead: int) -> None:
    """Send each sample in a tuple; then an empty one, or the text of an error."""
    # A daemon ends with its parent, but may start no process, as a reader with a pool does.
    multiprocessing.current_process().daemon = False
    signal.signal(signal.SIGTERM, _end_with_children)
    try:
        # Pickled at once, since the reader runs ahead and may refill its arrays.
        for message in Background((pickle.dumps((sample,)) for sample in reader()), ahead):
            pipe.send_bytes(message)
        pipe.send(())
    except Exception:
        pipe.send(traceback.format_exc())


@contextlib.contextmanager
def _forked(reader: Reader, ahead: int) -> Iterator[Any]:
    # Readers are closures, which only a fork can take along.
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_send_all, args=(reader, theirs, ahead), daemon=True)
    with theirs, warnings.catch_warnings():
        # JAX warns of any fork, but only a child that uses JAX can deadlock.
        warnings.filterwarnings("ignore", message=".*fork")
        process.start()
    try:
        yield ours
    finally:
        process.terminate()
        process.join(_SECONDS_TO_END)
        process.kill()
        process.join()
        ours.close()


def multiprocess_reader(
    readers: Sequence[Reader], use_pipe: bool = True, queue_size: int = 1000
) -> Reader:
    """Samples from readers in a process each: in turn or, without `use_pipe`, as they come."""
    if not readers:
        raise ValueError("multiprocess_reader needs at least one reader")

    def received(pipes: collections.deque[Any]) -> Iterator[Any]:
        while pipes:
            ready = pipes if use_pipe else multiprocessing.connection.wait(pipes)
            pipes.remove(pipe := next(pipe for pipe in pipes if pipe in ready))
            try:
                message = pipe.recv()
            except EOFError:
                message = "its process died"
            if isinstance(message, str):
                raise ValueError(f"a reader of multiprocess_reader failed: {message}")
            if message:
                pipes.append(pipe)
                yield message[0]

    def merged() -> Iterator[Any]:
        with contextlib.ExitStack() as stack:
            ahead = max(queue_size // len(readers), 1)
            pipes = [stack.enter_context(_forked(reader, ahead)) for reader in readers]
            yield from received(collections.deque(pipes))

    return merged

"""Iterators that run ahead on a thread, and stop when they are closed or dropped."""

from __future__ import annotations

import collections
import contextlib
import itertools
import queue
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class _Cancelled(Exception):
    """Unwinds a worker whose results nobody wants."""


class _Worker(threading.Thread):
    def __init__(self, items: Iterable[Any], depth: int) -> None:
        super().__init__(name="fluidjax-reader", daemon=True)
        self.items = items
        self.results: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        self.room = threading.Semaphore(depth)
        self.cancelled = False
        self.interrupts: list[Callable[[], None]] = []

    def run(self) -> None:
        try:
            with closing(self.items) as items:
                while self.room.acquire() and not self.cancelled:
                    self.results.put((next(items), None))
            raise _Cancelled
        except BaseException as error:
            self.results.put((None, error))
        finally:
            del self.items

    def cancel(self) -> None:
        self.cancelled = True
        self.room.release()
        for interrupt in list(self.interrupts):
            interrupt()

    def stop(self) -> None:
        self.cancel()
        # The garbage collector may run this on the worker itself.
        if self is not threading.current_thread():
            self.join()


@contextlib.contextmanager
def closing(items: Iterable[T]) -> Iterator[Iterator[T]]:
    """Iterate over `items`, and close the iterator afterwards if it can be closed."""
    iterator = iter(items)
    try:
        yield iterator
    finally:
        getattr(iterator, "close", lambda: None)()


@contextlib.contextmanager
def on_cancel(interrupt: Callable[[], None]) -> Iterator[None]:
    """Name what unblocks the enclosed code, should it be on a worker that gets cancelled."""
    worker = threading.current_thread()
    if not isinstance(worker, _Worker):
        yield
        return
    worker.interrupts.append(interrupt)
    try:
        if worker.cancelled:
            raise _Cancelled
        yield
    finally:
        worker.interrupts.remove(interrupt)


class Background(Generic[T]):
    """Yields `items`, computed at most `depth` ahead. Their errors are raised in their turn."""

    def __init__(self, items: Iterable[T], depth: int) -> None:
        self._worker = _Worker(items, depth)
        self._worker.start()
        self._stop = weakref.finalize(self, self._worker.stop)

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        if not self._stop.alive:
            raise StopIteration
        item: T
        with on_cancel(self._worker.cancel):
            item, error = self._worker.results.get()
        if error is not None:
            self.close()
            raise error
        self._worker.room.release()
        return item

    @property
    def ready(self) -> int:
        return self._worker.results.qsize()

    def close(self) -> None:
        self._stop()


def chain_in_parallel(
    sources: Iterable[Iterable[T]], threads: int, depth: int
) -> Generator[T, None, None]:
    """Like `itertools.chain`, with `threads` of the sources running ahead at a time."""
    waiting = iter(sources)
    running: collections.deque[Background[T]] = collections.deque()
    try:
        while True:
            for source in itertools.islice(waiting, threads - len(running)):
                running.append(Background(source, depth))
            if not running:
                return
            yield from running[0]
            running.popleft()
    finally:
        for background in running:
            background.close()

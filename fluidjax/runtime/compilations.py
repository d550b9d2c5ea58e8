"""Compiling in threads of its own, so that no answer, Ctrl-C or exit has to wait for XLA."""

import atexit
import concurrent.futures
import contextlib
import ctypes
import platform
import threading
from collections.abc import Callable, Iterator
from typing import Any

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_one_at_a_time = threading.Semaphore()
_running: set["Compilation"] = set()


class Compilation:
    """The result of `build`, which starts once no other is running, or when it is needed."""

    def __init__(self, build: Callable[[], Any]) -> None:
        self._build: Callable[[], Any] | None = build
        self._started = threading.Lock()
        self._future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        self._result: Any = None

    def start(self) -> None:
        def in_turn() -> None:
            with _one_at_a_time:
                self._run()

        threading.Thread(target=in_turn, name="fluidjax compiler", daemon=True).start()

    def result(self) -> Any:
        if self._result is None:
            if not self._started.locked():
                threading.Thread(target=self._run, name="fluidjax compiler", daemon=True).start()
            self._result = self._future.result()
        return self._result

    def _run(self) -> None:
        if self._started.acquire(blocking=False) and (build := self._build):
            self._build = None
            _running.add(self)
            try:
                with _parked_at_exit():
                    self._future.set_result(build())
            except BaseException as error:
                self._future.set_exception(error)
            finally:
                _running.discard(self)


@contextlib.contextmanager
def _parked_at_exit() -> Iterator[None]:
    """Before 3.14, a finalising Python ends other threads by unwinding them, which aborts in XLA.

    A cleanup handler that is not on the stack runs before any unwinding, and this one sleeps.
    """
    if not _glibc:
        yield
        return
    handler = (ctypes.c_void_p * 4)()
    _glibc._pthread_cleanup_push(handler, _glibc.sleep, ctypes.c_void_p(2**30))
    try:
        yield
    finally:
        _glibc._pthread_cleanup_pop(handler, 0)


@atexit.register
def _skip_destructors() -> None:
    """C++'s would pull XLA's tables from under a compilation. Python's own clean-up still runs."""
    _one_at_a_time.acquire(blocking=False)
    if _running and _glibc:
        # Handlers run last first, and get the exit status.
        _glibc.on_exit(_glibc._exit, None)
        _glibc.on_exit(_glibc.fcloseall, None)

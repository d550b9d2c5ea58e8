"""Compiling in threads of its own, so that no answer, Ctrl-C or exit has to wait for XLA."""

import atexit
import concurrent.futures
import ctypes
import sys
import threading
from collections.abc import Callable
from typing import Any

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
                self._future.set_result(build())
            except BaseException as error:
                self._future.set_exception(error)
            finally:
                _running.discard(self)


@atexit.register
def _skip_destructors() -> None:
    """C++'s would pull XLA's tables from under a compilation. Python's own clean-up still runs."""
    _one_at_a_time.acquire(blocking=False)
    libc = ctypes.CDLL(None) if _running and sys.platform == "linux" else None
    if libc is not None and hasattr(libc, "on_exit"):
        # Handlers run last first, and get the exit status.
        libc.on_exit(libc._exit, None)
        libc.on_exit(libc.fcloseall, None)

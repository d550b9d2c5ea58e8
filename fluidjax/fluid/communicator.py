"""The Communicator, which in Fluid sends an asynchronous trainer's gradients in the background."""

from typing import Any

__all__ = ["Communicator"]


class Communicator:
    """Each step exchanges its own gradients, so this has only to say whether it was started."""

    def __init__(self, program: Any, *settings: Any, **more: Any) -> None:
        self._is_running = False

    def start(self) -> None:
        self._is_running = True

    def stop(self) -> None:
        self._is_running = False

    def is_running(self) -> bool:
        return self._is_running

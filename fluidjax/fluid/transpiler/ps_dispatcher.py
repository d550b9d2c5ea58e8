"""Ways of dealing variables out to servers. The servers hold nothing, so the choice is idle."""

import zlib
from collections.abc import Sequence
from typing import Any

__all__ = ["HashName", "RoundRobin"]


class PSDispatcher:
    def __init__(self, pserver_endpoints: Sequence[str]) -> None:
        self.eps, self._dealt = pserver_endpoints, 0

    def reset(self) -> None:
        self._dealt = 0


class RoundRobin(PSDispatcher):
    def dispatch(self, varlist: Sequence[Any]) -> list[str]:
        first, self._dealt = self._dealt, self._dealt + len(varlist)
        return [self.eps[turn % len(self.eps)] for turn in range(first, self._dealt)]


class HashName(PSDispatcher):
    def dispatch(self, varlist: Sequence[Any]) -> list[str]:
        return [self.eps[zlib.crc32(var.name.encode()) % len(self.eps)] for var in varlist]

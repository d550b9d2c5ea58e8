"""Arrays that may be too large to hold, and are read some rows at a time."""

import abc
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

PIECE_BYTES = 2**23


class Piecewise(abc.ABC):
    """Passes for an array, at the price of being read whole. `x[start:stop]` reads only that.

    Attributes:
        origin: If two processes have the same one, their values are equal.
    """

    def __init__(self, shape: tuple[int, ...], dtype: Any, origin: str | None = None) -> None:
        self.shape, self.dtype, self.origin = shape, np.dtype(dtype), origin

    @abc.abstractmethod
    def _read(self, start: int, stop: int) -> np.ndarray: ...

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        if start >= stop:
            return np.empty((0, *self.shape[1:]), self.dtype)
        return self._read(start, stop)

    @property
    def piece_rows(self) -> int:
        return max(PIECE_BYTES // max(math.prod(self.shape[1:]) * self.dtype.itemsize, 1), 1)

    def pieces(self) -> Iterator[np.ndarray]:
        each = self.piece_rows
        return (self[start : start + each] for start in range(0, self.shape[0], each))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        whole, start = np.empty(self.shape, dtype or self.dtype), 0
        for piece in self.pieces():
            whole[start : start + len(piece)] = piece
            start += len(piece)
        return whole

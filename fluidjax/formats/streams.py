"""Reading a binary file that may lie about its sizes."""

import io
import math
import struct
from typing import Any, BinaryIO

import numpy as np

from fluidjax.errors import FormatError
from fluidjax.native.functions import aligned_empty


class Stream:
    """The rest of a seekable file. Nothing is allocated until the file is known to fill it."""

    def __init__(self, file: BinaryIO, source: str) -> None:
        self.file, self.source = file, source
        start = file.tell()
        self.remaining = file.seek(0, io.SEEK_END) - start
        file.seek(start)

    def read(self, size: int) -> bytes:
        self.require(size)
        data = self.file.read(size)
        self._advance(len(data), size)
        return data

    def number(self, layout: str) -> Any:
        return struct.unpack(layout, self.read(struct.calcsize(layout)))[0]

    def line(self) -> bytes:
        line = self.file.readline()
        self.remaining -= len(line)
        if not line.endswith(b"\n"):
            self.require(1)
        return line[:-1]

    def array(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        self.require(math.prod(shape) * np.dtype(dtype).itemsize)
        array = aligned_empty(shape, np.dtype(dtype))
        filled = self.file.readinto(bytes_of(array).data)  # type: ignore[attr-defined]
        self._advance(filled, array.nbytes)
        return array

    def require(self, size: int) -> None:
        if size > self.remaining:
            raise FormatError(
                f"{self.source} is truncated: it should go on for {size:,} more bytes, and "
                f"{self.remaining:,} are left. Copy or download it again"
            )

    def _advance(self, filled: int, size: int) -> None:
        if filled != size:
            raise FormatError(f"{self.source} shrank while it was being read")
        self.remaining -= size


def bytes_of(array: np.ndarray) -> np.ndarray:
    """The elements in row-major order: a view, if `array` is already laid out that way."""
    return np.asarray(array, array.dtype.newbyteorder("="), order="C").reshape(-1).view(np.uint8)

"""The tensors that go into a predictor and come out."""

import enum
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluidjax.errors import FeedError, FluidError
from fluidjax.runtime.tensor import LoDTensor


class PaddleDType(enum.IntEnum):
    """An element type."""

    FLOAT32 = 0
    INT64 = 1
    INT32 = 2
    UINT8 = 3
    INT8 = 4
    FLOAT16 = 5
    BOOL = 6
    FLOAT64 = 7


def _type_of(array: Any) -> PaddleDType:
    if array.dtype.name.upper() not in PaddleDType.__members__:
        raise FeedError(f"a predictor's tensors cannot hold {array.dtype}")
    return PaddleDType[array.dtype.name.upper()]


class PaddleBuf:
    """Bytes, from a number of them, an array, or a list that is taken as float32."""

    def __init__(self, data: Any = 0) -> None:
        self.reset(np.zeros(data, np.uint8) if isinstance(data, int) else data)

    def reset(self, data: Any) -> None:
        array = data if isinstance(data, np.ndarray) else np.asarray(data, np.float32)
        self._bytes: bytes | memoryview = array.tobytes()

    def resize(self, length: int) -> None:
        """Make room for at least `length` bytes."""
        self._bytes = bytes(self._bytes).ljust(length, b"\0")

    def length(self) -> int:
        return len(self._bytes)

    def empty(self) -> bool:
        return not self._bytes

    def tolist(self, dtype: str) -> Any:
        return np.frombuffer(self._bytes, dtype).tolist()

    def float_data(self) -> Any:
        return self.tolist("float32")

    def int32_data(self) -> Any:
        return self.tolist("int32")

    def int64_data(self) -> Any:
        return self.tolist("int64")


class PaddleTensor:
    """A buffer with a `dtype`, a `shape`, a `name`, and a `lod` of offsets."""

    def __init__(
        self, data: Any = None, name: str = "", lod: Sequence[Sequence[int]] = (), copy: bool = True
    ) -> None:
        array = np.zeros(0, np.float32) if data is None else np.asarray(data)
        self.name, self.lod = name, [list(level) for level in lod]
        self.data, self.dtype = PaddleBuf(array), _type_of(array)
        if not copy:
            self.data._bytes = array.ravel().view(np.uint8).data
        self.shape = [] if data is None else list(array.shape)

    def as_ndarray(self) -> np.ndarray:
        dtype, size = np.dtype(self.dtype.name.lower()), math.prod(self.shape)
        if size * dtype.itemsize != self.data.length():
            raise FeedError(
                f"the PaddleTensor {self.name!r} is {dtype}{list(self.shape)}, which takes "
                f"{size * dtype.itemsize} bytes, but its data has {self.data.length()}"
            )
        return np.frombuffer(self.data._bytes, dtype).reshape(self.shape).copy()


class ZeroCopyTensor:
    """A handle on one of a predictor's inputs or outputs, good for any number of runs."""

    def __init__(self, name: str) -> None:
        self._name, self._tensor = name, LoDTensor()
        self._shape: list[int] = []

    def name(self) -> str:
        return self._name

    def reshape(self, shape: Sequence[int]) -> None:
        """Announce a shape. As in Paddle, that of the array copied in is what counts."""
        self._shape = list(shape)

    def shape(self) -> list[int]:
        return self._tensor.shape() if self._tensor._is_initialized() else self._shape

    def type(self) -> PaddleDType:
        return _type_of(self._filled().data)

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        self._tensor.set_lod(lod)

    def lod(self) -> list[list[int]]:
        return self._tensor.lod()

    def copy_from_cpu(self, data: Any) -> None:
        self._hold(np.array(data))

    def share_external_data(self, data: Any) -> None:
        """Have each run read what the tensor or array `data` holds by then."""
        if isinstance(data, LoDTensor):
            self._tensor = data
        else:
            self._hold(np.asarray(data))

    def copy_to_cpu(self) -> np.ndarray:
        return np.array(self._filled())

    def _hold(self, array: np.ndarray) -> None:
        # A new tensor, since the present one may be the user's.
        lod, self._tensor = self.lod(), LoDTensor.holding(array)
        self._tensor.set_lod(lod)

    def _filled(self) -> LoDTensor:
        if not self._tensor._is_initialized():
            raise FluidError(
                f"{self._name!r} holds nothing yet: an input needs copy_from_cpu, an output a run"
            )
        return self._tensor

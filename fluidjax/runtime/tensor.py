"""LoDTensor: the mutable box in which Fluid's users feed, fetch and keep values."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from fluidjax.errors import FeedError
from fluidjax.ir.program import dtype_code
from fluidjax.runtime.places import CPUPlace, CUDAPlace, gpu_numbers, gpus
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.tagged import StrayLoD, untag


class LoDTensor:
    """An array and its LoD, which may be set in either order.

    Attributes:
        data: The array. In a scope it may also be sparse rows, a tensor array or a reader.
        device: Where an executor put `data`, or None if none has.
        lock: That of its scope, if it has one.
    """

    __slots__ = ("data", "device", "lock", "offsets")

    def __init__(self, recursive_sequence_lengths: Sequence[Sequence[int]] = ()) -> None:
        self.data: Any = None
        self.device: Any = None
        self.lock: Callable[[], Any] = contextlib.nullcontext
        self.set_recursive_sequence_lengths(recursive_sequence_lengths)

    @classmethod
    def holding(cls, value: Any) -> LoDTensor:
        tensor = cls()
        tensor.store(value)
        return tensor

    def store(self, value: Any, device: Any = None) -> None:
        """Take a value as ops produce it."""
        self.offsets: list[np.ndarray] = []
        if isinstance(value, StrayLoD):
            self.set_lod(jax.device_get(value.owner).lod())
        elif isinstance(value, Ragged):
            exact = jax.device_get(value).trimmed()
            self.set_lod(exact.offsets)
            value, device = exact.values, None
        self.data, self.device = untag(value), device

    def load(self, name: str) -> Any:
        """The value as ops take it. `name` is for errors."""
        if not self.offsets or self.data is None:
            return self.data
        try:
            return Ragged.from_offsets(np.asarray(self.data), self.offsets)
        except FeedError as error:
            raise FeedError(f"{name!r}: {error}") from None

    def set(self, array: Any, place: Any = None, zero_copy: bool = False) -> None:
        """Take a copy of `array`. The executor decides where it lives."""
        with self.lock():
            self.data, self.device = np.array(array), None

    def lod(self) -> list[list[int]]:
        return [level.tolist() for level in self.offsets]

    def set_lod(self, lod: Sequence[Any]) -> None:
        self.offsets = [np.array(level, np.int64) for level in lod]
        self.device = None

    def recursive_sequence_lengths(self) -> list[list[int]]:
        return [np.diff(level).tolist() for level in self.offsets]

    def set_recursive_sequence_lengths(self, lengths: Sequence[Sequence[int]]) -> None:
        self.set_lod([[0, *itertools.accumulate(level)] for level in lengths])

    def has_valid_recursive_sequence_lengths(self) -> bool:
        try:
            self.load("")
        except FeedError:
            return False
        return True

    def shape(self) -> list[int]:
        return [] if self.data is None else list(self.data.shape)

    def _is_initialized(self) -> bool:
        return self.data is not None

    _get_dims = shape

    def _dtype(self) -> int:
        return dtype_code(self.data.dtype)

    def _place(self) -> CPUPlace | CUDAPlace:
        on_gpu = self.device is not None and self.device.platform == "gpu"
        return CUDAPlace(gpu_numbers()[gpus().index(self.device)]) if on_gpu else CPUPlace()

    def _clear(self) -> None:
        with self.lock():
            self.store(None)

    def _get_float_element(self, index: int) -> float:
        return float(np.array(self).flat[index])

    _get_double_element = _get_float_element

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.data is None:  # As in Fluid. PaddleSlim copies every variable, set or not.
            return np.zeros(0, dtype)
        # Always a copy: a live view would stop the next step from updating the buffer in place.
        with self.lock():
            return np.array(self.data, dtype)

    def __getstate__(self) -> tuple[Any, Any]:
        return np.array(self) if hasattr(self.data, "__array__") else self.data, self.lod()

    def __setstate__(self, state: tuple[Any, Any]) -> None:
        self.data, self.lock = state[0], contextlib.nullcontext
        self.set_lod(state[1])

    def __repr__(self) -> str:
        return f"LoDTensor(lod={self.lod()}, data={self.data!r})"


class SelectedRows:
    """Some rows of a table, as Fluid's users see a sparse gradient."""

    def __init__(self, rows: Sequence[int] = (), height: int = 0) -> None:
        self._rows, self._height, self._tensor = list(rows), height, LoDTensor()

    @classmethod
    def holding(cls, sparse: SparseRows) -> SelectedRows:
        real = np.asarray(sparse.rows) < sparse.height
        selected = cls(np.asarray(sparse.rows)[real].tolist(), sparse.height)
        selected.get_tensor().set(np.asarray(sparse.values)[real])
        return selected

    def load(self, name: str) -> SparseRows:
        rows: Any = np.asarray(self._rows, np.int64)
        if (outside := rows[(rows < 0) | (rows >= self._height)]).size:
            raise FeedError(f"{name!r}: row {outside[0]} is outside a table of {self._height}")
        return SparseRows(rows, self._tensor.data, self._height)

    def rows(self) -> list[int]:
        return list(self._rows)

    def set_rows(self, rows: Sequence[int]) -> None:
        self._rows = list(rows)

    def height(self) -> int:
        return self._height

    def set_height(self, height: int) -> None:
        self._height = height

    def get_tensor(self) -> LoDTensor:
        return self._tensor


class Rows(np.ndarray[Any, Any]):
    """The rows of a ragged result, with the LoD that says whose they are."""

    _lod: Sequence[Sequence[int]] = ()

    @classmethod
    def of(cls, value: Ragged) -> np.ndarray:
        tensor = to_user(value, return_numpy=False)
        rows: Rows = tensor.data.view(cls)
        rows._lod = tensor.lod()
        return rows if rows._lod else np.asarray(rows)

    def lod(self) -> list[list[int]]:
        """Fluid's offsets, for each level. An array made from this one has none."""
        return [list(level) for level in self._lod]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]


def to_user(value: Any, return_numpy: bool) -> Any:
    """A fetched value as users get it: their own copy, without padding."""
    if isinstance(value, jax.Array | np.ndarray) and return_numpy:
        return np.array(value)
    if isinstance(value, SparseRows):
        return SelectedRows.holding(value)
    if value is None or hasattr(value, "unstacked"):
        items = jax.device_get(value).unstacked() if value else []
        return [to_user(item, return_numpy) for item in items]
    tensor = LoDTensor.holding(value)
    tensor.data = np.array(tensor.data)
    return tensor.data if return_numpy else tensor

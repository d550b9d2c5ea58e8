"""What eager ops read and write: immutable values, and the tensors that hold one at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from fluidjax.numpy_tier.rules.table import frozen
from fluidjax.runtime.ownership import FairLock
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.tagged import untag

# Ops from all threads go into one trace, one at a time.
LOCK = FairLock()


class Form(NamedTuple):
    """All that is known of a value before it has been computed.

    Attributes:
        rows: For sparse rows, how many there are.
        is_regular: Whether the form says all about the sizes, which for ragged rows it does not.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    rows: int | None
    is_float: bool
    is_regular: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape if self.rows is None else (self.rows, *self.shape[1:]))

    def made_of(self, array: Callable[[tuple[int, ...], Any], Any]) -> Any:
        """A regular value of this form, from a function of a shape and a dtype."""
        if self.rows is None:
            return array(self.shape, self.dtype)
        values = array((self.rows, *self.shape[1:]), self.dtype)
        return SparseRows(array((self.rows,), np.int64), values, self.shape[0])


@functools.lru_cache(maxsize=4096)
def _form(
    shape: tuple[int, ...], dtype: Any, rows: int | None = None, regular: bool = True
) -> Form:
    return Form(shape, dtype, rows, dtype.kind not in "biu", regular)


@functools.lru_cache(maxsize=1024)
def zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that take no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


class Value:
    """One result of an op, or an array from outside. Nothing changes it while anyone can see it.

    Attributes:
        data: None until it has been computed.
        trace: The last trace that wrote or read it, where it has the place `number`.
    """

    __slots__ = ("__weakref__", "data", "form", "number", "trace")

    def __init__(self, data: Any, form: Form, trace: Any = None, number: int = 0) -> None:
        self.data, self.form, self.trace, self.number = data, form, trace, number

    @staticmethod
    def of(data: Any) -> Value:
        """Take over an array, ragged rows or sparse rows."""
        if type(data) is np.ndarray:
            data.setflags(write=False)
            return Value(data, _form(data.shape, data.dtype))
        if data is None:
            return NOTHING
        data = untag(data)
        if isinstance(data, Ragged) and not isinstance(data.values, jax.core.Tracer):
            data = data.trimmed() if data.offsets else data.trimmed().values
        data = jax.tree.map(lambda x: x if isinstance(x, jax.Array) else frozen(x), data)
        if isinstance(data, SparseRows):
            count, *width = data.values.shape
            return Value(data, _form((data.height, *width), data.values.dtype, count))
        array = data.values if isinstance(data, Ragged) else data
        return Value(data, _form(array.shape, array.dtype, None, array is data))

    def settle(self) -> None:
        """End the trace that writes this value, if that is still open."""
        if self.trace is not None:
            with LOCK():
                self.trace.settle(self.number)

    def on_host(self) -> Any:
        """The data, which must have been computed, in read-only NumPy arrays."""
        data = self.data
        return data if type(data) is np.ndarray else jax.tree.map(frozen, data)

    def read(self) -> Any:
        self.settle()
        return self.on_host()


NOTHING = Value(None, Form((), np.dtype(bool), None, False, False))


class Tensor:
    """A box for a value, with its place on the tape.

    Attributes:
        origin: The recorded call that made the value, and which of its results that is.
        cotangent: The gradient that the last backward pass to come this way left.
        stops: Whether gradients stop here. Unless the user `chose`, an op may switch that off.
        is_weight: Whether gradients end here even after an op has written it, as a clip may.
    """

    current: Value = NOTHING
    origin: tuple[Any, int] | None = None
    cotangent: Value = NOTHING
    stops: bool = True
    chose: bool = False
    is_weight: bool = False

    def __init__(self, current: Value = NOTHING) -> None:
        self.current = current

"""What Python took for numbers, where a program knows them only when it runs."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fluidjax.fluid.framework import Variable, dtype_is_floating
from fluidjax.fluid.layers import nn, tensor


def is_number(x: Any) -> bool:
    return isinstance(x, numbers.Real | np.bool_)


def _promoting(name: str) -> Callable[[Number, Any], Any]:
    def method(self: Number, other: Any) -> Any:
        is_variable = isinstance(other, Variable)
        is_float = dtype_is_floating(other.dtype) if is_variable else isinstance(other, float)
        x: Variable = self
        if (is_float or "truediv" in name) and not dtype_is_floating(self.dtype):
            x = tensor.cast(self, other.dtype if is_variable and is_float else "float32")
        result = getattr(Variable, name)(x, other)
        is_number = isinstance(other, Number) or not is_variable
        return Number.of(result) if is_number and isinstance(result, Variable) else result

    return method


class Number(Variable):
    """A variable that becomes a float beside one, where any other would truncate the float."""

    @classmethod
    def of(cls, x: Variable) -> Number:
        number = object.__new__(cls)
        vars(number).update(vars(x))
        return number

    def __getitem__(self, item: Any) -> Variable:
        return Number.of(super().__getitem__(item))

    def __neg__(self) -> Variable:
        return Number.of(super().__neg__())


_OPERATORS = "add radd sub rsub mul rmul truediv rtruediv pow rpow floordiv mod eq ne lt le gt ge"
for _name in _OPERATORS.split():
    setattr(Number, f"__{_name}__", _promoting(f"__{_name}__"))


def _staged(operation: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def method(self: Size, other: Any) -> Any:
        if not isinstance(other, int):
            return getattr(int, f"__{'r' * reflected}{operation.__name__}__")(self, other)
        left, right = (other, self) if reflected else (self, other)
        value = operation(int(left), int(right))
        return Size(value, lambda: operation(as_variable(left), as_variable(right)))

    return method


class Size(int):
    """A tensor's size, or a sum or a product of some.

    Python sees that of the example. As a shape or as the bound of a loop, it is measured anew.
    """

    measure: Callable[[], Variable]

    def __new__(cls, value: int, measure: Callable[[], Variable]) -> Size:
        size = super().__new__(cls, value)
        size.measure = measure
        return size

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)

    __add__, __radd__ = _staged(operator.add), _staged(operator.add, True)
    __sub__, __rsub__ = _staged(operator.sub), _staged(operator.sub, True)
    __mul__, __rmul__ = _staged(operator.mul), _staged(operator.mul, True)
    __floordiv__ = _staged(operator.floordiv)


def sizes_of(x: Variable) -> list[Any]:
    def size(axis: int, value: int) -> Any:
        def measure() -> Variable:
            return Number.of(nn.shape(x)[axis])

        return Size(value, measure) if value >= 0 else measure()

    return [size(axis, value) for axis, value in enumerate(x.shape)]


def as_variable(x: Any, like: Any = None) -> Variable:
    """A variable for a number. `like` is the number or the variable that may take its place."""
    if isinstance(x, Variable):
        return x
    if isinstance(like, Variable):
        dtype, shape = like.dtype, like.shape if min(like.shape, default=-1) >= 0 else [1]
    else:
        kind = np.array([x, x if like is None else like]).dtype.kind
        dtype, shape = {"b": "bool", "f": "float32"}.get(kind, "int64"), [1]  # type: ignore[assignment]
    if isinstance(x, Size):
        return Number.of(tensor.cast(x.measure(), dtype))
    constant = tensor.fill_constant(shape, dtype, x)
    constant.stop_gradient = False
    return (
        Number.of(constant)
        if isinstance(like, Number) or not isinstance(like, Variable)
        else constant
    )

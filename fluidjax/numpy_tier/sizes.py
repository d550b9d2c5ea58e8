"""Sizes that stay open in a trace, with guards that say for which other sizes the trace holds.

`jax.export`'s symbolic dimensions answer `==` with False where they cannot tell, so a trace may
take the wrong branch in silence. A `Size` has a value, answers from that, and notes the answer.
"""

from __future__ import annotations

import math
import operator
import sys
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend import core

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "**": operator.pow},
    **{"/": operator.truediv, "//": operator.floordiv, "%": operator.mod},
    **{"==": operator.eq, "<": operator.lt, "<=": operator.le},
}
_IDENTITIES = {"+": 0, "-": 0, "*": 1, "//": 1}

size_p = core.Primitive("size")
size_p.def_abstract_eval(lambda *, size: jax.typeof(size.value))


class Guards:
    """The arithmetic and the comparisons of one trace, as lines of Python in their order.

    Attributes:
        thread: The one that is tracing, until it has finished.
    """

    def __init__(self) -> None:
        self.thread: int | None = threading.get_ident()
        self.lines: list[str] = []
        self._sizes: dict[str, Size] = {}
        self._required: set[str] = set()

    def open(self, expression: str, value: int) -> Any:
        """A size that `expression` gives. JAX treats 0 and 1 apart, so it must be neither."""
        size = self.define(expression, value)
        self.require(f"{size.name} > 1")
        size.at_least = 2
        return size

    def fixed(self, expression: str, value: int) -> int:
        self.require(f"{expression} == {value}")
        return value

    def define(self, expression: str, value: float) -> Size:
        if expression not in self._sizes:
            size = self._sizes[expression] = Size(self, f"s{len(self._sizes)}", value)
            self.lines.append(f"{size.name} = {expression}")
        return self._sizes[expression]

    def require(self, condition: str) -> None:
        if condition not in self._required:
            self._required.add(condition)
            self.lines.append(f"if not ({condition}): return None")


def _arithmetic(symbol: str, reflected: bool = False) -> Callable[[Size, Any], Any]:
    def method(self: Size, other: Any) -> Any:
        other = other.item() if isinstance(other, np.integer) else other
        if not _is_number(other):
            if not isinstance(other, jax.Array | np.ndarray | np.generic):
                return NotImplemented
            # NumPy arithmetic stays in NumPy, as it would with an int.
            mine = self.dimension_as_value() if isinstance(other, jax.Array) else self.fixed()
            return _OPERATORS[symbol](*((other, mine) if reflected else (mine, other)))
        is_identity = type(other) is int and _IDENTITIES.get(symbol) == other
        if is_identity and (not reflected or symbol in "+*"):
            return self
        left, right = (other, self) if reflected else (self, other)
        value = _OPERATORS[symbol](value_of(left), value_of(right))
        return self.guards.define(f"{_spelt(left)} {symbol} {_spelt(right)}", value)

    return method


def _comparison(symbol: str, reflected: bool = False) -> Callable[[Size, Any], Any]:
    def method(self: Size, other: Any) -> Any:
        other = other.item() if isinstance(other, np.number) else other
        if isinstance(other, np.ndarray):
            return _OPERATORS[symbol](
                *((other, self.fixed()) if reflected else (self.fixed(), other))
            )
        # JAX's caches hold the sizes of other traces, and compare keys whose hashes differ.
        is_ours = self.guards.thread == threading.get_ident() and _is_number(other)
        if not is_ours or getattr(other, "guards", self.guards) is not self.guards:
            return NotImplemented
        left, right = (other, self) if reflected else (self, other)
        answer = _OPERATORS[symbol](value_of(left), value_of(right))
        if other is not self and (isinstance(other, Size) or other >= self.at_least):
            self.guards.require(f"{'not ' * (not answer)}{_spelt(left)} {symbol} {_spelt(right)}")
        return answer

    return method


class Size:
    """A number made from the inputs' sizes. JAX takes it for a dimension."""

    __slots__ = ("at_least", "guards", "name", "value")
    __array_ufunc__ = None

    def __init__(self, guards: Guards, name: str, value: Any) -> None:
        self.guards, self.name, self.value, self.at_least = guards, name, value, -math.inf

    __add__, __radd__ = _arithmetic("+"), _arithmetic("+", True)
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", True)
    __mul__, __rmul__ = _arithmetic("*"), _arithmetic("*", True)
    __pow__, __rpow__ = _arithmetic("**"), _arithmetic("**", True)
    __mod__, __rmod__ = _arithmetic("%"), _arithmetic("%", True)
    __truediv__, __rtruediv__ = _arithmetic("/"), _arithmetic("/", True)
    __floordiv__, __rfloordiv__ = _arithmetic("//"), _arithmetic("//", True)
    __eq__ = _comparison("==")
    __lt__, __gt__ = _comparison("<"), _comparison("<", True)
    __le__, __ge__ = _comparison("<="), _comparison("<=", True)

    def __hash__(self) -> int:
        # Not that of the number, or JAX's caches would hand this trace's results to another.
        return hash((id(self.guards), self.value))

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return self._call(abs, self)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def max(self, other: Any) -> Any:
        return self if self >= other else other

    def min(self, other: Any) -> Any:
        return self if self <= other else other

    rmax, rmin = max, min

    def _call(self, function: Callable[..., Any], *numbers: Any) -> Size:
        text = f"{function.__name__}({', '.join(map(_spelt, numbers))})"
        return self.guards.define(text, function(*map(value_of, numbers)))

    def fixed(self) -> Any:
        """The number itself. The trace then holds for no other."""
        return self.guards.fixed(self.name, self.value)

    def __index__(self) -> int:
        # JAX's core asks only to learn whether it is a constant, and indexing has another way.
        frame = sys._getframe(1)
        module, function = frame.f_globals["__name__"], frame.f_code.co_name
        if module == "jax._src.core" or (
            module.endswith(".numpy.indexing") and "slice" in function
        ):
            raise TypeError(f"{self!r} is open")
        return operator.index(self.fixed())

    def __int__(self) -> int:
        return int(self.fixed())

    def __float__(self) -> float:
        return float(self.fixed())

    def __format__(self, specification: str) -> str:
        return format(self.fixed(), specification)

    def bit_length(self) -> int:
        bits: int = self.value.bit_length()
        self.guards.require(f"{self.name}.bit_length() == {bits}")
        return bits

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(self.value)

    def dimension_as_value(self) -> jax.Array:
        return size_p.bind(size=self)  # type: ignore[no-any-return]

    __jax_array__ = dimension_as_value

    def __repr__(self) -> str:
        return self.name


# As an argument of a jitted function, such as `jnp.minimum`, a size is its value.
jax.tree_util.register_pytree_node(
    Size, lambda size: ([size.dimension_as_value()], None), lambda _, values: values[0]
)


def _is_number(x: Any) -> bool:
    return isinstance(x, Size | int | float) and not isinstance(x, np.generic)


def _spelt(x: Any) -> str:
    if isinstance(x, Size):
        return x.name
    return f"({x!r})" if math.isfinite(x) else f"float('{x}')"


def value_of(x: Any) -> Any:
    return x.value if isinstance(x, Size) else x


def same_shape(a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
    """`a == b`, for a choice that is safe either way when they differ, and so needs no guard."""
    return tuple(map(value_of, a)) == tuple(map(value_of, b)) and a == b

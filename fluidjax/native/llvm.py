"""Writing LLVM IR as Python: running a function's body on `Value`s records its instructions."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import functools
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fluidjax.native.machine import lanes

INT, FLOAT, BOOL, POINTER = "i64", "float", "i1", "ptr"


@dataclasses.dataclass
class Writer:
    """One function in the making.

    Attributes:
        calls: The other functions of ours that it needs.
    """

    declarations: dict[str, None] = dataclasses.field(default_factory=dict)
    stack: list[str] = dataclasses.field(default_factory=list)
    lines: list[str] = dataclasses.field(default_factory=list)
    calls: list[Any] = dataclasses.field(default_factory=list)
    numbers: Iterator[int] = dataclasses.field(default_factory=itertools.count)


writer: contextvars.ContextVar[Writer] = contextvars.ContextVar("writer")


def do(instruction: str) -> None:
    writer.get().lines.append(instruction)


def _fresh() -> str:
    return f"v{next(writer.get().numbers)}"


def emit(kind: str, instruction: str) -> Value:
    do(f"%{(name := _fresh())} = {instruction}")
    return Value(kind, f"%{name}")


def vector_of(element: str = FLOAT) -> str:
    return f"<{lanes()} x {element}>"


def _is_vector(kind: str) -> bool:
    return kind.startswith("<")


def _element(kind: str) -> str:
    return kind.split()[-1].rstrip(">")


def as_value(x: Any, kind: str | None = None) -> Value:
    """A Python number as a constant, or a scalar spread over a vector, if `kind` is one."""
    if isinstance(x, Value):
        return splat(x) if kind and _is_vector(kind) and not _is_vector(x.kind) else x
    kind = kind or (FLOAT if isinstance(x, float) else INT)
    if _is_vector(kind):
        return Value(kind, f"splat ({as_value(x, _element(kind))})")
    text = f"0x{struct.pack('>d', np.float32(x)).hex()}" if kind == FLOAT else str(int(x))
    return Value(kind, text)


def _alike(*xs: Any) -> list[Value]:
    kinds = [x.kind for x in xs if isinstance(x, Value)]
    return [as_value(x, max(kinds, key=_is_vector, default=None)) for x in xs]


def _binary(on_integers: str, on_floats: str = "", reflected: bool = False) -> Callable[..., Value]:
    def method(self: Value, other: Any) -> Value:
        x, y = _alike(other, self) if reflected else _alike(self, other)
        name, kind = on_floats if _element(x.kind) == FLOAT else on_integers, x.kind
        if "cmp" in name:
            kind = vector_of(BOOL) if _is_vector(kind) else BOOL
        return emit(kind, f"{name} {x}, {y.text}")

    return method


class Value:
    """A number or a vector in a register."""

    def __init__(self, kind: str, text: str) -> None:
        self.kind, self.text = kind, text

    def __str__(self) -> str:
        return f"{self.kind} {self.text}"

    __add__ = __radd__ = _binary("add", "fadd contract")
    __mul__ = __rmul__ = _binary("mul", "fmul contract")
    __sub__, __rsub__ = _binary("sub", "fsub contract"), _binary("sub", "fsub contract", True)
    __truediv__, __rtruediv__ = _binary("", "fdiv"), _binary("", "fdiv", True)
    # Only what is not negative is divided.
    __floordiv__, __mod__ = _binary("udiv"), _binary("urem")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("lshr")
    __lt__, __le__ = _binary("icmp slt", "fcmp olt"), _binary("icmp sle", "fcmp ole")
    __gt__, __ge__ = _binary("icmp sgt", "fcmp ogt"), _binary("icmp sge", "fcmp oge")
    __eq__: Callable[..., Any] = _binary("icmp eq", "fcmp oeq")
    __ne__: Callable[..., Any] = _binary("icmp ne", "fcmp une")
    is_index_of = _binary("icmp ult")

    def __bool__(self) -> bool:
        raise TypeError("a value is not known until the code runs: use `when`")

    def cast(self, how: str, kind: str) -> Value:
        return emit(kind, f"{how} {self} to {kind}")


def select(condition: Value, yes: Any, no: Any) -> Any:
    if isinstance(yes, Pointer):
        return Pointer(select(condition, yes.address, no.address), yes.element)
    yes, no = _alike(yes, no)
    return emit(yes.kind, f"select {condition}, {yes}, {no}")


def minimum(x: Any, bound: Any) -> Any:
    """NaN in `x` stays NaN."""
    return select(x > bound, bound, x)


def maximum(x: Any, bound: Any) -> Any:
    return select(x < bound, bound, x)


def larger(x: Any, y: Any) -> Any:
    """NaN if either is."""
    return select(x != x, x, maximum(y, x))


def filled(x: float) -> Value:
    return as_value(x, vector_of())


def across_lanes(combine: Callable[[Any, Any], Value], x: Value) -> Value:
    """A reduction, with the result in every lane."""
    for bit in range(lanes().bit_length() - 1):
        x = combine(x, shuffle(x, x, [lane ^ 1 << bit for lane in range(lanes())]))
    return x


def splat(x: Value) -> Value:
    kind = vector_of(x.kind)
    first = emit(kind, f"insertelement {kind} poison, {x}, i64 0")
    return shuffle(first, first, [0] * lanes())


def shuffle(x: Value, y: Value, order: Sequence[int]) -> Value:
    listed = ", ".join(f"i32 {index}" for index in order)
    return emit(x.kind, f"shufflevector {x}, {y}, {vector_of('i32')} <{listed}>")


def lane_numbers() -> Value:
    return Value(vector_of("i32"), f"<{', '.join(f'i32 {n}' for n in range(lanes()))}>")


def first_lanes(count: Value) -> Value:
    """A mask. `count` may be more than a vector has, or negative."""
    mask: Value = lane_numbers() < minimum(count, lanes()).cast("trunc", "i32")
    return mask


def call(name: str, result: str, *arguments: Any) -> Value:
    """Call an intrinsic, or a function of the C library's or ours."""
    values = [x.address if isinstance(x, Pointer) else as_value(x) for x in arguments]
    writer.get().declarations[f"declare {result} @{name}({', '.join(x.kind for x in values)})"] = (
        None
    )
    instruction = f"call {result} @{name}({', '.join(map(str, values))})"
    if result != "void":
        return emit(result, instruction)
    do(instruction)
    return Value(result, "")


def intrinsic(name: str, x: Value, *others: Any) -> Value:
    """One that takes and gives vectors of floats."""
    return call(f"llvm.{name}.v{lanes()}f32", x.kind, *_alike(x, *others))


def int32(x: int) -> Value:
    return as_value(x, "i32")


@dataclasses.dataclass(frozen=True)
class Pointer:
    """An array's address. It counts in elements."""

    address: Value
    element: str = FLOAT

    def __add__(self, offset: Any) -> Pointer:
        moved = f"getelementptr {self.element}, {self.address}, {as_value(offset)}"
        return Pointer(emit(POINTER, moved), self.element)

    def __getitem__(self, index: Any) -> Any:
        value = emit(self.element, f"load {self.element}, {(self + index).address}")
        return Pointer(value) if self.element == POINTER else value

    def __setitem__(self, index: Any, x: Any) -> None:
        x = x.address if isinstance(x, Pointer) else as_value(x, self.element)
        do(f"store {x}, {(self + index).address}")

    def to(self, element: str) -> Pointer:
        return Pointer(self.address, element)

    def is_set(self) -> Value:
        return emit(BOOL, f"icmp ne {self.address}, null")

    def load(self, mask: Value | None = None) -> Value:
        """A vector. Lanes outside the mask are not read, and are 0."""
        kind = vector_of()
        if mask is None:
            return emit(kind, f"load {kind}, {self.address}, align 4")
        name = f"llvm.masked.load.v{lanes()}f32.p0"
        return call(name, kind, self, int32(4), mask, as_value(0, kind))

    def store(self, x: Value, mask: Value | None = None) -> None:
        if mask is None:
            do(f"store {x}, {self.address}, align 4")
        else:
            store_all([(self, x)], mask)

    def prefetch(self) -> None:
        """Into the second-level cache. The address need not be valid."""
        call("llvm.prefetch.p0", "void", self, int32(0), int32(2), int32(1))

    def atomic_load(self) -> Value:
        return emit(INT, f"load atomic i64, {self.address} seq_cst, align 8")

    def atomic(self, operation: str, x: Any) -> Value:
        """`add` to the integer here, or `xchg` it. Returns what it was."""
        return emit(INT, f"atomicrmw {operation} {self.address}, {as_value(x)} seq_cst")


NULL = Pointer(Value(POINTER, "null"))


def store_all(stores: Sequence[tuple[Pointer, Value]], mask: Value) -> None:
    """AVX2's masked store takes AMD a dozen cycles, so whole vectors go round it."""
    is_whole = mask.cast("bitcast", f"i{lanes()}") == -1 if lanes() < 16 else as_value(0, BOOL)
    _branch(is_whole, whole := _fresh(), partial := _fresh())
    do(f"{whole}:")
    for place, x in stores:
        place.store(x)
    do(f"br label %{(after := _fresh())}\n{partial}:")
    for place, x in stores:
        call(f"llvm.masked.store.v{lanes()}f32.p0", "void", x, place, int32(4), mask)
    do(f"br label %{after}\n{after}:")


def stack(count: int, element: str = FLOAT, align: int = 64) -> Pointer:
    writer.get().stack.append(
        f"%{(name := _fresh())} = alloca {element}, i64 {count}, align {align}"
    )
    return Pointer(Value(POINTER, f"%{name}"), element)


class Variable:
    """A value that loops and branches may change."""

    def __init__(self, initial: Any) -> None:
        self._element = initial.element if isinstance(initial, Pointer) else None
        self._cell = stack(1, POINTER if self._element else as_value(initial).kind)
        self.value = initial

    @property
    def value(self) -> Any:
        return self._cell[0].to(self._element) if self._element else self._cell[0]

    @value.setter
    def value(self, x: Any) -> None:
        self._cell[0] = x


def _branch(condition: Value, yes: str, no: str) -> None:
    do(f"br {condition}, label %{yes}, label %{no}")


@contextlib.contextmanager
def when(condition: Value) -> Iterator[None]:
    _branch(condition, inside := _fresh(), after := _fresh())
    do(f"{inside}:")
    yield
    do(f"br label %{after}\n{after}:")


@contextlib.contextmanager
def repeat() -> Iterator[Callable[[Value], None]]:
    """An endless loop. It gives a function that leaves it unless a condition holds."""
    start, after = _fresh(), _fresh()

    def only_while(condition: Value) -> None:
        _branch(condition, rest := _fresh(), after)
        do(f"{rest}:")

    do(f"br label %{start}\n{start}:")
    yield only_while
    do(f"br label %{start}\n{after}:")


def loop(start: Any, stop: Any, step: Any = 1) -> Iterator[Any]:
    """`range` for a `for` statement, whose body is recorded once. It runs at least once."""
    index = Variable(start)
    with repeat() as only_while:
        yield (now := index.value)
        index.value = now + step
        only_while(index.value < stop)


def vectors(size: Value) -> Iterator[tuple[Any, Value]]:
    """A loop over some floats: each vector's place, and its mask."""
    for place in loop(0, size, lanes()):
        yield place, first_lanes(size - place)


def unravel(index: Value, sizes: Sequence[Any]) -> list[Value]:
    """Like `np.unravel_index`."""
    digits = []
    for size in reversed(sizes[1:]):
        digits.append(index % size)
        index = index // size
    return [index, *reversed(digits)]


def dot(xs: Sequence[Any], ys: Sequence[Any]) -> Any:
    return functools.reduce(Value.__add__, (x * y for x, y in zip(xs, ys, strict=True)))

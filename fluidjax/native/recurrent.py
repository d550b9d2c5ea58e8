"""Whole recurrences over packed sequences. Each thread takes some sequences through all steps.

Every state is kept twice, as it was before each row and after it. The first is the left side of
each step's product, and of the weights' gradient. Padding rows of all states are zero.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fluidjax.native import llvm, machine, multiply
from fluidjax.native.epilogue import sigmoid, tanh
from fluidjax.native.functions import Floats, Function, Int, Ints, Pointers, native
from fluidjax.native.launch import Plan, fields_of, launch, read_fields
from fluidjax.native.llvm import NULL, Variable, loop, maximum, minimum, select, when
from fluidjax.native.primitive import Kernel

# The most sequences that a thread advances together.
_LANES = 240


class Recurrence(NamedTuple):
    """The first operand is the offsets.

    Attributes:
        limit: What a gate's argument is clipped to.
        order: Where the input, forget and output gates and the candidate are.
        spans: Those of the packed weights.
    """

    rows: int
    sequences: int
    width: int
    units: int
    reverse: int
    limit: float
    order: tuple[int, int, int, int]
    spans: tuple[int, int]


@dataclasses.dataclass(frozen=True)
class Recurrent(Kernel):
    reverse: bool
    limit: float = math.inf
    order: tuple[int, int, int, int] = (0, 1, 3, 2)

    def _launch(
        self,
        task: Function,
        arrays: Sequence[Any],
        rows: int,
        width: int,
        reach: Sequence[int],
        spans: tuple[int, int],
        results: Sequence[int],
    ) -> list[Any]:
        """`reach` is that of all but the offsets, and `results` are widths in units of `width`."""
        sequences = arrays[0].size - 1
        units = max(min(machine.cores(), sequences), 1)
        fields = Recurrence(
            rows, sequences, width, units, self.reverse, self.limit, self.order, spans
        )
        shapes = tuple((rows, count * width) for count in results)
        work = 4 * rows * width * width
        return launch(Plan(task, units, fields, (sequences + 1, *reach), shapes, work, 1), *arrays)


def _packed_size(weights: Any, depth: int, columns: int) -> int:
    span: int = weights.shape[-1]
    return -(-columns // span) * span * depth


class Lstm(Recurrent):
    """From offsets, addends, packed weights, a bias, peepholes, and the first h and c.

    To h and c after each row, the same before it, and the gates.
    """

    def run(self, *arrays: Any) -> list[Any]:
        offsets, x, weights, *_ = arrays
        rows, width = x.shape[0], x.shape[1] // 4
        first = (offsets.size - 1) * width
        reach = x.size, _packed_size(weights, width, 4 * width), 4 * width, 3 * width, first, first
        return self._launch(
            _lstm, arrays, rows, width, reach, (weights.shape[-1], 0), (1, 1, 1, 1, 4)
        )


class LstmGradient(Recurrent):
    """From offsets, the cotangents of h and c, the packed transposed weights, peepholes, c after
    and before each row, and the gates. To the cotangents of h and c before, and of the addends.
    """

    def run(self, *arrays: Any) -> list[Any]:
        _, dh, _, weights, *_ = arrays
        (rows, width), size = dh.shape, dh.size
        reach = size, size, _packed_size(weights, 4 * width, width), 3 * width, size, size, 4 * size
        return self._launch(
            _lstm_gradient, arrays, rows, width, reach, (weights.shape[-1], 0), (1, 1, 4)
        )


@dataclasses.dataclass(frozen=True)
class Gru(Recurrent):
    """From offsets, addends, the packed weights of the gates and of the candidate, a bias, and the
    first h. To h after each row, and working space. `order` starts with the update and reset gates.

    Attributes:
        resets_first: Whether the reset gate acts before the candidate's weights.
        keeps: Whether the update gate is the share of the old state, rather than of the candidate.
    """

    resets_first: bool = False
    keeps: bool = True

    def run(self, *arrays: Any) -> list[Any]:
        offsets, x, gates, candidate, *_ = arrays
        rows, width = x.shape[0], x.shape[1] // 3
        sizes = _packed_size(gates, width, 2 * width), _packed_size(candidate, width, width)
        reach = x.size, *sizes, 3 * width, (offsets.size - 1) * width
        task = _gru.of(resets_first=self.resets_first, keeps=self.keeps)
        return self._launch(
            task, arrays, rows, width, reach, (gates.shape[-1], candidate.shape[-1]), (1, 1, 3)
        )


@dataclasses.dataclass(frozen=True)
class Step:
    """The rows that one step computes, in the code that is being written."""

    table: Ints
    count: Any

    def __iter__(self) -> Iterator[tuple[Any, Any, Any]]:
        """Each row, the one after it or else -1, and its sequence if it is the first or else -1."""
        for lane in loop(0, self.count):
            yield self.table[3 * lane], self.table[3 * lane + 1], self.table[3 * lane + 2]


def bounds_of(offsets: Ints, sequence: Any, rows: Any) -> tuple[Any, Any]:
    """A sequence's first row and its length. Whatever the offsets hold, they are inside."""
    start, end = (offsets.to("i32")[sequence + i].cast("sext", llvm.INT) for i in (0, 1))
    start = minimum(maximum(start, 0), rows)
    return start, maximum(minimum(end, rows) - start, 0)


def _steps(p: Any, offsets: Ints, unit: Int, backward: bool = False) -> Iterator[Step]:
    mine, table, sequence = (
        llvm.stack(3 * _LANES, llvm.INT),
        llvm.stack(3 * _LANES, llvm.INT),
        Variable(0),
    )
    total = maximum(sum(bounds_of(offsets, p.sequences - 1, p.rows)), 1)
    with llvm.repeat() as while_any_is_left:
        taken, longest = Variable(0), Variable(0)
        with llvm.repeat() as only_while:
            only_while((sequence.value < p.sequences) & (taken.value < 3 * _LANES))
            start, length = bounds_of(offsets, sequence.value, p.rows)
            with when(
                (minimum((start + length // 2) * p.units // total, p.units - 1) == unit)
                & (length > 0)
            ):
                mine[taken.value], mine[taken.value + 1], mine[taken.value + 2] = (
                    start,
                    length,
                    sequence.value,
                )
                taken.value, longest.value = taken.value + 3, maximum(longest.value, length)
            sequence.value += 1
        while_any_is_left(taken.value > 0)
        for turn in loop(0, longest.value):
            time, count = longest.value - 1 - turn if backward else turn, Variable(0)
            for lane in loop(0, taken.value, 3):
                start, length = mine[lane], mine[lane + 1]
                with when(time < length):
                    row = start + select(p.reverse != 0, length - 1 - time, time)
                    entry, following = table + 3 * count.value, row + select(p.reverse != 0, -1, 1)
                    entry[0], entry[1] = row, select(time + 1 < length, following, -1)
                    entry[2] = select(time == 0, mine[lane + 2], -1)
                    count.value += 1
            yield Step(table, count.value)


def _zero_padding(p: Any, offsets: Ints, unit: Int, *results: tuple[Floats, int]) -> None:
    start, length = bounds_of(offsets, p.sequences - 1, p.rows)
    with when(unit == 0):
        for array, count in results:
            first, size = (start + length) * p.width * count, p.rows * p.width * count
            llvm.call("memset", llvm.POINTER, array + first, llvm.int32(0), (size - first) * 4)


def _product(
    step: Step, a: Floats, depth: Any, weights: Floats, span: Any, columns: Any, *rest: Any
) -> None:
    """`rest` is the bias, the addends, the result, and the width of their rows."""
    *arrays, stride = rest
    places = llvm.stack(2 * _LANES + 64, llvm.INT)
    for lane in loop(0, step.count + max(machine.chosen().rows)):
        row = step.table[3 * minimum(lane, step.count - 1)]
        places[2 * lane], places[2 * lane + 1] = row * depth, row * stride
    multiply.listed_rows(a, depth, places, step.count, weights, span, columns, *arrays)


def _begin(p: Any, step: Step, *states: tuple[Floats, Floats]) -> None:
    for row, _, sequence in step:
        with when(sequence >= 0):
            for place, mask in llvm.vectors(p.width):
                for first, before in states:
                    (before + row * p.width + place).store(
                        (first + sequence * p.width + place).load(mask), mask
                    )


def _hand_on(
    p: Any, y: Any, after: Floats, before: Floats, row: Any, following: Any, mask: Any
) -> None:
    (after + row * p.width).store(y, mask)
    with when(following >= 0):
        (before + following * p.width).store(y, mask)


@native
def _lstm(job: Pointers, unit: Int) -> None:
    p, _ = read_fields(Recurrence, fields_of(job))
    offsets, x, weights, bias, peepholes, h0, c0, h, c, h_before, c_before, gates = (
        job[i] for i in range(1, 13)
    )
    _zero_padding(p, offsets, unit, (h, 1), (c, 1), (h_before, 1), (c_before, 1), (gates, 4))
    for step in _steps(p, offsets, unit):
        _begin(p, step, (h0, h_before), (c0, c_before))
        _product(
            step, h_before, p.width, weights, p.spans[0], 4 * p.width, bias, x, gates, 4 * p.width
        )
        for row, following, _ in step:
            for place, mask in llvm.vectors(p.width):
                places = [gates + (4 * row + index) * p.width + place for index in p.order]
                i, f, o, g = (at.load(mask) for at in places)
                to_i, to_f, to_o = ((peepholes + k * p.width + place).load(mask) for k in range(3))
                old = (c_before + row * p.width + place).load(mask)
                i, f = (sigmoid(minimum(y, p.limit)) for y in (i + old * to_i, f + old * to_f))
                cell = (g := tanh(g)) * i + old * f
                o = sigmoid(minimum(o + cell * to_o, p.limit))
                for at, y in zip(places, (i, f, o, g), strict=True):
                    at.store(y, mask)
                _hand_on(p, cell, c + place, c_before + place, row, following, mask)
                _hand_on(p, o * tanh(cell), h + place, h_before + place, row, following, mask)


@native
def _lstm_gradient(job: Pointers, unit: Int) -> None:
    p, _ = read_fields(Recurrence, fields_of(job))
    offsets, dh, dc, weights, peepholes, c, c_before, gates = (job[i] for i in range(1, 9))
    dh_before, dc_before, dx = job[9], job[10], job[11]
    _zero_padding(p, offsets, unit, (dh_before, 1), (dc_before, 1), (dx, 4))
    for step in _steps(p, offsets, unit, backward=True):
        for row, following, _ in step:
            for place, mask in llvm.vectors(p.width):
                here, places = (
                    row * p.width + place,
                    [(4 * row + k) * p.width + place for k in p.order],
                )
                of_h, of_c = Variable((dh + here).load(mask)), Variable((dc + here).load(mask))
                with when(following >= 0):
                    of_h.value += (dh_before + following * p.width + place).load(mask)
                    of_c.value += (dc_before + following * p.width + place).load(mask)
                i, f, o, g = ((gates + at).load(mask) for at in places)
                to_i, to_f, to_o = ((peepholes + k * p.width + place).load(mask) for k in range(3))
                squashed = tanh((c + here).load(mask))
                do = of_h.value * squashed * o * (1.0 - o)
                of_cell = of_c.value + of_h.value * o * (1.0 - squashed * squashed) + do * to_o
                di = of_cell * g * i * (1.0 - i)
                df = of_cell * (c_before + here).load(mask) * f * (1.0 - f)
                for at, y in zip(places, (di, df, do, of_cell * i * (1.0 - g * g)), strict=True):
                    (dx + at).store(y, mask)
                (dc_before + here).store(of_cell * f + di * to_i + df * to_f, mask)
        _product(
            step, dx, 4 * p.width, weights, p.spans[0], p.width, NULL, NULL, dh_before, p.width
        )


@native
def _gru(job: Pointers, unit: Int, *, resets_first: bool, keeps: bool) -> None:
    p, _ = read_fields(Recurrence, fields_of(job))
    offsets, x, for_gates, for_candidate, bias, h0, h, before, sums = (job[i] for i in range(1, 10))
    _zero_padding(p, offsets, unit, (h, 1))
    width, last = p.width, 2 * p.width

    def gate(index: int, row: Any, place: Any, mask: Any) -> Any:
        return sigmoid(
            minimum((sums + (3 * row + p.order[index]) * width + place).load(mask), p.limit)
        )

    for step in _steps(p, offsets, unit):
        _begin(p, step, (h0, before))
        _product(step, before, width, for_gates, p.spans[0], last, bias, x, sums, 3 * width)
        if resets_first:  # Until the row's result comes, its place holds the state as it is reset.
            for row, _, _ in step:
                for place, mask in llvm.vectors(width):
                    here = row * width + place
                    (h + here).store((before + here).load(mask) * gate(1, row, place, mask), mask)
        left, addend = (h, x + last) if resets_first else (before, NULL)
        _product(
            step,
            left,
            width,
            for_candidate,
            p.spans[1],
            width,
            bias + last,
            addend,
            sums + last,
            3 * width,
        )
        for row, following, _ in step:
            for place, mask in llvm.vectors(width):
                at = 3 * row * width + last + place
                total, old = (sums + at).load(mask), (before + row * width + place).load(mask)
                if not resets_first:
                    total = (x + at).load(mask) + total * gate(1, row, place, mask)
                start, goal = (tanh(total), old) if keeps else (old, tanh(total))
                y = start + gate(0, row, place, mask) * (goal - start)
                _hand_on(p, y, h + place, before + place, row, following, mask)

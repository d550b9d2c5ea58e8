"""The kernel of all products and dense convolutions: out[m, n] = sum(a[m, k] * b[k, n]).

The rows m and the depth k of `a` may each run over several axes with any strides, so its windows
need no unfolding. A panel of b's columns stays in the cache while tiles of rows pass over it.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from fluidjax.native import llvm, machine
from fluidjax.native.epilogue import Epilogue, activate, clipped
from fluidjax.native.functions import Float, Floats, Int, Ints, Pointers, native
from fluidjax.native.launch import fields_of, read_fields
from fluidjax.native.llvm import NULL, Variable, dot, loop, minimum, select, unravel, when
from fluidjax.native.machine import lanes

LEVELS, MOST_ROWS = 4, 336
# Of a block of the depth: in place, and to be copied.
MOST_DEPTH, MOST_COPIED = 1024, 384
_SUMS_IN_FLIGHT, _VECTORS_OF_A_ROW = 8, 6
Levels = tuple[int, int, int, int]

# How b lies: in panels that can be used where they are, or by rows or columns, to be copied.
IN_PANELS, BY_ROWS, BY_COLUMNS = "panels", "rows", "columns"


class Axes(NamedTuple):
    """Some axes that count as one, and their strides in each array."""

    sizes: Levels
    a: Levels
    b: Levels
    out: Levels


class Multiplication(NamedTuple):
    """A unit is a chunk of rows by a group of panels, in one matrix of the batch.

    Attributes:
        b_step: From one k of b to the next or, if it lies by columns, from one n.
        rows_first: Whether threads share out the rows, rather than the panels.
    """

    batch: Axes
    rows: Axes
    depth: Axes
    m: int
    n: int
    k: int
    span: int
    b_step: int
    panel_step: int
    chunk: int
    chunks: int
    group: int
    groups: int
    block: int
    rows_first: int
    epilogue: Epilogue


@native
def multiply(job: Pointers, unit: Int, *, layout: str, activation: str) -> None:
    p, _ = read_fields(Multiplication, fields_of(job))
    each = p.chunks * p.groups
    matrix, within = unravel(unit // each, p.batch.sizes), unit % each
    chunk = select(p.rows_first != 0, within // p.groups, within % p.chunks)
    group = select(p.rows_first != 0, within % p.groups, within // p.chunks)
    shift = dot(matrix, p.batch.out)
    a, b = job[1] + dot(matrix, p.batch.a), job[2] + dot(matrix, p.batch.b)
    bias = select(p.epilogue.has_bias != 0, job[3] + shift, NULL)
    out, residual = job[5] + shift, select(p.epilogue.has_residual != 0, job[4] + shift, NULL)

    count, places = (
        minimum(p.m - chunk * p.chunk, p.chunk),
        llvm.stack(2 * MOST_ROWS + 64, llvm.INT),
    )
    _list_rows(fields_of(job), places, chunk * p.chunk, count)
    runs, copy = llvm.stack(2 * MOST_DEPTH, llvm.INT), NULL
    if layout != IN_PANELS:
        copy = llvm.stack((MOST_COPIED + lanes()) * lanes() * len(machine.chosen().rows))
    first = group * p.group
    last = minimum(first + p.group, (p.n + p.span - 1) // p.span)
    for start in loop(0, p.k, p.block):
        depth = minimum(p.k - start, p.block)
        is_first, is_last = start == 0, start + depth == p.k
        end = _list_runs(p.depth, runs, start, depth)
        low, high = (
            select(is_last, p.epilogue.low, -math.inf),
            select(is_last, p.epilogue.high, math.inf),
        )
        for panel in loop(first, last):
            column = panel * p.span
            columns = minimum(p.n - column, p.span)
            source = (
                b + panel * p.panel_step + (start if layout == BY_COLUMNS else start * p.b_step)
            )
            if layout == IN_PANELS:
                # Weights come from memory, so the next block is fetched during this one.
                turns = (panel + 1 == last) & (start + depth < p.k)
                following = source + select(
                    turns, (first - panel) * p.panel_step + depth * p.span, p.panel_step
                )
                weights, ahead = source, following
            else:
                _COPIES[layout](copy, source, p.b_step, depth, columns, p.span)
                weights = ahead = copy
            initial = select(is_first & bias.is_set(), bias + column, NULL)
            earlier = select(
                is_first, select(residual.is_set(), residual + column, NULL), out + column
            )
            _panel_of(
                *(a, p.depth.a[-1], runs, end, places, count, weights, p.span, ahead),
                *(initial, earlier, out + column, low, high),
                columns=columns,
            )
    columns = minimum(last * p.span, p.n) - first * p.span
    activate(
        activation, p.epilogue, out + places[1] + first * p.span, count, columns, p.rows.out[-1]
    )


def _panel_of(*arguments: Any, columns: Any) -> None:
    for width in range(1, len(machine.chosen().rows) + 1):
        with when((columns + (lanes() - 1)) // lanes() == width):
            _panel.of(width=width)(*arguments, columns)


@native
def listed_rows(
    a: Floats,
    depth: Int,
    places: Ints,
    count: Int,
    b: Floats,
    span: Int,
    columns: Int,
    bias: Floats,
    addend: Floats,
    out: Floats,
) -> None:
    """On one thread, bias + a b + addend for some rows, with b in panels."""
    with when(count == 1):
        added = select(addend.is_set(), addend + places[1], NULL)
        _row(a + places[0], depth, b, span, columns, bias, added, out + places[1])
    with when(count > 1):
        runs = llvm.stack(2, llvm.INT)
        runs[0], runs[1] = 0, depth
        for column in loop(0, columns, span):
            weights = b + column * depth
            given = (select(x.is_set(), x + column, NULL) for x in (bias, addend))
            _panel_of(
                *(a, 1, runs, 2, places, count, weights, span, weights),
                *(*given, out + column, -math.inf, math.inf),
                columns=minimum(columns - column, span),
            )


def _row(a: Floats, depth: Any, b: Floats, span: Any, columns: Any, *arrays: Floats) -> None:
    """One row fills no tile, so it passes over several panels at once. It gets a tile's bits."""
    (bias, addend, out), step = arrays, lanes()
    sums = llvm.stack(_VECTORS_OF_A_ROW * step)
    for first in loop(0, columns, _VECTORS_OF_A_ROW * step):
        end = minimum(first + _VECTORS_OF_A_ROW * step, columns)
        for column in loop(first, end, step):
            (sums + (column - first)).store(llvm.filled(0))
            with when(bias.is_set()):
                (sums + (column - first)).store(
                    (bias + column).load(llvm.first_lanes(end - column))
                )
        starts = [first + v * step for v in range(_VECTORS_OF_A_ROW)]
        starts = [select(start < end, start, first) for start in starts]
        weights = [b + start // span * span * depth + start % span for start in starts]
        totals = [Variable((sums + (start - first)).load()) for start in starts]
        for k in loop(0, depth):
            x, down = llvm.splat(a[k]), k * span
            for total, vectors in zip(totals, weights, strict=True):
                total.value = llvm.intrinsic("fma", x, (vectors + down).load(), total.value)
        for v, total in enumerate(totals):
            (sums + v * step).store(total.value)
        for column in loop(first, end, step):
            mask, y = llvm.first_lanes(end - column), Variable((sums + (column - first)).load())
            with when(addend.is_set()):
                y.value += (addend + column).load(mask)
            (out + column).store(y.value, mask)


@native
def _list_rows(fields: Ints, places: Ints, first: Int, count: Int) -> None:
    """Each row's place in a and in out. A tile that hangs over repeats the last row."""
    rows, done = read_fields(Multiplication, fields)[0].rows, Variable(0)
    with llvm.repeat() as only_while:
        index = unravel(first + done.value, rows.sizes)
        in_a, in_out, start = dot(index, rows.a), dot(index, rows.out), done.value
        done.value = minimum(start + rows.sizes[-1] - index[-1], count)
        for row in loop(start, done.value):
            places[2 * row] = in_a + (row - start) * rows.a[-1]
            places[2 * row + 1] = in_out + (row - start) * rows.out[-1]
        only_while(done.value < count)
    for row in loop(count, count + max(machine.chosen().rows)):
        places[2 * row], places[2 * row + 1] = places[2 * count - 2], places[2 * count - 1]


def _list_runs(axes: Any, runs: Ints, start: Any, depth: Any) -> Any:
    """A block of the depth as runs along its last axis: each one's place in a, and its length."""
    done, end = Variable(0), Variable(0)
    with llvm.repeat() as only_while:
        index = unravel(start + done.value, axes.sizes)
        length = minimum(axes.sizes[-1] - index[-1], depth - done.value)
        runs[end.value], runs[end.value + 1] = dot(index, axes.a), length
        done.value, end.value = done.value + length, end.value + 2
        only_while(done.value < depth)
    return end.value


@native
def _panel(
    a: Floats,
    a_step: Int,
    runs: Ints,
    end: Int,
    places: Ints,
    count: Int,
    b: Floats,
    span: Int,
    ahead: Floats,
    initial: Floats,
    earlier: Floats,
    out: Floats,
    low: Float,
    high: Float,
    columns: Int,
    *,
    width: int,
) -> None:
    """out = clip(initial + a b + earlier), for `width` vectors of columns."""
    height, step = machine.chosen().rows[width - 1], lanes()
    partial = llvm.first_lanes(columns - (width - 1) * step)
    masks = [*[None] * (width - 1), partial]
    start, fetched = llvm.stack(width * step), Variable(ahead)
    for v, mask in enumerate(masks):
        (start + v * step).store(llvm.filled(0))
        with when(initial.is_set()):
            (start + v * step).store((initial + v * step).load(mask))
    pace = minimum((span * height + count - 1) // count, 16)

    def compute(first: Any, height: int) -> None:
        tile = places + 2 * first
        rows = [a + tile[2 * row] for row in range(height)]
        # With a short depth it is memory that holds a tile up, so the next one's is sent for.
        for row in range(height, 2 * height):
            (a + tile[2 * row] + runs[0]).prefetch()
            for v in range(width):
                (out + tile[2 * row + 1] + v * step).prefetch()
        biases = [(start + v * step).load() for v in range(width)]
        sums, weights = [list(map(Variable, biases)) for _ in rows], Variable(b)
        for run in loop(0, end, 2):
            place, stop = Variable(runs[run]), weights.value + runs[run + 1] * span
            with llvm.repeat() as only_while:
                factors = [(weights.value + v * step).load() for v in range(width)]
                for row, totals in zip(rows, sums, strict=True):
                    x = llvm.splat(row[place.value])
                    for total, factor in zip(totals, factors, strict=True):
                        total.value = llvm.intrinsic("fma", x, factor, total.value)
                if width > 1:
                    fetched.value.prefetch()
                    fetched.value += pace
                place.value += a_step
                weights.value += span
                only_while(
                    llvm.emit(llvm.BOOL, f"icmp ne {weights.value.address}, {stop.address.text}")
                )
        offsets = [tile[2 * row + 1] for row in range(height)]
        # All loads come before all stores, since a repeated row may be read and written twice.
        with when(earlier.is_set()):
            for offset, totals in zip(offsets, sums, strict=True):
                for v, total in enumerate(totals):
                    total.value += (earlier + offset + v * step).load(masks[v])
        bounds = llvm.splat(low), llvm.splat(high)
        last = []
        for offset, totals in zip(offsets, sums, strict=True):
            ys = [
                (out + offset + v * step, clipped(y.value, *bounds)) for v, y in enumerate(totals)
            ]
            for target, y in ys[:-1]:
                target.store(y)
            last.append(ys[-1])
        llvm.store_all(last, partial)

    # A few rows that are left over get the lowest tile that still keeps the multipliers busy.
    lowest, done = -(-_SUMS_IN_FLIGHT // width), Variable(0)
    for rows, least in {height: height - lowest + 1, lowest: 1}.items():
        with llvm.repeat() as only_while:
            only_while(done.value + least <= count)
            compute(done.value, rows)
            done.value += rows


@native
def _copy_rows(panel: Floats, b: Floats, step: Int, depth: Int, columns: Int, span: Int) -> None:
    for k in loop(0, depth):
        (b + (k + 16) * step).prefetch()
        for n in loop(0, columns, lanes()):
            (panel + k * span + n).store((b + k * step + n).load(llvm.first_lanes(columns - n)))


@native
def _copy_columns(panel: Floats, b: Floats, step: Int, depth: Int, columns: Int, span: Int) -> None:
    """Transposes squares: interleaving the two halves of their rows, once for each bit, does it."""
    size, half = lanes(), lanes() // 2
    orders = [[i // 2 + start + i % 2 * size for i in range(size)] for start in (0, half)]
    for n in loop(0, columns, size):
        for k in loop(0, depth, size):
            mask = llvm.first_lanes(depth - k)
            xs = [(b + minimum(n + i, columns - 1) * step + k).load(mask) for i in range(size)]
            for _ in range(half.bit_length()):
                xs = [
                    llvm.shuffle(xs[i], xs[i + half], order)
                    for i in range(half)
                    for order in orders
                ]
            for i, x in enumerate(xs):
                (panel + (k + i) * span + n).store(x)


_COPIES = {BY_ROWS: _copy_rows, BY_COLUMNS: _copy_columns}

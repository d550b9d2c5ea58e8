"""Kernels that reduce: softmax and layer norm over rows, and the mean of each image's pixels."""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from fluidjax.native import llvm, machine
from fluidjax.native.epilogue import exp
from fluidjax.native.functions import Floats, Function, Int, Pointers, native
from fluidjax.native.launch import Plan, fields_of, launch, read_fields, shares
from fluidjax.native.llvm import Variable, loop, minimum, select
from fluidjax.native.primitive import Kernel

# The pixels that are summed before their sum joins the total, which keeps the rounding small.
_BLOCK = 256


class Rows(NamedTuple):
    """A unit is `chunk` of them."""

    rows: int
    width: int
    chunk: int
    number: float


def _by_rows(task: Function, number: float, x: Any, *vectors: Any) -> list[Any]:
    rows, width = x.shape
    chunk, units = shares(rows, rows, wanted=4 * machine.cores())
    reach = x.size, *[width] * len(vectors)
    plan = Plan(task, units, Rows(rows, width, chunk, number), reach, (x.shape,), 20 * x.size)
    return launch(plan, x, *vectors)


def _rows_of(job: Pointers, unit: Int) -> Iterator[tuple[Any, Any]]:
    p, _ = read_fields(Rows, fields_of(job))
    for row in loop(unit * p.chunk, minimum((unit + 1) * p.chunk, p.rows)):
        yield p, row * p.width


def _reduced(x: Floats, width: Any, term: Callable[..., Any], combine: Any, identity: float) -> Any:
    """A vector that holds the result in every lane. `term` takes a vector, its place and mask."""
    total = Variable(llvm.filled(identity))
    for place, mask in llvm.vectors(width):
        y = term((x + place).load(mask), place, mask)
        total.value = combine(total.value, select(mask, y, identity))
    return llvm.across_lanes(combine, total.value)


@dataclasses.dataclass(frozen=True)
class Softmax(Kernel):
    """Of each row of a matrix, with no logit further than `gap` below the largest."""

    gap: float

    def run(self, *arrays: Any) -> list[Any]:
        return _by_rows(_softmax, -self.gap, *arrays)


@native
def _softmax(job: Pointers, unit: Int) -> None:
    for p, start in _rows_of(job, unit):
        _softmax_of_row(job[1] + start, job[2] + start, p.width, p.number)


def _softmax_of_row(x: Floats, out: Floats, width: Any, lowest: Any) -> None:
    peak = _reduced(x, width, lambda y, *_: y, llvm.larger, -math.inf)

    def weight(y: Any, place: Any, mask: Any) -> Any:
        (out + place).store(y := exp(llvm.maximum(y - peak, lowest)), mask)
        return y

    factor = 1.0 / _reduced(x, width, weight, operator.add, 0.0)
    for place, mask in llvm.vectors(width):
        (out + place).store((out + place).load(mask) * factor, mask)


@dataclasses.dataclass(frozen=True)
class LayerNorm(Kernel):
    """Of each row of a matrix. It also takes the scale and the bias."""

    epsilon: float

    def run(self, *arrays: Any) -> list[Any]:
        return _by_rows(_layer_norm, self.epsilon, *arrays)


@native
def _layer_norm(job: Pointers, unit: Int) -> None:
    for p, start in _rows_of(job, unit):
        _normalize(job[1] + start, job[2], job[3], job[4] + start, p.width, p.number)


def _normalize(
    x: Floats, scale: Floats, bias: Floats, out: Floats, width: Any, epsilon: Any
) -> None:
    count = width.cast("sitofp", llvm.FLOAT)
    mean = _reduced(x, width, lambda y, *_: y, operator.add, 0.0) / count
    variance = _reduced(x, width, lambda y, *_: (y - mean) * (y - mean), operator.add, 0.0) / count
    inverse = 1.0 / llvm.intrinsic("sqrt", variance + epsilon)
    for place, mask in llvm.vectors(width):
        y = ((x + place).load(mask) - mean) * inverse
        (out + place).store(y * (scale + place).load(mask) + (bias + place).load(mask), mask)


@dataclasses.dataclass(frozen=True)
class Mean(Kernel):
    """Over the middle axis of three."""

    def run(self, *arrays: Any) -> list[Any]:
        (x,) = arrays
        batch, rows, width = x.shape
        # A unit is a fixed part of an image, so that no sum depends on the number of threads.
        chunk, parts = shares(rows, 16 * _BLOCK)
        fields, shape = Rows(rows, width, chunk, 1 / rows), (batch, parts, width)
        (means,) = launch(Plan(_mean, batch * parts, fields, (x.size,), (shape,), 8 * x.size), x)
        return [means.sum(1)]


@native
def _mean(job: Pointers, unit: Int) -> None:
    p, _ = read_fields(Rows, fields_of(job))
    parts = (p.rows + p.chunk - 1) // p.chunk
    x, out, first = (
        job[1] + unit // parts * p.rows * p.width,
        job[2] + unit * p.width,
        unit % parts * p.chunk,
    )
    last = minimum(first + p.chunk, p.rows)
    for block in loop(first, last, _BLOCK):
        for place, mask in llvm.vectors(p.width):
            total = Variable(llvm.filled(0.0))
            for row in loop(block, minimum(block + _BLOCK, last)):
                total.value += (x + row * p.width + place).load(mask)
            earlier = select(block == first, llvm.filled(0.0), (out + place).load(mask))
            (out + place).store(earlier + total.value * p.number, mask)

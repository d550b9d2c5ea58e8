"""3x3 convolution by Winograd's minimal filtering (Lavin and Gray, 2015).

A tile of 4x4 outputs takes 36 products per pair of channels instead of 144. The kernels here turn
images into [tile, cell, channel] and back, and `multiply` does the products in between.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fluidjax.native import llvm
from fluidjax.native.contraction import Window
from fluidjax.native.epilogue import Epilogue, activate, clipped
from fluidjax.native.functions import Int, Pointers, native
from fluidjax.native.launch import Plan, Shape, fields_of, read_fields
from fluidjax.native.llvm import Variable, loop, minimum, select, when
from fluidjax.native.machine import lanes

# Where the polynomials are evaluated, besides infinity. These give under half the
# rounding error of the usual whole numbers.
_POINTS = (0, 0.625, -0.625, 1.5, -1.5)
TILE, SPAN = 4, 6
CELLS = SPAN * SPAN


@functools.cache
def transforms() -> tuple[Any, Any, Any]:
    """The Toom-Cook matrices for the input, the filter and the output."""

    def evaluation(terms: int) -> Any:
        return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])

    interpolation = np.linalg.inv(evaluation(SPAN)).T
    # Scaling each row to a largest entry of 1 leaves the inexact factors with the filter.
    scale = np.abs(interpolation).max(axis=1, keepdims=True)
    return (interpolation / scale).round(12), evaluation(3) * scale, evaluation(TILE).T


class Tiling(NamedTuple):
    """Of the input or of the result. A unit is a row of tiles."""

    height: int
    width: int
    channels: int
    down: int
    across: int
    top: int = 0
    left: int = 0
    epilogue: Epilogue = Epilogue()


@functools.lru_cache(maxsize=4096)
def tilings(image: Shape, window: Window, outputs: int, epilogue: Epilogue) -> tuple[Plan, Plan]:
    """The plans into the cells, and out of them."""
    batch, height, width, inputs = image
    sizes = window.positions((height, width))
    down, across = (-(-size // TILE) for size in sizes)
    (top, _), (left, _) = window.padding
    cells, shape = batch * down * across * CELLS, (batch, *sizes, outputs)
    fields = Tiling(height, width, inputs, down, across, top, left)
    result = (cells // CELLS, CELLS, inputs)
    into = Plan(
        _into_cells, batch * down, fields, (math.prod(image),), (result,), 20 * cells * inputs
    )
    fields = Tiling(sizes[0], sizes[1], outputs, down, across, epilogue=epilogue)
    reach = cells * outputs, outputs * epilogue.has_bias, math.prod(shape) * epilogue.has_residual
    task = _out_of_cells.of(activation=epilogue.name())
    return into, Plan(task, batch * down, fields, reach, (shape,), 20 * cells * outputs)


def _mix(matrix: Any, xs: Sequence[Any]) -> list[Any]:
    """`matrix @ xs`, spelt out so that its zeros and ones cost nothing."""
    terms = (
        [x if c == 1 else x * c for c, x in zip(row, xs, strict=True) if c]
        for row in matrix.tolist()
    )
    return [sum(row[1:], row[0]) for row in terms]


@native
def _into_cells(job: Pointers, unit: Int) -> None:
    p, _ = read_fields(Tiling, fields_of(job))
    x, cells, matrix = job[1], job[2], transforms()[0]
    zeros, half = llvm.stack(lanes()), llvm.stack(CELLS * lanes())
    zeros.store(llvm.filled(0))
    image, top = unit // p.down * p.height, unit % p.down * TILE - p.top
    for tile in loop(0, p.across):
        for channel in loop(0, p.channels, lanes()):
            mask = llvm.first_lanes(p.channels - channel)
            for j in loop(0, SPAN):
                column = tile * TILE - p.left + j
                first = x + ((image + top) * p.width + column) * p.channels + channel
                inside = [
                    column.is_index_of(p.width) & (top + i).is_index_of(p.height)
                    for i in range(SPAN)
                ]
                xs = [
                    select(inside[i], first + i * p.width * p.channels, zeros).load(mask)
                    for i in range(SPAN)
                ]
                for i, y in enumerate(_mix(matrix, xs)):
                    (half + (j + i * SPAN) * lanes()).store(y)
            for i in loop(0, CELLS, SPAN):
                first = cells + ((unit * p.across + tile) * CELLS + i) * p.channels + channel
                for j, y in enumerate(
                    _mix(matrix, [(half + (i + j) * lanes()).load() for j in range(SPAN)])
                ):
                    (first + j * p.channels).store(y, mask)


@native
def _out_of_cells(job: Pointers, unit: Int, *, activation: str) -> None:
    p, _ = read_fields(Tiling, fields_of(job))
    cells, bias, residual, out = (job[index] for index in range(1, 5))
    half, matrix = llvm.stack(TILE * SPAN * lanes()), transforms()[2]
    top = unit % p.down * TILE
    rows, line = minimum(p.height - top, TILE), unit // p.down * p.height + top
    low, high = llvm.splat(p.epilogue.low), llvm.splat(p.epilogue.high)
    for tile in loop(0, p.across):
        for channel in loop(0, p.channels, lanes()):
            mask = llvm.first_lanes(p.channels - channel)
            for j in loop(0, SPAN):
                first = cells + ((unit * p.across + tile) * CELLS + j) * p.channels + channel
                xs = [(first + i * SPAN * p.channels).load(mask) for i in range(SPAN)]
                for i, y in enumerate(_mix(matrix, xs)):
                    (half + (j + i * SPAN) * lanes()).store(y)
            for i in loop(0, rows):
                ys = _mix(matrix, [(half + (i * SPAN + j) * lanes()).load() for j in range(SPAN)])
                for j, y in enumerate(map(Variable, ys)):
                    with when(tile * TILE + j < p.width):
                        place = ((line + i) * p.width + tile * TILE + j) * p.channels + channel
                        with when(p.epilogue.has_bias != 0):
                            y.value += (bias + channel).load(mask)
                        with when(p.epilogue.has_residual != 0):
                            y.value += (residual + place).load(mask)
                        (out + place).store(clipped(y.value, low, high), mask)
    written = rows * p.width * p.channels
    activate(activation, p.epilogue, out + line * p.width * p.channels, 1, written, written)

"""The kernel of depthwise convolution and of max pooling, which treat each channel alone."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from fluidjax.native import llvm, machine
from fluidjax.native.contraction import Window
from fluidjax.native.epilogue import Epilogue, activate, clipped
from fluidjax.native.functions import Int, Pointers, native
from fluidjax.native.launch import Plan, Shape, fields_of, read_fields, shares
from fluidjax.native.llvm import Variable, loop, minimum, select, when

# A tile is one vector of channels, for this many pixels of a row.
_PIXELS = 7
# A row of the window is unrolled, so it is no longer than this.
WIDEST = 15


class Sliding(NamedTuple):
    """A unit is `chunk` rows of the result, which are counted through the whole batch."""

    height: int
    width: int
    channels: int
    rows: int
    columns: int
    all_rows: int
    chunk: int
    taps: int
    stride: int
    dilation: int
    top: int
    left: int
    epilogue: Epilogue


@functools.lru_cache(maxsize=4096)
def sliding(image: Shape, window: Window, epilogue: Epilogue, pools: bool = False) -> Plan:
    """The plan for NHWC images and, unless it `pools`, an HWC filter."""
    batch, height, width, channels = image
    rows, columns = window.positions((height, width))
    shape, taps = (batch, rows, columns, channels), math.prod(window.sizes)
    chunk, units = shares(batch * rows, batch * rows or 1, wanted=4 * machine.cores())
    down, across = zip(*window, strict=True)
    fields = Sliding(
        *(height, width, channels, rows, columns, batch * rows, chunk),
        *(*down[:3], down[3][0], across[3][0], epilogue),
    )
    task = _slide.of(
        taps=across[0],
        stride=across[1],
        dilation=across[2],
        pools=pools,
        activation=epilogue.name(),
    )
    size = math.prod(shape)
    reach = math.prod(image), taps * channels * (not pools), channels * epilogue.has_bias
    work = size * (2 * taps + 16)
    return Plan(
        task, units * bool(size), fields, (*reach, size * epilogue.has_residual), (shape,), work
    )


@native
def _slide(
    job: Pointers, unit: Int, *, taps: int, stride: int, dilation: int, pools: bool, activation: str
) -> None:
    p, _ = read_fields(Sliding, fields_of(job))
    x, weights, bias, residual, out = (job[index] for index in range(1, 6))
    pixels = range(_PIXELS)
    lanes, nothing = machine.lanes(), llvm.filled(-math.inf if pools else 0)
    # What lies outside the image is read from the one, and written to the other.
    outside, spare = llvm.stack(lanes), llvm.stack(lanes)
    outside.store(nothing)
    low, high = llvm.splat(p.epilogue.low), llvm.splat(p.epilogue.high)
    for row in loop(unit * p.chunk, minimum((unit + 1) * p.chunk, p.all_rows)):
        image, top = row // p.rows * p.height, row % p.rows * p.stride - p.top
        for column in loop(0, p.columns, _PIXELS):
            left = column * stride - p.left
            for channel in loop(0, p.channels, lanes):
                mask, start = llvm.first_lanes(p.channels - channel), Variable(nothing)
                with when(p.epilogue.has_bias != 0):
                    start.value = (bias + channel).load(mask)
                # The newest row of the image and the result come from beyond the nearest caches.
                newest = (image + top + (p.taps - 1) * p.dilation) * p.width + left
                for i in range(2 * _PIXELS * stride, 3 * _PIXELS * stride):
                    (x + (newest + i) * p.channels + channel).prefetch()
                for i in range(2 * _PIXELS, 3 * _PIXELS):
                    (out + (row * p.columns + column + i) * p.channels + channel).prefetch()
                totals = [Variable(start.value) for _ in range(_PIXELS)]
                for tap in loop(0, p.taps):
                    line = top + tap * p.dilation
                    with when(line.is_index_of(p.height)):
                        first = x + ((image + line) * p.width + left) * p.channels + channel
                        offsets = {
                            i * stride + j * dilation for i in range(_PIXELS) for j in range(taps)
                        }
                        filter_row = weights + tap * taps * p.channels + channel
                        factors = (
                            []
                            if pools
                            else [(filter_row + j * p.channels).load(mask) for j in range(taps)]
                        )
                        for offset in sorted(offsets):
                            inside = (left + offset).is_index_of(p.width)
                            value = select(inside, first + offset * p.channels, outside).load(mask)
                            for j in range(taps):
                                i, between = divmod(offset - j * dilation, stride)
                                if 0 <= i < _PIXELS and not between:
                                    total = totals[i].value
                                    totals[i].value = (
                                        llvm.larger(value, total)
                                        if pools
                                        else value * factors[j] + total
                                    )
                place = (row * p.columns + column) * p.channels + channel
                exists = [column + i < p.columns for i in range(_PIXELS)]
                with when(p.epilogue.has_residual != 0):
                    for i, variable in enumerate(totals):
                        variable.value += select(
                            exists[i], residual + place + i * p.channels, outside
                        ).load(mask)
                targets = (select(exists[i], out + place + i * p.channels, spare) for i in pixels)
                results = (clipped(total.value, low, high) for total in totals)
                llvm.store_all(list(zip(targets, results, strict=True)), mask)
        written = p.columns * p.channels
        activate(activation, p.epilogue, out + row * written, 1, written, written)

"""Products and convolutions as contractions over strided axes, planned for `multiply`."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from fluidjax.native import machine, multiply
from fluidjax.native.epilogue import Epilogue
from fluidjax.native.launch import Plan, Shape, extent, shares
from fluidjax.native.multiply import BY_COLUMNS, BY_ROWS, IN_PANELS, LEVELS, Axes, Multiplication

# The floats of `a` that a chunk of rows may hold, so that they stay in the second-level cache.
_CHUNK_FLOATS = 100_000
# With fewer units, a thread that is held up holds up the rest.
_UNITS_PER_THREAD = 4


class Axis(NamedTuple):
    """A size, with its stride in each array. None means that the array lacks the axis."""

    size: int
    a: int | None = None
    b: int | None = None
    out: int | None = None


def strides_of(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def span_for(columns: int) -> int:
    """The width of a panel: as even as the widest tile allows."""
    vectors, widest = -(-columns // machine.lanes()), len(machine.chosen().rows)
    return shares(vectors, widest)[0] * machine.lanes()


def _merged(axes: Iterable[Axis], by: str) -> list[Axis]:
    """In the order of one array's memory, with neighbours joined wherever all arrays allow it."""
    merged: list[Axis] = []
    for axis in sorted((x for x in axes if x.size != 1), key=lambda x: getattr(x, by)):
        if merged and axis[1:] == tuple(step and step * merged[-1].size for step in merged[-1][1:]):
            axis = merged[-1]._replace(size=axis.size * merged.pop().size)
        merged.append(axis)
    return merged[::-1]


def _levels(axes: Sequence[Axis]) -> Axes:
    padded = [*[Axis(1)] * (LEVELS - len(axes)), *axes]
    columns: Any = (tuple(x or 0 for x in column) for column in zip(*padded, strict=True))
    return Axes(*columns)


@functools.lru_cache(maxsize=4096)
def contraction(
    axes: tuple[Axis, ...], shape: Shape, epilogue: Epilogue, packed: bool = False
) -> Plan | None:
    """The plan for an `out` of this shape, unless the kernel cannot read arrays that lie so.

    Args:
        packed: Whether b is [panel, depth, span]. Its strides then only order the depth's axes.
    """
    columns = _merged((x for x in axes if x.a is None), "out") or [Axis(1, None, 1, 1)]
    depth = _merged((x for x in axes if x.out is None), "b")
    rows = _merged((x for x in axes if x.b is None), "a")
    batch = _merged([*(x for x in axes if None not in x), *columns[:-1]], "out")
    across, along = (
        columns[-1],
        _merged((Axis(x.size, b=x.b) for x in depth), "b") or [Axis(1, b=1)],
    )
    if across.out != 1 or len(along) > 1 or max(map(len, (batch, rows, depth))) > LEVELS:
        return None
    m, n, k = math.prod(x.size for x in rows), across.size, along[0].size
    span, matrices = span_for(n), math.prod(x.size for x in batch)
    assert along[0].b is not None and across.b is not None
    if packed or (across.b == 1 and along[0].b == n == span):
        layout, b_step, panel_step = IN_PANELS, span, k * span
    elif across.b == 1:
        layout, b_step, panel_step = BY_ROWS, along[0].b, span
    elif along[0].b == 1:
        layout, b_step, panel_step = BY_COLUMNS, across.b, span * across.b
    else:
        return None

    panels, height = -(-n // span), machine.chosen().rows[span // machine.lanes() - 1]
    block, _ = shares(k, multiply.MOST_DEPTH if layout == IN_PANELS else multiply.MOST_COPIED)
    wanted = -(-machine.cores() * _UNITS_PER_THREAD // max(matrices, 1))
    most = min(max(_CHUNK_FLOATS // block, height), multiply.MOST_ROWS) // height * height
    # Each chunk reads all of b, and each group all of a. A b that is copied counts for more.
    rows_first = m > n * (1 if layout == IN_PANELS else 2) or panels == 1
    chunk, chunks = shares(m, most, height, wanted if rows_first else -(-wanted // panels))
    group, groups = shares(panels, panels, 1, -(-wanted // max(chunks, 1)))
    fields = Multiplication(
        *(_levels(batch), _levels(rows), _levels(depth), m, n, k, span, b_step, panel_step),
        *(chunk, chunks, group, groups, block, rows_first, epilogue),
    )
    a, b, out = (extent([x.size for x in axes], [x[i] or 0 for x in axes]) for i in (1, 2, 3))
    if packed:
        b = extent(fields.batch.sizes, fields.batch.b) - 1 + panels * panel_step
    assert out == math.prod(shape)
    bias = extent(fields.batch.sizes, fields.batch.out) - 1 + n
    reach = a, b, bias * epilogue.has_bias, out * epilogue.has_residual
    task = multiply.multiply.of(layout=layout, activation=epilogue.name())
    return Plan(task, matrices * chunks * groups, fields, reach, (shape,), out * (k + 16))


class Window(NamedTuple):
    """A convolution's geometry, with an entry for each spatial axis."""

    sizes: Shape
    strides: Shape
    dilations: Shape
    padding: tuple[tuple[int, int], ...]

    def positions(self, image: Sequence[int]) -> Shape:
        geometry = zip(image, *self, strict=True)
        return tuple((n + sum(pair) - (k - 1) * d - 1) // s + 1 for n, k, s, d, pair in geometry)


def convolution_axes(
    window: Window, shape: Shape, inputs: int, groups: int, a: Sequence[int], b: Sequence[int]
) -> list[Axis]:
    """For a channels-last result of this shape, from an image that is already padded.

    Args:
        inputs: The channels of one group.
        a: The image's strides, as NHWC.
        b: The filter's strides, as HWIO, and then from group to group.
    """
    out, each = strides_of(shape), shape[-1] // groups
    places = zip(shape[1:-1], window.strides, a[1:-1], out[1:-1], strict=True)
    taps = zip(window.sizes, window.dilations, a[1:-1], b[:-3], strict=True)
    return [
        Axis(shape[0], a[0], None, out[0]),
        *(Axis(size, stride * step, None, to) for size, stride, step, to in places),
        *(Axis(size, dilation * step, tap) for size, dilation, step, tap in taps),
        Axis(inputs, a[-1], b[-3]),
        Axis(each, None, b[-2], 1),
        Axis(groups, inputs * a[-1], b[-1], each),
    ]

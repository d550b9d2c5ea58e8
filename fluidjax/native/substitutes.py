"""Kernels that stand in for JAX's own primitives, so that every op and every gradient gets them."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from fluidjax.native import machine, windows
from fluidjax.native.contraction import Axis, Window, contraction, convolution_axes, strides_of
from fluidjax.native.epilogue import Epilogue
from fluidjax.native.launch import Plan, Shape, launch
from fluidjax.native.layers import padded
from fluidjax.native.primitive import Kernel

Labels = tuple[int, ...]

# Fewer multiplications than this are done sooner than a kernel is planned, let alone compiled.
_LEAST_WORK = 100_000
# A narrower matrix would leave most of a tile empty.
_NARROWEST = 4
_MOST_AXES = 10


def substitute(name: str, operands: Sequence[Any], params: Mapping[str, Any]) -> Kernel | None:
    """A kernel for one use of a primitive with a float32 result, if there is one that pays."""
    if name not in FINDERS or any(x.dtype != np.float32 for x in operands):
        return None
    kernel = FINDERS[name](*(x.shape for x in operands), **params)
    return kernel if kernel and machine.vectors() else None


def _namespace(x: Any) -> Any:
    return np if isinstance(x, np.ndarray) else jnp


def _as_stored(x: Any, labels: Sequence[int]) -> tuple[Any, Labels]:
    """An array and the labels of its axes, with any transposition that is only a view undone."""
    if isinstance(x, np.ndarray) and not x.flags.c_contiguous:
        order = sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))
        return np.ascontiguousarray(x.transpose(order)), tuple(labels[axis] for axis in order)
    return x, tuple(labels)


def _arranged(x: Any, labels: Sequence[int], wanted: Sequence[int]) -> Any:
    return x.transpose([labels.index(label) for label in wanted])


@dataclasses.dataclass(frozen=True)
class Product(Kernel):
    """An einsum, in which each label occurs in at least two of the three arrays.

    Axes of one element have no label.
    """

    a: Labels
    b: Labels
    out: Labels
    shape: Shape

    def reference(self, *arrays: Any) -> list[Any]:
        a, b = map(jnp.squeeze, arrays)
        return [jnp.einsum(a, self.a, b, self.b, self.out, precision="highest").reshape(self.shape)]

    def run(self, *arrays: Any) -> list[Any]:
        a, b = (x.squeeze() for x in arrays)
        return [self._multiply(*_as_stored(a, self.a), *_as_stored(b, self.b)).reshape(self.shape)]

    def _multiply(self, a: Any, left: Labels, b: Any, right: Labels) -> Any:
        if plan := _plan(a.shape, left, b.shape, right, self.out):
            return launch(plan, a, b)[0]
        if plan := _plan(b.shape, right, a.shape, left, self.out):
            return launch(plan, b, a)[0]
        batch = [x for x in self.out if x in left and x in right]
        depth = [x for x in left if x not in self.out]
        rows, columns = ([x for x in self.out if x not in other] for other in (right, left))
        orders = (*batch, *rows, *depth), (*batch, *depth, *columns), (*batch, *rows, *columns)
        a, b = _arranged(a, left, orders[0]), _arranged(b, right, orders[1])
        plan = _plan(a.shape, orders[0], b.shape, *orders[1:])
        assert plan is not None
        return _arranged(launch(plan, a, b)[0], orders[2], self.out)


@functools.lru_cache(maxsize=4096)
def _plan(a: Shape, left: Labels, b: Shape, right: Labels, out: Labels) -> Plan | None:
    sizes = dict(zip((*left, *right), (*a, *b), strict=True))
    shape = tuple(sizes[label] for label in out)
    steps = [
        dict(zip(x, strides_of(s), strict=True)) for x, s in ((left, a), (right, b), (out, shape))
    ]
    axes = [Axis(size, *(of.get(label) for of in steps)) for label, size in sizes.items()]
    has_columns = any(axis.a is None and axis.size > 1 for axis in axes)
    return contraction(tuple(axes), shape, Epilogue()) if has_columns else None


def _product(a: Shape, b: Shape, *, dimension_numbers: Any, **_: Any) -> Kernel | None:
    if math.prod(a) * math.prod(b) < _LEAST_WORK:
        return None
    (left_summed, right_summed), (left_batch, right_batch) = dimension_numbers
    shared = dict(zip((*right_summed, *right_batch), (*left_summed, *left_batch), strict=True))
    rows = [axis for axis in range(len(a)) if axis not in shared.values()]
    columns = [axis for axis in range(len(b)) if axis not in shared]
    m, n = math.prod(a[axis] for axis in rows), math.prod(b[axis] for axis in columns)
    if len(a) + len(b) > _MOST_AXES or min(m, n) < _NARROWEST or math.prod(a) * n < _LEAST_WORK:
        return None
    right = tuple(shared.get(axis, len(a) + axis) for axis in range(len(b)))
    sizes, out = (*a, *b), (*left_batch, *rows, *(right[axis] for axis in columns))
    left, right, kept = (tuple(x for x in xs if sizes[x] > 1) for xs in (range(len(a)), right, out))
    return Product(left, right, kept, tuple(sizes[label] for label in out))


@dataclasses.dataclass(frozen=True)
class Convolution(Kernel):
    """`lax.conv_general_dilated`, with no groups in the batch."""

    strides: Shape
    padding: tuple[tuple[int, int], ...]
    image_dilations: Shape
    dilations: Shape
    numbers: lax.ConvDimensionNumbers
    groups: int

    def reference(self, *arrays: Any) -> list[Any]:
        settings = self.strides, self.padding, self.image_dilations, self.dilations, self.numbers
        x, kernel = arrays
        return [lax.conv_general_dilated(x, kernel, *settings, self.groups, precision="highest")]

    def run(self, *arrays: Any) -> list[Any]:
        # The labels are the axes of NHWC, and of HWIO.
        image, result = ((n, *spatial, c) for n, c, *spatial in self.numbers[::2])
        outputs, inputs, *spatial = self.numbers.rhs_spec
        orders = image, (*spatial, inputs, outputs)
        x, kernel = (
            _as_stored(x, _inverse(order)) for x, order in zip(arrays, orders, strict=True)
        )
        window = Window(_sizes(*kernel)[:-2], self.strides, self.dilations, self.padding)
        if max(self.image_dilations) == 1:
            y = _convolve(*x, *kernel, window, self.groups)
        else:
            y = _convolve_by_phases(*x, *kernel, window, self.groups, self.image_dilations)
        return [y.transpose(_inverse(result))]


def _inverse(order: Sequence[int]) -> Labels:
    return tuple(map(order.index, range(len(order))))


def _sizes(x: Any, labels: Labels) -> Shape:
    return tuple(x.shape[axis] for axis in _inverse(labels))


def _convolve(x: Any, left: Labels, kernel: Any, right: Labels, window: Window, groups: int) -> Any:
    (batch, *sizes, _), (*_, inputs, outputs) = _sizes(x, left), _sizes(kernel, right)
    shape, plain = (batch, *window.positions(sizes), outputs), range(x.ndim)
    if x.ndim == 4 and inputs == 1 and outputs == groups and window.sizes[1] <= windows.WIDEST:
        x, kernel = _arranged(x, left, plain), _arranged(kernel, right, plain)
        return launch(windows.sliding(x.shape, window, Epilogue()), x, kernel)[0]
    margins = [((0, 0), *window.padding, (0, 0))[label] for label in left]
    x = padded(x, [(max(before, 0), max(after, 0)) for before, after in margins])
    if any(before < 0 for before, _ in margins):
        x = x[tuple(slice(max(-before, 0), None) for before, _ in margins)]
    a = [strides_of(x.shape)[axis] for axis in _inverse(left)]

    def planned() -> Plan | None:
        b = [strides_of(kernel.shape)[axis] for axis in _inverse(right)]
        axes = convolution_axes(window, shape, inputs, groups, a, [*b, b[-1] * outputs // groups])
        return contraction(tuple(axes), shape, Epilogue())

    if not (plan := planned()):
        kernel, right = _arranged(kernel, right, plain), tuple(plain)
        plan = planned()
    assert plan is not None
    return launch(plan, x, kernel)[0]


def _convolve_by_phases(
    x: Any, left: Labels, kernel: Any, right: Labels, window: Window, groups: int, steps: Shape
) -> Any:
    """For an image with holes between its pixels: every `step`th output meets the same taps."""
    xp, (batch, *sizes, _) = _namespace(x), _sizes(x, left)
    kernel, plain = _arranged(kernel, right, range(x.ndim)), tuple(range(x.ndim))
    whole = window.positions([(n - 1) * step + 1 for n, step in zip(sizes, steps, strict=True)])
    counts = [-(-n // step) for n, step in zip(whole, steps, strict=True)]
    phases = []
    for phase in itertools.product(*map(range, steps)):
        shifts = [before - r for (before, _), r in zip(window.padding, phase, strict=True)]
        taps = kernel[
            tuple(slice(n % step, None, step) for n, step in zip(shifts, steps, strict=True))
        ]
        geometry = zip(shifts, steps, counts, taps.shape, sizes, strict=False)
        padding = tuple(
            (n // s, count + k - 1 - size - n // s) for n, s, count, k, size in geometry
        )
        part = window._replace(sizes=taps.shape[:-2], padding=padding)
        if taps.size:
            phases.append(_convolve(x, left, taps, plain, part, groups))
        else:
            phases.append(xp.zeros((batch, *counts, kernel.shape[-1]), x.dtype))
    rank = len(steps)
    y = xp.stack(phases).reshape(*steps, *phases[0].shape)
    order = [rank, *(axis for i in range(rank) for axis in (rank + 1 + i, i)), 2 * rank + 1]
    y = y.transpose(order).reshape(batch, *map(math.prod, zip(counts, steps, strict=True)), -1)
    return y[(slice(None), *map(slice, whole))]


def _convolution(
    x: Shape,
    kernel: Shape,
    *,
    window_strides: Shape,
    padding: Any,
    lhs_dilation: Shape,
    rhs_dilation: Shape,
    dimension_numbers: Any,
    feature_group_count: int,
    batch_group_count: int,
    **_: Any,
) -> Kernel | None:
    image, filter_, _ = dimension_numbers
    spans = [(x[axis] - 1) * step + 1 for axis, step in zip(image[2:], lhs_dilation, strict=True)]
    taps, padding = tuple(kernel[axis] for axis in filter_[2:]), tuple(map(tuple, padding))
    sizes = Window(taps, window_strides, rhs_dilation, padding).positions(spans)
    is_small = x[image[0]] * math.prod(sizes) * math.prod(kernel) < _LEAST_WORK
    if not 0 < len(sizes) <= 3 or min(*sizes, *x) < 1 or is_small or batch_group_count > 1:
        return None
    if max(lhs_dilation) > 1 and max(*window_strides, *rhs_dilation) > 1:
        return None
    settings = window_strides, padding, lhs_dilation, rhs_dilation, dimension_numbers
    return Convolution(*settings, feature_group_count)


@dataclasses.dataclass(frozen=True)
class MaxPool(Kernel):
    """Of NHWC images."""

    window: Window

    def reference(self, *arrays: Any) -> list[Any]:
        sizes, strides, _, padding = self.window
        margins = (0, 0), *padding, (0, 0)
        return [
            lax.reduce_window(
                arrays[0], -np.inf, lax.max, (1, *sizes, 1), (1, *strides, 1), margins
            )
        ]

    def run(self, *arrays: Any) -> list[Any]:
        return launch(
            windows.sliding(arrays[0].shape, self.window, Epilogue(), pools=True), *arrays
        )


def _max_pool(
    x: Shape,
    *,
    window_dimensions: Shape,
    window_strides: Shape,
    padding: Any,
    base_dilation: Shape,
    window_dilation: Shape,
    **_: Any,
) -> Kernel | None:
    if len(x) != 4 or x[3] < _NARROWEST or 16 * math.prod(x) < _LEAST_WORK:
        return None
    steps = *window_dimensions[::3], *window_strides[::3], *base_dilation, *window_dilation
    window = Window(
        window_dimensions[1:3], window_strides[1:3], (1, 1), tuple(map(tuple, padding[1:3]))
    )
    suits = (
        set(steps) == {1} and not any(map(any, padding[::3])) and window.sizes[1] <= windows.WIDEST
    )
    return MaxPool(window) if suits and min(window.positions(x[1:3])) > 0 else None


FINDERS: dict[str, Any] = {
    "dot_general": _product,
    "conv_general_dilated": _convolution,
    "reduce_window_max": _max_pool,
}

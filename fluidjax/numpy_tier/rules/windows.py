"""Pooling, and its gradients."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fluidjax.numpy_tier.rules.elementwise import select_n
from fluidjax.numpy_tier.rules.reductions import extremes
from fluidjax.numpy_tier.rules.shapes import pad
from fluidjax.numpy_tier.rules.table import Array, rule, widened

Pairs = Sequence[Sequence[int]]


def _padded(x: Array, value: Any, padding: Pairs, dilations: Sequence[int] = ()) -> Array:
    steps = dilations or [1] * x.ndim
    margins = [(*pair, step - 1) for pair, step in zip(padding, steps, strict=True)]
    return pad(x, value, padding_config=margins) if any(map(any, margins)) else x


def _taps(size: int, window: int, stride: int, dilation: int = 1) -> Iterator[slice]:
    """For each cell of a window, the places along one axis that it meets."""
    count = max((size - (window - 1) * dilation - 1) // stride + 1, 0)
    return (slice(at, at + count * stride, stride) for at in range(0, window * dilation, dilation))


def _pooling(name: str, ufunc: np.ufunc, extreme: int | None) -> None:
    @rule(name)
    def reduce_window(
        x: Array,
        *,
        window_dimensions: Sequence[int],
        window_strides: Sequence[int],
        padding: Pairs,
        base_dilation: Sequence[int],
        window_dilation: Sequence[int],
    ) -> Array:
        identity = 0 if extreme is None else extremes(x.dtype)[extreme]
        y = _padded(widened(x), identity, padding, base_dilation)
        geometry = zip(y.shape, window_dimensions, window_strides, window_dilation, strict=True)
        for axis, along in enumerate(geometry):
            y, *others = (y[(slice(None),) * axis + (tap,)] for tap in _taps(*along))
            for index, other in enumerate(others):
                y = ufunc(y, other, out=y if index else None)
        return y.astype(x.dtype, copy=max(window_dimensions, default=1) == 1)


_pooling("reduce_window_sum", np.add, None)
_pooling("reduce_window_max", np.maximum, 0)
_pooling("reduce_window_min", np.minimum, 1)


@rule("select_and_scatter_add")
def select_and_scatter_add(
    source: Array,
    x: Array,
    *,
    select_prim: Any,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int],
    padding: Pairs,
) -> Array:
    """Send each value of `source` to the first extreme of its window."""
    is_max = select_prim.name == "ge"
    padded = _padded(x, extremes(x.dtype)[not is_max], padding)
    along = list(map(list, map(_taps, padded.shape, window_dimensions, window_strides)))
    taps = [tuple(map(list.__getitem__, along, cell)) for cell in np.ndindex(*window_dimensions)]
    best = np.array(padded[taps[0]])
    for tap in taps[1:]:
        (np.maximum if is_max else np.minimum)(best, padded[tap], out=best)
    y, waiting = np.zeros(padded.shape, source.dtype), np.ones(best.shape, bool)
    for tap in taps:
        wins = (padded[tap] == best) & waiting
        waiting ^= wins
        y[tap] += select_n(wins, source.dtype.type(0), source)
    return pad(y, 0, padding_config=[(-before, -after, 0) for before, after in padding])

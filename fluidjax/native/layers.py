"""Layers whose weights are packed beforehand, each with its epilogue."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from fluidjax.native import winograd
from fluidjax.native.contraction import (
    Axis,
    Window,
    contraction,
    convolution_axes,
    span_for,
    strides_of,
)
from fluidjax.native.epilogue import Epilogue
from fluidjax.native.launch import Plan, Shape, launch
from fluidjax.native.primitive import Kernel
from fluidjax.native.windows import sliding


def pack(matrices: Any) -> Any:
    """[batch, *depth, column] as [batch, panel, *depth, column of the panel]."""
    *outer, columns = matrices.shape
    span = span_for(columns)
    if columns % span:
        margins = [*[(0, 0, 0)] * len(outer), (0, -columns % span, 0)]
        matrices = lax.pad(matrices, np.float32(0), margins)
    return jnp.moveaxis(matrices.reshape(*outer, -(-columns // span), span), -2, 1)


def padded(x: Any, padding: Sequence[tuple[int, int]]) -> Any:
    """With zeros around it. `np.pad` takes longer to start than a small layer to run."""
    if not any(map(any, padding)):
        return x
    if not isinstance(x, np.ndarray):
        return jnp.pad(x, padding)
    pairs = list(zip(x.shape, padding, strict=True))
    y = np.empty([size + sum(pair) for size, pair in pairs], x.dtype)
    y[tuple(slice(before, before + size) for size, (before, _) in pairs)] = x
    for axis, (size, (before, after)) in enumerate(pairs):
        if before or after:
            y[(slice(None),) * axis + (slice(before),)] = 0
            y[(slice(None),) * axis + (slice(before + size, None),)] = 0
    return y


@dataclasses.dataclass(frozen=True)
class Layer(Kernel):
    """A convolution of channels-last images, or with no spatial axes a product.

    It takes the image, the weights, a bias, and a residual if the epilogue has one.
    """

    strides: Shape
    dilations: Shape
    padding: tuple[tuple[int, int], ...]
    epilogue: Epilogue

    def window(self, sizes: Shape) -> Window:
        return Window(sizes, self.strides, self.dilations, self.padding)


class Dense(Layer):
    """The weights are `pack`ed from [group, *window, input, output]."""

    def run(self, *arrays: Any) -> list[Any]:
        x, weights, bias, *_ = arrays
        plan = _dense(self, x.shape, weights.shape, bias.size)
        return launch(plan, padded(x, [(0, 0), *self.padding, (0, 0)]), *arrays[1:])


@functools.lru_cache(maxsize=4096)
def _dense(layer: Dense, image: Shape, weights: Shape, outputs: int) -> Plan:
    (groups, _, *taps, inputs, _), (batch, *sizes, channels) = weights, image
    window = layer.window(tuple(taps))
    shape = (batch, *window.positions(sizes), outputs)
    sizes = [size + sum(pair) for size, pair in zip(sizes, window.padding, strict=True)]
    a, b = strides_of([batch, *sizes, channels]), strides_of([*taps, inputs])
    axes = convolution_axes(window, shape, inputs, groups, a, [*b, 1, math.prod(weights[1:])])
    return _packed(axes, shape, layer.epilogue)


def _packed(axes: list[Axis], shape: Shape, epilogue: Epilogue) -> Plan:
    plan = contraction(tuple(axes), shape, epilogue, packed=True)
    assert plan is not None
    return plan


class Depthwise(Layer):
    """The weights are HWC."""

    def run(self, *arrays: Any) -> list[Any]:
        x, weights, *_ = arrays
        return launch(sliding(x.shape, self.window(weights.shape[:2]), self.epilogue), *arrays)


class Winograd(Layer):
    """The weights are `pack`ed from [cell, I, O]."""

    def run(self, *arrays: Any) -> list[Any]:
        x, weights, *rest = arrays
        into, back = winograd.tilings(x.shape, self.window((3, 3)), rest[0].size, self.epilogue)
        (cells,) = launch(into, x)
        shape = (*cells.shape[:2], rest[0].size)
        a, out = strides_of(cells.shape), strides_of(shape)
        axes = [
            Axis(shape[0], a[0], None, out[0]),
            Axis(shape[1], a[1], math.prod(weights.shape[1:]), out[1]),
            Axis(x.shape[-1], 1, 1),
            Axis(shape[2], None, 1, 1),
        ]
        (products,) = launch(_packed(axes, shape, Epilogue()), cells, weights)
        return launch(back, products, *rest)

"""Shortcuts for ops that XLA and NumPy take in several passes."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from fluidjax.native import rows
from fluidjax.ops import normalization
from fluidjax.ops.axes import as_matrix
from fluidjax.ops.cpu.shortcuts import shortcut

# For less, a kernel is not worth compiling; and narrower rows would leave its vectors empty.
_FEWEST_ELEMENTS, _NARROWEST = 8192, 8


def _pays(x: Array, width: int) -> bool:
    return width >= _NARROWEST and x.size >= _FEWEST_ELEMENTS


@shortcut("softmax")
def softmax(x: Array, *, axis: int) -> Array | None:
    if not (x.ndim and axis in (-1, x.ndim - 1) and _pays(x, x.shape[-1])):
        return None
    matrix = as_matrix(x, x.ndim - 1)
    return jnp.reshape(rows.Softmax(64).bind([matrix.shape], matrix)[0], x.shape)


@shortcut("layer_norm")
def layer_norm(x: Array, scale: Array | None, bias: Array | None, **attributes: Any) -> Any:
    axis = attributes["begin_norm_axis"]
    if scale is None or bias is None or not _pays(x, math.prod(x.shape[axis:])):
        return None
    # The moments are dropped from the trace unless something reads them.
    _, *moments = normalization.layer_norm(x, scale, bias, **attributes)
    matrix, kernel = as_matrix(x, axis), rows.LayerNorm(attributes["epsilon"])
    return kernel.bind([matrix.shape], matrix, scale, bias)[0].reshape(x.shape), *moments


@shortcut("pool2d")
def pool2d(
    x: Array, *, ksize: Sequence[int], pooling_type: str, data_format: str, **attributes: Any
) -> Array | None:
    is_global = attributes["global_pooling"] or (attributes["adaptive"] and list(ksize) == [1, 1])
    if (
        (pooling_type, data_format, x.ndim) != ("avg", "NHWC", 4)
        or not is_global
        or not _pays(x, x.shape[3])
    ):
        return None
    batch, height, width, channels = x.shape
    (means,) = rows.Mean().bind([(batch, channels)], x.reshape(batch, height * width, channels))
    return jnp.expand_dims(means, (1, 2))

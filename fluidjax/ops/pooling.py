"""Pooling and unpooling. Of equal maxima, the first in row-major order takes the gradient."""

import functools
import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.checks import check_index
from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE, RowWise
from fluidjax.ops.surrogates import with_gradient_of
from fluidjax.ops.traits import ChannelsLast
from fluidjax.ops.tuning import TUNED
from fluidjax.ops.versions import FLUID, PADDLE_2
from fluidjax.ops.windows import (
    Layout,
    Padding,
    PaddingAlgorithm,
    along,
    for_all_axes,
    require_fit,
    require_spatial,
    resolve_padding,
    spatial_axes,
    spatial_shape,
)
from fluidjax.values.arrays import is_comparable

PoolingType: TypeAlias = Literal["max", "avg"]
# The most cells that a tile may have for its gradient to be unrolled over them.
SMALL_TILE = 16


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _max_of_tiles(x: Array, tile: tuple[int, ...]) -> Array:
    """Max pooling over tiles that cover `x`, with a gradient far cheaper than XLA's scatter."""
    pooled: Array = lax.reduce_window(x, -np.inf, lax.max, tile, tile, "VALID")
    return pooled


@_max_of_tiles.defjvp
def _max_of_tiles_jvp(
    tile: tuple[int, ...], primals: Sequence[Array], tangents: Sequence[Array]
) -> tuple[Array, Array]:
    y = _max_of_tiles(primals[0], tile)
    split = [size for pair in zip(y.shape, tile, strict=True) for size in pair]
    within = tuple(range(1, len(split), 2))
    tiles, winner = primals[0].reshape(split), jnp.zeros(y.shape, np.int8)
    for number, cell in reversed(list(enumerate(np.ndindex(tile)))):
        values = tiles[tuple(index for offset in cell for index in (slice(None), offset))]
        winner = jnp.where(values == y, number, winner)
    numbers = np.expand_dims(
        np.arange(math.prod(tile), dtype=np.int8).reshape(tile), tuple(range(0, len(split), 2))
    )
    won = jnp.expand_dims(winner, within) == numbers
    return y, jnp.where(won, tangents[0].reshape(split), 0).sum(within)


def _max_pool(
    x: Array, window: Sequence[int], strides: Sequence[int], padding: Padding, layout: str
) -> Array:
    extents, steps = for_all_axes(window, 1, layout), for_all_axes(strides, 1, layout)
    if (
        TUNED
        and extents == steps
        and not any(n != 0 for pair in padding for n in pair)
        and _is_small(extents)
    ):
        sizes = [size // extent * extent for size, extent in zip(x.shape, extents, strict=True)]
        return _max_of_tiles(lax.slice(x, (0,) * x.ndim, sizes), extents)
    margins = for_all_axes(padding, (0, 0), layout)
    y: Array = lax.reduce_window(x, -np.inf, lax.max, extents, steps, margins)
    pairs = zip(padding, window, strict=True)
    if any(is_comparable(n - size) and n >= size for pair, size in pairs for n in pair):
        # Fluid's value for a window that holds only padding.
        return jnp.where(y == -np.inf, np.finfo(np.float32).min, y).astype(x.dtype)
    return y


def _is_small(tile: Sequence[int]) -> bool:
    cells = math.prod(tile)
    return is_comparable(cells) and cells <= SMALL_TILE


def _average_pool(
    x: Array,
    window: Sequence[int],
    strides: Sequence[int],
    padding: Padding,
    layout: str,
    counted: Padding,
) -> Array:
    """Divide each window's sum by its cells in the input and in the `counted` padding."""
    extents, steps = for_all_axes(window, 1, layout), for_all_axes(strides, 1, layout)
    margins = for_all_axes(padding, (0, 0), layout)
    sums: Array = lax.reduce_window(x, 0.0, lax.add, extents, steps, margins)
    if counted == padding:
        return sums / math.prod(window)
    cells = jnp.ones((), np.int32)
    for index, axis in enumerate(spatial_axes(x, layout)):
        starts = jnp.arange(sums.shape[axis], dtype=np.int32) * strides[index] - padding[index][0]
        ends = jnp.minimum(starts + window[index], x.shape[axis] + counted[index][1])
        cells *= along(ends - jnp.maximum(starts, -counted[index][0]), axis, x.ndim)
    return sums / cells.astype(x.dtype)


def _adaptive_windows(size: int, bins: int) -> tuple[Array, Array]:
    """The cells of each bin, its last repeated to fill the row, and which are not repeats."""
    edges = jnp.arange(bins + 1)[:, None] * size
    cells = edges[:-1] // bins + jnp.arange(size // bins + 2)
    last = (edges[1:] - 1) // bins
    return jnp.minimum(cells, last), cells <= last


def _adaptive_average(x: Array, bins: Sequence[int], layout: str) -> Array:
    for axis, count in zip(spatial_axes(x, layout), bins, strict=True):
        if count != x.shape[axis]:
            cells, real = _adaptive_windows(x.shape[axis], count)
            real = real.reshape(real.shape + (1,) * (x.ndim - axis - 1))
            sums = jnp.where(real, jnp.take(x, cells, axis, mode="clip"), 0).sum(axis + 1)
            x = sums / real.sum(1).astype(x.dtype)
    return x


def _max_and_position(x: Array, windows: Sequence[Array], layout: str) -> tuple[Array, Array]:
    """Pool the cells listed per axis. Going from the last axis back keeps row-major ties."""
    sizes = spatial_shape(x, layout)
    numbers = jnp.arange(math.prod(sizes), dtype=np.int32).reshape(for_all_axes(sizes, 1, layout))
    positions = jnp.broadcast_to(numbers, x.shape)
    for axis, cells in reversed(list(zip(spatial_axes(x, layout), windows, strict=True))):
        candidates = [jnp.take(array, cells, axis, mode="clip") for array in (x, positions)]
        best = candidates[0].argmax(axis + 1, keepdims=True)
        x, positions = (
            jnp.take_along_axis(array, best, axis + 1).squeeze(axis + 1) for array in candidates
        )
    return x, positions


def _bins(
    sizes: Sequence[int], ksize: Sequence[int], global_pooling: bool, adaptive: bool
) -> Sequence[int]:
    """Global pooling sets `ksize` to the input's size, which adaptive pooling reads as bins."""
    if not adaptive:
        return (1,) * len(sizes)
    return sizes if global_pooling else ksize


def _adaptive_pool(x: Array, kind: PoolingType, bins: Sequence[int], layout: str) -> Array:
    require_spatial(x, ksize=bins)
    if kind == "avg" and all(count == 1 for count in bins):
        return x.mean(spatial_axes(x, layout), keepdims=True)
    pairs = list(zip(spatial_shape(x, layout), bins, strict=True))
    if all(size % count == 0 for size, count in pairs):
        tile, none = [size // count for size, count in pairs], ((0, 0),) * len(bins)
        if kind == "avg":
            return _average_pool(x, tile, tile, none, layout, none)
        return _max_pool(x, tile, tile, none, layout)
    if kind == "avg":
        return _adaptive_average(x, bins, layout)
    return _max_and_position(x, [_adaptive_windows(*pair)[0] for pair in pairs], layout)[0]


@op("pool2d pool3d", rows=ROW_WISE, layout=ChannelsLast(attribute="data_format"))
def pool(
    x: Array,
    *,
    pooling_type: PoolingType,
    ksize: Sequence[int],
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: Layout = "NCHW",
    paddle_version: int = FLUID,
) -> Array:
    sizes = spatial_shape(x, data_format)
    ones, zeros = (1,) * len(sizes), (0,) * len(sizes)
    if global_pooling or adaptive:
        bins = _bins(sizes, ksize, global_pooling, adaptive)
        return _adaptive_pool(x, pooling_type, bins, data_format)

    strides = strides or ones
    require_spatial(x, ksize=ksize, strides=strides)
    stated = resolve_padding(paddings or zeros, padding_algorithm, sizes, ksize, strides)
    padding = (_round_up if ceil_mode else _round_to_zero)(stated, sizes, ksize, strides)
    require_fit(sizes, ksize, padding)
    if pooling_type == "max":
        return _max_pool(x, ksize, strides, padding, data_format)

    counted = padding
    if exclusive:
        counted = ((0, 0),) * len(sizes)
    elif paddle_version >= PADDLE_2:
        counted = tuple((before, before) for before, _ in stated)
    return _average_pool(x, ksize, strides, padding, data_format, counted)


def _round_to_zero(
    padding: Padding, sizes: Sequence[int], window: Sequence[int], strides: Sequence[int]
) -> Padding:
    """Fluid's division truncates, so a lone window may overhang by less than a stride."""
    rounded = []
    for (before, after), size, extent, stride in zip(padding, sizes, window, strides, strict=True):
        overhang = jax.core.max_dim(extent - size - before - after, 0)
        too_far = is_comparable(overhang) and overhang >= stride
        rounded.append((before, after if too_far or stride == 1 else after + overhang))
    return tuple(rounded)


def _round_up(
    padding: Padding, sizes: Sequence[int], window: Sequence[int], strides: Sequence[int]
) -> Padding:
    """Pad the far ends, so that a last window which overhangs the input is kept."""
    rounded = []
    for (before, after), size, extent, stride in zip(padding, sizes, window, strides, strict=True):
        overhang = (extent - size - before - after) % stride
        rounded.append((before, after + (overhang if is_comparable(overhang) else stride - 1)))
    return tuple(rounded)


@op("max_pool2d_with_index max_pool3d_with_index", outputs="Out Mask", rows=ROW_WISE, lod="")
def max_pool_with_index(
    x: Array,
    *,
    ksize: Sequence[int],
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (),
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> tuple[Array, Array]:
    sizes = x.shape[2:]
    ones, zeros = (1,) * len(sizes), (0,) * len(sizes)
    if global_pooling or adaptive:
        bins = _bins(sizes, ksize, global_pooling, adaptive)
        require_spatial(x, ksize=bins)
        windows = [_adaptive_windows(*pair)[0] for pair in zip(sizes, bins, strict=True)]
        return _max_and_position(x, windows, "NCHW")

    strides = strides or ones
    require_spatial(x, ksize=ksize, strides=strides)
    padding = resolve_padding(paddings or zeros, "EXPLICIT", sizes, ksize, strides)
    require_fit(sizes, ksize, padding)
    windows, outside = [], jnp.zeros((), bool)
    for size, extent, stride, (before, after) in zip(sizes, ksize, strides, padding, strict=True):
        if max(before, after) >= extent:
            raise ValueError(f"paddings {list(paddings)} leave a window with no cell to index")
        room = size + before + after - extent + ceil_mode * (stride - 1)
        starts = jnp.arange(room // stride + 1) * stride - before
        windows.append(jnp.clip(starts[:, None] + jnp.arange(extent), 0, size - 1))
        outside = outside[..., None] | (starts >= size)
    y, positions = _max_and_position(x, windows, "NCHW")
    if ceil_mode:  # The last window may begin past the input.
        return jnp.where(outside, np.finfo(x.dtype).min, y), jnp.where(outside, -1, positions)
    return y, positions


@op("unpool unpool3d", inputs="X Indices", rows=RowWise("X Indices"), lod="")
def unpool(
    x: Array,
    indices: Array,
    *,
    ksize: Sequence[int],
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (),
    output_size: Sequence[int] = (),
    unpooling_type: Literal["max"] = "max",
    data_format: Literal["NCHW", "NCDHW"] = "NCHW",
) -> Array:
    """Of the values sent to one cell the last stays, but each gets the cell's gradient."""
    if indices.shape != x.shape:
        raise ValueError("X and Indices must have the same shape")
    if not any(output_size):
        rank = x.ndim - 2
        axes = zip(x.shape[2:], ksize, strides or [1] * rank, paddings or [0] * rank, strict=True)
        output_size = [(size - 1) * step - 2 * pad + extent for size, extent, step, pad in axes]
    cells = math.prod(output_size)
    check_index(indices, cells, "index")

    def scatter(values: Array, targets: Array) -> Array:
        writer = jnp.full(cells, -1).at[targets].max(jnp.arange(values.size))
        last = jnp.where(writer >= 0, values[writer], 0)
        return with_gradient_of(last, jnp.zeros(cells, x.dtype).at[targets].add(values))

    planes = (x.shape[0] * x.shape[1], math.prod(x.shape[2:]))
    y = jax.vmap(scatter)(x.reshape(planes), indices.reshape(planes))
    return y.reshape(*x.shape[:2], *output_size)


@op("spp", rows=ROW_WISE, lod="")
def spp(x: Array, *, pyramid_height: int, pooling_type: PoolingType) -> Array:
    """Spatial pyramid pooling, with 2**level bins a side at each level."""
    levels = []
    for bins in (2**level for level in range(pyramid_height)):
        window = [-(-size // bins) for size in x.shape[2:]]
        margins = [(n * bins - size + 1) // 2 for n, size in zip(window, x.shape[2:], strict=True)]
        y = pool(x, pooling_type=pooling_type, ksize=window, strides=window, paddings=margins)
        levels.append(y[:, :, :bins, :bins].reshape(x.shape[0], x.shape[1] * bins * bins))
    return jnp.concatenate(levels, 1)

"""Text matching on images of varying size.

Each pair of texts makes an image, with a row per word of one and a column per word of the other.
The images are flattened, channel by channel, into one sequence each; their heights and widths are
the lengths of two other inputs.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.checks import check
from fluidjax.ops.registry import op
from fluidjax.ops.sequence.segments import (
    column,
    innermost,
    keep,
    linear,
    pad,
    paired,
    relaid,
    spread,
    take,
)
from fluidjax.values import Ragged


def _images(x: Ragged, rows: Ragged, columns: Ragged, channels: int) -> tuple[Array, Array]:
    """The height and width of each image in `x`."""
    heights, widths = paired(rows, x, "ROW").lengths, paired(columns, x, "COLUMN").lengths
    sizes = channels * heights * widths
    message = "X has a sequence of length {} where ROW, COLUMN and the channels make {}"
    check(x.lengths == sizes, message, x.lengths, sizes)
    return heights, widths


def _flatten_images(pixels: Ragged) -> Ragged:
    """Turn sequences of pixels, each a row of channels, into flattened images."""
    capacity, channels = pixels.values.shape
    out = relaid(
        pixels, pixels.lengths * channels, capacity * channels, pixels.bounds[-1] * channels
    )
    channel, pixel = jnp.divmod(out.positions, jnp.maximum(spread(out, pixels.lengths), 1))
    source = (spread(out, pixels.starts) + pixel) * channels + channel
    return out.with_values(take(pixels.values.ravel(), source, out.mask)[:, None])


@op("match_matrix_tensor", inputs="X Y W", outputs="Out Tmp")
def match_matrix_tensor(x: Ragged, y: Ragged, w: Array, *, dim_t: int = 1) -> tuple[Ragged, Ragged]:
    """Channel t of the image of a pair holds `x[i] @ w[:, t] @ y[j]` at row i and column j."""
    x, y = innermost(x), paired(y, x, "Y")
    (tall,), (wide,), (width, other) = x.bounds, y.bounds, (x.values.shape[1], y.values.shape[1])
    if w.shape != (width, dim_t, other):
        raise ValueError(f"W must have the shape {(width, dim_t, other)}, not {w.shape}")
    left = linear(x, w.reshape(width, dim_t * other))
    padded = pad(x.with_values(left.reshape(x.capacity, dim_t, other)), tall)
    scores = jnp.einsum("bitd,bjd->bijt", padded, pad(y, wide))

    capacity = min(x.capacity * wide, y.capacity * tall)
    pixels = relaid(x, x.lengths * y.lengths, capacity, tall * wide)
    i, j = jnp.divmod(pixels.positions, jnp.maximum(spread(pixels, y.lengths), 1))
    source = (pixels.sequence_ids * tall + i) * wide + j
    out = _flatten_images(pixels.with_values(take(scores.reshape(-1, dim_t), source, pixels.mask)))
    return out, Ragged(left.reshape(-1, 1), (), (), x.num_rows * left.shape[1])


@op("var_conv_2d", inputs="X ROW COLUMN W", outputs="Out Col")
def var_conv_2d(
    x: Ragged,
    rows: Ragged,
    columns: Ragged,
    w: Array,
    *,
    input_channel: int = 1,
    output_channel: int = 1,
    stride_h: int = 1,
    stride_w: int = 1,
    kernel_h: int = 1,
    kernel_w: int = 1,
) -> tuple[Ragged, Ragged]:
    """A convolution whose kernel is centred on each pixel that the strides reach."""
    x = column(innermost(x), "X")
    heights, widths = _images(x, rows, columns, input_channel)
    down, across = -(-heights // stride_h), -(-widths // stride_w)
    pixels = relaid(x, down * across, x.capacity // input_channel, x.bounds[0] // input_channel)

    start, height, width = (spread(pixels, v)[:, None] for v in (x.starts, heights, widths))
    i, j = jnp.divmod(pixels.positions, jnp.maximum(spread(pixels, across), 1))
    channel, di, dj = np.indices((input_channel, kernel_h, kernel_w), np.int32).reshape(3, -1)
    i = i[:, None] * stride_h + di - kernel_h // 2
    j = j[:, None] * stride_w + dj - kernel_w // 2
    inside = (i >= 0) & (i < height) & (j >= 0) & (j < width)
    patches = take(x.values, start + (channel * height + i) * width + j, inside)
    out = patches @ w.reshape(output_channel, patches.shape[1]).T
    return _flatten_images(pixels.with_values(out)), _flatten_images(pixels.with_values(patches))


@op("sequence_topk_avg_pooling", inputs="X ROW COLUMN")
def sequence_topk_avg_pooling(
    x: Ragged, rows: Ragged, columns: Ragged, *, topks: Sequence[int], channel_num: int
) -> Ragged:
    """For each row, channel and k, the sum of the k largest values there, divided by k."""
    if not topks or min(topks) < 1:
        raise ValueError(f"topks must be positive numbers, not {list(topks)}")
    rows = innermost(rows)
    x = column(paired(x, rows, "X"), "X")
    heights, widths = _images(x, rows, columns, channel_num)
    start, height, width = (spread(rows, v)[:, None, None] for v in (x.starts, heights, widths))
    channel, j = jnp.arange(channel_num)[:, None], jnp.arange(max(columns.bounds[-1], *topks))
    source = start + (channel * height + rows.positions[:, None, None]) * width + j
    inside = jnp.broadcast_to(j < width, source.shape)
    largest, _ = lax.top_k(keep(inside, take(x.values, source, inside), -np.inf), max(topks))
    sums = jnp.cumsum(keep(inside[..., : max(topks)], largest), axis=2)
    means = jnp.stack([sums[..., k - 1] / k for k in topks], axis=2)
    return rows.with_values(means.reshape(rows.capacity, channel_num * len(topks)))

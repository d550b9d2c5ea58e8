"""Ops that give each row a context: its neighbours, an image's patch, or its sequence's data."""

from collections.abc import Sequence
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.axes import project
from fluidjax.ops.registry import op
from fluidjax.ops.rnn.gates import Activation, activate
from fluidjax.ops.sequence.segments import (
    dense_like,
    keep,
    linear,
    one_per_sequence,
    shifted,
    spread,
    take,
    unpad,
)
from fluidjax.ops.specs import OpSignature, OutputSpecs, Spec, known_size, needs_shapes
from fluidjax.ops.traits import Product
from fluidjax.values import Ragged
from fluidjax.values.arrays import is_comparable
from fluidjax.values.ragged import values_of


@op("sequence_conv", inputs="X Filter PaddingData?", product=Product("Filter"))
def sequence_conv(
    x: Ragged,
    filter: Array,
    padding: Array | None = None,
    *,
    context_length: int,
    context_start: int = 0,
    context_stride: Literal[1] = 1,
    padding_trainable: bool = False,
) -> Ragged:
    """`padding` holds the rows that stand before every sequence, then those that stand after it."""
    shifts = range(context_start, context_start + context_length)
    before, after = max(-shifts[0], 0), max(shifts[-1], 0)
    if padding_trainable and (padding is None or padding.shape[0] != before + after):
        raise ValueError(f"with paddingTrainable, PaddingData must have {before + after} rows")

    def neighbours(shift: int) -> Array:
        if not padding_trainable or padding is None:
            return shifted(x, shift)
        target = x.positions + shift
        outside = before + (target if shift < 0 else target - spread(x, x.lengths))
        return shifted(x, shift, take(padding, outside, x.mask & (outside >= 0)))

    return x.with_values(keep(x.mask, project(jnp.hstack(list(map(neighbours, shifts))), filter)))


@op("fusion_seqconv_eltadd_relu", inputs="X Filter Bias", product=Product("Filter"), gradient=True)
def fusion_seqconv_eltadd_relu(
    x: Ragged,
    filter: Array,
    bias: Array,
    *,
    context_length: int,
    context_start: int = 0,
    context_stride: Literal[1] = 1,
) -> Ragged:
    out = sequence_conv(x, filter, context_length=context_length, context_start=context_start)
    return x.with_values(keep(x.mask, jax.nn.relu(out.values + bias.reshape(-1))))


@op("fusion_seqexpand_concat_fc", inputs="X* FCWeight FCBias?", gradient=True)
def fusion_seqexpand_concat_fc(
    xs: Sequence[Ragged],
    weight: Array,
    bias: Array | None = None,
    *,
    fc_activation: Activation = "identity",
) -> Ragged:
    """A dense layer over each row of the first input, beside its sequence's row of the rest."""
    x, width = xs[0], xs[0].values.shape[1]
    context = jnp.hstack([one_per_sequence(other, x, "a later input") for other in xs[1:]])
    out = linear(x, weight[:width]) + spread(x, context @ weight[width:])
    out = out if bias is None else out + bias.reshape(-1)
    return x.with_values(keep(x.mask, activate(fc_activation, out)))


@op("row_conv", inputs="X Filter")
def row_conv(x: Ragged | Array, filter: Array) -> Ragged | Array:
    """Each row plus the next few, weighted by column. Without a LoD, `x` is `[batch, steps, n]`."""
    rows = x if isinstance(x, Ragged) and x.offsets else unpad(x)
    terms = [shifted(rows, k) * filter[k] for k in range(filter.shape[0])]
    out = keep(rows.mask, sum(terms[1:], terms[0]))
    return rows.with_values(out) if rows is x else dense_like(x, out.reshape(values_of(x).shape))


def _patches(
    x: Array, kernels: Sequence[int], strides: Sequence[int], paddings: Sequence[int]
) -> Array:
    """The windows of NCHW images, as `[batch, down, across, channels * window]`."""
    padded = jnp.pad(x, [(0, 0), (0, 0), *zip(paddings[:2], paddings[2:], strict=True)])
    cells = []
    for size, kernel, stride in zip(padded.shape[2:], kernels, strides, strict=True):
        if is_comparable(size) and size < kernel:
            raise ValueError(f"the kernel {list(kernels)} is larger than a padded image")
        cells.append(
            stride * jnp.arange((size - kernel) // stride + 1)[:, None] + jnp.arange(kernel)
        )
    return lax.collapse(padded[:, :, cells[0]][..., cells[1]].transpose(0, 2, 4, 1, 3, 5), 3)


@needs_shapes
def _im2sequence_shape(op: OpSignature) -> OutputSpecs:
    width = known_size([op["X"].shape[1], *op.attrs["kernels"]])
    return {"Out": Spec((-1, width), op["X"].dtype, 1)}


@op(
    "im2sequence",
    inputs="X Y?",
    limits="With Y, whose values size the result, it leaves XLA.",
    shape=_im2sequence_shape,
)
def im2sequence(
    x: Array,
    real_sizes: Array | None = None,
    *,
    kernels: Sequence[int],
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0, 0, 0),
    out_stride: Sequence[int] = (1, 1),
) -> Ragged:
    """A sequence of patches per image. `real_sizes / out_stride` crops or extends each one."""
    batch, _, *size = x.shape
    if real_sizes is None or batch == 1:  # Fluid takes a lone image whole.
        patches = _patches(x, kernels, strides, paddings)
        return unpad(lax.collapse(patches, 1, 3))
    sizes = -(-np.asarray(real_sizes).astype(int).reshape(batch, 2) // out_stride)
    counts = (sizes + paddings[:2] + paddings[2:] - kernels) // strides + 1
    if counts.min() < 1:
        raise ValueError(f"the kernel {list(kernels)} is larger than a padded image")
    margins = np.maximum(sizes.max(axis=0) - size, 0) + paddings[2:]
    down, across = counts.max(axis=0).tolist()
    patches = _patches(x, kernels, strides, (*paddings[:2], *margins.tolist()))[:, :down, :across]
    used = (np.indices((down, across)) < counts[:, :, None, None]).all(axis=1)
    return Ragged.from_lengths(patches[used], counts.prod(axis=1).tolist())

"""Ops that move rows between sequences, or between sequences and padded tensors."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.checks import check, check_index
from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE, align
from fluidjax.ops.sequence.segments import (
    as_rows,
    column,
    dense_like,
    entries,
    keep,
    laid_out,
    numbers,
    one_per_sequence,
    pad,
    paired,
    relaid,
    same_sequences,
    select_rows,
    shifted,
    spread,
    take,
    unpad,
)
from fluidjax.ops.specs import OpSignature, OutputSpecs, Spec, needs_shapes
from fluidjax.values import Ragged
from fluidjax.values.arrays import is_traced, namespace, resize_rows
from fluidjax.values.dtypes import DTYPES, INT64, dtype_of
from fluidjax.values.ragged import values_of


@op("sequence_concat", inputs="X*")
def sequence_concat(xs: Sequence[Ragged]) -> Ragged:
    parts = [xs[0], *(paired(x, xs[0], "an input") for x in xs[1:])]
    lengths = jnp.stack([part.lengths for part in parts], axis=1)
    capacity, bound = sum(x.capacity for x in xs), sum(x.bounds[-1] for x in xs)
    out = relaid(xs[0], lengths.sum(axis=1), capacity, bound)
    # The result is a run of pieces: the first sequence of each input, then the second, and so on.
    pieces = laid_out(as_rows(lengths.ravel()), capacity, bound)
    bases = np.cumsum([0, *(x.capacity for x in xs[:-1])])
    starts = jnp.stack([part.starts for part in parts], axis=1) + bases
    source = spread(pieces, starts.ravel()) + pieces.positions
    return out.with_values(take(jnp.concatenate([x.values for x in xs]), source, out.mask))


@needs_shapes
def _any_rows_shape(op: OpSignature) -> OutputSpecs:
    """The number of rows depends on the lengths, whatever the inputs' shapes."""
    return {slot: x.with_shape((-1, *x.shape[1:])) for slot, x in op.traced().items()}


@op("sequence_expand", inputs="X Y", shape=_any_rows_shape)
def sequence_expand(x: Ragged | Array, y: Ragged, *, ref_level: int = -1) -> Ragged:
    """Repeat each sequence of `x` (each row, if it has no LoD) by a length at one level of `y`."""
    if not -1 <= ref_level < len(y.offsets):
        raise ValueError(f"ref_level is {ref_level}, but the LoD of Y has {len(y.offsets)} levels")
    level = ref_level % len(y.offsets)
    repeats = Ragged(
        jnp.zeros(y.sizes[level + 1], bool),
        (y.offsets[level],),
        (y.bounds[level],),
        entries(y, level).count,
    )
    if not isinstance(x, Ragged) or not x.offsets:
        rows = spread(repeats, one_per_sequence(x, repeats, "X"))
        return repeats.with_values(rows).without_lod()
    if len(x.offsets) > 1:
        raise ValueError(f"the LoD of X may have one level, not {len(x.offsets)}")
    x = paired(x, repeats, "X")
    capacity = jax.core.min_dim(x.capacity * repeats.bounds[0], repeats.capacity * x.bounds[0])
    lengths = repeats.with_values(spread(repeats, x.lengths)).without_lod()
    out = laid_out(lengths, capacity, x.bounds[0])
    source = spread(out, spread(repeats, x.starts)) + out.positions
    return out.with_values(take(x.values, source, out.mask))


@op("sequence_expand_as", inputs="X Y", shape=_any_rows_shape)
def sequence_expand_as(x: Ragged | Array, y: Ragged) -> Ragged:
    return y.with_values(spread(y, one_per_sequence(x, y, "X")))


@op("sequence_reverse", outputs="Y")
def sequence_reverse(x: Ragged) -> Ragged:
    source = spread(x, x.starts + x.lengths - 1) - x.positions
    return x.with_values(take(x.values, source, x.mask))


@op("sequence_slice", inputs="X Offset Length")
def sequence_slice(x: Ragged, offset: Ragged | Array, length: Ragged | Array) -> Ragged:
    skip = one_per_sequence(numbers(offset, "Offset"), x, "Offset")
    size = one_per_sequence(numbers(length, "Length"), x, "Length")
    check((skip >= 0) & (size >= 0), "a slice has the offset {} and the length {}", skip, size)
    message = "a slice ends at {}, but its sequence has {} rows"
    check(skip + size <= x.lengths, message, skip + size, x.lengths)
    out = relaid(x, jnp.clip(size, 0, x.lengths), x.capacity, x.bounds[-1])
    return out.with_values(take(x.values, spread(out, x.starts + skip) + out.positions, out.mask))


@op("sequence_reshape")
def sequence_reshape(x: Ragged, *, new_dim: int) -> Ragged:
    _, width = x.values.shape
    if width == new_dim:
        return x
    elements, capacity = x.lengths * width, x.capacity * width // new_dim
    message = f"a sequence of {{}} elements does not divide into rows of {new_dim}"
    check(elements % new_dim == 0, message, elements)
    out = relaid(x, elements // new_dim, capacity, x.bounds[-1] * width // new_dim)
    return out.with_values(x.values.reshape(-1)[: capacity * new_dim].reshape(capacity, new_dim))


@op("sequence_erase")
def sequence_erase(x: Ragged, *, tokens: Sequence[int] = ()) -> Ragged:
    ids = column(x, "X").values
    return select_rows(x.with_values(ids[:, None]), ~jnp.isin(ids, np.asarray(tokens, int)))


@op("sequence_enumerate")
def sequence_enumerate(x: Ragged, *, win_size: int, pad_value: int = 0) -> Ragged:
    ids = column(x, "X")
    return x.with_values(jnp.stack([shifted(ids, k, pad_value) for k in range(win_size)], axis=1))


@op("sequence_scatter", inputs="X Ids Updates", lod="")
def sequence_scatter(x: Ragged | Array, ids: Ragged, updates: Ragged | Array) -> Ragged | Array:
    """Add the updates of sequence i to row i of `x`, at the places that `ids` gives."""
    ids, rows = column(ids, "Ids"), one_per_sequence(x, ids, "X")
    if isinstance(updates, Ragged) and updates.offsets:
        added = same_sequences(column(updates, "Updates"), ids, "Updates")
    else:
        added = align(numbers(updates, "Updates"), ids)
    table = jnp.reshape(rows, (rows.shape[0], -1))
    check_index(ids.values, table.shape[1], "the index", unless=~ids.mask)
    table = table.at[ids.sequence_ids, ids.values].add(added, mode="drop")
    return dense_like(x, resize_rows(table.reshape(rows.shape), values_of(x).shape[0]))


@op("sequence_pad", inputs="X PadValue", outputs="Out Length")
def sequence_pad(
    x: Ragged, pad_value: Array, *, padded_length: int = -1
) -> tuple[Ragged | Array, Ragged | Array]:
    if padded_length == -1:
        padded_length = int(x.lengths.max(initial=0))
    message = f"a sequence of length {{}} does not fit a padded_length of {padded_length}"
    check(x.lengths <= padded_length, message, x.lengths)
    fill = lax.stop_gradient(pad_value).reshape(() if pad_value.size == 1 else x.values.shape[1:])
    rows, lengths = entries(x), jnp.asarray(x.lengths).astype(int)
    return dense_like(rows, pad(x, padded_length, fill)), dense_like(rows, lengths)


@op("sequence_unpad", inputs="X Length", shape=_any_rows_shape)
def sequence_unpad(x: Ragged | Array, length: Ragged | Array) -> Ragged:
    out = unpad(x, length)
    return out.with_values(out.values[:, None]) if out.values.ndim == 1 else out


@needs_shapes
def _sequence_mask_shape(op: OpSignature) -> OutputSpecs:
    width = -1 if "MaxLenTensor" in op else op.attrs["maxlen"]
    return {"Y": Spec((*op["X"].shape, width), DTYPES[op.attrs["out_dtype"]])}


@op(
    "sequence_mask",
    outputs="Y",
    rows=ROW_WISE,
    lod="",
    overrides={"maxlen": "MaxLenTensor"},
    contents={"X": "lengths"},
    shape=_sequence_mask_shape,
)
def sequence_mask(lengths: Array, *, maxlen: int = -1, out_dtype: int = INT64) -> Array:
    if maxlen < 0:
        maxlen = int(lengths.max(initial=0))
    return (jnp.arange(maxlen) < lengths[..., None]).astype(dtype_of(out_dtype))


@needs_shapes
def _lod_reset_shape(op: OpSignature) -> OutputSpecs:
    given = max(op["Y"].lod_level, 1) if "Y" in op else 1
    return {"Out": op["X"].with_lod(op["X"].lod_level + 1 if op.attrs["append"] else given)}


@op("lod_reset", inputs="X Y?", shape=_lod_reset_shape)
def lod_reset(
    x: Ragged | Array,
    y: Ragged | Array | None = None,
    *,
    target_lod: Sequence[int] = (),
    append: bool = False,
) -> Ragged:
    """Give `x` the LoD of `y`; failing that, one level whose offsets are `y` or `target_lod`."""
    if isinstance(y, Ragged) and y.offsets:
        return y.with_values(align(x, y))
    given: Any = np.asarray(target_lod, np.int32) if y is None else y
    level = _level(given, as_rows(x))
    if not (append and isinstance(x, Ragged) and x.offsets):
        return level
    found = entries(level).num_rows
    message = "the LoD of X ends at {}, but the level to append has {} sequences"
    check(x.num_rows == found, message, x.num_rows, found)
    return dataclasses.replace(x, offsets=x.offsets + level.offsets, bounds=x.bounds + level.bounds)


def _level(given: Ragged | Array, rows: Ragged) -> Ragged:
    """Group `rows` by offsets that come from the program, and so may be wrong."""
    listed = as_rows(given)
    offsets, count = listed.values.reshape(-1), listed.count
    if offsets.size < 2:
        raise ValueError(f"a LoD needs two offsets or more, not {offsets.size}")
    if count is not None:
        count = count * (offsets.size // listed.capacity) - 1
        offsets = keep(jnp.arange(offsets.size) <= count, offsets, jnp.asarray(offsets)[count])
    lengths = offsets[1:] - offsets[:-1]
    check(offsets[0] == 0, "the offsets must start at 0, not at {}", offsets[0])
    check(lengths >= 0, "the offsets decrease, from {} to {}", offsets[:-1], offsets[1:])
    message = "the offsets end at {}, but there are {} rows"
    check(offsets[-1] == rows.num_rows, message, offsets[-1], rows.num_rows)
    bound = rows.capacity if is_traced(lengths) else int(lengths.max())
    offsets = namespace(offsets).clip(offsets, 0, rows.capacity).astype(np.int32)
    return Ragged(rows.values, (offsets,), (bound,), count)

"""Moving rows between sequences whose offsets are traced.

Padding may hold NaN, and so may its cotangent: these helpers select it away in both directions.
"Sequence" always means one of the innermost level.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.ops.axes import project
from fluidjax.ops.checks import check
from fluidjax.values import Ragged
from fluidjax.values.arrays import namespace, per_row, resize_rows


def take(values: Array, index: Array, where: Array | bool = True) -> Array:
    """`values[index]`, with zeros past the end and wherever `where` is false."""
    size = values.shape[0]
    index = index if where is True else jnp.where(where, index, size)
    if size == 0:
        return jnp.zeros((*index.shape, *values.shape[1:]), values.dtype)
    return jnp.asarray(values).at[index].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def keep(mask: Array, values: Array, otherwise: Any = 0) -> Array:
    """The rows of `values` that `mask` selects, and `otherwise` for the rest."""
    return jnp.where(per_row(mask, values), values, jnp.asarray(otherwise, values.dtype))


def as_rows(x: Ragged | Array) -> Ragged:
    """The rows of any value, not grouped into sequences."""
    if not isinstance(x, Ragged):
        return Ragged(x, (), ())
    return x.without_lod() if x.offsets else x


def dense_like(x: Ragged | Array, values: Array) -> Ragged | Array:
    """Give `values` the padding of `x`, but no LoD."""
    rows = as_rows(x)
    return values if rows.count is None else rows.with_values(values)


def column(x: Ragged, name: str) -> Ragged:
    """Flatten an input that must hold one number per row."""
    if x.values.size != x.capacity:
        raise ValueError(f"{name} must hold one number per row, but has shape {x.values.shape}")
    return x.with_values(x.values.reshape(x.capacity))


def numbers(x: Ragged | Array, name: str) -> Ragged:
    """An input that is a list of numbers, whatever its shape, as rows."""
    return as_rows(column(x, name) if isinstance(x, Ragged) else x.reshape(-1))


def entries(x: Ragged, level: int = -1) -> Ragged:
    """The lengths at one level, as rows. Entries that only pad the level are padding here too."""
    level %= len(x.offsets)
    offsets = x.offsets[level]
    count = x.offsets[level - 1][-1] if level else x.count
    return Ragged(offsets[1:] - offsets[:-1], (), (), count)


def innermost(x: Ragged) -> Ragged:
    """Forget the outer levels."""
    return Ragged(x.values, x.offsets[-1:], x.bounds[-1:], entries(x).count)


def tightened(bound: int, capacity: int) -> int:
    """No sequence is longer than all the rows. A symbolic size says too little to help."""
    return bound if jax.export.is_symbolic_dim(bound + capacity) else min(bound, capacity)


def equal_lengths(size: int, value: int) -> Any:
    """A vector of lengths, which is known unless a size is symbolic."""
    return (np if isinstance(size + value, int) else jnp).full(size, value, np.int32)


def outermost(x: Ragged) -> Ragged:
    """Merge all the rows under each outermost entry into one sequence."""
    offsets, bound = x.offsets[0], x.bounds[0]
    for level, longest in zip(x.offsets[1:], x.bounds[1:], strict=True):
        offsets, bound = jnp.asarray(level)[offsets], bound * longest
    return Ragged(x.values, (offsets,), (tightened(bound, x.capacity),), x.count)


def one_per_sequence(rows: Ragged | Array, x: Ragged, name: str) -> Array:
    """The rows of an input that must have one for each sequence of `x`."""
    given, wanted = as_rows(rows), entries(x)
    message = f"{name} must have one row per sequence, but has {{}} rows for {{}} sequences"
    check(given.num_rows == wanted.num_rows, message, given.num_rows, wanted.num_rows)
    values = resize_rows(given.values, x.num_sequences)
    return values if wanted.count is None else keep(wanted.mask, values)


def paired(y: Ragged, x: Ragged, name: str) -> Ragged:
    """The sequences of `y`, which must be as many as those of `x`, and padded as those are."""
    given, wanted = entries(y), entries(x)
    message = f"{name} has {{}} sequences, but {{}} are needed"
    check(given.num_rows == wanted.num_rows, message, given.num_rows, wanted.num_rows)
    offsets = resize_rows(y.offsets[-1], x.num_sequences + 1, repeat_last=True)
    return Ragged(y.values, (offsets,), y.bounds[-1:], wanted.count)


def same_sequences(y: Ragged, x: Ragged, name: str) -> Array:
    """The rows of `y`, whose sequences must be as long as those of `x`, at the capacity of `x`."""
    if y.offsets[-1] is not x.offsets[-1]:
        lengths = paired(y, x, name).lengths
        message = f"{name} has a sequence of length {{}} where one of length {{}} is needed"
        check(lengths == x.lengths, message, lengths, x.lengths)
    return keep(x.mask, resize_rows(y.values, x.capacity))


def offsets_of(lengths: Array) -> Array:
    xp = namespace(lengths)
    offsets: Array = xp.concatenate([xp.zeros(1, np.int32), xp.cumsum(lengths, dtype=np.int32)])
    return offsets


def laid_out(lengths: Ragged, capacity: int, bound: int) -> Ragged:
    """One level of sequences, one per row of `lengths`, whose values are yet to be given."""
    sizes = lengths.values if lengths.count is None else lengths.masked()
    placeholder = jnp.zeros(capacity, bool)
    return Ragged(placeholder, (offsets_of(sizes),), (tightened(bound, capacity),), lengths.count)


def one_row_sequences(rows: Ragged) -> Ragged:
    """Make each row a sequence of its own."""
    ones = equal_lengths(rows.capacity, 1)
    return laid_out(rows.with_values(ones), rows.capacity, 1).with_values(rows.values)


def relaid(x: Ragged, lengths: Array, capacity: int, bound: int) -> Ragged:
    """The sequences of `x` at new `lengths`, with their values yet to be given."""
    inner = laid_out(entries(x).with_values(lengths), capacity, bound)
    offsets, bounds = x.offsets[:-1] + inner.offsets, x.bounds[:-1] + inner.bounds
    return Ragged(inner.values, offsets, bounds, x.count)


def spread(x: Ragged, per_sequence: Array) -> Array:
    """Give each row of `x` the value of its sequence."""
    return take(per_sequence, x.sequence_ids)


def sequence_sum(x: Ragged, values: Array) -> Array:
    """Sum `values`, one per row of `x`, within each sequence."""
    return jax.ops.segment_sum(values, x.sequence_ids, x.num_sequences, indices_are_sorted=True)


def end_rows(x: Ragged, values: Array, *, first: bool = False, if_empty: Any = 0) -> Array:
    """Of `values`, one per row of `x`, the last (or `first`) of each sequence."""
    filled = x.lengths > 0
    return keep(
        filled, take(values, x.starts if first else x.offsets[-1][1:] - 1, filled), if_empty
    )


def shifted(x: Ragged, by: int, otherwise: Any = 0) -> Array:
    """For each row, the one `by` places later in its sequence, or `otherwise` if there is none."""
    target = x.positions + by
    inside = (target >= 0) & (target < spread(x, x.lengths)) & x.mask
    return keep(inside, jnp.roll(x.values, -by, axis=0), otherwise)


def select_rows(x: Ragged, chosen: Array) -> Ragged:
    """Keep the `chosen` rows of each sequence."""
    chosen &= x.mask
    before = offsets_of(chosen)
    targets = jnp.where(chosen, before[:-1], x.capacity)
    values = jnp.zeros_like(x.values).at[targets].set(x.values, mode="drop")
    return dataclasses.replace(x, values=values, offsets=(*x.offsets[:-1], before[x.offsets[-1]]))


def pad(x: Ragged, length: int, fill: Any = None) -> Array:
    """The sequences as a dense `[sequences, length, ...]`, filled up with zeros or with `fill`."""
    steps = jnp.arange(length, dtype=np.int32)
    inside = steps < x.lengths[:, None]
    padded = take(x.values, x.starts[:, None] + steps, inside)
    return padded if fill is None else keep(inside, padded, fill)


def unpad(x: Ragged | Array, lengths: Ragged | Array | None = None, name: str = "Length") -> Ragged:
    """The sequences in a dense `[sequences, steps, ...]`: whole, or cut to `lengths`."""
    rows = as_rows(x)
    if rows.values.ndim < 2:
        raise ValueError(f"padded sequences need two axes or more, not shape {rows.values.shape}")
    size, steps, *row = rows.values.shape
    flat = rows.values.reshape(size * steps, *row)
    full = equal_lengths(size, steps)
    whole = laid_out(rows.with_values(full), size * steps, steps)
    if lengths is None:
        return whole.with_values(flat if rows.count is None else keep(whole.mask, flat))
    sizes = one_per_sequence(numbers(lengths, name), whole, name)
    message = f"{name} holds {{}}, which is outside the range [0, {steps}]"
    check((sizes >= 0) & (sizes <= steps), message, sizes)
    cut = relaid(whole, jnp.clip(sizes, 0, steps), size * steps, steps)
    return cut.with_values(take(flat, cut.sequence_ids * steps + cut.positions, cut.mask))


def sequences_in(x: Ragged | Array, lengths: Ragged | Array | None, name: str) -> Ragged:
    """An input that comes either with a LoD, or padded and with its `lengths`."""
    if lengths is not None:
        return unpad(x, lengths, f"the length of {name}")
    if not isinstance(x, Ragged) or not x.offsets:
        raise ValueError(f"{name} has no LoD, and no lengths were given for it")
    return x


def linear(x: Ragged, weight: Array) -> Array:
    """`x @ weight`, with the padding kept out of the gradient of `weight`."""
    return keep(x.mask, project(x.masked(), weight))

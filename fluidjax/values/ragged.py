"""Ragged rows: Fluid's LoD tensors, with the LoD as data rather than as shape."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.errors import FeedError
from fluidjax.values.arrays import namespace, per_row, resize_rows


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Ragged:
    """Sequences of rows, packed end to end and perhaps followed by padding.

    Make one with `from_sequences`, `from_lengths` or `from_offsets`. Under your own `jax.jit`,
    call `padded` first, so that batches of different lengths share a compilation.

    Attributes:
        values: The rows. Those past `num_rows` are padding, and may hold anything.
        offsets: For each level, outermost first, where its entries start and end in the next
            (int32). A level is padded with empty entries. With no level at all, this is a dense
            tensor whose number of rows varies.
        bounds: For each level, a static upper bound on an entry's length.
        count: How many outermost entries (rows, if there is no level) are real. None means all.
    """

    values: Array
    offsets: tuple[Array, ...]
    bounds: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    count: Array | None = None

    @classmethod
    def from_offsets(cls, values: Any, offsets: Sequence[Any]) -> Ragged:
        """Wrap `values` in Fluid's LoD: one list of offsets per level, outermost first."""
        values = values if isinstance(values, Array) else np.asarray(values)
        if values.ndim == 0:
            raise FeedError("a scalar has no rows, so it cannot have a LoD")
        levels = [np.asarray(level) for level in offsets]
        bounds, below = [0] * len(levels), values.shape[0]
        for depth in reversed(range(len(levels))):
            bounds[depth] = _longest_entry(levels[depth], depth, below, depth == len(levels) - 1)
            below = len(levels[depth]) - 1
        checked: list[Any] = [level.astype(np.int32, copy=False) for level in levels]
        return cls(values, tuple(checked), tuple(bounds))

    @classmethod
    def from_lengths(cls, values: Any, lengths: Sequence[Any]) -> Ragged:
        """Split `values` by `lengths`: a list of integers, or one such list per level."""
        levels = lengths if len(lengths) and np.ndim(lengths[0]) else [lengths]
        return cls.from_offsets(values, [np.cumsum([0, *level]) for level in levels])

    @classmethod
    def from_sequences(cls, sequences: Sequence[Any], *, depth: int = 1) -> Ragged:
        """Pack a list of arrays, or `depth` nested lists of them."""
        lengths = []
        for _ in range(depth - 1):
            lengths.append([len(group) for group in sequences])
            sequences = list(itertools.chain.from_iterable(sequences))
        arrays = [np.asarray(sequence) for sequence in sequences]
        # An empty list says nothing of the rows' shape and dtype.
        filled = [array for array in arrays if array.size] or arrays or [np.zeros(0, np.float32)]
        if len({array.shape[1:] for array in filled}) > 1 or filled[0].ndim == 0:
            shapes = sorted({array.shape for array in filled})
            raise FeedError(f"sequences must be arrays of like rows, but their shapes are {shapes}")
        return cls.from_lengths(np.concatenate(filled), [*lengths, [len(a) for a in arrays]])

    @classmethod
    def concatenate(cls, parts: Sequence[Ragged]) -> Ragged:
        """The outermost sequences of `parts`, end to end and without padding, on the host."""
        parts = [part.trimmed() for part in parts]
        levels = zip(*(part.offsets for part in parts), strict=True)
        lengths = [np.concatenate([[0], *map(np.diff, level)]) for level in levels]
        values = np.concatenate([part.values for part in parts])
        return cls.from_offsets(values, [np.cumsum(level) for level in lengths])

    def take(self, indices: Any) -> Ragged:
        """Some outermost sequences, on the host. A slice of neighbours copies no rows."""
        whole = self.trimmed() if self.count is not None else self
        levels: list[Any] = []
        for level in map(np.asarray, whole.offsets):
            if isinstance(indices, slice) and indices.step in (None, 1):
                start, stop, _ = indices.indices(len(level) - 1)
                window = level[start : max(start, stop) + 1]
                levels.append(window - window[0])
                indices = slice(int(window[0]), int(window[-1]))
            else:
                starts, ends = level[:-1][indices], level[1:][indices]
                levels.append(packed := np.cumsum(np.append(0, ends - starts), dtype=np.int32))
                indices = np.repeat(starts - packed[:-1], ends - starts) + np.arange(packed[-1])
        bounds = tuple(int((level[1:] - level[:-1]).max(initial=0)) for level in levels)
        return Ragged(whole.values[indices], tuple(levels), bounds)

    @property
    def capacity(self) -> int:
        """The number of rows, padding included."""
        return self.values.shape[0]

    @property
    def num_rows(self) -> Array:
        """The number of real rows."""
        if self.offsets:
            return self.offsets[-1][-1]
        if self.count is not None:
            return self.count
        rows: Any = (np if isinstance(self.capacity, int) else jnp).int32(self.capacity)
        return rows  # type: ignore[no-any-return]

    @property
    def mask(self) -> Array:
        """For each row, whether it is real."""
        return jnp.arange(self.capacity, dtype=np.int32) < self.num_rows

    @property
    def num_sequences(self) -> int:
        """The number of innermost sequences, padding included."""
        return self.offsets[-1].shape[0] - 1

    @property
    def starts(self) -> Array:
        """The first row of each innermost sequence."""
        return self.offsets[-1][:-1]

    @property
    def lengths(self) -> Array:
        """The length of each innermost sequence."""
        return self.offsets[-1][1:] - self.offsets[-1][:-1]

    @property
    def sequence_ids(self) -> Array:
        """The innermost sequence of each row; `num_sequences` for padding."""
        ends = jnp.zeros(self.capacity, np.int32).at[self.offsets[-1][1:]].add(1, mode="drop")
        return jnp.cumsum(ends, dtype=np.int32)

    @property
    def positions(self) -> Array:
        """The position of each row within its innermost sequence."""
        first = jnp.asarray(self.offsets[-1])[self.sequence_ids]
        return jnp.arange(self.capacity, dtype=np.int32) - first

    def masked(self, fill: Any = 0) -> Array:
        """The values, with `fill` for padding. No gradient passes to or from the padding."""
        return jnp.where(per_row(self.mask, self.values), self.values, fill)

    def with_values(self, values: Array) -> Ragged:
        """The same sequences over other rows."""
        return type(self)(values, self.offsets, self.bounds, self.count)

    def without_lod(self) -> Ragged:
        """The same rows and padding, no longer grouped into sequences."""
        return Ragged(self.values, (), (), self.num_rows)

    def per_sequence(self, values: Array) -> Ragged | Array:
        """Wrap one row per innermost sequence in the outer levels, if there are any."""
        if len(self.offsets) == 1 and self.count is None:
            return values
        return Ragged(values, self.offsets[:-1], self.bounds[:-1], self.count)

    def trimmed(self) -> Ragged:
        """Drop all padding. The offsets must be known, so this cannot run on traced ones."""
        entries = None if self.count is None else int(self.count)
        levels: list[Any] = []
        for level in self.offsets:
            levels.append(np.asarray(level)[: None if entries is None else entries + 1])
            entries = int(levels[-1][-1])
        values = self.values if entries is None else resize_rows(self.values, entries)
        bounds = tuple(int(np.diff(level).max(initial=0)) for level in levels)
        return Ragged(values, tuple(levels), bounds)

    def lod(self) -> list[list[int]]:
        """Fluid's LoD, without padding."""
        return [level.tolist() for level in self.trimmed().offsets]

    def to_sequences(self) -> list[Any]:
        """The sequences as arrays, in one list per level."""
        exact = self.trimmed()
        items: Any = np.asarray(exact.values)
        for level in reversed(exact.offsets):
            items = [items[start:end] for start, end in itertools.pairwise(level)]
        return list(items)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of entries at each level, then the number of rows; padding included."""
        return (*(level.shape[0] - 1 for level in self.offsets), self.capacity)

    def resized(self, sizes: Sequence[int], bounds: Sequence[int], *, counted: bool) -> Ragged:
        """Pad to the given `sizes`. The outermost can only grow if the result is `counted`."""
        offsets = tuple(
            resize_rows(level, size + 1, repeat_last=True)
            for level, size in zip(self.offsets, sizes, strict=False)
        )
        count = self.count
        if counted and count is None:
            xp = jnp if jax.export.is_symbolic_dim(self.sizes[0]) else namespace(self.offsets)
            count = xp.asarray(self.sizes[0], np.int32)
        return Ragged(resize_rows(self.values, sizes[-1]), offsets, tuple(bounds), count)

    def padded(self, capacity: int | None = None, max_length: int | None = None) -> Ragged:
        """Pad to `capacity` rows and allow sequences of `max_length`; powers of two by default."""
        exact = self.trimmed()
        sizes = [exact.sizes[0], *map(_power_of_two, exact.sizes[1:])]
        bounds = [_power_of_two(bound) for bound in exact.bounds]
        if capacity is not None:
            if capacity < exact.capacity:
                raise FeedError(f"{exact.capacity} rows do not fit a capacity of {capacity}")
            sizes[-1] = capacity
        if max_length is not None and bounds:
            if max_length < exact.bounds[-1]:
                raise FeedError(f"a sequence of {exact.bounds[-1]} rows exceeds {max_length}")
            bounds[-1] = max_length
        return exact.resized(sizes, bounds, counted=not exact.offsets)


def _power_of_two(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


def _longest_entry(level: np.ndarray, depth: int, below: int, innermost: bool) -> int:
    where = f"the offsets of LoD level {depth}"
    if level.ndim != 1 or not level.size or level.dtype.kind not in "iu" or level[0] != 0:
        raise FeedError(f"{where} must be integers that start at 0, not {level}")
    lengths = np.diff(level.astype(np.int64, copy=False))
    if lengths.min(initial=0) < 0:
        at = int(np.argmax(lengths < 0))
        raise FeedError(f"{where} decrease, from {level[at]} to {level[at + 1]}")
    if level[-1] != below:
        entries = "rows" if innermost else "sequences in the next level"
        raise FeedError(f"{where} end at {level[-1]}, but there are {below} {entries}")
    return int(lengths.max(initial=0))


def unpadded(x: Ragged) -> Ragged:
    """Like `trimmed`, but at no cost for a usual feed, whose bound may then stay loose."""
    is_plain = x.count is None and len(x.offsets) == 1 and isinstance(x.offsets[0], np.ndarray)
    return x if is_plain and x.num_rows == x.capacity else x.trimmed()


def values_of(x: Ragged | Array) -> Array:
    """The rows of a value that may be ragged, padding included."""
    return x.values if isinstance(x, Ragged) else x


def rows_like(x: Ragged | Array, values: Array) -> Ragged | Array:
    """Give `values` the sequences and padding of `x`, if it has any."""
    return x.with_values(values) if isinstance(x, Ragged) else values

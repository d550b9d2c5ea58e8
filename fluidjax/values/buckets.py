"""Capacities for ragged inputs, chosen so that a stream of batches compiles a handful of times."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jax import Array

from fluidjax.values.ragged import Ragged, unpadded

# Padding this small costs less than any compilation could save.
_FREE_ROWS = 256
_BUCKETS_KEPT, _FORMS_KEPT = 16, 256


@dataclasses.dataclass(frozen=True)
class Bucket:
    """The sizes and length bounds of all the ragged inputs of one compiled step."""

    sizes: tuple[tuple[int, ...], ...]
    bounds: tuple[tuple[int, ...], ...]

    @classmethod
    def covering(cls, buckets: Sequence[Bucket]) -> Bucket:
        def largest(tables: Iterable[Any]) -> tuple[tuple[int, ...], ...]:
            rows = zip(*tables, strict=True)
            return tuple(tuple(map(max, zip(*row, strict=True))) for row in rows)

        return cls(largest(b.sizes for b in buckets), largest(b.bounds for b in buckets))

    @property
    def cost(self) -> tuple[int, int]:
        return sum(sizes[-1] for sizes in self.sizes), sum(map(sum, self.bounds))

    def holds(self, batch: Sequence[Ragged]) -> bool:
        return all(
            need <= room
            for x, sizes, bounds in zip(batch, self.sizes, self.bounds, strict=True)
            for need, room in zip((*x.sizes, *x.bounds), (*sizes, *bounds), strict=True)
        )

    def pad(self, batch: Sequence[Ragged]) -> list[Ragged]:
        return [
            x.resized(sizes, bounds, counted=not x.offsets)
            for x, sizes, bounds in zip(batch, self.sizes, self.bounds, strict=True)
        ]


class Buckets:
    """The buckets used so far. Rounding depends on them, so a checkpoint records them."""

    def __init__(self) -> None:
        self._known: dict[tuple[Any, ...], list[Bucket]] = {}

    def __iter__(self) -> Iterator[Bucket]:
        return (bucket for alike in self._known.values() for bucket in alike)

    def choose(self, *batches: Sequence[Ragged]) -> Bucket:
        """A bucket that holds each of the batches."""
        known = self._known.get(max(_form(x.sizes for x in batch) for batch in batches), [])
        wishes = [_choose(batch, known) for batch in batches]
        return wishes[0] if len(wishes) == 1 else Bucket.covering(wishes)

    def add(self, bucket: Bucket) -> None:
        form = _form(bucket.sizes)
        if bucket not in (alike := self._known.get(form, [])):
            others = list(self._known.items())[1 - _FORMS_KEPT :]
            self._known = dict(others) | {form: [*alike[1 - _BUCKETS_KEPT :], bucket]}

    def pad(self, values: Mapping[Any, Any]) -> dict[Any, Any]:
        """The values, with those that are ragged, with known offsets, padded together."""
        ragged = {
            key: unpadded(x)
            for key, x in values.items()
            if isinstance(x, Ragged) and _has_known_rows(x)
        }
        if not ragged:
            return dict(values)
        self.add(bucket := self.choose(batch := list(ragged.values())))
        return {**values, **dict(zip(ragged, bucket.pad(batch), strict=True))}


def snugly_padded(x: Ragged) -> Ragged:
    """With a quarter more rows at most, yet in few sizes. No earlier batch has a say."""
    if not _has_known_rows(x):
        return x
    x = unpadded(x)
    sizes = [x.sizes[0], *(_round_up(size, 3) for size in x.sizes[1:])]
    return x.resized(sizes, [_round_up(bound, 1) for bound in x.bounds], counted=not x.offsets)


def _has_known_rows(x: Ragged) -> bool:
    """What a compiled step returns is padded already, and its offsets are on the device."""
    return not isinstance(x.offsets[0] if x.offsets else x.count, Array)


def _form(sizes: Iterable[tuple[int, ...]]) -> tuple[tuple[int, int], ...]:
    """What a bucket cannot pad: the levels of each input, and its outermost sequences."""
    return tuple((len(each), each[0] if len(each) > 1 else 0) for each in sizes)


def _choose(batch: Sequence[Ragged], known: Sequence[Bucket]) -> Bucket:
    """The cheapest known bucket that suits `batch`, or else a new one.

    The more buckets there are, the more padding is tolerated and the more room a new one gets.
    """
    limit = (1.5 + len(known) / 2) * sum(x.capacity for x in batch) + _FREE_ROWS
    near = [bucket for bucket in known if bucket.cost[0] <= limit]
    if fitting := [bucket for bucket in near if bucket.holds(batch)]:
        return min(fitting, key=lambda bucket: bucket.cost)
    growth = min(1 + 0.05 * len(known) ** 2, 2.0)
    sizes = tuple(_roomy_sizes(x, growth, snug=len(batch) == 1 and not known) for x in batch)
    # An input that has overflowed once would again, so a new bucket covers the smaller ones.
    return Bucket.covering([Bucket(sizes, tuple(_roomy_bounds(x, growth) for x in batch)), *near])


def _roomy_sizes(x: Ragged, growth: float, *, snug: bool) -> tuple[int, ...]:
    """Sizes for nearly all batches like this one; if `snug`, for most, since padding costs time."""
    if not x.offsets:
        return (_round_up(max(x.capacity, 4) * 1.5 * growth),)
    sizes, spread = [x.sizes[0]], 0.0
    for level, size in zip(x.offsets, x.sizes[1:], strict=True):
        lengths = np.diff(level) if len(level) > 1 else np.zeros(1)
        # How much the total would vary between batches drawn like this one.
        spread = math.hypot(spread * lengths.mean(), lengths.std() * math.sqrt(len(lengths)))
        few = 1 if growth == 1 else 1 + 1 / len(lengths)
        varies = spread or growth > 1
        room, bits = 2.5 * spread, 4
        if snug and room > _FREE_ROWS:
            room, bits = max(spread, _FREE_ROWS), 6
        sizes.append(_round_up((size + room) * growth * few, bits) if varies else max(size, 1))
    return tuple(sizes)


def _roomy_bounds(x: Ragged, growth: float) -> tuple[int, ...]:
    def roomy(bound: int, entries: int, size: int) -> int:
        all_equal = bound * entries == size
        return max(bound, 1) if all_equal and growth == 1 else _round_up(bound * 1.25 * growth, 1)

    return tuple(map(roomy, x.bounds, x.sizes, x.sizes[1:]))


def _round_up(size: float, bits: int = 4) -> int:
    """The next number with at most `bits` significant bits."""
    whole = max(math.ceil(size), 1)
    step = 1 << max(whole.bit_length() - bits, 0)
    return -(-whole // step) * step

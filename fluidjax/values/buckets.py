"""Capacities for ragged inputs, chosen so that a stream of batches compiles a handful of times."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from fluidjax.values import Ragged

# Padding this small costs less than any compilation could save.
_FREE_ROWS = 256


@dataclasses.dataclass(frozen=True)
class Bucket:
    """The sizes and length bounds of all the ragged inputs of one compiled step."""

    sizes: tuple[tuple[int, ...], ...]
    bounds: tuple[tuple[int, ...], ...]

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


def choose_bucket(batch: Sequence[Ragged], known: Sequence[Bucket]) -> Bucket:
    """The cheapest known bucket that suits `batch`, or else a new one.

    The more buckets there are, the more padding is tolerated and the more room a new one gets.
    """
    limit = (1.5 + len(known) / 2) * sum(x.capacity for x in batch) + _FREE_ROWS
    near = [bucket for bucket in known if bucket.cost[0] <= limit]
    if fitting := [bucket for bucket in near if bucket.holds(batch)]:
        return min(fitting, key=lambda bucket: bucket.cost)
    growth = min(1 + 0.05 * len(known) ** 2, 2.0)
    sizes = [_roomy_sizes(x, growth, snug=len(batch) == 1 and not known) for x in batch]
    bounds = [_roomy_bounds(x, growth) for x in batch]
    # An input that has overflowed once would again, so a new bucket covers the smaller ones.
    for bucket in near:
        sizes = [tuple(map(max, *pair)) for pair in zip(sizes, bucket.sizes, strict=True)]
        bounds = [tuple(map(max, *pair)) for pair in zip(bounds, bucket.bounds, strict=True)]
    return Bucket(tuple(sizes), tuple(bounds))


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

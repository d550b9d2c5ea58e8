"""Dealing a batch out to devices as Fluid does, and putting their results together again."""

import io
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from fluidjax.errors import FeedError
from fluidjax.ir.program import GRAD
from fluidjax.runtime.feeds import FeedSpec
from fluidjax.runtime.tensor import LoDTensor, SelectedRows
from fluidjax.values import Ragged
from fluidjax.values.instances import join, take
from fluidjax.values.ragged import unpadded, values_of

DeviceBatch: TypeAlias = dict[str, Any]


class BatchSplitter:
    """Turns what a user feeds into one share for each device that gets any."""

    def __init__(self, expected: Sequence[FeedSpec], persistable: Sequence[str]) -> None:
        self._expected = expected
        # A declared batch size is that of one share, so the whole is not held to it.
        self._whole = [FeedSpec(one.name, None, strict=one.strict) for one in expected]
        for whole, one in zip(self._whole, expected, strict=True):
            whole.dtype, whole.shape = one.dtype, one.shape
        self._settings = {*persistable, *(one.name for one in expected if one.name.endswith(GRAD))}

    def only(self, names: Sequence[str]) -> "BatchSplitter":
        return BatchSplitter(
            [one for one in self._expected if one.name in names], list(self._settings)
        )

    def deal(
        self, feed: Mapping[str, Any] | Sequence[Mapping[str, Any]], count: int
    ) -> list[DeviceBatch]:
        if not isinstance(feed, Mapping):
            if len(feed) > count:
                raise FeedError(f"{len(feed)} feeds were given for {count} place(s)")
            return [{e.name: exact(e.convert(one[e.name])) for e in self._expected} for one in feed]
        pieces = {
            one.name: self._pieces(one, exact(one.convert(feed[one.name])), count)
            for one in self._whole
        }
        batch = {name: len(p) for name, p in pieces.items() if name not in self._settings}
        used = max(batch.values(), default=count)
        if short := [name for name, p in pieces.items() if len(p) < used]:
            raise FeedError(
                f"{short[0]!r} has enough rows for {len(pieces[short[0]])} of the {used} places "
                "that share this batch. To give each the same value, pass a list of feeds."
            )
        for one in self._expected:
            for piece in pieces[one.name] if one.check_dims else ():
                if not one.fits(getattr(values_of(piece), "shape", ())):
                    one.convert(piece)  # which says what is wrong
        return [{name: p[index] for name, p in pieces.items()} for index in range(used)]

    def _pieces(self, one: FeedSpec, value: Any, count: int) -> list[Any]:
        if not isinstance(value, Ragged) and not getattr(value, "ndim", 0):
            return [value] * count
        size = num_entries(value)
        if one.name in self._settings and (size == 1 or getattr(value, "shape", ()) == one.shape):
            return [value] * count
        if not size:
            raise FeedError(f"{one.name!r} is empty, so no place would have anything to do")
        if count == 1:
            return [value]
        each = -(-size // count)
        return [take(value, slice(start, start + each)) for start in range(0, size, each)]


def checked_feed(feed: Any) -> tuple[Any, list[str]]:
    """The feed, and the names in it."""
    if feed is None or isinstance(feed, Mapping):
        return feed or {}, list(feed or ())
    if not (isinstance(feed, list | tuple) and feed and all(isinstance(f, Mapping) for f in feed)):
        raise FeedError(
            "feed must map names to values, or be a list with one such mapping for each place"
        )
    for index, one in enumerate(feed):
        if one.keys() != feed[0].keys():
            raise FeedError(f"feed {index} has {list(one)}, but feed 0 has {list(feed[0])}")
    return feed, list(feed[0])


def num_entries(value: Any) -> int:
    """The number of rows, or of outermost sequences."""
    return len(value.offsets[0]) - 1 if isinstance(value, Ragged) else len(value)


def exact(value: Any) -> Any:
    """`value` without padding. Rows that have no LoD are a plain array."""
    if not isinstance(value, Ragged):
        return value
    value = unpadded(value)
    return value if value.offsets else value.values


def to_bytes(share: DeviceBatch) -> bytes:
    """A share, to send to a process that has none."""
    arrays: dict[str, Any] = {}
    for index, value in enumerate(share.values()):
        parts = (value.values, *value.offsets) if isinstance(value, Ragged) else (value,)
        arrays |= {f"{index}.{level}": part for level, part in enumerate(parts)}
    buffer = io.BytesIO()
    np.savez(buffer, names=np.array(list(share), str), **arrays)
    return buffer.getvalue()


def from_bytes(data: bytes) -> DeviceBatch:
    share = {}
    with np.load(io.BytesIO(data)) as saved:
        for index, name in enumerate(saved["names"].tolist()):
            values, *offsets = (saved[key] for key in saved.files if key.startswith(f"{index}."))
            share[name] = Ragged.from_offsets(values, offsets) if offsets else values
    return share


def merge(name: str, fetched: Sequence[Any]) -> Any:
    """What `to_user` made of each device's value, joined along the first axis."""
    first = fetched[0]
    if isinstance(first, list):
        entries = itertools.zip_longest(*fetched)
        return [merge(name, [x for x in entry if x is not None]) for entry in entries]
    if isinstance(first, SelectedRows):
        joined = SelectedRows([row for one in fetched for row in one.rows()], first.height())
        joined.get_tensor().set(merge(name, [one.get_tensor().data for one in fetched]))
        return joined
    if isinstance(first, LoDTensor):
        # Where every sequence is empty, ctc_align still gives a row.
        rows = [one.data for one in fetched if not one.offsets or one.offsets[-1][-1]]
        # A metric keeps the LoD of its input, which then says nothing of its own rows.
        tensor = LoDTensor.holding(merge(name, rows or [first.data]))
        levels = zip(*(one.recursive_sequence_lengths() for one in fetched), strict=False)
        tensor.set_recursive_sequence_lengths([list(itertools.chain(*level)) for level in levels])
        return tensor
    return join(name, fetched, ". Fetch it with return_merged=False")

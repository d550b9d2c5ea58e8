"""Running a model over batches, and gathering its outputs as arrays and ragged values."""

import collections
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fluidjax.errors import FeedError
from fluidjax.formats.files import listing
from fluidjax.runtime.model import Model
from fluidjax.runtime.tensor import SelectedRows
from fluidjax.values import instances

if TYPE_CHECKING:
    from fluidjax.data import DataFeed

Feed = Mapping[str, Any]


def in_batches(feed: Feed, size: int | None) -> Iterator[Feed]:
    if size is None or (count := instances.count(feed)) <= size:
        yield feed
        return
    for first in range(0, count, size):
        yield {name: instances.take(x, slice(first, first + size)) for name, x in feed.items()}


def slot_feeds(model: Model, slots: "DataFeed") -> Iterator[Feed]:
    """The batches of slot files, less the slots that the model does not take, such as labels."""
    declared = model.program.global_block().vars
    with slots.batches(prefetch=2) as batches:
        for batch in batches:
            if lacking := [name for name in model.feed_names if name not in batch]:
                raise FeedError(
                    f"the model needs {listing(map(repr, lacking))}, "
                    f"but the slots that the desc uses are {listing(map(repr, batch), 12)}"
                )
            yield {
                name: instances.as_declared_shape(batch[name], declared[name].shape)
                for name in model.feed_names
            }


def predict(model: Model, feeds: Iterable[Feed]) -> dict[str, Any]:
    """The outputs for all the feeds, joined. Item `i` of a tensor array is named `NAME.i`."""
    parts, batches = collections.defaultdict(list), 0
    for feed in feeds:
        fetched = dict(zip(model.fetch_names, model.run(feed, return_numpy=False), strict=True))
        batches += 1
        for name, value in _flattened(fetched):
            parts[name].append(value)
    if not batches:
        raise FeedError("the data holds no instances")
    if partial := [name for name, values in parts.items() if len(values) < batches]:
        raise FeedError(f"{partial[0]!r} cannot be joined, as only some batches give it")
    return {name: instances.join(name, xs) if batches > 1 else xs[0] for name, xs in parts.items()}


def _flattened(fetched: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in fetched.items():
        if isinstance(value, list):
            yield from _flattened({f"{name}.{index}": item for index, item in enumerate(value)})
        elif isinstance(value, SelectedRows):
            yield name, np.array(value.get_tensor())
            yield f"{name}.rows", np.array(value.rows(), np.int64)
        else:
            yield name, value.load(name)

"""Running a model over batches, and gathering its outputs as arrays and ragged values."""

import collections
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fluidjax.errors import FeedError, FluidError
from fluidjax.formats import arrays
from fluidjax.formats.files import listing
from fluidjax.runtime import detections
from fluidjax.runtime.model import Model
from fluidjax.runtime.tensor import SelectedRows
from fluidjax.values import Ragged, instances
from fluidjax.values.ragged import values_of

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
    parts, sizes, uncounted = collections.defaultdict(list), list[int](), set[str]()
    counters = detections.counters(model.program, model.fetch_names)
    for feed in feeds:
        fetched = dict(zip(model.fetch_names, model.run(feed, return_numpy=False), strict=True))
        outputs = dict(_flattened(fetched))
        sizes.append(detections.count_images(feed))
        uncounted.update(detections.uncounted(outputs, counters, sizes[-1]))
        for name, value in outputs.items():
            parts[name].append(value)
    if not sizes:
        raise FeedError("the data holds no instances")
    if partial := [name for name, values in parts.items() if len(values) < len(sizes)]:
        raise FeedError(f"{partial[0]!r} cannot be joined, as only some batches give it")
    if sizes == [1]:
        return {name: values[0] for name, values in parts.items()}
    block, results = model.program.global_block(), {}
    for name, values in parts.items():
        width = block.vars[name].shape[1:] if name in block.vars else ()
        values = [detections.spread(x, n, width) for x, n in zip(values, sizes, strict=True)]
        lengths = {len(x) for x in values if isinstance(x, np.ndarray) and x.ndim}
        if name in uncounted or (max(sizes) == 1 and len(lengths) > 1 and name not in counters):
            values = [Ragged.from_lengths(x, [len(x)]) for x in values]  # each instance's own rows
        results[name] = instances.join(name, values) if len(values) > 1 else values[0]
    return results


def save(path: Path, results: Mapping[str, Any]) -> None:
    """Write a .npz of all the results, or a .npy if that loses nothing."""
    if path.suffix == ".npz":
        arrays.write_npz(path, results)
        return
    if len(results) != 1:
        raise FluidError(f"{path} can hold one array, but there are {len(results)}. Use a .npz")
    ((name, value),) = results.items()
    if isinstance(value, Ragged) and set(value.sizes[:-1]) - {1}:
        raise FluidError(
            f"{path} cannot say which rows of {name!r} belong to which instance. "
            "Use a .npz, which keeps the LoD"
        )
    arrays.write_npy(path, np.asarray(values_of(value)))


def _flattened(fetched: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in fetched.items():
        if isinstance(value, list):
            yield from _flattened({f"{name}.{index}": item for index, item in enumerate(value)})
        elif isinstance(value, SelectedRows):
            yield name, np.array(value.get_tensor())
            yield f"{name}.rows", np.array(value.rows(), np.int64)
        else:
            yield name, value.load(name)

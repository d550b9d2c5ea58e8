"""A model's outputs for a batch: by name, cut into those of each input, or joined with others."""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fluidjax.errors import FeedError, FluidError
from fluidjax.formats import arrays
from fluidjax.runtime import detections
from fluidjax.runtime.model import Model
from fluidjax.runtime.tensor import SelectedRows
from fluidjax.spelling import option
from fluidjax.values import Ragged, instances
from fluidjax.values.ragged import values_of

Outputs = Mapping[str, Any]


def outputs_of(model: Model, feed: Mapping[str, Any]) -> dict[str, Any]:
    """Arrays and ragged values. Item `i` of a tensor array is named `NAME.i`."""
    fetched = model.run(feed, return_numpy=False)
    return dict(_flattened(dict(zip(model.fetch_names, fetched, strict=True))))


def _flattened(fetched: Outputs) -> Iterator[tuple[str, Any]]:
    for name, value in fetched.items():
        if isinstance(value, list):
            yield from _flattened({f"{name}.{index}": item for index, item in enumerate(value)})
        elif isinstance(value, SelectedRows):
            yield name, np.array(value.get_tensor())
            yield f"{name}.rows", np.array(value.rows(), np.int64)
        else:
            yield name, value.load(name)


def split(outputs: Outputs, name: str, size: int, *, counted: bool = False) -> Sequence[Any]:
    """Each input's part of an output. If it is `counted`, another output tells each one's rows."""
    value = outputs[name]
    if isinstance(value, Ragged):
        if (value := detections.spread(value, size, (6,) if counted else ())).sizes[0] == size:
            return list(value.to_sequences())
    elif not counted and value.shape[:1] == (size,):
        return value  # type: ignore[no-any-return]
    elif size == 1:
        return [value]
    elif counted:
        for counts in outputs.values():
            fits = isinstance(counts, np.ndarray) and counts.shape == (size,)
            if fits and counts.dtype.kind == "i" and counts.sum() == len(value):
                return np.split(value, np.cumsum(counts)[:-1])
    raise FeedError(
        f"nothing says which of {size} inputs each row of {name!r} belongs to: "
        f"run with {option('batch_size', 1)}"
    )


def joined(model: Model, batches: Iterable[tuple[Outputs, int]]) -> dict[str, Any]:
    """The outputs of all the batches, each given with its size, end to end."""
    parts, sizes, uncounted = collections.defaultdict(list), list[int](), set[str]()
    counters = detections.counters(model.program, model.fetch_names)
    for outputs, size in batches:
        sizes.append(size)
        uncounted.update(detections.uncounted(outputs, counters, size))
        for name, value in outputs.items():
            parts[name].append(value)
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

"""From instances to batches: NumPy arrays for dense slots, `Ragged` values for sparse ones."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fluidjax.data.background import closing
from fluidjax.data.desc import Slot
from fluidjax.data.instances import Indices, Instances
from fluidjax.errors import FormatError
from fluidjax.values import Ragged

Batch = dict[str, Any]


def make_batch(
    instances: Instances,
    start: int,
    stop: int,
    slots: Mapping[str, Slot],
    shapes: Mapping[str, Sequence[int]] | None = None,
) -> Batch:
    """Batch the instances from `start` up to `stop`. `shapes` replace those of dense slots."""
    window = instances.offsets[:, start : stop + 1]
    offsets = (window - window[:, :1]).astype(np.int32)
    longest = (offsets[:, 1:] - offsets[:, :-1]).max(axis=1).tolist()
    lows, highs = window[:, 0].tolist(), window[:, -1].tolist()
    batch: Batch = {}
    for column, (name, values) in enumerate(instances.columns.items()):
        if (slot := slots.get(name)) is None:
            continue
        # A copy is the caller's to change, and keeps no larger array alive.
        rows: Any = values[lows[column] : highs[column], None].copy()
        if not slot.is_dense:
            batch[name] = Ragged(rows, (offsets[column],), (longest[column],))
        elif shapes and name in shapes:
            batch[name] = rows.reshape(shapes[name])
        else:
            batch[name] = _dense(rows, slot, offsets[column], longest[column])
    return batch


def _dense(values: NDArray[Any], slot: Slot, offsets: Indices, longest: int) -> NDArray[Any]:
    size, shape = len(offsets) - 1, slot.shape or (-1, -1)
    if len(values) != size * longest:
        raise FormatError(
            f"the dense slot {slot.name!r} has from {np.diff(offsets).min()} to {longest} values "
            "in the instances of one batch; expected the same number in each"
        )
    first = -1 if -1 not in shape[1:] else size if shape[0] == -1 else shape[0]
    try:
        return values.reshape(first, *shape[1:])
    except ValueError:
        raise FormatError(
            f"the dense slot {slot.name!r} has {len(values)} values in a batch of {size}, "
            f"which do not determine its shape {list(shape)}"
        ) from None


def regroup(
    parts: Iterable[tuple[int, int, Instances]], size: int
) -> Generator[tuple[int, int, Instances, int, int], None, None]:
    """Cut (file, instances before, instances) into runs of `size`; only the last may be shorter.

    Yields (file, instances of that file used so far, instances, start, stop).
    """
    held: list[Instances] = []
    missing, file, used = size, 0, 0
    with closing(parts) as parts:
        for file, before, part in parts:
            start, used = 0, before + len(part)
            while start + missing <= len(part):
                stop = start + missing
                if held:
                    joined = Instances.concatenate([*held, part.slice(start, stop)])
                    yield file, before + stop, joined, 0, size
                else:
                    yield file, before + stop, part, start, stop
                held, missing, start = [], size, stop
            if start < len(part):
                held.append(part.slice(start, len(part)))
                missing -= len(part) - start
    if held:
        yield file, used, Instances.concatenate(held), 0, size - missing

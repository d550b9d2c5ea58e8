"""Telling which image each detection of a batch belongs to.

Fluid's detectors say so with a LoD. Those of Paddle 2 give plain rows, and count each image's in
another output.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jax import Array

from fluidjax.errors import FeedError
from fluidjax.ir import Graph, Program, VarNode
from fluidjax.ops.registry import definitions
from fluidjax.spelling import option
from fluidjax.values import Ragged
from fluidjax.values.instances import size_of


def counters(program: Program, fetches: Sequence[str]) -> dict[str, list[str]]:
    """For each fetch that is made from counted boxes, the variable that counts them, if any."""
    if not any(_count_slots(op.type) for op in program.global_block().ops):
        return {}
    graph, found = Graph(program.global_block()), dict[VarNode, list[str]]()
    for op in graph.ops:
        if slots := _count_slots(op.type):
            names = [node.name for node in op.outputs.get(slots[0], ()) if node]
            found |= dict.fromkeys(op.writes(), names)
        elif sources := [found[node] for node in op.reads() if node in found]:
            found |= dict.fromkeys(op.writes(), sources[0])
    return {node.name: names for node, names in found.items() if node.name in fetches}


def _count_slots(type: str) -> list[str]:
    declared = definitions()[type].outputs if type in definitions() else ()
    return [slot.name for slot in declared if slot.name.endswith("RoisNum")]


def count_images(feed: Mapping[str, Any]) -> int:
    """By the feeds that are images, if any is: another may hold boxes."""
    images = [value for value in feed.values() if getattr(value, "ndim", 0) == 4]
    return max((size_of(value) or 1 for value in images or feed.values()), default=1)


def uncounted(
    outputs: Mapping[str, Any], counters: Mapping[str, Sequence[str]], images: int
) -> list[str]:
    """The outputs whose rows no count or LoD divides. They are refused for several images."""
    # Rows without a LoD may have been padded.
    outputs = {n: x.trimmed().values if _has_no_lod(x) else x for n, x in outputs.items()}
    dense = {n: x for n, x in outputs.items() if isinstance(x, np.ndarray | Array) and x.ndim}
    counts = {n: x.sum() for n, x in dense.items() if x.shape == (images,) and x.dtype.kind == "i"}
    counts |= {n: x.num_rows for n, x in outputs.items() if isinstance(x, Ragged)}
    names = []
    for name, rows in dense.items():
        is_summary = rows.shape == (1,) or (rows.ndim > 2 and len(rows) == images)
        if name not in counters or name in counts or is_summary or len(rows) in counts.values():
            continue
        if images > 1 and len(rows):
            ways = [f"add {option('fetches', counter)}" for counter in counters[name]]
            ways.append(f"run with {option('batch_size', 1)}")
            raise FeedError(
                f"nothing says which of the {images} images each row of {name!r} belongs to: "
                + ", or ".join(ways)
            )
        names.append(name)
    return names


def _has_no_lod(value: Any) -> bool:
    return isinstance(value, Ragged) and not value.offsets


def spread(value: Any, images: int, row_shape: Sequence[int]) -> Any:
    """Fluid gives a lone -1 for a whole batch without boxes. Give each image an empty sequence."""
    if not isinstance(value, Ragged) or value.sizes != (1, 1) or min(row_shape, default=0) <= 1:
        return value
    if np.asarray(value.values).tolist() != [[-1]]:
        return value
    return Ragged.from_lengths(np.empty((0, *row_shape), value.values.dtype), [0] * images)

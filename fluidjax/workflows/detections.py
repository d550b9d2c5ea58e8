"""Telling which image each detection of a batch belongs to.

Fluid's detectors say so with a LoD. Those of Paddle 2 give plain rows, and count each image's in
another output.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fluidjax.errors import FeedError
from fluidjax.ir import Graph, Program, VarNode
from fluidjax.ops.registry import definitions
from fluidjax.spelling import option
from fluidjax.values import Ragged


def counters(program: Program) -> dict[str, list[str]]:
    """For each variable that is made from counted boxes, the variable that counts them, if any."""
    graph, found = Graph(program.global_block()), dict[VarNode, list[str]]()
    for op in graph.ops:
        declared = definitions()[op.type].outputs if op.type in definitions() else ()
        if slots := [slot.name for slot in declared if slot.name.endswith("RoisNum")]:
            names = [node.name for node in op.outputs.get(slots[0], ()) if node]
            found |= dict.fromkeys(op.writes(), names)
        elif sources := [found[node] for node in op.reads() if node in found]:
            found |= dict.fromkeys(op.writes(), sources[0])
    return {node.name: names for node, names in found.items()}


def uncounted(
    outputs: Mapping[str, Any], counters: Mapping[str, Sequence[str]], images: int
) -> Iterator[str]:
    """The outputs whose rows no count or LoD divides. They are refused for several images."""
    dense = {n: x for n, x in outputs.items() if isinstance(x, np.ndarray) and x.ndim}
    counts = {n: x.sum() for n, x in dense.items() if x.shape == (images,) and x.dtype.kind == "i"}
    counts |= {n: x.capacity for n, x in outputs.items() if isinstance(x, Ragged)}
    for name, rows in dense.items():
        is_summary = rows.shape == (1,) or (rows.ndim > 2 and len(rows) == images)
        if name not in counters or name in counts or is_summary or len(rows) in counts.values():
            continue
        if images > 1:
            ways = [f"add {option('fetches', counter)}" for counter in counters[name]]
            ways.append(f"run with {option('batch_size', 1)}")
            raise FeedError(
                f"nothing says which of the {images} images each row of {name!r} belongs to: "
                + ", or ".join(ways)
            )
        yield name


def spread(value: Any, images: int, row_shape: Sequence[int]) -> Any:
    """Fluid gives a lone -1 for a whole batch without boxes. Give each image an empty sequence."""
    if not isinstance(value, Ragged) or value.sizes != (1, 1) or min(row_shape, default=0) <= 1:
        return value
    if np.asarray(value.values).tolist() != [[-1]]:
        return value
    return Ragged.from_lengths(np.empty((0, *row_shape), value.values.dtype), [0] * images)

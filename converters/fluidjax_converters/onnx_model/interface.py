"""The model's inputs and outputs: dense tensors, and after them the offsets of the ragged ones."""

import dataclasses
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.ops.sequence.ctc import Decoded
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.tagged import untag
from fluidjax_converters.onnx_model.graph import Graph, Tensor
from fluidjax_converters.onnx_model.ops.control import choose
from fluidjax_converters.onnx_model.ops.detection import Detections
from fluidjax_converters.onnx_model.ops.shapes import Squeezed
from fluidjax_converters.onnx_model.staging import as_size, first_rows, operator, require
from fluidjax_converters.signatures import Signature
from fluidjax_converters.sources import Source

# How a signature spells an open size.
_OPEN = re.compile(r"(?:(?P<factor>\d+)\*)?(?P<symbol>[a-z]\w*)(?: \+ (?P<extra>\d+))?")


def offsets_name(name: str, level: int) -> str:
    return f"{name}@offsets{level}"


@dataclasses.dataclass(frozen=True)
class Input:
    name: str
    dims: Sequence[str]
    dtype: Any

    def tensor(self, scope: jax.export.SymbolicScope) -> Tensor:
        shape = jax.export.symbolic_shape(", ".join(self.dims), scope=scope)
        return Tensor(self.name, tuple(shape), np.dtype(self.dtype))

    def open_sizes(self) -> Iterator[tuple[int, str, int, int]]:
        """For each size `factor * symbol + extra`: its axis, and those three."""
        for axis, dim in enumerate(self.dims):
            if found := _OPEN.fullmatch(dim):
                yield axis, found["symbol"], int(found["factor"] or 1), int(found["extra"] or 0)


def inputs_of(source: Source, signature: Signature) -> list[Input]:
    rows = [Input(n, dims, source.expected[n].dtype) for n, dims in signature.dims.items()]
    return rows + [
        Input(offsets_name(name, level), [f"{count} + 1"], np.int64)
        for name, counts in signature.sequences.items()
        for level, count in enumerate(counts)
    ]


def read_sizes(graph: Graph, inputs: Sequence[Input]) -> None:
    """Give each symbol its value, from the first input that has it."""
    for x in inputs:
        for axis, symbol, factor, extra in x.open_sizes():
            size = graph.measure(Tensor(x.name), axis)
            size = graph.op("Sub", size, (extra,)) if extra else size
            graph.symbols.setdefault(
                symbol, graph.op("Div", size, (factor,)) if factor > 1 else size
            )


def guard_sizes(
    graph: Graph, inputs: Sequence[Input], constraints: Sequence[str], live: Collection[str]
) -> None:
    """Refuse sizes for which the trace does not hold. No engine reads a dimension's name.

    Where no node computes with a symbol, the operators themselves broadcast or refuse.
    """

    def require(type: str, x: Tensor, y: Tensor, message: str) -> None:
        graph.require(graph.op("Squeeze", graph.op(type, x, y)), message)

    seen = set()
    for x in inputs:
        for axis, symbol, factor, _ in x.open_sizes():
            if factor > 1 or (symbol in seen and graph.symbols[symbol].name in live):
                message = f"axis {axis} of {x.name} must have the size {x.dims[axis]}"
                require(
                    "Equal", graph.measure(Tensor(x.name), axis), graph.size(x.dims[axis]), message
                )
            seen.add(symbol)
    for constraint in constraints:
        left, right = map(graph.size, constraint.split(" >= "))
        require("GreaterOrEqual", left, right, f"the model needs {constraint}")


def ragged(name: str, rows: Array, offsets: Sequence[Array]) -> Ragged:
    """With one row of padding, and bounds of at least 1: a symbolic size is never taken for 0."""
    bounds, sizes = [], [*(level.shape[0] - 1 for level in offsets[1:]), rows.shape[0]]
    for level, below in zip(offsets, sizes, strict=True):
        lengths = jnp.diff(level)
        fits = (level[0] == 0) & (level[-1] == below) & jnp.all(lengths >= 0)
        require(fits, f"the offsets of {name} must rise from 0 to the number of its rows")
        bounds.append(as_size(jnp.where(fits, jnp.max(lengths, initial=1), 1)))
    padded = jnp.pad(rows, [(0, 1)] + [(0, 0)] * (rows.ndim - 1))
    return Ragged(padded, tuple(level.astype(np.int32) for level in offsets), tuple(bounds))


def result(name: str, value: Any) -> list[Array]:
    """A fetch without padding: its rows, and then its offsets."""
    if isinstance(value, Squeezed):
        return [operator("Squeeze", value.value, value.value)]
    value = untag(value)
    if value is None or hasattr(value, "unstacked"):
        raise NotImplementedError(f"{name!r} is a tensor array, and an output must be a tensor")
    if not isinstance(value, Ragged):
        return [value.to_dense() if isinstance(value, SparseRows) else jnp.asarray(value)]
    entries, offsets = value.count, []
    for level in map(jnp.asarray, value.offsets):
        offsets.append(level if entries is None else first_rows(level, as_size(entries + 1)))
        entries = level[-1]
    rows = value.values if entries is None else first_rows(value.values, as_size(entries))
    found = dict(enumerate([rows, *(level.astype(np.int64) for level in offsets)]))
    if isinstance(value, Decoded):
        nothing = found | {0: jnp.full((1, *rows.shape[1:]), -1, rows.dtype)}
    elif isinstance(value, Detections):
        nothing = {0: jnp.full((1,) * rows.ndim, -1, rows.dtype), 1: jnp.arange(2)}
    else:
        return list(found.values())
    return list(choose(entries > 0, found.copy, nothing.copy).values())  # type: ignore[arg-type, operator]

"""int64 arithmetic for a 32-bit caller: exact inside the step, and checked at its ends."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np

from fluidjax.bridge.interpreter import definition_of
from fluidjax.bridge.step import Outcome, is_staging, traced_step, zero_padded
from fluidjax.bridge.x64 import has_x64, in_x64
from fluidjax.errors import FeedError
from fluidjax.ir import OpNode, VarNode
from fluidjax.ops import checks
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.arrays import namespace

Named = Mapping[str, Any]
# Takes the name and the value of something that is to leave the step.
Leaving = Callable[[str, Any], None]

_NARROW = {"int64": "int32", "uint64": "uint32", "float64": "float32", "complex128": "complex64"}
_ADVICE = "Call this under `with jax.enable_x64():`."


def _declared(node: VarNode) -> str:
    return str(node.variable and node.variable.numpy_dtype)


def _is_int64(node: VarNode) -> bool:
    return _declared(node) in ("int64", "uint64")


def _holds_int64(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and leaf.dtype in (np.int64, np.uint64)


def wide_dtypes(nodes: Mapping[str, VarNode]) -> dict[str, str]:
    """The declared types of those values that have 64 bits."""
    return {name: _declared(node) for name, node in nodes.items() if _declared(node) in _NARROW}


def computes_int64(ops: Iterable[OpNode]) -> bool:
    """Whether some op does more with int64 values than to index floats with them."""

    def computes(op: OpNode) -> bool:
        read = list(op.reads())
        indexes = any("float" in _declared(node) for node in read)
        return (
            definition_of(op).traits.needs_x64
            or any(map(_is_int64, op.writes()))
            or (any(map(_is_int64, read)) and not indexes)
            or (op.block is not None and computes_int64(op.block.ops))
        )

    return any(map(computes, ops))


def hashed_feeds(ops: Iterable[OpNode], feeds: Mapping[str, VarNode]) -> set[str]:
    """The feeds that are meant for ids of any size, where a cut one would give a valid result."""
    ids = {node: name for name, node in feeds.items() if _is_int64(node)}
    hashed = set()
    for op in ops:
        traits, read = definition_of(op).traits, list(op.reads())
        if traits.needs_x64:
            return set(ids.values())
        hashed |= {ids[node] for node in op.inputs.get(traits.wraps, ()) if node in ids}
        rearranges = not (traits.measures or float in map(type, op.attrs.values()))
        if len(read) == 1 and read[0] in ids and rearranges:
            ids |= dict.fromkeys(op.writes(), ids[read[0]])
    return hashed


def first_lost(value: Any) -> int | None:
    """The first integer that JAX would change, as it does unless its x64 mode is on."""
    for leaf in jax.tree.leaves(value):
        if _holds_int64(leaf) and not isinstance(leaf, jax.core.Tracer) and not has_x64():
            array = np.asarray(leaf)
            if (lost := array[array.astype(_NARROW[array.dtype.name]) != array]).size:
                return int(lost[0])
    return None


def check_untruncated(name: str, value: Any) -> None:
    if (lost := first_lost(value)) is not None:
        raise FeedError(f"{name!r} holds {lost}, which JAX would cut to 32 bits. {_ADVICE}")


def check_untraced(name: str, value: Any) -> None:
    """Refuse large integers after `jit`, which has cut them before anything here could look."""
    values = value.values if isinstance(value, Ragged) else value
    if isinstance(values, jax.core.Tracer) and not has_x64():
        raise FeedError(
            f"{name!r} takes 64-bit integers of any size, but JAX cuts the arguments of a traced "
            f"function to 32 bits, and the result would not show it. {_ADVICE}"
        )


def wide_step(
    body: Callable[[Named, Named, Leaving], tuple[Any, Named]],
    state: Named,
    feed: Named,
    dtypes: Mapping[str, str],
) -> tuple[Any, dict[str, Any], Outcome]:
    """A `traced_step` in 64 bits, with its results in the caller's x64 mode.

    Args:
        body: Takes the state, the feed, and a function to show each result and update to. That
            fails the step if the caller's types cannot hold it.
        dtypes: The types to which the entries of the state and the feed are widened.
    """

    def step(leaving: Leaving) -> tuple[Any, dict[str, Any], Outcome]:
        old, given = ({n: _widened(x, dtypes.get(n)) for n, x in v.items()} for v in (state, feed))
        return traced_step(lambda: body(old, given, leaving), old)

    def narrow_step() -> tuple[Any, dict[str, Any], Outcome]:
        results, updates, outcome = step(_check_fits)
        high = None if outcome.status is None else outcome.status >> 32
        results, updates, status, high = jax.tree.map(
            _narrowed, (results, updates, outcome.status, high)
        )
        return results, updates, Outcome(status, outcome.messages, high)

    if has_x64():
        return step(lambda name, value: None)
    if is_staging():
        return in_x64(narrow_step)
    with jax.enable_x64(True):
        return narrow_step()


def _widened(value: Any, dtype: str | None) -> Any:
    if isinstance(value, Ragged | SparseRows) and dtype:
        return value.with_values(_widened(value.values, dtype))
    is_narrow = dtype and hasattr(value, "dtype") and value.dtype == _NARROW[dtype]
    return value.astype(dtype) if is_narrow else value


def _narrowed(leaf: Any) -> Any:
    narrow = _NARROW.get(str(getattr(leaf, "dtype", "")))
    return leaf.astype(narrow) if narrow else leaf


def _check_fits(name: str, value: Any) -> None:
    spelt = name.replace("{", "{{").replace("}", "}}")
    for leaf in jax.tree.leaves(value):
        if _holds_int64(leaf):
            real = zero_padded(value).values if leaf is getattr(value, "values", None) else leaf
            fits = namespace(real).equal(_narrowed(real), real)
            checks.check(fits, f"{spelt} holds {{}}, which 32 bits cannot. {_ADVICE}", real)

"""Where values enter and leave a converted model."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from safetensors.numpy import load_file

from fluidjax.bridge.random import KeySource
from fluidjax.bridge.step import fresh_keys, like_carry, zero_padded
from fluidjax.bridge.wide import check_untraced, first_lost
from fluidjax.bridge.x64 import unshared
from fluidjax.errors import FeedError, FormatError
from fluidjax.runtime.detections import count_images, uncounted
from fluidjax.runtime.feeds import check_sizes
from fluidjax.runtime.state import TrainState
from fluidjax.values import Ragged
from fluidjax.values.arrays import is_traced
from fluidjax.values.tagged import untag
from fluidjax_converters.jax_source.support.stages import LARGE_WEIGHTS


def read_weights(path: Path) -> dict[str, Any]:
    # A kill while a conversion replaces this folder's files may pair new code with old weights.
    if waiting := next(path.parent.glob(".fluidjax-committed-*/*"), None):
        raise FormatError(
            f"the conversion into {path.parent} was interrupted. Convert again, or move the files "
            f"of {waiting.parent} there"
        )
    return dict(sorted(load_file(path).items()))


def on_device(values: Mapping[str, Any]) -> dict[str, Any]:
    """Hand arrays to JAX, except the 64-bit ones that it would narrow."""

    def place(x: Any) -> Any:
        return jax.device_put(x) if jax.dtypes.canonicalize_dtype(x.dtype) == x.dtype else x

    with jax.enable_x64(False):
        LARGE_WEIGHTS.update(name for name, x in values.items() if first_lost(x) is not None)
    placed: dict[str, Any] = jax.tree.map(place, jax.device_get(dict(values)))
    return placed


@dataclasses.dataclass(frozen=True)
class Input:
    """What the program declares of one input. None is a size, or a whole shape, that is free."""

    dtype: str
    shape: tuple[int | None, ...] | None = None
    ragged: bool = False
    hashed: bool = False  # whether it takes ids of any size


def checked(feed: Mapping[str, Any], inputs: Mapping[str, Input]) -> dict[str, Any]:
    """The feed in the declared dtypes. A ragged value may be given as a pair (rows, offsets)."""
    if not isinstance(feed, Mapping) or set(feed) != set(inputs):
        given = list(feed) if isinstance(feed, Mapping) else f"a {type(feed).__name__}"
        raise FeedError(f"the feed must map {list(inputs)} to values, but is {given}")
    return {name: _checked_value(name, feed[name], wanted) for name, wanted in inputs.items()}


def _checked_value(name: str, value: Any, wanted: Input) -> Any:
    if callable(getattr(value, "lod", None)) and not isinstance(value, Ragged):
        # A LoDTensor, or the Ragged of another module.
        rows = value.trimmed().values if hasattr(value, "trimmed") else np.array(value)
        value = Ragged.from_offsets(rows, value.lod()) if value.lod() else rows
    elif wanted.ragged and isinstance(value, tuple) and len(value) == 2:
        value = Ragged.from_offsets(*value) if len(value[1]) else value[0]
    if not isinstance(value, Ragged):
        return _checked_array(name, value, wanted)
    if not wanted.ragged:
        raise FeedError(f"{name!r} takes a dense array, but was fed ragged rows")
    return value.with_values(_checked_array(name, value.values, wanted))


def _checked_array(name: str, value: Any, wanted: Input) -> Any:
    array, dtype = value if isinstance(value, Array) else np.asarray(value), np.dtype(wanted.dtype)
    kinds = [np.floating, np.integer, np.complexfloating, np.bool_]
    alike = any(jnp.issubdtype(array.dtype, kind) and jnp.issubdtype(dtype, kind) for kind in kinds)
    whole_numbers = isinstance(value, list) and array.dtype.kind == "i" and dtype.kind == "f"
    if not (alike or whole_numbers):
        raise FeedError(f"{name!r} takes {dtype}, but was fed {array.dtype}")
    if wanted.shape is not None and array.ndim != len(wanted.shape):
        raise FeedError(f"{name!r} takes the shape {wanted.shape}, but was fed {array.shape}")
    check_sizes(name, [-1 if size is None else size for size in wanted.shape or ()], array.shape)
    if wanted.hashed:
        check_untraced(name, array)
    if isinstance(array, Array) and array.dtype.itemsize < dtype.itemsize and not is_traced(array):
        array = np.asarray(array)  # JAX's own cast would stop at 32 bits.
    if isinstance(array, Array):
        return array if array.dtype == dtype else array.astype(jax.dtypes.canonicalize_dtype(dtype))
    cast = array.astype(dtype, copy=False)
    if dtype.kind in "iu" and dtype.itemsize < 8 and not np.array_equal(cast, array):
        raise FeedError(f"{name!r} takes {dtype}, which cannot hold {array[cast != array][0]}")
    return unshared(cast)


def keys_of(seed: Any, op: str, *arguments: Any) -> KeySource:
    """The keys of a model in which `op` draws random numbers. Without a seed, new ones."""
    if seed is None:
        return fresh_keys(op, "apply a `seed`", *arguments)
    return KeySource.of(seed, seed)  # An op with a seed of its own heeds only the second.


def fetched(*values: Any) -> list[Any]:
    """The results as callers get them. Under a trace, ragged ones keep zeros for padding."""
    return [_fetched(untag(value)) for value in values]


def counted(
    results: list[Any],
    names: Sequence[str],
    counters: Mapping[str, Sequence[str]],
    feed: Mapping[str, Any],
) -> list[Any]:
    """A detector's results, unless they leave it open which image each box belongs to."""
    uncounted(dict(zip(names, results, strict=True)), counters, count_images(feed))
    return results


def _fetched(value: Any) -> Any:
    if value is None or hasattr(value, "unstacked"):
        return fetched(*value.unstacked()) if value else []
    if not isinstance(value, Ragged):
        return value
    if is_traced(value):
        return zero_padded(value)
    exact = jax.device_get(value).trimmed()
    return exact if exact.offsets else exact.values


def first_state(variables: Mapping[str, Any], seed: int) -> TrainState:
    return TrainState(on_device(variables), jnp.uint32(seed % 2**32), jnp.uint32(0))


def next_state(state: TrainState, updates: Mapping[str, Any]) -> TrainState:
    """The updated state, in the shapes of the old one so that a loop can carry it."""
    old = state.variables
    variables = old | {n: like_carry(x, old.get(n)) for n, x in updates.items() if x is not None}
    return TrainState(variables, state.seed, state.step + 1)

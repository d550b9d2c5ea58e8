"""Where weights and state enter a converted model, and where its results leave."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from safetensors.numpy import load_file

from fluidjax.bridge.random import KeySource
from fluidjax.bridge.step import fresh_keys, like_carry, zero_padded
from fluidjax.bridge.wide import first_lost
from fluidjax.errors import FormatError
from fluidjax.runtime.detections import count_images, uncounted
from fluidjax.runtime.state import TrainState
from fluidjax.values import Ragged
from fluidjax.values.arrays import is_traced
from fluidjax.values.tagged import untag
from fluidjax_converters.jax_source.support.stages import LARGE_WEIGHTS


def read_weights(path: Path) -> dict[str, Any]:
    # A kill while a conversion replaces this folder's files may pair new code with old weights.
    if waiting := next(path.parent.glob(".fluidjax-committed-*/*"), None):
        raise FormatError(f"the conversion was interrupted. Move {waiting.parent}/* up, or redo it")
    return dict(sorted(load_file(path).items()))


def on_device(values: Mapping[str, Any]) -> dict[str, Any]:
    """Hand arrays to JAX, except the 64-bit ones that it would narrow."""

    def place(x: Any) -> Any:
        return jax.device_put(x) if jax.dtypes.canonicalize_dtype(x.dtype) == x.dtype else x

    with jax.enable_x64(False):
        LARGE_WEIGHTS.update(name for name, x in values.items() if first_lost(x) is not None)
    placed: dict[str, Any] = jax.tree.map(place, jax.device_get(dict(values)))
    return placed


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

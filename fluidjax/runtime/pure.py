"""A computation as a function that callers can put under their own JAX transformations."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.cuts import Cut
from fluidjax.bridge.random import KeySource
from fluidjax.errors import FeedError
from fluidjax.ops import checks
from fluidjax.runtime.cache import count_compilation
from fluidjax.runtime.feeds import check_untruncated
from fluidjax.runtime.optimize import optimize
from fluidjax.runtime.options import Options
from fluidjax.values import Ragged
from fluidjax.values.arrays import is_inexact, is_traced
from fluidjax.values.tagged import untag


@jax.tree_util.register_static
class _Messages(list[tuple[object, str]]):
    """Rides out of a jitted function beside the status that refers to it."""

    __hash__ = object.__hash__  # type: ignore[assignment]


class PureFunction:
    """`(state, feed, stream) -> (fetches, updates)`, in the caller's x64 mode.

    A failed check raises if its outcome is known. If it is traced, the floating-point fetches
    become NaN, and the updates are the old values.
    """

    def __init__(self, computation: Computation, platform: str, options: Options) -> None:
        optimize(computation, platform, options)
        self.computation, self._options = computation, options
        self._jitted = jax.jit(self._evaluate, static_argnames=("program_seed", "on_host"))
        self._compiles = True

    def __call__(
        self, state: Mapping[str, Any], feed: Mapping[str, Any], stream: KeySource
    ) -> tuple[list[Any], dict[str, Any]]:
        return self.attempt(state, feed, stream)[:2]

    def attempt(
        self, state: Mapping[str, Any], feed: Mapping[str, Any], stream: KeySource
    ) -> tuple[list[Any], dict[str, Any], Any]:
        """The fetches, the updates, and whether every check passed."""
        needed = self.computation.state
        if lacking := [name for name, n in needed.items() if n.persistable and name not in state]:
            raise FeedError(
                f"the parameters lack {lacking[0]!r} ({len(lacking)} are missing in all)"
            )
        state = {name: state[name] for name in needed if name in state}
        for name, value in (*state.items(), *feed.items()):
            check_untruncated(name, value)
        seed = stream.seed if isinstance(stream.seed, jax.Array) else jnp.uint32(stream.seed)
        arguments = state, dict(feed), seed, stream.path, stream.program_seed
        try:
            if self._compiles:
                return self._raise_if_known(*self._jitted(*arguments))
        except Cut:
            self._compiles = False
        # Op by op, whatever the caller has not traced is known.
        return self._raise_if_known(*self._evaluate(*arguments, on_host=True))

    def _evaluate(
        self,
        state: dict[str, Any],
        feed: dict[str, Any],
        seed: Any,
        path: tuple[Any, ...],
        program_seed: int,
        on_host: bool = False,
    ) -> tuple[list[Any], dict[str, Any], Any, _Messages]:
        feed = {name: _masked(value) for name, value in feed.items()}
        stream = KeySource(seed, path, program_seed)
        with self._options.tracing(), checks.collect() as collector:
            fetches, updates = self.computation(state, feed, stream, on_host=on_host)
            updates = {
                n: collector.keep_if_failed(untag(x), state.get(n)) for n, x in updates.items()
            }
        fetches, status = [_masked(untag(value)) for value in fetches], collector.status
        if status is not None:
            fetches = jax.tree.map(
                lambda x: jnp.where(status[0] == 0, x, jnp.nan) if is_inexact(x) else x, fetches
            )
        if not on_host:
            count_compilation()
        return fetches, updates, status, _Messages(collector.messages)

    @staticmethod
    def _raise_if_known(
        fetches: list[Any], updates: dict[str, Any], status: Any, messages: _Messages
    ) -> tuple[list[Any], dict[str, Any], Any]:
        if is_traced(status):
            return fetches, updates, status[0] == 0
        if status is not None:
            checks.raise_if_failed(status, messages)
        return fetches, updates, True


def _masked(value: Any) -> Any:
    """Zero the padding where it crosses to or from the caller, who may sum over all rows."""
    if isinstance(value, Ragged) and is_inexact(value.values):
        return value.with_values(value.masked())
    return value

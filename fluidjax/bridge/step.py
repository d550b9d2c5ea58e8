"""The traced step: what every `jit`, `pmap` and export of a program has inside it."""

import dataclasses
import secrets
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from fluidjax.bridge.random import KeySource
from fluidjax.errors import FeedError
from fluidjax.ops import checks
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.arrays import is_inexact, is_traced, split_leaves
from fluidjax.values.tagged import untag

Key = TypeVar("Key")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Outcome:
    """Whether a step's checks passed. It leaves `jit` as a pytree, with their messages.

    Attributes:
        high: The upper 32 bits of the status, if it had to be narrowed.
    """

    status: checks.Status | None = None
    messages: tuple[str, ...] = dataclasses.field(default=(), metadata={"static": True})
    high: checks.Status | None = None

    @property
    def passed(self) -> Any:
        return self.status is None or self.status[0] == 0

    def throw(self) -> None:
        """Raise the first failure, unless the outcome is still traced."""
        if self.status is not None and not isinstance(self.status, jax.core.Tracer):
            status = np.asarray(self.status)
            if self.high is not None:
                status = np.asarray(self.high, np.int64) << 32 | status.astype(np.uint32)
            checks.raise_if_failed(status, self.messages)


@jax.jit
def _nothing() -> Any:
    return 0


def is_staging() -> bool:
    """Whether JAX is recording what is called, as under `jit` or `scan`, to run it later."""
    return is_traced(_nothing())


def fresh_keys(op: str, remedy: str, *arguments: Any) -> KeySource:
    """Keys for a call that was given none. A trace would hold on to them, so it is refused."""
    if is_staging() or is_traced(arguments):
        raise FeedError(
            f"{op} draws random numbers, and under a JAX transformation it would draw the same "
            f"ones at every call. Give {remedy}"
        )
    return KeySource.of(secrets.randbits(32), secrets.randbits(32))


def traced_step(
    body: Callable[[], tuple[Any, Mapping[Key, Any]]], old: Mapping[Key, Any]
) -> tuple[Any, dict[Key, Any], Outcome]:
    """The results and the updates of `body`. If a check fails, the updates are the `old` values."""
    with checks.collect() as collector:
        results, updates = body()
        kept = {key: collector.keep_if_failed(untag(x), old.get(key)) for key, x in updates.items()}
    return results, kept, Outcome(collector.status, tuple(collector.messages))


def spoiled(value: Any, outcome: Outcome) -> Any:
    """A result for a caller whose trace cannot raise: after a failure, no valid answer."""

    def spoil(x: Any) -> Any:
        if isinstance(x, Ragged | SparseRows):
            return x.with_values(spoil(x.values))
        if is_inexact(x):
            # The product spoils the gradient too, where a choice would leave plausible zeros.
            # It does not do alone, since XLA takes False times NaN for 0.
            poison = jnp.where(outcome.passed, 0, jnp.nan).astype(x.dtype)
            return x * (1 + poison) - poison
        if x.dtype == bool:
            return jnp.logical_and(outcome.passed, x)
        limits = np.iinfo(jax.dtypes.canonicalize_dtype(x.dtype))
        return jnp.where(outcome.passed, x, limits.dtype.type(limits.min or limits.max))

    if not is_traced(outcome):
        return value
    return jax.tree.map(spoil, value, is_leaf=lambda x: isinstance(x, Ragged | SparseRows))


def guarding_booleans(results: Any, outcome: Outcome) -> Any:
    """No boolean is invalid, so a trace that returns one raises from the host after a failure."""
    booleans, rebuild = split_leaves(results, lambda x: getattr(x, "dtype", None) == np.bool_)
    if not (booleans and is_traced(outcome)):
        return results

    def throw(outcome: Outcome) -> Any:
        jax.tree.map(np.asarray, outcome).throw()
        return np.True_

    def on_host() -> Any:
        flag = jax.ShapeDtypeStruct((), bool)
        return jax.pure_callback(throw, flag, outcome, vmap_method="sequential")

    passed = jax.lax.cond(outcome.passed, lambda: np.True_, on_host)
    return rebuild([jnp.logical_and(passed, x) for x in booleans])


def zero_padded(value: Any) -> Any:
    """Zero the padding where it crosses to or from the caller, who may sum over all rows."""
    if isinstance(value, Ragged):
        return value.with_values(value.masked(np.zeros((), value.values.dtype)))
    return value


def like_carry(new: Any, old: Any) -> Any:
    """Keep the type of a loop's carry: Fluid lets an update turn [] into [1], for one."""
    if new is old or not (hasattr(new, "shape") and hasattr(old, "shape")):
        return new
    new = new if new.dtype == old.dtype else new.astype(jax.dtypes.canonicalize_dtype(old.dtype))
    return new.reshape(old.shape) if new.shape != old.shape and new.size == old.size else new

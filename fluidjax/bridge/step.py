"""The traced step: what every `jit`, `pmap` and export of a program has inside it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from fluidjax.ops import checks
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.arrays import is_inexact, is_traced
from fluidjax.values.tagged import untag

Key = TypeVar("Key")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Outcome:
    """Whether a step's checks passed. It leaves `jit` as a pytree, with their messages."""

    status: checks.Status | None = None
    messages: tuple[str, ...] = dataclasses.field(default=(), metadata={"static": True})

    @property
    def passed(self) -> Any:
        return self.status is None or self.status[0] == 0

    def throw(self) -> None:
        """Raise the first failure, unless the outcome is still traced."""
        if self.status is not None and not isinstance(self.status, jax.core.Tracer):
            checks.raise_if_failed(self.status, self.messages)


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
        if is_inexact(x) or x.dtype == bool:
            return jnp.where(outcome.passed, x, jnp.nan if is_inexact(x) else False)
        limits = np.iinfo(jax.dtypes.canonicalize_dtype(x.dtype))
        return jnp.where(outcome.passed, x, limits.dtype.type(limits.min or limits.max))

    if not is_traced(outcome):
        return value
    return jax.tree.map(spoil, value, is_leaf=lambda x: isinstance(x, Ragged | SparseRows))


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

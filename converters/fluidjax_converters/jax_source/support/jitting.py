"""Tracing at its plainest: for dense values of 32 bits, with nothing to check."""

from collections.abc import Callable
from typing import Any

import jax


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Jit a function, with float32 products in full precision on any device."""
    return jax.jit(jax.default_matmul_precision("highest")(function))


def is_traced(value: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))

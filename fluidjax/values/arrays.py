"""Helpers that treat NumPy arrays (known while tracing) and JAX arrays alike."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


class Namespace(Protocol):
    """The functions that `numpy` and `jax.numpy` have in common."""

    def __getattr__(self, name: str) -> Callable[..., Array]: ...


def namespace(*values: Any) -> Namespace:
    """NumPy unless some value is a JAX array, so that shape arithmetic stays known under jit."""
    module: Namespace = jnp if any(isinstance(x, Array) for x in jax.tree.leaves(values)) else np
    return module


def is_traced(value: Any) -> bool:
    leaves = jax.tree.leaves(value)
    # The NumPy tier's own tracers hold their values.
    tracers = (type(x) for x in leaves if isinstance(x, jax.core.Tracer))
    return not all(hasattr(kind, "holds_value") for kind in tracers)


def is_comparable(size: Any) -> bool:
    """Whether a size has a value while tracing, unlike a tracer or a dimension of `jax.export`."""
    return not (isinstance(size, Array) or jax.export.is_symbolic_dim(size))


def differ(items: Iterable[Any]) -> bool:
    """Whether some sizes or shapes are unequal. A set cannot tell, if they are open."""
    return any(a != b for a, b in itertools.pairwise(items))


def is_inexact(value: Any) -> bool:
    return hasattr(value, "dtype") and bool(jnp.issubdtype(value.dtype, jnp.inexact))


def per_row(vector: Array, like: Array) -> Array:
    """Give `vector` trailing axes, so that it broadcasts against the rows of `like`."""
    return vector.reshape(vector.shape + (1,) * (like.ndim - vector.ndim))


def resize_rows(x: Array, rows: int, *, repeat_last: bool = False) -> Array:
    """Cut `x` to `rows` rows, or extend it with zeros or with its last row."""
    if jax.export.is_symbolic_dim(rows - x.shape[0]):  # Either may be the larger.
        mode = "clip" if repeat_last else "fill"
        return jnp.asarray(x).at[jnp.arange(rows)].get(mode=mode, fill_value=0)
    if rows <= x.shape[0]:
        return x if rows == x.shape[0] else x[:rows]
    xp, missing = namespace(x), (rows - x.shape[0], *x.shape[1:])
    filler = xp.broadcast_to(x[-1:], missing) if repeat_last else xp.zeros(missing, x.dtype)
    resized: Array = xp.concatenate([x, filler])
    return resized


def form_of(value: Any) -> Any:
    """The structure, shapes and dtypes of a pytree: what two branches or turns must agree on."""
    leaves, structure = jax.tree.flatten(value)
    return structure, [(x.shape, jax.dtypes.canonicalize_dtype(x.dtype)) for x in leaves]


def split_leaves(
    tree: Any, chosen: Callable[[Any], bool]
) -> tuple[list[Any], Callable[[Any], Any]]:
    """The chosen leaves of a pytree, and a function that rebuilds it around others."""
    leaves, structure = jax.tree.flatten(tree)

    def rebuild(replacements: Any) -> Any:
        new = iter(replacements)
        return jax.tree.unflatten(
            structure, [next(new) if chosen(leaf) else leaf for leaf in leaves]
        )

    return [leaf for leaf in leaves if chosen(leaf)], rebuild

"""Checking what users feed, and converting it where that is harmless."""

import warnings
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fluidjax.bridge.computation import Computation
from fluidjax.errors import FeedError
from fluidjax.ir import Variable
from fluidjax.runtime.tensor import LoDTensor, SelectedRows
from fluidjax.values import Ragged, SparseRows


class FeedSpec:
    """What a program declares of one input.

    Args:
        strict: Whether to refuse another rank or kind of number. Fluid's executor does so only for
            variables made by `fluid.data`, and scripts count on its lenience elsewhere.
        check_dims: Whether to refuse other dimensions too.
    """

    def __init__(
        self, name: str, variable: Variable | None, *, strict: bool, check_dims: bool = False
    ) -> None:
        self.name, self.strict, self.check_dims = name, strict, check_dims
        self.dtype = variable.numpy_dtype if variable else None
        self.shape = variable.shape if variable else ()
        self._last_accepted: tuple[int, ...] | None = None

    def convert(self, value: Any) -> Any:
        if type(value) is np.ndarray and value.dtype == self.dtype:
            # Most runs feed what the one before did, and a small program would notice the checks.
            if value.shape != self._last_accepted:
                self._last_accepted = self._array(value).shape
            return value
        if isinstance(value, LoDTensor | SelectedRows):
            value = value.load(self.name)
        if isinstance(value, Ragged):
            values = self._array(value.values)
            return value if values is value.values else value.with_values(values)
        if isinstance(value, SparseRows) or hasattr(value, "unstacked"):
            return value
        return self._array(value)

    def _array(self, value: Any) -> Any:
        typed = isinstance(value, np.ndarray | np.generic | jax.Array)
        try:
            array = value if isinstance(value, jax.Array) else np.asarray(value)
        except (ValueError, TypeError) as error:
            raise FeedError(
                f"{self.name!r} was fed something that is not an array ({error}). "
                "For sequences of different lengths, use fluidjax.Ragged.from_sequences."
            ) from None
        if array.dtype != self.dtype:
            array = self._cast(array, typed)
        if self.strict and self.shape:
            self._check_shape(array.shape)
        return array

    def _cast(self, array: Any, typed: bool) -> Any:
        given, wanted = _kind(array.dtype), _kind(self.dtype) if self.dtype else None
        if given is None:
            raise FeedError(f"{self.name!r} takes {self.dtype}, but was fed {array.dtype} values")
        # A list has no dtype of its own, so whole numbers will do for floats, and so will nothing.
        literal = not typed and (array.size == 0 or (given == "integer" and wanted == "float"))
        if given == wanted or literal:
            traced = isinstance(array, jax.Array)
            cast = array.astype(jax.dtypes.canonicalize_dtype(self.dtype) if traced else self.dtype)
            if given == "integer" == wanted and not traced:
                self._check_fits(array, cast)
            return cast
        if self.strict and wanted:
            raise FeedError(
                f"{self.name!r} takes {self.dtype}, but was fed {array.dtype}. "
                f"If that is meant, convert it with .astype('{self.dtype}')."
            )
        return array

    def _check_fits(self, array: np.ndarray, cast: np.ndarray) -> None:
        # Fluid hands 64-bit ids over bit for bit, whatever their sign.
        if not array.itemsize == cast.itemsize == 8 and (lost := array[array != cast]).size:
            raise FeedError(f"{self.name!r} takes {self.dtype}, which cannot hold {lost[0]}")

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if len(shape) != len(self.shape):
            missing_batch = len(shape) == len(self.shape) - 1
            hint = " For one sample, add the batch axis with x[None]." if missing_batch else ""
            raise FeedError(
                f"{self.name!r} takes {len(self.shape)} dimensions, {list(self.shape)}, "
                f"but was fed {len(shape)}, {list(shape)}.{hint}"
            )
        if self.check_dims and not self.fits(shape):
            raise FeedError(f"{self.name!r} takes the shape {list(self.shape)}, not {list(shape)}")

    def fits(self, shape: tuple[int, ...]) -> bool:
        return all(want < 0 or want == got for want, got in zip(self.shape, shape, strict=False))


def feed_specs(computation: Computation, strict: bool) -> dict[str, FeedSpec]:
    """How to convert each feed. Only what `fluid.data` made is checked, unless all are `strict`."""
    specs = {}
    for name, node in computation.feeds.items():
        checked = node.variable is not None and node.variable.proto.need_check_feed
        specs[name] = FeedSpec(
            name, node.variable, strict=strict or checked, check_dims=checked and not strict
        )
    return specs


def report_unknown_feeds(computation: Computation, feeds: Iterable[str]) -> None:
    """A name that the program lacks is harmless, unless it is a misspelling of one it needs."""
    if unknown := [name for name in feeds if name not in computation.graph.latest]:
        unfed = [
            name
            for name, node in computation.state.items()
            if name in computation.program.feed_names
            or (node.variable and node.variable.proto.need_check_feed)
        ]
        if unfed:
            raise FeedError(f"the program has no variable {unknown[0]!r}, and still needs {unfed}")
        warnings.warn(f"the program has no variable {unknown[0]!r}, so it is not fed", stacklevel=2)


def _kind(dtype: Any) -> str | None:
    kinds = {"bool": np.bool_, "integer": np.integer, "float": np.floating, "complex": np.inexact}
    return next((name for name, kind in kinds.items() if jnp.issubdtype(dtype, kind)), None)


def check_untruncated(name: str, value: Any) -> None:
    """Refuse 64-bit integers that JAX would narrow, as it does unless its x64 mode is on."""
    for leaf in jax.tree.leaves(value):
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "iu":
            narrow = leaf.astype(jax.dtypes.canonicalize_dtype(leaf.dtype), copy=False)
            if narrow is not leaf and (lost := leaf[narrow != leaf]).size:
                raise FeedError(
                    f"{name!r} holds {lost[0]}, which JAX would cut to 32 bits. "
                    "Call this under `with jax.enable_x64():`."
                )

"""Checking what users feed, and converting it where that is harmless."""

import difflib
import functools
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.x64 import unshared
from fluidjax.errors import FeedError
from fluidjax.ir import Variable
from fluidjax.ir.training import is_training
from fluidjax.runtime.sizes import fixed_axes
from fluidjax.runtime.tensor import LoDTensor, SelectedRows
from fluidjax.values import Ragged, SparseRows


class FeedSpec:
    """What a program declares of one input.

    Args:
        strict: Whether to refuse another rank or kind of number. Fluid's executor does so only for
            variables made by `fluid.data`, and scripts count on its lenience elsewhere.
        check_dims: Whether to refuse other dimensions too.
        fixed_axes: Otherwise, what finds the axes whose sizes the model cannot do without.
    """

    def __init__(
        self,
        name: str,
        variable: Variable | None,
        *,
        strict: bool,
        check_dims: bool = False,
        fixed_axes: Callable[[], Sequence[int]] = tuple,
    ) -> None:
        self.name, self.strict, self.check_dims = name, strict, check_dims
        self.dtype = variable.numpy_dtype if variable else None
        self.shape = variable.shape if variable else ()
        self.fixed_axes = fixed_axes
        self._last_accepted: tuple[int, ...] | None = None

    def convert(self, value: Any) -> Any:
        if type(value) is np.ndarray and value.dtype == self.dtype and value.ndim:
            # Most runs feed what the one before did, and a small program would notice the checks.
            if value.shape != self._last_accepted:
                self._last_accepted = self._array(value).shape
            return unshared(value)
        if isinstance(value, LoDTensor | SelectedRows):
            value = value.load(self.name)
        if isinstance(value, Ragged):
            values = self._array(value.values, any_rows=True)
            return value if values is value.values else value.with_values(values)
        if isinstance(value, SparseRows) or hasattr(value, "unstacked"):
            return value
        return self._array(value)

    def _array(self, value: Any, any_rows: bool = False) -> Any:
        typed = isinstance(value, np.ndarray | jax.Array)
        try:
            array = value if isinstance(value, jax.Array) else np.asarray(value)
        except (ValueError, TypeError) as error:
            raise FeedError(
                f"{self.name!r} was fed something that is not an array ({error}). "
                "For sequences of different lengths, use fluidjax.Ragged.from_sequences."
            ) from None
        if array.dtype != self.dtype:
            array = self._cast(array, typed)
        if self.shape and not array.ndim and (self.check_dims or not self.strict):
            array = array.reshape(1)
        # `create_lod_tensor` adds a last axis to a list of ids, even for a variable without one.
        if any_rows and self.check_dims and array.shape[len(self.shape) :] == (1,):
            array = array[..., 0]
        if self.strict and self.shape:
            self._check_shape(array.shape, any_rows and self.check_dims)
        return array

    def _cast(self, array: Any, typed: bool) -> Any:
        given, wanted = _kind(array.dtype), _kind(self.dtype) if self.dtype else None
        if given is None:
            raise FeedError(f"{self.name!r} takes {self.dtype}, but was fed {array.dtype} values")
        # A list has no dtype of its own, so whole numbers will do for floats, and so will nothing.
        literal = not typed and (array.size == 0 or (given == "integer" and wanted == "float"))
        if given == wanted or literal:
            narrows = jax.dtypes.canonicalize_dtype(self.dtype) != self.dtype
            if narrows and not isinstance(array, jax.core.Tracer):
                array = np.asarray(array)  # JAX's own cast would stop at 32 bits.
            traced = isinstance(array, jax.Array)
            cast = array.astype(jax.dtypes.canonicalize_dtype(self.dtype) if traced else self.dtype)
            if given == "integer" == wanted and not traced:
                self._check_fits(array, cast)
            return cast
        if self.strict and wanted:
            advice = f"If that is meant, convert it with .astype('{self.dtype}')."
            if array.dtype == np.uint8 and len(self.shape) == 4:
                advice = (
                    "Raw pixels would give wrong answers. Give the image files to `fluidjax run` "
                    "or fluidjax.predict, which prepare them as the model expects."
                )
            raise FeedError(
                f"{self.name!r} takes {self.dtype}, but was fed {array.dtype}. {advice}"
            )
        return array

    def _check_fits(self, array: np.ndarray, cast: np.ndarray) -> None:
        # Fluid hands 64-bit ids over bit for bit, whatever their sign.
        if not array.itemsize == cast.itemsize == 8 and (lost := array[array != cast]).size:
            raise FeedError(f"{self.name!r} takes {self.dtype}, which cannot hold {lost[0]}")

    def _check_shape(self, shape: tuple[int, ...], any_rows: bool) -> None:
        # Fluid's executor compares only the axes that the feed has, so labels may lack their last.
        if len(shape) != len(self.shape) and not (self.check_dims and len(shape) < len(self.shape)):
            missing_batch = len(shape) == len(self.shape) - 1
            hint = " For one sample, add the batch axis with x[None]." if missing_batch else ""
            raise FeedError(
                f"{self.name!r} takes {len(self.shape)} dimensions, {list(self.shape)}, "
                f"but was fed {len(shape)}, {list(shape)}.{hint}"
            )
        if not self.fits((self.shape[0], *shape[1:]) if any_rows else shape):
            check_sizes(self.name, self.required_shape, shape)

    @functools.cached_property
    def required_shape(self) -> tuple[int, ...]:
        """The declared shape, with -1 for each size that may differ."""
        fixed = range(len(self.shape)) if self.check_dims else self.fixed_axes()
        return tuple(size if axis in fixed else -1 for axis, size in enumerate(self.shape))

    def fits(self, shape: tuple[int, ...]) -> bool:
        return _fits(self.shape, shape)


def _fits(required: Sequence[int], shape: Sequence[int]) -> bool:
    return all(want < 0 or want == got for want, got in zip(required, shape, strict=False))


def check_sizes(name: str, required: Sequence[int], shape: Sequence[int]) -> None:
    """Refuse a shape of the right rank that has other sizes, and say if only their order is off."""
    if _fits(required, shape):
        return
    message, rank = f"{name!r} takes the shape {list(required)}, not {list(shape)}", len(shape)
    for order, channels, given, wanted in (
        ((0, rank - 1, *range(1, rank - 1)), 1, "last", "first"),
        ((0, *range(2, rank), 1), -1, "first", "last"),
    ):
        if rank > 3 and shape[order[channels]] == required[channels] != shape[channels]:
            raise FeedError(
                f"{message}. That looks channels-{given}, and the model takes channels {wanted}: "
                f"feed x.transpose{order}"
            )
    raise FeedError(message)


def feed_specs(computation: Computation, strict: bool) -> dict[str, FeedSpec]:
    """How to convert each feed. Only what `fluid.data` made is checked, unless all are `strict`."""
    specs = {}
    for name, node in computation.feeds.items():
        checked = node.variable is not None and node.variable.proto.need_check_feed
        specs[name] = FeedSpec(
            name,
            node.variable,
            strict=strict or checked,
            check_dims=checked and not strict,
            fixed_axes=functools.partial(fixed_axes, computation, node),
        )
    return specs


def report_unknown_feeds(computation: Computation, feeds: Iterable[str]) -> None:
    """Refuse a name that the program lacks, unless it is plainly a spare, such as a label.

    Fluid passes over any, and scripts count on that to feed a model what its training took.
    """
    if unknown := [name for name in feeds if name not in computation.graph.latest]:
        unfed = [
            name
            for name, node in computation.state.items()
            if name in computation.program.feed_names
            or (node.variable and node.variable.proto.need_check_feed)
        ]
        if unfed:
            raise FeedError(f"the program has no variable {unknown[0]!r}, and still needs {unfed}")
        for name in unknown:
            if close := difflib.get_close_matches(name, computation.state, 1):
                raise FeedError(f"the program has no variable {name!r}. Is {close[0]!r} meant?")
        if is_training(computation.program):
            raise FeedError(
                f"the program has no variable {unknown[0]!r}, so it would train without that "
                "value. Correct the name, or leave it out of the feed"
            )
        warnings.warn(f"the program has no variable {unknown[0]!r}, so it is not fed", stacklevel=2)


def _kind(dtype: Any) -> str | None:
    kinds = {"bool": np.bool_, "integer": np.integer, "float": np.floating, "complex": np.inexact}
    return next((name for name, kind in kinds.items() if jnp.issubdtype(dtype, kind)), None)

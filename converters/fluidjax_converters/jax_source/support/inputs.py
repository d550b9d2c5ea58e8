"""What a converted model accepts as a feed."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.bridge.wide import check_untraced
from fluidjax.bridge.x64 import unshared
from fluidjax.errors import FeedError
from fluidjax.runtime.feeds import check_sizes
from fluidjax.values import Ragged
from fluidjax.values.arrays import is_traced


@dataclasses.dataclass(frozen=True)
class Input:
    """What the program declares of one input. None is a size, or a whole shape, that is free."""

    dtype: str
    shape: tuple[int | None, ...] | None = None

    def accept(self, name: str, value: Any) -> Any:
        if hasattr(value, "lod") and value.lod():
            raise FeedError(f"{name!r} takes a dense array, but was fed ragged rows")
        array = value if isinstance(value, Array) else np.asarray(value)
        kinds = np.floating, np.integer, np.complexfloating, np.bool_
        fed, wanted = ([jnp.issubdtype(x, k) for k in kinds] for x in (array.dtype, self.dtype))
        if fed != wanted and not (isinstance(value, list) and fed[1] and wanted[0]):
            raise FeedError(f"{name!r} takes {self.dtype}, but was fed {array.dtype}")
        if self.shape is not None and array.ndim != len(self.shape):
            raise FeedError(f"{name!r} takes the shape {self.shape}, but was fed {array.shape}")
        check_sizes(name, [-1 if size is None else size for size in self.shape or ()], array.shape)
        return self.cast(name, array)

    def cast(self, name: str, array: Any) -> Any:
        return array if array.dtype == self.dtype else array.astype(self.dtype)


@dataclasses.dataclass(frozen=True)
class ExactInput(Input):
    """An input of integers or of 64 bits, whose cast may lose nothing."""

    hashed: bool = False  # whether it takes ids of any size

    def cast(self, name: str, array: Any) -> Any:
        dtype = np.dtype(self.dtype)
        if self.hashed:
            check_untraced(name, array)
        if (
            isinstance(array, Array)
            and array.dtype.itemsize < dtype.itemsize
            and not is_traced(array)
        ):
            array = np.asarray(array)  # JAX's own cast would stop at 32 bits.
        if isinstance(array, Array):
            return (
                array
                if array.dtype == dtype
                else array.astype(jax.dtypes.canonicalize_dtype(dtype))
            )
        cast = array.astype(dtype, copy=False)
        if dtype.kind in "iu" and dtype.itemsize < 8 and not np.array_equal(cast, array):
            raise FeedError(f"{name!r} takes {dtype}, which cannot hold {array[cast != array][0]}")
        return unshared(cast)


class RaggedInput(ExactInput):
    """An input that may have a LoD: a `Ragged`, or a pair (rows, offsets)."""

    def accept(self, name: str, value: Any) -> Any:
        if callable(getattr(value, "lod", None)) and not isinstance(value, Ragged):
            # A LoDTensor, or the Ragged of another module.
            rows = value.trimmed().values if hasattr(value, "trimmed") else np.array(value)
            value = Ragged.from_offsets(rows, value.lod()) if value.lod() else rows
        elif isinstance(value, tuple) and len(value) == 2:
            value = Ragged.from_offsets(*value) if len(value[1]) else value[0]
        if isinstance(value, Ragged):
            return value.with_values(super().accept(name, value.values))
        return super().accept(name, value)


def checked(feed: Mapping[str, Any], inputs: Mapping[str, Input]) -> dict[str, Any]:
    """The feed in the declared dtypes."""
    if not isinstance(feed, Mapping) or set(feed) != set(inputs):
        given = list(feed) if isinstance(feed, Mapping) else f"a {type(feed).__name__}"
        raise FeedError(f"the feed must map {list(inputs)} to values, but is {given}")
    return {name: wanted.accept(name, feed[name]) for name, wanted in inputs.items()}

"""Getting batches ready for a jitted step: few shapes, and already on the device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fluidjax.data.batching import Batch
from fluidjax.errors import FeedError
from fluidjax.values import Ragged
from fluidjax.values.ragged import values_of


def pad(batch: Batch, capacity: int | None = None, max_length: int | None = None) -> Batch:
    """Pad every ragged slot alike, so that a jitted step sees few shapes.

    By default `capacity` (rows) and `max_length` are the powers of two that fit the largest slot.
    """
    ragged = {name: value for name, value in batch.items() if isinstance(value, Ragged)}
    if not ragged:
        return batch
    if capacity is None:
        capacity = 1 << (max(value.capacity for value in ragged.values()) - 1).bit_length()
    if max_length is None:
        max_length = 1 << (max(value.bounds[-1] for value in ragged.values()) - 1).bit_length()
    padded = dict(batch)
    for name, value in ragged.items():
        try:
            padded[name] = value.padded(capacity, max_length)
        except FeedError as error:
            raise FeedError(f"the slot {name!r} cannot be padded: {error}") from None
    return padded


def sender(device: Any) -> Callable[[Batch], Batch]:
    """A function that puts batches on `device` from any thread, in this thread's x64 mode."""
    has_x64 = jax.dtypes.canonicalize_dtype(np.int64) == np.int64

    def send(batch: Batch) -> Batch:
        if not has_x64:
            _refuse_wide_ids(batch)
        with jax.enable_x64(has_x64):
            sent: Batch = jax.device_put(batch, device)
        return sent

    return send


def _refuse_wide_ids(batch: Batch) -> None:
    for name, value in batch.items():
        ids = values_of(value)
        if getattr(ids, "dtype", None) == np.int64 and (wide := ids != ids.astype(np.int32)).any():
            raise FeedError(
                f"the slot {name!r} holds the id {ids[wide][0]}, which JAX would cut to 32 bits; "
                "turn on jax.enable_x64, or reduce the ids in `transform`"
            )

"""Making LoD tensors to feed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fluidjax.errors import FeedError
from fluidjax.runtime.tensor import LoDTensor

__all__ = ["create_lod_tensor", "create_random_int_lodtensor"]


def create_lod_tensor(
    data: Any, recursive_seq_lens: Sequence[Sequence[int]], place: Any
) -> LoDTensor:
    """A tensor from its rows, or from a list of sequences, whose items gain a last axis of 1."""
    if isinstance(data, list):
        lengths = [len(sequence) for sequence in data]
        if [lengths] != [list(level) for level in recursive_seq_lens]:
            raise FeedError(f"the sequences have the lengths {[lengths]}, not {recursive_seq_lens}")
        data = np.array([item for sequence in data for item in sequence])[..., None]
    tensor = LoDTensor(recursive_seq_lens)
    tensor.set(data, place)
    tensor.load("recursive_seq_lens")  # Raises if the lengths do not add up.
    return tensor


def create_random_int_lodtensor(
    recursive_seq_lens: Sequence[Sequence[int]],
    base_shape: Sequence[int],
    place: Any,
    low: int,
    high: int,
) -> LoDTensor:
    """Sequences of int64 from `low` to `high` inclusive, drawn from NumPy's global state."""
    shape = sum(recursive_seq_lens[-1]), *base_shape
    ids = np.random.randint(low, high + 1, shape, np.int64)
    return create_lod_tensor(ids, recursive_seq_lens, place)

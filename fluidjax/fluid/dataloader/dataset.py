"""Samples by index, and how a list of them becomes a batch."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np


class Dataset:
    """A subclass gives its length, and for each index a sample: a field for each variable."""

    def __getitem__(self, idx: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must override __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must override __len__")


class IterableDataset(Dataset):
    """A subclass yields its samples."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must override __iter__")


def default_collate_fn(batch: Sequence[Any]) -> list[np.ndarray]:
    """An array for each field, with a row for each sample. A lone array is one field."""
    fields = [batch] if isinstance(batch[0], np.ndarray) else zip(*batch, strict=True)
    return [np.stack(field) for field in fields]

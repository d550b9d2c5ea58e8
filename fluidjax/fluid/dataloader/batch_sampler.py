"""Which samples make up each batch."""

import math
from collections.abc import Iterator, Sequence, Sized

import numpy as np

from fluidjax.fluid.data_feeder import FeedValueError, in_groups


class BatchSampler:
    """Lists of a dataset's indices, or of `indices`. NumPy's global generator shuffles them."""

    def __init__(
        self,
        dataset: Sized | None = None,
        indices: Sequence[int] | None = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        if (dataset is None) == (indices is None):
            raise FeedValueError("a BatchSampler takes either a dataset or indices")
        self.indices = list(indices or ()) if dataset is None else list(range(len(dataset)))
        self.shuffle, self.batch_size, self.drop_last = shuffle, batch_size, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        if self.shuffle:
            np.random.shuffle(self.indices)
        return in_groups(list(self.indices), self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return (math.floor if self.drop_last else math.ceil)(len(self.indices) / self.batch_size)

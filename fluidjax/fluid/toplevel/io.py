"""`paddle.io`: datasets, samplers and a loader, as a static graph of Paddle 2 uses them."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fluidjax.data.background import closing
from fluidjax.fluid import io as fluid
from fluidjax.fluid import missing, mode
from fluidjax.fluid.data_feeder import in_groups
from fluidjax.fluid.dataloader.dataset import Dataset as Dataset
from fluidjax.fluid.dataloader.dataset import IterableDataset as IterableDataset
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.toplevel import distributed

__getattr__ = missing.explainer(__name__, "paddle.io")


class BatchSampler(fluid.BatchSampler):
    """Lists of a dataset's indices, or of those that `sampler` yields."""

    def __init__(
        self,
        dataset: Any = None,
        sampler: Any = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
        *,
        indices: Sequence[int] | None = None,
    ) -> None:
        self.sampler = sampler
        given = indices if sampler is None else range(len(sampler))
        super().__init__(dataset, given, shuffle, batch_size, drop_last)

    def __iter__(self) -> Iterator[list[int]]:
        self.indices = self.indices if self.sampler is None else list(self.sampler)
        return super().__iter__()


class DistributedBatchSampler(BatchSampler):
    """This trainer's batches. The first samples are repeated so that all have as many."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
    ) -> None:
        self.dataset, self.epoch = dataset, 0
        self.nranks = num_replicas or distributed.get_world_size()
        self.local_rank = distributed.get_rank() if rank is None else rank
        share = range(math.ceil(len(dataset) / self.nranks))
        super().__init__(None, None, shuffle, batch_size, drop_last, indices=share)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[list[int]]:
        order = np.arange(len(self.indices) * self.nranks) % len(self.dataset)
        if self.shuffle:
            np.random.RandomState(self.epoch).shuffle(order)
            self.epoch += 1
        steps = in_groups(order.tolist(), self.batch_size * self.nranks, False)
        mine = (np.split(np.array(step), self.nranks)[self.local_rank].tolist() for step in steps)
        return itertools.islice(mine, len(self))


class DataLoader(fluid.DataLoader):
    """Without a `feed_list`, or with `return_list`, a step on one place is a list of tensors."""

    def __init__(
        self,
        dataset: Dataset,
        feed_list: Sequence[Variable] | None = None,
        places: Any = None,
        return_list: bool | None = None,
        *args: Any,
        prefetch_factor: int = 2,
        persistent_workers: bool = False,
        **kwargs: Any,
    ) -> None:
        self.return_list = not feed_list if return_list is None else return_list
        super().__init__(dataset, feed_list, places, self.return_list, *args, **kwargs)

    def __iter__(self) -> Iterator[list[Any]]:
        is_flat = self.return_list and self._num_places == 1 and not mode.tracer
        with closing(super().__iter__()) as steps:
            yield from (step[0] if is_flat else step for step in steps)

"""Datasets that are indexed in Python, for `DataLoader(dataset)`."""

from fluidjax.fluid.dataloader.batch_sampler import BatchSampler
from fluidjax.fluid.dataloader.dataset import Dataset

__all__ = ["BatchSampler", "Dataset"]

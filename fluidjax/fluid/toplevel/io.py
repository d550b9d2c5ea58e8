"""`paddle.io`."""

# ruff: noqa: F401
from fluidjax.fluid import missing
from fluidjax.fluid.io import BatchSampler, DataLoader, Dataset

__getattr__ = missing.explainer(__name__, "paddle.io")

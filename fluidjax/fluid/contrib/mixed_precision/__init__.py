"""Training with products in bfloat16, where Fluid has float16."""

from fluidjax.fluid.contrib.mixed_precision.decorator import decorate
from fluidjax.fluid.contrib.mixed_precision.fp16_lists import AutoMixedPrecisionLists

__all__ = ["AutoMixedPrecisionLists", "decorate"]
